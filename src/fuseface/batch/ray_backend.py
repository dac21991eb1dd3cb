"""Running over Ray Data, with Ray's usage statistics and probes off."""

import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterable
from types import ModuleType
from typing import Any
from unittest.mock import patch

from fuseface.errors import UsageError, format_error

_FILES_PER_TASK = 32


def map_on_ray[In, Out](
    function: Callable[[In], Out], items: Iterable[In], address: str
) -> Generator[Out]:
    """Yield the function's results in order. Ray retries a task if its worker dies."""
    rows = [{"item": pickle.dumps(item)} for item in items]
    if not rows:
        return

    def map_row(row: dict[str, Any]) -> dict[str, bytes]:
        return {"result": pickle.dumps(function(pickle.loads(row["item"])))}

    ray = _connect_to_ray(address)
    try:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        core_count = int(ray.cluster_resources().get("CPU", 1))
        task_count = min(len(rows), max(2 * core_count, len(rows) // _FILES_PER_TASK))
        dataset = ray.data.from_items(rows, override_num_blocks=task_count)
        for row in dataset.map(map_row).iter_rows():
            yield pickle.loads(row["result"])
    finally:
        ray.shutdown()


def _connect_to_ray(address: str) -> ModuleType:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # On any system, this makes Ray listen on the loopback only. It is read on import.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    try:
        # Ray's API server queries cloud metadata endpoints regardless of the settings.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"cannot reach Ray at {address}: {format_error(error)}") from None
    return ray
