"""The processes that `torchrun` starts. Without it there is one process, of rank 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from os import environ

import torch
from torch import distributed

PROCESS_GROUP_TIMEOUT = timedelta(hours=2)
"""The other ranks wait in a barrier while rank 0 fits the head."""


@contextmanager
def init_process_group() -> Iterator[None]:
    """Join the process group if `torchrun` started this process, and exit with the other ranks."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield
        return
    # PyTorch's default backend follows the accelerator, and Apple's MPS has none.
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(int(environ["LOCAL_RANK"]))
        backend = "cpu:gloo,cuda:nccl"
    distributed.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
    try:
        yield
        distributed.barrier()
    finally:
        distributed.destroy_process_group()


def get_world_size() -> int:
    return distributed.get_world_size() if _is_initialized() else 1


def get_rank() -> int:
    return distributed.get_rank() if _is_initialized() else 0


def broadcast_from_rank_zero[Value](value: Value) -> Value:
    """Return rank 0's `value` on every rank."""
    objects = [value]
    if _is_initialized():
        distributed.broadcast_object_list(objects)
    return objects[0]


def _is_initialized() -> bool:
    return distributed.is_available() and distributed.is_initialized()
