"""The manual's examples run as they are written."""

import re
import shlex
import shutil

import pytest
import typer
from clips import make_panning_frames, write_clip
from support import ROOT, run_cli

from fuseface.cli.app import app


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    write_clip(tmp_path / "clip.mp4", make_panning_frames(3)[0])
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page):
    names = {}
    exec(blocks(page, "python"), names)
    assert len(names["faces"]) == 1


def test_the_readmes_commands(tmp_path):
    shutil.copytree("examples", "holiday")
    shutil.copy("examples/astronaut.jpg", "photo.jpg")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for line in re.findall(r"^    fuseface (.*)", readme, re.MULTILINE):
        run_cli(*shlex.split(line, comments=True))
    assert (tmp_path / "check/sheet-001.jpg").is_file() and any((tmp_path / "faces").iterdir())


def test_every_documented_command_has_valid_options():
    """Those that need data or minutes are run on small inputs by their own tests."""
    commands = typer.main.get_command(app).commands
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md")]
    helps = [command.help for command in commands.values()]
    assert all(f"Example: fuseface {name} " in commands[name].help for name in commands)
    lines = re.findall(rf"fuseface ({'|'.join(commands)}) ([^`\n]*)", "\n".join(pages + helps))
    assert len(lines) > 20
    for name, line in lines:
        parameters = commands[name].params
        known = {option for each in parameters for option in each.opts + each.secondary_opts}
        assert set(re.findall(r"(?<!\S)--?[a-z-]+", line)) <= known, line


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]


def test_command_examples(tmp_path):
    for line in blocks("docs/command-line.md", "sh").splitlines():
        run_cli(*shlex.split(line)[1:])
    blurred, corrected = (tmp_path / name / "astronaut.jpg" for name in ("blurred", "corrected"))
    assert blurred.is_file() and corrected.is_file()
    assert (tmp_path / "aligned/astronaut_1.jpg").is_file()
