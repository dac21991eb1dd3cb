"""Tracking by detection, with interpolation and extrapolation where the detector misses a face."""

import itertools
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.faces import Face, Faces

LOW_SCORE_RATIO = 0.4
"""A detection with this fraction of the score threshold continues a track, but confirms none."""
MAX_GAP_SECONDS, MAX_GAP_FRAME_RANGE = 0.8, (8, 30)
"""The longest run of frames without a detection that is interpolated, and its bounds in frames."""
EXTENSION_SECONDS, EXTENSION_FRAME_RANGE = 0.25, (5, 15)
"""The extrapolation at each end of a track, and its bounds in frames."""
SMOOTHING_KERNEL = np.array([1, 2, 3, 4, 3, 2, 1], np.float32)
MAX_SMOOTHING_SHIFT = 0.06
"""The distance by which smoothing may move an edge of a detection, in face sizes."""
PADDING_PER_FRAME, MAX_PADDING = 0.03, 0.2
"""Added to each side of an inferred box per frame from the nearest detection, in face sizes."""
MAX_MATCH_DISTANCE = 1.2
"""Between the centers of a track's predicted box and a detection, in face sizes."""
MAX_MATCH_LOG2_SIZE_RATIO = 1
# The terms of the association cost, relative to a center distance of one face size.
COST_STATIONARY = 0.1
"""For matching a track's last position instead of its constant-velocity prediction."""
COST_LOG2_SIZE_RATIO = 0.5
COST_PER_ELAPSED_FRAME = 0.02
COST_TENTATIVE = 0.2
COST_SECONDARY = 1.0
"""For a detection under the score threshold that overlaps one above it. It is often a part
of the same head, and a track that took it would leave the face to start a second track."""
OVERLAP_IOU_THRESHOLD = 0.25
"""From this IoU a detection is secondary, and a track without a detection is occluded."""
# A face that reappears after another one occluded it gets its track ID back, within these limits.
MAX_OCCLUSION_SECONDS = 2
MAX_REAPPEARANCE_DISTANCE = 1.5
"""Between the centers of the last box and the new one, in face sizes."""
MAX_REAPPEARANCE_LOG2_SIZE_RATIO = 0.5


@dataclass(eq=False)
class _Track:
    shot_start: int
    shot_stop: float = math.inf
    track_id: int | None = None
    """None while the track is tentative: until a detection reaches the score threshold."""
    is_occluded: bool = False
    """Whether another track's face has overlapped its last box since its last detection."""
    frame_indices: list[int] = field(default_factory=list)
    detections: list[Face] = field(default_factory=list)

    def estimate_velocity(self, index: int) -> ndarray:
        """Return the (4,) box translation per frame around `detections[index]`."""
        first, last = max(index - 2, 0), min(index + 2, len(self.detections) - 1)
        translation = box_ops.get_centers(self.detections[last].box - self.detections[first].box)
        frame_count = max(self.frame_indices[last] - self.frame_indices[first], 1)
        return np.concatenate([translation, translation]) / frame_count

    def estimate_face(self, frame_index: int, extension: int, hold: int) -> Face | None:
        """Return the smoothed, interpolated or extrapolated face, or None outside the track.

        It extends `extension` frames before its first detection, and `hold` frames after its last.
        """
        index = bisect_left(self.frame_indices, frame_index)
        if index < len(self.frame_indices) and self.frame_indices[index] == frame_index:
            return self.detections[index]._replace(box=self._smooth_box(index), track=self.track_id)
        anchor_index = max(index - 1, 0)
        anchor, elapsed = (
            self.detections[anchor_index],
            frame_index - self.frame_indices[anchor_index],
        )
        if 0 < index < len(self.frame_indices):
            remaining = self.frame_indices[index] - frame_index
            frame_distance = min(elapsed, remaining)
            step = self.detections[index].box - anchor.box
            box = anchor.box + step * elapsed / (elapsed + remaining)
        else:
            frame_distance = abs(elapsed)
            if not (
                -extension <= elapsed <= hold and self.shot_start <= frame_index < self.shot_stop
            ):
                return None
            # The union of the stationary and the constant-velocity predictions.
            moved = anchor.box + self.estimate_velocity(anchor_index) * elapsed
            box = np.append(np.minimum(anchor.box, moved)[:2], np.maximum(anchor.box, moved)[2:])
        scale = 1 + 2 * min(PADDING_PER_FRAME * frame_distance, MAX_PADDING)
        padded = box_ops.cxcywh_to_xyxy(box_ops.get_centers(box), box_ops.get_sizes(box) * scale)
        landmarks = anchor.landmarks + box_ops.get_centers(box - anchor.box)
        return Face(padded, 0.0, landmarks, self.track_id)

    def _smooth_box(self, index: int) -> ndarray:
        """The window is symmetric, so the result does not lag behind motion."""
        box, center = self.detections[index].box, len(SMOOTHING_KERNEL) // 2
        radius = min(center, index, len(self.detections) - 1 - index)
        weights = SMOOTHING_KERNEL[center - radius : center + radius + 1]
        window = [face.box for face in self.detections[index - radius : index + radius + 1]]
        max_shift = MAX_SMOOTHING_SHIFT * min(box[2] - box[0], box[3] - box[1])
        return box + (weights @ window / weights.sum() - box).clip(-max_shift, max_shift)

    def discard_history(self, frame_index: int) -> None:
        """Delete the detections that no estimate from `frame_index` on uses."""
        count = max(bisect_left(self.frame_indices, frame_index) - len(SMOOTHING_KERNEL), 0)
        del self.frame_indices[:count], self.detections[:count]


