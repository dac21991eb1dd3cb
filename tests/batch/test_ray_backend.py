import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from support import get_netns_prefix, parse_json_lines, run_cli

pytestmark = pytest.mark.usefixtures("originals")


def test_two_nodes_give_the_local_results_although_a_worker_is_killed():
    write_files({f"in/{index:02}.jpg": make_jpeg(1, index) for index in range(40)})
    write_files({"in/bad.jpg": b"not an image"})
    script = Path(__file__).with_name("two_nodes.py")
    subprocess.run([*get_netns_prefix(), sys.executable, script, "in"], check=True, timeout=240)
    assert Path("killed").exists() and len(list(Path().glob("node-*"))) == 2
    expected = parse_json_lines(invoke_cli("detect in", status=1).stdout)
    assert parse_json_lines(Path("results.jsonl").read_text()) == expected


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_ray_local_resumes_a_local_run_and_uses_only_the_loopback():
    invoke_cli("blur in -o out")
    expected = read_tree("out")
    Path("out/trip/a.jpg").unlink()
    strace = ["strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", "trace=connect,bind"]
    arguments = "blur", "in", "-o", "out", "--resume", "--ray", "local"
    process = run_cli(*arguments, prefix=[*get_netns_prefix(), *strace])
    assert process.stdout == "" and process.stderr.endswith("in 1 file; 2 done before\n")
    calls = [call for call in Path("trace").read_text().splitlines() if "AF_INET" in call]
    assert calls and all('127.0.0.1"' in call or '"::1"' in call for call in calls)
    assert read_tree("out") == expected
    assert "3 done before" in invoke_cli("blur in -o out --resume").stderr
