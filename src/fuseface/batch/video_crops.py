"""Cropping the best frame of each track of a video."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

import numpy as np

from fuseface.batch.file_task import FileTask
from fuseface.batch.jobs import CropJob
from fuseface.editing.sharpness import measure_sharpness
from fuseface.faces import Faces
from fuseface.media.frames import Frame
from fuseface.media.image_writer import encode_image
from fuseface.media.pyramid import Pyramid
from fuseface.media.video_source import VideoSource
from fuseface.tracking.best_frames import MAX_SHARPNESS_GAIN, TrackVerifier, rate_faces
from fuseface.tracking.frame_detection import split_views

MAX_LISTED_TRACKS = 20
_MIN_SHARPNESS = 1e-3
"""A listed face that is flat still gets a crop."""


class _BestFrame(NamedTuple):
    rating: float = 0
    quality: float = 0
    """`rating` × sharpness."""


class TrackCropper:
    """Stages each verified track's best crop so far. Only an unverified track's is in memory."""

    def __init__(self, job: CropJob, task: FileTask, video: VideoSource) -> None:
        self._job, self._task, self._video = job, task, video
        self._best_frames: dict[int, _BestFrame] = {}
        self._pending_crops: dict[int, np.ndarray] = {}
        self._rejected_ids: set[int] = set()

    def crop_tracks(self, frames: Iterable[tuple[Frame, Faces]]) -> Generator[tuple[Frame, Faces]]:
        """Yield each frame with the selected faces of the tracks that are verified so far."""
        task, video = self._task, self._video
        threshold = 0 if task.has_edited_faces else task.face_source.get_video_detector().threshold
        verifier = previous = None
        for frame, all_faces in frames:
            if previous:
                yield _select_tracks(*previous)
            verifier = verifier or TrackVerifier(float(video.frame_rate), threshold)
            verifier.add_frame(all_faces)
            sphere = video.projection.equirectangular
            faces = self._job.cropper.select_faces(all_faces, *frame.size, sphere)
            self._update_crops(frame, faces)
            self._stage_crops(verifier.verified_ids, {face.track or 0 for face in all_faces})
            previous = frame, faces, verifier.verified_ids
        if verifier and previous:
            verifier.finish()
            self._stage_crops(verifier.verified_ids, set())
            self._report_rejected_tracks(sorted(self._rejected_ids - verifier.verified_ids))
            yield _select_tracks(*previous)

    def _update_crops(self, frame: Frame, faces: Faces) -> None:
        best_ratings = [self._best_frames.get(f.track or 0, _BestFrame()).rating for f in faces]
        candidates = faces[rate_faces(faces) * MAX_SHARPNESS_GAIN > best_ratings]
        if not len(candidates):
            return
        projection = self._video.projection
        for view, view_faces in split_views(frame.image, candidates, projection):
            pixels = np.ascontiguousarray(view)
            pyramid, ratings = Pyramid(pixels), rate_faces(view_faces)
            qualities = ratings * np.maximum(measure_sharpness(pixels, view_faces), _MIN_SHARPNESS)
            for face, rating, quality in zip(view_faces, ratings, qualities, strict=True):
                track_id = face.track or 0
                if quality > self._best_frames.get(track_id, _BestFrame()).quality:
                    self._best_frames[track_id] = _BestFrame(rating, quality)
                    self._pending_crops[track_id] = self._job.cropper.crop_face(
                        pyramid, face, projection.equirectangular
                    )

    def _stage_crops(self, verified_ids: set[int], visible_ids: set[int]) -> None:
        for track_id in list(self._pending_crops):
            if track_id in verified_ids:
                path = self._job.get_output_path(self._task.input_file, track_id)
                crop = self._pending_crops.pop(track_id)
                self._task.write_output(path, encode_image(crop, path.suffix, self._job.dpi))
            elif track_id not in visible_ids:
                del self._pending_crops[track_id], self._best_frames[track_id]
                self._rejected_ids.add(track_id)

    def _report_rejected_tracks(self, track_ids: list[int]) -> None:
        if track_ids:
            listed = ", ".join(map(str, track_ids[:MAX_LISTED_TRACKS]))
            listed += ", ..." * (len(track_ids) > MAX_LISTED_TRACKS)
            self._task.add_notice(
                f"did not crop the low-confidence tracks {listed}; a lower `threshold` crops more"
            )


def _select_tracks(frame: Frame, faces: Faces, track_ids: set[int]) -> tuple[Frame, Faces]:
    return frame, faces[np.array([(face.track or 0) in track_ids for face in faces], bool)]
