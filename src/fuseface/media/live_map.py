"""An ordered thread map over live frames, which drops frames instead of falling behind."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from fuseface.media.frames import Frame

MAX_BACKLOG_SECONDS = 0.2
"""A waiting frame is dropped once it is this much older than the newest."""
MAX_BURST_BACKLOG_SECONDS, MAX_BURST_SECONDS = 0.6, 5
"""The limit instead, for a backlog's first seconds, so that a short stall loses no frame."""
MAX_BACKLOG_FRAMES = 30
"""Bounds the memory for a source whose timestamps barely advance."""
STOP_POLL_SECONDS = 0.1
JOIN_TIMEOUT = 1.0
"""Seconds to wait for the source to close. One that is stalled closes later, on its own thread."""


class LiveMap[Out]:
    """Reads `frames` on a thread as they arrive, and applies `function` to the ones not dropped.

    Unlike `map_ordered`, it yields each result without waiting for later frames.

    Args:
        stop_event: Ends the input. The frames already read are still processed.
    """

    def __init__(
        self,
        function: Callable[[Frame], Out],
        frames: Iterator[Frame],
        workers: int,
        stop_event: threading.Event,
    ) -> None:
        self._function, self._workers, self._stop_event = function, workers, stop_event
        self._reader = threading.Thread(target=self._read_frames, args=[frames], daemon=True)
        self._pool = ThreadPoolExecutor(workers)
        self._condition = threading.Condition()
        self._backlog: deque[Frame] = deque()
        self._futures: deque[Future[Out]] = deque()
        self._backlog_start_time = 0.0
        self._error: BaseException | None = None
        self.frame_count = self.dropped_count = 0

    @property
    def has_backlog(self) -> bool:
        """Whether a frame waits for a worker, or a result for the consumer."""
        return len(self._backlog) + len(self._futures) > self._workers

    def iter_results(self) -> Generator[Out]:
        """Yield the results in order, then raise the error that ended `frames`, if any."""
        self._reader.start()
        try:
            while future := self._wait_for_future():
                result = future.result()
                with self._condition:
                    self._futures.popleft()
                    self._submit_backlog()
                yield result
        finally:
            with self._condition:
                self._stop_event.set()
                self._backlog.clear()
            self._pool.shutdown(cancel_futures=True)
            self._reader.join(JOIN_TIMEOUT)
        if self._error:
            raise self._error

    def _wait_for_future(self) -> Future[Out] | None:
        with self._condition:
            while not self._futures and not self._stop_event.is_set():
                self._condition.wait(STOP_POLL_SECONDS)  # A signal handler cannot notify.
            return self._futures[0] if self._futures else None

    def _read_frames(self, frames: Iterator[Frame]) -> None:
        try:
            for frame in frames:
                with self._condition:
                    if self._stop_event.is_set():
                        break
                    self._add_frame(frame)
        except BaseException as error:
            self._error = error
        with self._condition:
            self._stop_event.set()
            self._condition.notify()

    def _add_frame(self, frame: Frame) -> None:
        self.frame_count += 1
        if not self._backlog:
            self._backlog_start_time = frame.time
        self._backlog.append(frame)
        is_burst = frame.time - self._backlog_start_time < MAX_BURST_SECONDS
        max_age = MAX_BURST_BACKLOG_SECONDS if is_burst else MAX_BACKLOG_SECONDS
        while (
            frame.time - self._backlog[0].time > max_age or len(self._backlog) > MAX_BACKLOG_FRAMES
        ):
            self._backlog.popleft()
            self.dropped_count += 1
        self._submit_backlog()
        self._condition.notify()

    def _submit_backlog(self) -> None:
        """A worker continues while its last result waits for the consumer."""
        while (
            self._backlog
            and len(self._futures) < 2 * self._workers
            and sum(not future.done() for future in self._futures) < self._workers
        ):
            self._futures.append(self._pool.submit(self._function, self._backlog.popleft()))
            self._futures[-1].add_done_callback(self._resume_submitting)

    def _resume_submitting(self, _: Future[Out]) -> None:
        with self._condition:
            self._submit_backlog()
