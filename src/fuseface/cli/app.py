"""The `fuseface` entry point and its exit statuses."""

import io
import logging
import sys
from typing import Annotated, NoReturn

import typer

import fuseface
from fuseface.cli.ablate import ablate
from fuseface.cli.command_classes import Command, Group
from fuseface.cli.evaluate import evaluate
from fuseface.cli.process import blur, crop, detect
from fuseface.cli.reporting import StderrHandler, print_message
from fuseface.cli.review import review
from fuseface.cli.serve import serve
from fuseface.cli.train import train
from fuseface.errors import FusefaceError, ModelError, UsageError, format_error

# For each extra, the distribution that provides each of its modules. fuseface is not on PyPI, so
# a hint names these instead of `fuseface[extra]`.
_PAPER = {"torch": "torch", "safetensors": "safetensors", "huggingface_hub": "huggingface-hub"}
_PLOT = {"matplotlib": "matplotlib"}
_EXTRAS = {
    "paper": _PAPER,
    "plot": _PLOT,
    "ray": {"ray": '"ray[data]"', "pyarrow": '"ray[data]"', "pandas": '"ray[data]"'},
    "train": _PAPER | _PLOT | {"onnx": "onnx", "sklearn": "scikit-learn"},
    "web": {
        **dict.fromkeys(("fastapi", "pydantic", "starlette"), "fastapi"),
        "uvicorn": "uvicorn",
        "python_multipart": "python-multipart",
        "prometheus_client": "prometheus-client",
    },
}
_STDERR_HANDLER = StderrHandler()

app = typer.Typer(
    cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for command in (detect, blur, review, crop, serve, evaluate):
    app.command(cls=Command)(command)
app.command(cls=Command, context_settings={"allow_extra_args": True})(train)  # `--data one two`
app.command(cls=Command)(ablate)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"fuseface {fuseface.__version__}")
        raise typer.Exit


@app.callback()
def _define_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Detect, crop and blur faces in images and videos, offline."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. The exit status is 0; 1 if an input failed; 2 for a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.getLogger("fuseface").setLevel(logging.INFO)
    logging.getLogger("fuseface").addHandler(_STDERR_HANDLER)
    try:
        app(arguments)
    except FusefaceError as error:
        _exit_with_error(str(error), 2 if isinstance(error, ModelError | UsageError) else 1)
    except OSError as error:
        _exit_with_error(
            f"{error.filename or 'cannot write the results'}: {format_error(error)}", 1
        )
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        command_name = (arguments or sys.argv[1:])[0]
        for extra in ["train"] if command_name in ("train", "ablate") else _EXTRAS:
            if module in _EXTRAS[extra]:
                distributions = " ".join(dict.fromkeys(_EXTRAS[extra].values()))
                hint = f"this needs the {extra} extra ({module} is missing)"
                _exit_with_error(f"{hint}; run: pip install {distributions}", 2)
        raise


def _exit_with_error(message: str, status: int) -> NoReturn:
    print_message(f"fuseface: {message}")
    sys.exit(status)