class Tracker:
    """Associates detections across frames. Its boxes are not clipped to the frame.

    Args:
        frame_rate: Frames per second.
        score_threshold: The score, in 0..1, at which a detection confirms a track.
        x_period: The frame width, if the left and right edges adjoin as in a 360° video.
        delay: For a live source, the seconds for which a frame is held instead of the maximum gap.
            A lost face is then extrapolated until any gap that could be interpolated is in view.
    """

    def __init__(
        self,
        frame_rate: float,
        score_threshold: float,
        x_period: float | None = None,
        delay: float | None = None,
    ) -> None:
        self._score_threshold, self._x_period = score_threshold, x_period
        self._max_gap = int(np.clip(round(MAX_GAP_SECONDS * frame_rate), *MAX_GAP_FRAME_RANGE))
        self._extension = int(
            np.clip(round(EXTENSION_SECONDS * frame_rate), *EXTENSION_FRAME_RANGE)
        )
        self._delay = delay
        lookahead = self._max_gap if delay is None else int(delay * frame_rate)
        self._hold = max(self._extension, self._max_gap - lookahead)
        self._max_occlusion = round(MAX_OCCLUSION_SECONDS * frame_rate)
        self._tracks: list[_Track] = []
        self._occluded_tracks: list[_Track] = []
        """Those that have ended, and whose ID a new track can take."""
        self._track_ids = itertools.count(1)
        self._shot_start = 0

    def track_frames[Payload](
        self,
        frames: Iterable[tuple[Payload, Faces, bool]],
        get_time: Callable[[Payload], float] | None = None,
    ) -> Iterator[tuple[Payload, Faces]]:
        """Yield each payload with its tracked faces, delayed by `delay` or the maximum gap.

        A face that was interpolated or extrapolated has a score of 0.

        Args:
            frames: For each frame, a payload, its detections, and whether it starts a shot.
            get_time: Returns a payload's time in seconds. `delay` needs it.
        """
        pending: deque[tuple[int, Payload]] = deque()
        previous_time = None
        for frame_index, (payload, detections, is_shot_start) in enumerate(frames):
            if is_shot_start:
                self._shot_start = frame_index
                self._occluded_tracks.clear()
                for track in self._tracks:
                    track.shot_stop = min(track.shot_stop, frame_index)
            self._associate_detections(frame_index, detections)
            pending.append((frame_index, payload))
            if len(pending) > self._max_gap:
                yield self._finalize_frame(*pending.popleft())
            if self._delay is not None and get_time:
                time = get_time(payload)
                # Half an interval rounds the delay to the nearest frame, also if some are dropped.
                half_interval = 0 if previous_time is None else (time - previous_time) / 2
                deadline, previous_time = time + half_interval - self._delay, time
                while pending and get_time(pending[0][1]) <= deadline:
                    yield self._finalize_frame(*pending.popleft())
        while pending:
            yield self._finalize_frame(*pending.popleft())

    def _associate_detections(self, frame_index: int, detections: Faces) -> None:
        active_tracks = [
            track
            for track in self._tracks
            if frame_index < track.shot_stop
            and frame_index - track.frame_indices[-1] <= self._max_gap + 1
        ]
        matches = self._match_detections(active_tracks, frame_index, detections)
        self._update_occlusions(active_tracks, matches, frame_index, detections)
        for index, face in enumerate(detections):
            if not (track := matches.get(index)):
                self._tracks.append(track := _Track(self._shot_start))
            if self._x_period and track.detections:
                face = _wrap_face(face, track.detections[-1].box[::2].mean(), self._x_period)
            track.frame_indices.append(frame_index)
            track.detections.append(face)
            is_confirming = track.track_id is None and face.score >= self._score_threshold
            if is_confirming and not _is_duplicate(detections[index], detections.boxes[:index]):
                track.track_id = self._reclaim_track_id(track) or next(self._track_ids)

    def _update_occlusions(
        self, tracks: list[_Track], matches: dict[int, _Track], frame_index: int, detections: Faces
    ) -> None:
        for track in tracks:
            if track in matches.values():
                track.is_occluded = False
            elif track.track_id:
                if not track.is_occluded:
                    boxes = detections.boxes[[i for i, other in matches.items() if other.track_id]]
                    ious = box_ops.compute_iou(track.detections[-1].box, boxes)
                    track.is_occluded = bool((ious >= OVERLAP_IOU_THRESHOLD).any())
                if track.is_occluded and frame_index - track.frame_indices[-1] > self._max_gap:
                    self._occluded_tracks.append(track)
        self._occluded_tracks = [
            track
            for track in self._occluded_tracks
            if frame_index - track.frame_indices[-1] <= self._max_occlusion
        ]

    def _reclaim_track_id(self, track: _Track) -> int | None:
        """Return the ID of the occluded track that `track` continues, unless that is ambiguous."""
        box, candidates = track.detections[0].box, []
        for other in self._occluded_tracks:
            last_box = other.detections[-1].box
            size = box_ops.get_rms_sizes(last_box)
            distance = self._compute_distances(last_box[None], box[None]).item() / size
            size_ratio = abs(np.log2(box_ops.get_rms_sizes(box) / size))
            # Otherwise their extrapolations would give one frame two faces with one ID.
            is_later = (
                track.frame_indices[0] - other.frame_indices[-1] > self._hold + self._extension
            )
            if (
                is_later
                and distance < MAX_REAPPEARANCE_DISTANCE
                and size_ratio < MAX_REAPPEARANCE_LOG2_SIZE_RATIO
            ):
                candidates.append(other)
        if len(candidates) != 1:
            return None
        self._occluded_tracks.remove(candidates[0])
        return candidates[0].track_id

    def _match_detections(
        self, tracks: list[_Track], frame_index: int, detections: Faces
    ) -> dict[int, _Track]:
        """Match greedily by center distance, which unlike IoU also links fast faces."""
        if not tracks or not len(detections):
            return {}
        last_boxes = np.array([track.detections[-1].box for track in tracks])
        elapsed = np.array([[frame_index - track.frame_indices[-1]] for track in tracks])
        velocities = np.array([t.estimate_velocity(len(t.detections) - 1) for t in tracks])
        sizes = box_ops.get_rms_sizes(last_boxes)[:, None]
        distances = np.minimum(
            self._compute_distances(last_boxes + velocities * elapsed, detections.boxes) / sizes,
            self._compute_distances(last_boxes, detections.boxes) / sizes + COST_STATIONARY,
        )
        size_ratios = np.abs(np.log2(box_ops.get_rms_sizes(detections.boxes) / sizes))
        is_tentative = np.array([[track.track_id is None] for track in tracks])
        costs = distances + COST_LOG2_SIZE_RATIO * size_ratios
        costs += COST_PER_ELAPSED_FRAME * elapsed + COST_TENTATIVE * is_tentative
        is_weak = detections.scores < self._score_threshold
        if is_weak.any():
            ious = box_ops.compute_iou(detections.boxes[:, None], detections.boxes[~is_weak])
            costs += COST_SECONDARY * (is_weak & (ious >= OVERLAP_IOU_THRESHOLD).any(1))
        is_candidate = (distances < MAX_MATCH_DISTANCE) & (size_ratios < MAX_MATCH_LOG2_SIZE_RATIO)
        candidates = np.argwhere(is_candidate)[np.argsort(costs[is_candidate])]
        matches: dict[int, _Track] = {}
        matched_track_indices = set()
        for track_index, detection_index in candidates.tolist():
            if track_index not in matched_track_indices and detection_index not in matches:
                matches[detection_index] = tracks[track_index]
                matched_track_indices.add(track_index)
        return matches

    def _compute_distances(self, track_boxes: ndarray, detection_boxes: ndarray) -> ndarray:
        """Return the (T, N) center distances between (T, 4) and (N, 4) boxes."""
        offsets = box_ops.get_centers(detection_boxes) - box_ops.get_centers(track_boxes)[:, None]
        if self._x_period:
            offsets[..., 0] -= self._x_period * np.round(offsets[..., 0] / self._x_period)
        return np.hypot(offsets[..., 0], offsets[..., 1])

    def _finalize_frame[Payload](self, frame_index: int, payload: Payload) -> tuple[Payload, Faces]:
        self._tracks = [
            track
            for track in self._tracks
            if frame_index - track.frame_indices[-1]
            <= (self._extension if self._delay is None else self._max_gap)
        ]
        faces = []
        for track in self._tracks:
            track.discard_history(frame_index)
            if track.track_id and (
                face := track.estimate_face(frame_index, self._extension, self._hold)
            ):
                period = self._x_period
                faces.append(_wrap_face(face, period / 2, period) if period else face)
        faces.sort(key=lambda face: -face.score)
        return payload, Faces(*zip(*faces, strict=True)) if faces else Faces(tracks=())


def _wrap_face(face: Face, target_x: float, period: float) -> Face:
    """Translate `face` by the multiple of `period` that brings it nearest to `target_x`."""
    shift = np.array([period * np.round((target_x - face.box[::2].mean()) / period), 0], np.float32)
    return face._replace(box=face.box + np.tile(shift, 2), landmarks=face.landmarks + shift)


def _is_duplicate(face: Face, higher_score_boxes: ndarray) -> bool:
    """Whether the eyes and nose of `face` lie inside one of the (N, 4) boxes."""
    is_inside = box_ops.contains_points(higher_score_boxes, face.landmarks[:3, None])
    return bool(is_inside.all(0).any())
