import re
import sys

import pytest
import typer
from batch_support import invoke_cli
from support import PORTRAIT

from fuseface.cli.app import app


@pytest.mark.parametrize("command", ["", "detect", "blur", "crop", "evaluate", "train", "ablate"])
def test_help_shows_no_python_types(command):
    stdout = invoke_cli(f"{command} --help").stdout
    assert "--help" in stdout and not re.search(r"<[a-z]|list\[|\bBOOL\b", stdout)


def test_the_install_hint_names_the_libraries_of_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    stderr = invoke_cli(f"detect '{PORTRAIT}' --ray 127.0.0.1:1", status=2).stderr
    assert stderr.endswith('run: pip install "ray[data]"\n')


@pytest.mark.parametrize(
    "command_line", ["fast --data a b -o m", "--data a fast b -o m", "-o m fast --data=a b"]
)
def test_an_option_takes_several_values_without_consuming_a_positional_argument(
    command_line, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).mkdir()
    command = typer.main.get_command(app).commands["train"]
    context = command.make_context("train", command_line.split())
    assert list(map(str, context.params["data"])) == ["a", "b"]
