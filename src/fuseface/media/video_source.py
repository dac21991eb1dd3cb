"""What the tracker and the writer need from a file, a stream, a camera or the caller's frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from fractions import Fraction

import av

from fuseface.media.frames import Frame
from fuseface.media.time_range import TimeRange
from fuseface.media.video_projection import VideoProjection
from fuseface.parallel import map_ordered


class VideoSource(ABC):
    """Displayed frames with increasing timestamps. They can be iterated once.

    The attributes are final once the first frame has been read.
    """

    def __init__(self, name: str, frame_rate: Fraction, time_base: Fraction) -> None:
        self.name = name
        self.frame_rate = frame_rate
        """Frames per second."""
        self.time_base = time_base
        """Seconds per timestamp unit."""
        self.demuxer, self.codec_name = "matroska", ""
        """They select the output's container and encoder, unless its suffix does."""
        self.clock_offset = Fraction(0)
        """Seconds subtracted from timestamps, because an MPEG stream's clock starts anywhere."""
        self.projection = VideoProjection()
        self.first_side_data: dict[str, bytes] = {}
        """The first frame's side data, by type name."""
        self.audio_streams: Sequence[av.AudioStream] = ()
        self.on_audio_packet: Callable[[av.Packet], None] | None = None
        self.time_range = TimeRange()
        """The frames to yield. Set it before iterating. Frame indices count from the beginning."""
        self.live_delay: float | None = None
        """Seconds for which the tracker may hold a frame of a live source; otherwise None."""
        self.notices: list[str] = []
        """What was skipped, as messages for the user."""

    @property
    def is_live(self) -> bool:
        return self.live_delay is not None

    @property
    def has_backlog(self) -> bool:
        """Whether frames of a live source are queued in `map_frames`, besides one per worker."""
        return False

    @abstractmethod
    def iter_frames(self) -> Iterator[Frame]:
        """Yield every frame in `time_range`."""

    def map_frames[Out](
        self, function: Callable[[Frame], Out], workers: int | None
    ) -> Generator[Out]:
        """Apply `function` on `workers` threads, in order. A live source may omit frames."""
        return map_ordered(function, self.iter_frames(), workers)

    def list_unsearched_streams(self) -> list[str]:
        """Describe the other video streams."""
        return []

    def list_dropped_items(self, audio_indices: Collection[int] | None) -> list[str]:
        """Describe what a copy lacks. It has the audio streams `audio_indices`, or is muted."""
        return []
