"""Command-line parameters that several benchmarks share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataDirectory = Annotated[Path, Argument(exists=True, help="The directory of public datasets.")]
BaselineDirectory = Annotated[
    Path, Option(exists=True, help="The directory of YuNet's and SCRFD's weights.")
]
DefaceProgram = Annotated[
    Path | None, Option(exists=True, help="The deface executable, to compare with.")
]
