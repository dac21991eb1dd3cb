"""The options and output names of the `detect`, `blur` and `crop` jobs.

`photo_jobs.py` and `video_jobs.py` apply them to one file.
"""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fuseface.batch.crop_names import check_name_template, format_crop_name
from fuseface.batch.fingerprints import fingerprint_file
from fuseface.batch.inputs import InputFile
from fuseface.editing.cropping import Cropper
from fuseface.editing.redaction import Redactor
from fuseface.errors import UsageError
from fuseface.media.time_range import TimeRange


@dataclass(frozen=True)
class DetectJob:
    draw_directory: Path | None = None
    """Receives a copy of each input with its detections drawn."""
    keep_partial: bool = False
    """Process the readable frames of a truncated video instead of failing."""

    def get_output_path(self, input_file: InputFile) -> Path | None:
        return self.draw_directory and self.draw_directory / input_file.relative

    def get_options(self) -> dict[str, Any]:
        """Return the options that determine the content of the outputs, for the manifest."""
        return {"command": "detect", "draw": self.draw_directory is not None}


@dataclass(frozen=True)
class BlurJob:
    output: Path
    """A directory, or with `to_file` the only output file, whose suffix selects its format."""
    to_file: bool = False
    redactor: Redactor = field(default_factory=Redactor)
    keep_metadata: bool = False
    audio: bool = True
    keep_partial: bool = False
    keep_layout: bool = False
    """Keep an image's stored orientation and palette, on which a dataset's labels may depend."""
    masks: Path | None = None
    """A directory that receives each input's redaction mask."""
    start: float | str | None = None
    end: float | str | None = None
    """With `start`, the part of a video to keep. See `TimeRange.from_options`."""

    def __post_init__(self) -> None:
        _ = self.time_range  # An invalid time fails before any input is processed.

    @property
    def time_range(self) -> TimeRange:
        return TimeRange.from_options(self.start, self.end)

    def list_input_paths(self) -> list[Path]:
        """Return the files that the job reads besides its inputs."""
        overlay = self.redactor.overlay
        return [Path(overlay)] if isinstance(overlay, str | os.PathLike) else []

    def get_mask_path(self, input_file: InputFile, frame_index: int = 0) -> Path | None:
        """Return a.jpg.png for a.jpg, and a.gif.1.png for the second frame of a.gif."""
        suffix = f".{frame_index}.png" if frame_index else ".png"
        return Path(self.masks, f"{input_file.relative}{suffix}") if self.masks else None

    def get_output_path(self, input_file: InputFile) -> Path:
        return self.output if self.to_file else self.output / input_file.relative

    def get_options(self) -> dict[str, Any]:
        metadata_options = {"keep_metadata": self.keep_metadata, "audio": self.audio}
        return {
            "command": "blur",
            **asdict(self.redactor),
            "overlay": next(map(fingerprint_file, self.list_input_paths()), None),
            "masks": self.masks and os.path.realpath(self.masks),
            **metadata_options,
            "copy_other_files": self.keep_layout,
            "start": None if self.start is None else self.time_range.start,
            "end": None if self.end is None else self.time_range.end,
        }


@dataclass(frozen=True)
class CropJob:
    output_directory: Path
    cropper: Cropper = field(default_factory=Cropper)
    keep_partial: bool = False
    name: str | None = None
    """A template for `format_crop_name`."""
    dpi: int | None = None

    def __post_init__(self) -> None:
        if self.name is not None:
            check_name_template(self.name)

    def get_output_path(self, input_file: InputFile, number: int = 1) -> Path:
        name = format_crop_name(self.name, input_file.relative, number)
        return self.output_directory / input_file.relative.with_name(name)

    def get_options(self) -> dict[str, Any]:
        size = self.cropper.output_size and list(self.cropper.output_size)  # As JSON returns it.
        file_options = {"size": size, "name": self.name, "dpi": self.dpi}
        return {"command": "crop", **asdict(self.cropper), **file_options}


type Job = DetectJob | BlurJob | CropJob


def parse_output_format(name: str, input_file: InputFile) -> str:
    """Return the suffix for a name such as "png" or ".MP4", if the input can be written as that."""
    suffix = "." + name.lower().removeprefix(".")
    if suffix not in input_file.output_formats and not input_file.error:
        raise UsageError(
            f"cannot write {input_file.name} as {name}; "
            f"expected one of {' '.join(input_file.output_formats)}"
        )
    return suffix
