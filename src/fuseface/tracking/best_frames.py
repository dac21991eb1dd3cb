"""Which tracks are worth a crop, and how good each of their frames is."""

from collections import deque

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.faces import Faces

# A pattern on a wall reaches the score threshold in some frame of a long shot. A face stays there.
VERIFICATION_SECONDS = 0.2
VERIFICATION_ODDS_RATIO = 4
"""A mean score over that time must have these odds, relative to the threshold's: 0.8 for 0.5."""
SINGLE_FRAME_ODDS_RATIO = 100
"""Or else one score must have these: 0.99 for 0.5."""
SCORE_EXPONENT, SIZE_EXPONENT = 4, 0.5
POSE_SCALES = 45, 45, 90
"""The yaw, pitch and roll in degrees that each halve a face's rating."""
MAX_SHARPNESS_GAIN = 3
"""The factor by which sharpness is assumed to vary within a track, to skip measuring it."""


class TrackVerifier:
    """Tells the tracks of faces from those of false positives, by their scores over time."""

    def __init__(self, frame_rate: float, score_threshold: float) -> None:
        self.verified_ids: set[int] = set()
        self._window_length = max(round(VERIFICATION_SECONDS * frame_rate), 1)
        self._min_mean_score = _multiply_odds(score_threshold, VERIFICATION_ODDS_RATIO)
        self._min_single_score = _multiply_odds(score_threshold, SINGLE_FRAME_ODDS_RATIO)
        self._window: deque[dict[int, float]] = deque(maxlen=self._window_length)

    def add_frame(self, faces: Faces) -> None:
        scores = {face.track or 0: face.score for face in faces}
        self._window.append(scores)
        self.verified_ids |= {i for i, score in scores.items() if score >= self._min_single_score}
        self._verify_window(self._window_length)

    def finish(self) -> None:
        """Verify over the frames that there are, if the video is shorter than the window."""
        self._verify_window(len(self._window))

    def _verify_window(self, length: int) -> None:
        for track_id in set().union(*self._window) - self.verified_ids:
            if sum(s.get(track_id, 0) for s in self._window) >= self._min_mean_score * length:
                self.verified_ids.add(track_id)


def rate_faces(faces: Faces) -> ndarray:
    """Return (N,) ratings by score, size and pose. The best frame maximizes rating × sharpness.

    An inferred face, whose score is 0, has a rating of 0.
    """
    pose_distances = np.square(np.nan_to_num(faces.poses) / POSE_SCALES).sum(1)
    sizes = box_ops.get_rms_sizes(faces.boxes)
    return faces.scores**SCORE_EXPONENT * sizes**SIZE_EXPONENT * 0.5**pose_distances


def _multiply_odds(probability: float, ratio: float) -> float:
    return ratio * probability / (1 + (ratio - 1) * probability)
