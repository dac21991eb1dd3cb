"""One review: its files, the operations on them, and saving after each operation."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fuseface import box_ops
from fuseface.batch.face_source import MIN_BOX_SIZE, DetectorOptions, ResultFileSource
from fuseface.batch.inputs import Inputs
from fuseface.batch.jobs import BlurJob
from fuseface.batch.runner import BatchRunner
from fuseface.detection.detector import Detector
from fuseface.editing.redaction import Redactor
from fuseface.errors import UsageError
from fuseface.faces import Faces, format_box
from fuseface.result import Result
from fuseface.web.editor.catalog import Catalog, NotFoundError, ReviewFile
from fuseface.web.editor.edits import Box, Edit, FaceRecord, interpolate_boxes
from fuseface.web.editor.frame_reader import DecodedFrame, FrameReader
from fuseface.web.editor.propagation import propagate_box
from fuseface.web.editor.ranking import select_suggestions
from fuseface.web.editor.result_file import load_result_file, save_result_file
from fuseface.web.editor.store import ReviewStore, StoredFrame

type Propagation = Literal["follow", "keyframes", "hold"]

FOLLOW_SECONDS = 5
"""How far a drawn box is followed in each direction, unless a range is given."""


@dataclass(frozen=True)
class ReviewOptions:
    paths: Sequence[str]
    output_directory: Path
    result_path: Path
    detector_options: DetectorOptions = field(default_factory=DetectorOptions)
    workers: int | None = None

    @cached_property
    def detector(self) -> Detector:
        return self.detector_options.load_detector()

    def create_runner(
        self,
        job: BlurJob | None = None,
        result_file: ResultFileSource | None = None,
        overwrite: bool = False,
    ) -> BatchRunner:
        """Return a runner that redacts the inputs into the output directory, resuming."""
        job = job or BlurJob(self.output_directory)
        return BatchRunner(
            job,
            Inputs(self.paths),
            self.detector_options,
            result_file,
            resume=True,
            overwrite=overwrite,
            workers=self.workers,
            detector=self.detector,
        )


class ReviewSession:
    """It is thread-safe. An edit is in the result file when its method returns."""

    def __init__(self, options: ReviewOptions) -> None:
        self.options, self.store = options, ReviewStore(options.result_path)
        self.catalog, self.frame_reader = Catalog(self.store), FrameReader()
        self._save_lock = threading.Lock()
        try:
            load_result_file(self.store, options.result_path)
            if not options.result_path.exists():  # An unwritable path fails before any edit.
                self.save_results()
        except BaseException:
            self.store.close()
            raise
        self.redactor = Redactor(**self.store.get_property("redactor", {}))

    def close(self) -> None:
        self.frame_reader.close()
        self.store.close()

    def save_results(self) -> None:
        with self._save_lock:
            save_result_file(self.store, self.options.result_path)

    def set_redactor(self, **settings: Any) -> None:
        redactor = Redactor(**settings)
        self.store.set_property("redactor", settings)
        self.redactor = redactor

    def get_frame(self, file: ReviewFile, frame_index: int) -> StoredFrame:
        frame = self.store.get_frame(file.id, frame_index) if file.is_verified else None
        if frame is None:
            raise NotFoundError(f"frame {frame_index} has not been detected")
        return frame

    def decode_frame(
        self, file: ReviewFile, frame_index: int, min_scale: float = 1
    ) -> DecodedFrame:
        time = self.get_frame(file, frame_index).record.get("time")
        return self.frame_reader.read_frame(file.input_file, frame_index, time, min_scale)

    def get_suggestions(self, file: ReviewFile, frame_index: int) -> Faces | None:
        """Return a frame's suggestions, or None if its candidates have not been detected."""
        record, detected_faces, candidates = self.get_frame(file, frame_index)
        if candidates is None:
            return None
        # A face that was deleted is not offered again.
        rejected_boxes = [face["box"] for face in detected_faces]
        for edit in self.store.list_edits(file.id):
            if edit.action == "dismiss" and edit.start == frame_index:
                rejected_boxes += edit.boxes
        return select_suggestions(
            parse_faces(candidates),
            parse_faces(record["faces"]),
            np.reshape(rejected_boxes, (-1, 4)),
            (record["width"], record["height"]),
            self.redactor,
        )

    def update_counts(self, file: ReviewFile, frame_indices: Iterable[int] = ()) -> None:
        """Recount the file's faces, and the suggestions of the frames `frame_indices`."""
        with self.store.open_transaction():
            tracks, counts = self.store.get_tracks(file.id), dict(file.state.suggestion_counts)
            for index in frame_indices:
                counts[str(index)] = len(self.get_suggestions(file, index) or ())
            self.catalog.update_file(
                file,
                frame_count=self.store.count_frames(file.id),
                face_count=len(tracks),
                kept_count=sum(track.is_kept for track in tracks.values()),
                suggestion_counts={index: count for index, count in counts.items() if count},
            )

    def edit_faces(self, edits: Iterable[Edit]) -> list[Edit]:
        """Keep, cover, delete or split faces, as one step. Return the edits as applied."""
        with self.store.open_transaction():
            narrowed_edits = [self._narrow_edit(edit) for edit in edits]
            self.store.add_step(narrowed_edits)
        return self._publish_edits(narrowed_edits)

    def dismiss_suggestions(self, file: ReviewFile, frame_index: int, boxes: list[Box]) -> None:
        self.get_frame(file, frame_index)
        self._add_step(Edit(file.id, "dismiss", (), frame_index, frame_index + 1, boxes))

    def add_faces(
        self,
        file: ReviewFile,
        frame_index: int,
        boxes: Sequence[Box],
        propagation: Propagation = "follow",
        frame_range: tuple[int, int] | None = None,
    ) -> list[int]:
        """Cover drawn boxes, as one step. Return their face IDs.

        Args:
            propagation: In a file with several frames, "follow" tracks a box in both directions,
                "keyframes" makes it a first keyframe, and "hold" repeats it in every frame.
            frame_range: A start and an exclusive stop that limit "follow" and "hold".
        """
        edits = [
            self._create_face_edit(file, frame_index, box, propagation, frame_range)
            for box in boxes
        ]
        self._add_step(*edits)
        return [edit.face_ids[0] for edit in edits]

    def set_box(self, file: ReviewFile, face_id: int, frame_index: int, box: Box) -> None:
        """Set a face's box in one frame, and interpolate to its adjacent keyframes, if any."""
        self._validate_box(file, frame_index, box)
        keyframes = {frame_index: box}
        track = self.store.get_tracks(file.id).get(face_id)
        if track is None:
            raise NotFoundError(f"no face has the ID {face_id}")
        earlier = [index for index in track.keyframes if index < frame_index][-1:]
        later = [index for index in track.keyframes if index > frame_index][:1]
        keep_states = []
        for index in earlier + later:
            faces = self.get_frame(file, index).record["faces"]
            face = next(face for face in faces if face["id"] == face_id)
            keyframes[index] = face["box"]
            keep_states.append(face.get("keep", False))
        start, stop, boxes = min(keyframes), max(keyframes) + 1, interpolate_boxes(keyframes)
        edit = Edit(file.id, "set_boxes", [face_id], start, stop, boxes, frame_index)
        keep = bool(keep_states) and all(keep_states)
        self._add_step(replace(edit, is_keyframe=bool(track.keyframes), keep=keep))

    def toggle_step(self, is_active: bool) -> list[Edit]:
        """Undo the last step if `is_active`, and otherwise redo one. Return its edits."""
        return self._publish_edits(self.store.toggle_step(is_active))

    def _create_face_edit(
        self,
        file: ReviewFile,
        frame_index: int,
        box: Box,
        propagation: Propagation,
        frame_range: tuple[int, int] | None,
    ) -> Edit:
        self._validate_box(file, frame_index, box)
        start, stop = frame_range or (0, file.state.frame_count)
        if not start <= frame_index < stop:
            raise UsageError(f"expected a frame in {start}..{stop - 1}, got {frame_index}")
        stop, boxes = min(stop, file.state.frame_count), [box]
        if propagation == "hold" and not (frame_range or file.state.is_detected):
            raise UsageError("a box can hold through the whole video once detection has finished")
        if propagation == "hold":
            boxes *= stop - start
        elif propagation == "follow" and stop - start > 1:
            max_seconds = None if frame_range else FOLLOW_SECONDS
            earlier, later = (
                list(self._follow_box(file, frame_index, box, indices, max_seconds))
                for indices in (range(frame_index - 1, start - 1, -1), range(frame_index + 1, stop))
            )
            start, boxes = frame_index - len(earlier), [*earlier[::-1], box, *later]
        else:
            start = frame_index
        face_id = self.store.allocate_face_id(file.id)
        edit = Edit(file.id, "set_boxes", [face_id], start, start + len(boxes), boxes, frame_index)
        return replace(edit, is_keyframe=propagation == "keyframes")

    def _add_step(self, *edits: Edit) -> None:
        self.store.add_step(edits)
        self._publish_edits(list(edits))

    def _publish_edits(self, edits: list[Edit]) -> list[Edit]:
        self.save_results()
        for file in self.catalog.list_files():
            file_edits = [edit for edit in edits if edit.file_id == file.id]
            if file_edits and file.is_verified:
                indices = {edit.start for edit in file_edits} | {
                    index
                    for index in map(int, file.state.suggestion_counts)
                    if any(edit.includes_frame(index) for edit in file_edits)
                }
                self.update_counts(file, indices)
        return edits

    def _narrow_edit(self, edit: Edit) -> Edit:
        """Limit the edit to the frames that have its faces, so that no others are replayed."""
        file = self.catalog.get_file(edit.file_id)
        tracks = self.store.get_tracks(file.id) if file.is_verified else {}
        if missing_ids := set(edit.face_ids) - tracks.keys():
            raise NotFoundError(f"no face has the ID {min(missing_ids)}")
        segments = [segment for face_id in edit.face_ids for segment in tracks[face_id].segments]
        first, last = min(segments)[0], max(stop for _, stop, _ in segments)
        start, stop = max(edit.start, first), last if edit.stop is None else min(edit.stop, last)
        if start >= stop:
            raise UsageError("the face does not appear in the selected frames")
        if edit.action == "split":
            if len(edit.face_ids) > 1 or start == first:
                raise UsageError("expected one track to split, at a frame after its first")
            edit = replace(edit, new_id=self.store.allocate_face_id(file.id))
        is_open = edit.stop is None and not file.state.is_detected
        return replace(edit, start=start, stop=None if is_open else stop)

    def _validate_box(self, file: ReviewFile, frame_index: int, box: Box) -> None:
        """The box is not clipped, because in a 360° image it may extend across the seam."""
        record = self.get_frame(file, frame_index).record
        width, height = record["width"], record["height"]
        sizes = box_ops.get_sizes(box_ops.clip_boxes(np.array(box, float), width, height))
        if sizes.min() < MIN_BOX_SIZE:
            raise UsageError(
                f"expected a box with at least {MIN_BOX_SIZE}×{MIN_BOX_SIZE} pixels in the "
                f"{width}×{height} image, got {format_box(np.array(box))}"
            )

    def _follow_box(
        self, file: ReviewFile, origin: int, box: Box, indices: range, max_seconds: float | None
    ) -> Iterator[Box]:
        def get_time(index: int) -> float:
            return self.get_frame(file, index).record.get("time", 0)

        def iter_images() -> Iterator[np.ndarray]:
            origin_time = get_time(origin)
            for index in indices:
                if max_seconds and abs(get_time(index) - origin_time) > max_seconds:
                    return
                yield self.decode_frame(file, index).pixels

        return propagate_box(box, self.decode_frame(file, origin).pixels, iter_images())


def parse_faces(records: list[FaceRecord]) -> Faces:
    return Result.from_json({"file": "", "faces": records}).faces


def format_faces(faces: Faces) -> list[FaceRecord]:
    """Return the boxes and scores as records."""
    records = Result("", faces=faces).to_json()["faces"]
    return [{"box": record["box"], "score": record["score"]} for record in records]
