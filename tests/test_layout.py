import subprocess
import sys
import tomllib
from importlib import metadata

from clips import make_panning_frames, write_clip
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import PORTRAIT, ROOT

import fuseface


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def list_base_distributions():
    """The project's dependencies without extras, and theirs."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    names, pending = {"fuseface"}, list(project["dependencies"])
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate()):
            names.add(name)
            pending += metadata.requires(name) or []
    return names


def test_import_contracts_hold():
    """In a subprocess, because import-linter's logging setup disables every existing logger."""
    process = run_python(f"""
from importlinter.cli import lint_imports
raise SystemExit(lint_imports({str(ROOT / ".importlinter")!r}, no_cache=True))
""")
    assert process.returncode == 0, process.stdout


def test_every_export_resolves():
    assert {"Detector", "Result", "blur", "detect_video"} <= set(fuseface.__all__)
    assert all(getattr(fuseface, name) is not None for name in fuseface.__all__)


def test_detection_prints_nothing_and_loads_no_heavy_library():
    process = run_python(f"""
import sys, fuseface, fuseface.cli.app
assert len(fuseface.detect({str(PORTRAIT)!r})) == 1
assert not {{"torch", "sklearn", "matplotlib", "scipy", "av", "ray"}} & set(sys.modules)
""")
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_detect_blur_and_crop_need_only_the_base_dependencies(tmp_path):
    base_distributions = list_base_distributions()
    blocked_modules = [
        module
        for module, distributions in metadata.packages_distributions().items()
        if base_distributions.isdisjoint(map(canonicalize_name, distributions))
        and module not in sys.stdlib_module_names
    ]
    assert {"onnx", "sklearn", "torch", "pytest"} <= set(blocked_modules)
    clip = write_clip(tmp_path / "clip.mp4", make_panning_frames(2)[0])
    process = run_python(f"""
import sys
sys.modules.update(dict.fromkeys({blocked_modules!r}))  # Importing any of them now fails.
from fuseface.cli.app import main
for command, output in (("detect", "faces.jsonl"), ("blur", "blurred"), ("crop", "crops")):
    output = {str(tmp_path)!r} + "/" + output
    sys.argv[1:] = [command, {str(PORTRAIT)!r}, {str(clip)!r}, "-o", output]
    try:
        main()
    except SystemExit as error:
        assert not error.code, command
""")
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "faces.jsonl").read_text().count('"box"') == 3
    assert {"astronaut.jpg", "clip.mp4"} <= {
        path.name for path in (tmp_path / "blurred").rglob("*")
    }
    assert any((tmp_path / "crops").rglob("*.jpg"))
