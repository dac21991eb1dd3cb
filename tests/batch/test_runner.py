import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from support import FUSEFACE, PORTRAIT, run_cli

import fuseface

pytestmark = pytest.mark.usefixtures("originals")


@pytest.fixture
def many_inputs():
    write_files({f"in/{index:03}.jpg": make_jpeg(1, index % 9) for index in range(150)})


def test_a_failed_file_has_no_output_and_does_not_stop_the_others(originals):
    write_files({"in/0.jpg": PORTRAIT.read_bytes()[:9000]})
    error, summary = invoke_cli("blur in -o out", status=1).stderr.splitlines()
    assert error.startswith("fuseface: in/0.jpg: ") and "truncated" in error
    assert summary.endswith("in 3 files; 1 failed")
    assert read_tree("out").keys() == originals.keys()


def test_detect_files_yields_results_in_order():
    results = list(fuseface.detect_files(["in", "absent.jpg"]))
    assert [len(result.faces) for result in results] == [1, 1, 1, 0]
    assert (results[-1].file, results[-1].error) == ("absent.jpg", "No such file or directory")


def test_resume_after_sigkill_neither_loses_nor_repeats_a_result(many_inputs):
    output = Path("faces.jsonl")
    with subprocess.Popen([*FUSEFACE, "detect", "in", "-o", output, "--draw", "drawn"]) as process:
        while process.poll() is None and not (output.exists() and output.stat().st_size > 2000):
            time.sleep(0.005)
        process.kill()
    with output.open("a") as file:
        file.write('{"file": "in/incomplete li')
    assert "done before" in invoke_cli("detect in -o faces.jsonl --draw drawn --resume").stderr
    assert output.read_text() == invoke_cli("detect in --draw expected").stdout
    assert read_tree("drawn") == read_tree("expected")


def test_resume_after_a_full_disk_replaces_the_error_rows(originals):
    write_files({"in/large.jpg": PORTRAIT.read_bytes()})

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    command = "detect in -o faces.csv --draw drawn"
    assert "cannot write" in run_cli(*command.split(), status=1, preexec_fn=limit_file_size).stderr
    assert read_tree("drawn").keys() == originals.keys()
    assert "3 done before" in invoke_cli(f"{command} --resume").stderr
    assert Path("faces.csv").read_text() == invoke_cli("detect in --format csv --draw new").stdout
    assert read_tree("drawn") == read_tree("new")


@pytest.mark.parametrize("interruption", ["closed pipe", "SIGINT"])
def test_an_interrupted_run_is_silent_and_leaves_no_temporary_file(many_inputs, interruption):
    with subprocess.Popen(
        [*FUSEFACE, "detect", "in", "--draw", "drawn"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        if interruption == "SIGINT":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert process.stderr.read().strip() == b""
    assert process.returncode != 0
    assert not list(Path("drawn").rglob(".*"))
