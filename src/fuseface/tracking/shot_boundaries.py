"""Shot boundary detection. No track continues across a boundary."""

import cv2
import numpy as np
from numpy import ndarray

MIN_DIFFERENCE = 10
"""The median absolute difference between consecutive thumbnails at a boundary, in 0..255."""
MIN_DIFFERENCE_RATIO = 3
"""That difference divided by the previous one."""
MAX_CORRELATION = 0.6
"""The normalized cross-correlation of the two thumbnails."""


def make_thumbnail(image: ndarray) -> ndarray:
    """Reduce (H, W, 3) uint8 RGB to the (18, 32, 3) float32 input of `ShotBoundaryDetector`."""
    subsampled = cv2.resize(image, (128, 72), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(subsampled, (32, 18), interpolation=cv2.INTER_AREA).astype(np.float32)


class ShotBoundaryDetector:
    """A false positive ends a track early and can expose a face, so three tests must agree."""

    def __init__(self) -> None:
        self._previous_thumbnail: ndarray | None = None
        self._difference = 0.0

    def detect_boundary(self, thumbnail: ndarray) -> bool:
        """Return whether the next frame, given as its thumbnail, starts a new shot."""
        previous_thumbnail, self._previous_thumbnail = self._previous_thumbnail, thumbnail
        if previous_thumbnail is None:
            return False
        previous_difference = self._difference
        self._difference = float(np.median(np.abs(thumbnail - previous_thumbnail).max(2)))
        # The median rejects a partial occlusion, the ratio a fast pan, and the correlation a flash.
        if self._difference < max(MIN_DIFFERENCE, MIN_DIFFERENCE_RATIO * previous_difference):
            return False
        correlation = cv2.matchTemplate(thumbnail, previous_thumbnail, cv2.TM_CCOEFF_NORMED).item()
        return correlation < MAX_CORRELATION
