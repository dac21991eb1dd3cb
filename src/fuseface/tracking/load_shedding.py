"""A cheaper search for some frames of a live source, so that fewer have to be dropped."""

import copy
import math

from fuseface.detection.config import NATIVE_MIN_FACE, select_start_level
from fuseface.detection.detector import Detector
from fuseface.media.frames import Frame
from fuseface.media.video_source import VideoSource

COARSE_MIN_FACE = 2 * NATIVE_MIN_FACE
"""In pixels. It is also the default for a frame of 2 MP or more."""
MAX_COARSE_SECONDS = 0.095
"""After a full search. It is shorter than a track's extrapolation at any frame rate to 120."""


class LoadShedder:
    """While frames are waiting, it searches from `COARSE_MIN_FACE` between full searches.

    The next full search is within the source's delay, so the tracker fills in the smaller faces.
    """

    def __init__(self, detector: Detector, video: VideoSource) -> None:
        self._detector, self._video = detector, video
        self._coarse_detector = copy.copy(detector)
        self._coarse_detector.min_face = detector.min_face or COARSE_MIN_FACE
        self._full_search_time = -math.inf

    def select_detector(self, frame: Frame) -> Detector:
        """Workers may call it concurrently: a race can only add a full search."""
        max_seconds = min(self._video.live_delay or 0, MAX_COARSE_SECONDS)
        if (
            self._video.has_backlog
            and 0 < frame.time - self._full_search_time < max_seconds
            and select_start_level(self._detector.pipeline.config, *frame.size) == 0
        ):
            return self._coarse_detector
        self._full_search_time = frame.time
        return self._detector
