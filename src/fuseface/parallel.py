"""An ordered, bounded thread map, and the default worker count."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import cv2

PREFETCH_FACTOR = 3
"""Items in flight per worker: enough that one slow item does not idle the other workers."""


def get_core_count() -> int:
    """Return the cores available to this process under its CPU affinity and cgroup quotas."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, read_cpu_quotas())])


@cache
def read_cpu_quotas(root: Path = Path("/")) -> list[float]:
    """Return the CPU quotas, in cores, of this process's cgroup (v1 or v2) and its ancestors.

    Args:
        root: The directory that contains `proc` and `sys`.
    """
    quotas = []
    for paths in _iter_quota_paths(root):
        with suppress(OSError, ValueError):  # No CPU controller, or a quota of "max".
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            if quota > 0:
                quotas.append(quota / period)
    return quotas


def _iter_quota_paths(root: Path) -> Iterator[list[Path]]:
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, cgroup_name = membership.split(":", 2)
        cgroup = Path(cgroup_name.lstrip("/"))
        # A container may have its own cgroup mounted as the root, which is the last ancestor.
        for ancestor in (cgroup, *cgroup.parents):
            directory = root / "sys/fs/cgroup" / controllers / ancestor
            if not controllers:
                yield [directory / "cpu.max"]
            elif "cpu" in controllers.split(","):
                yield [directory / "cpu.cfs_quota_us", directory / "cpu.cfs_period_us"]


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """While workers occupy every core, OpenCV's global thread pool only competes with them."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


def map_ordered[In, Out](
    function: Callable[[In], Out], items: Iterable[In], workers: int | None = None
) -> Generator[Out]:
    """Like `map`, on `workers` threads. Closing the generator cancels the pending items."""
    workers = workers or get_core_count()
    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(function, items, buffersize=PREFETCH_FACTOR * workers)
    finally:
        pool.shutdown(cancel_futures=True)
