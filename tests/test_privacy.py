import os
import shutil

import pytest
from clips import make_panning_frames, write_clip
from support import PORTRAIT, get_netns_prefix, run_cli


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("command", ["detect", "blur"])
def test_no_socket_is_opened_and_only_the_output_and_its_manifest_are_written(tmp_path, command):
    home, trace, output = tmp_path / "home", tmp_path / "trace", tmp_path / "results/output"
    home.mkdir()
    clip = write_clip(tmp_path / "clip.mp4", make_panning_frames(3)[0])
    # No other variable is inherited, so the command must turn telemetry off by itself.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1"}
    strace = ["strace", "-f", "-o", str(trace), "-e", "trace=%network,openat,mkdir,mkdirat"]
    run_cli(
        command,
        PORTRAIT,
        clip,
        "-o",
        output,
        prefix=[*get_netns_prefix(), *strace],
        env=environment,
    )
    calls = trace.read_text().splitlines()
    assert any(PORTRAIT.name in call for call in calls)
    assert [call for call in calls if "socket(" in call or "connect(" in call] == []
    creations = [call for call in calls if "O_CREAT" in call or ("mkdir" in call and "= 0" in call)]
    assert [
        call for call in creations if str(output.parent) not in call and str(home) not in call
    ] == []
    (manifest,) = (path for path in home.rglob("*") if path.is_file())
    assert manifest.relative_to(home).match(".local/state/fuseface/manifests/*/*.sqlite")
