"""A live source as one sequence of frames, across lost connections."""

import logging
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from fractions import Fraction
from functools import partial
from typing import Any

from fuseface.errors import MediaError
from fuseface.media.file_objects import FileObject
from fuseface.media.frames import Frame
from fuseface.media.image_sequence import ImageSequence, open_camera
from fuseface.media.live_map import LiveMap
from fuseface.media.live_source import LiveSource
from fuseface.media.network_reader import FAST_PROBE_OPTIONS, NetworkReader, open_url
from fuseface.media.packet_dropper import PacketDropper
from fuseface.media.video_reader import VideoReader, open_video
from fuseface.media.video_source import VideoSource
from fuseface.parallel import get_core_count

MIN_RETRY_INTERVAL, MAX_RETRY_INTERVAL = 0.25, 5.0
"""Seconds between attempts to reconnect. The interval doubles after each failure."""
_TIME_BASE = Fraction(1, 90_000)

_logger = logging.getLogger(__name__)

type _Connector = Callable[[], AbstractContextManager[VideoSource]]


class LiveReader(VideoSource):
    """Times count from the first frame, and an outage leaves a gap. Audio is not read.

    Args:
        connection: The first one, which `exit_stack` closes.
        connect: Opens another. None for a source that cannot be reopened.
    """

    def __init__(
        self,
        source: LiveSource,
        connection: VideoSource,
        exit_stack: ExitStack,
        connect: _Connector | None,
    ) -> None:
        super().__init__(source.name, connection.frame_rate, _TIME_BASE)
        self._source, self._connection, self._exit_stack = source, connection, exit_stack
        self._connect = connect if source.reconnect else None
        self.live_delay, self.projection = source.delay, connection.projection
        self._packet_dropper = PacketDropper()
        self._live_map: LiveMap[Any] | None = None
        # A closed connection's streams cannot be described.
        self._unsearched_streams = connection.list_unsearched_streams()
        self._dropped_items = connection.list_dropped_items(())
        self._muted_dropped_items = connection.list_dropped_items(None)

    @property
    def has_backlog(self) -> bool:
        return self._live_map is not None and self._live_map.has_backlog

    def iter_frames(self) -> Iterator[Frame]:
        start_time, offset, pts = time.monotonic(), 0.0, -1
        for index, (connection, frame) in enumerate(self._iter_received_frames()):
            if index == 0:
                start_time = time.monotonic()
                self.frame_rate = connection.frame_rate
                self.first_side_data = connection.first_side_data
            if frame.index == 0 or not _has_timestamps(connection):
                elapsed = time.monotonic() - start_time if index else 0
                offset = max(elapsed, pts * _TIME_BASE) - frame.time
            pts = max(round((frame.time + offset) / _TIME_BASE), pts + 1)
            native, frame_time = frame.native, float(pts * _TIME_BASE)
            native.pts, native.time_base = pts, _TIME_BASE
            native.duration = round(1 / (self.frame_rate * _TIME_BASE))
            if frame_time >= self.time_range.end:
                return
            if frame_time in self.time_range:
                yield Frame(index + self._packet_dropper.dropped_count, frame_time, native)

    def map_frames[Out](
        self, function: Callable[[Frame], Out], workers: int | None
    ) -> Generator[Out]:
        self._live_map = live_map = LiveMap(
            function, self.iter_frames(), workers or get_core_count(), self._source.stop_event
        )
        self._source.is_streaming = True
        try:
            yield from live_map.iter_results()
        finally:
            undecoded_count = self._packet_dropper.dropped_count
            total = live_map.frame_count + undecoded_count
            if dropped_count := live_map.dropped_count + undecoded_count:
                self.notices.append(f"dropped {dropped_count:,} of {total:,} frames to keep up")

    def list_unsearched_streams(self) -> list[str]:
        return self._unsearched_streams

    def list_dropped_items(self, audio_indices: Collection[int] | None) -> list[str]:
        return self._muted_dropped_items if audio_indices is None else self._dropped_items

    def _read_connection(self, connection: VideoSource) -> Iterator[Frame]:
        if isinstance(connection, VideoReader):
            connection.enable_live_mode(self._packet_dropper)
        return connection.iter_frames()

    def _iter_received_frames(self) -> Iterator[tuple[VideoSource, Frame]]:
        """Only the iterating thread closes a connection: FFmpeg cannot while another reads it."""
        source, connection = self._source, self._connection
        if not self._connect:
            with self._exit_stack:
                yield from ((connection, frame) for frame in self._read_connection(connection))
            return
        lost_time, retry_interval = None, MIN_RETRY_INTERVAL
        is_first_attempt = True
        while not source.stop_event.is_set():
            reason, has_frames = "the stream ended", False
            try:
                with self._exit_stack:
                    if not is_first_attempt:
                        connection = self._exit_stack.enter_context(self._connect())
                    for frame in self._read_connection(connection):
                        if lost_time is not None:
                            _logger.info("%s: reconnected", self.name)
                        lost_time, retry_interval, has_frames = None, MIN_RETRY_INTERVAL, True
                        yield connection, frame
            except MediaError as error:
                if is_first_attempt and not has_frames:
                    raise
                reason = str(error).removeprefix(f"{self.name}: ")
            if source.stop_event.is_set():
                return
            is_first_attempt = False
            if lost_time is None:
                lost_time = time.monotonic()
                _logger.warning("%s: %s; reconnecting", self.name, reason)
            remaining = lost_time + source.reconnect - time.monotonic()
            if remaining <= 0:
                source.error = (
                    f"{self.name}: no frame for {source.reconnect:g} s (`reconnect`): {reason}"
                )
                return
            source.stop_event.wait(min(retry_interval, remaining))
            retry_interval = min(2 * retry_interval, MAX_RETRY_INTERVAL)


@contextmanager
def open_live_source(
    source: LiveSource, keep_partial: bool, max_pixels: int
) -> Iterator[VideoSource]:
    """Open a source. Unless it is live, it is read like a file: every frame, and once.

    Raises:
        MediaError: The first connection failed. It is not retried.
    """
    connect: _Connector | None = None
    context: AbstractContextManager[VideoSource]
    with ExitStack() as exit_stack:
        match source.target:
            case str(url):
                connect = partial(open_url, source, url, keep_partial, max_pixels)
                context = connect()
            case int(index):
                connect = partial(open_camera, source, index, max_pixels)
                context = connect()
            case FileObject() as file:
                context = open_video(
                    file, max_pixels=max_pixels, name=source.name, options=FAST_PROBE_OPTIONS
                )
            case images:
                context = nullcontext(ImageSequence(source, images, max_pixels))
        connection = exit_stack.enter_context(context)
        is_live = source.live
        if is_live is None:
            is_recording = isinstance(connection, NetworkReader) and connection.is_recording
            is_live = bool(connect) and not is_recording
        if is_live:
            connection = LiveReader(source, connection, exit_stack.pop_all(), connect)
        yield connection


def _has_timestamps(connection: VideoSource) -> bool:
    """Without them, a frame's time is that of its arrival."""
    if isinstance(connection, VideoReader):
        return connection.has_timestamps
    return not isinstance(connection, ImageSequence)
