import threading
from types import SimpleNamespace

import pytest

from fuseface.media.live_map import LiveMap


@pytest.mark.parametrize(("frame_count", "expected"), [(3, False), (4, True)])
def test_results_that_wait_for_the_consumer_are_a_backlog(frame_count, expected):
    """The consumer holds the first result, and two workers may hold two more frames."""
    all_processed = threading.Semaphore(0)

    def process_frame(frame):
        all_processed.release()
        return frame.time

    frames = (SimpleNamespace(time=index / 30) for index in range(frame_count))
    live_map = LiveMap(process_frame, frames, 2, threading.Event())
    results = live_map.iter_results()
    assert next(results) == 0
    assert all(all_processed.acquire(timeout=60) for _ in range(frame_count))
    assert live_map.has_backlog == expected
    assert len(list(results)) == frame_count - 1


@pytest.mark.parametrize(
    ("frame_count", "expected"),
    [
        pytest.param(11, [*range(11)], id="stall"),
        pytest.param(20, [0, *range(10, 20)], id="long stall"),
        pytest.param(100, [0, *range(96, 100)], id="overload"),
    ],
)
def test_only_a_lasting_backlog_gets_the_low_limit(frame_count, expected):
    """The worker is blocked on the first frame until all have arrived, 16 to a second."""
    all_read = threading.Event()

    def read_frames():
        yield from (SimpleNamespace(time=index / 16) for index in range(frame_count))
        all_read.set()

    def process_frame(frame):
        assert all_read.wait(60)
        return round(frame.time * 16)

    live_map = LiveMap(process_frame, read_frames(), 1, threading.Event())
    assert list(live_map.iter_results()) == expected
