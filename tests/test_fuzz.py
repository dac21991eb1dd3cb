import subprocess
import sys

from support import ROOT


def test_damaged_labels_results_and_models_give_a_result_or_a_clear_error():
    process = subprocess.run(
        [sys.executable, ROOT / "tests/fuzz.py", "250"], capture_output=True, text=True
    )
    assert process.returncode == 0 and "clear errors" in process.stdout, (
        process.stdout + process.stderr
    )
