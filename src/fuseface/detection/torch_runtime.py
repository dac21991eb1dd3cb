"""PyTorch's device, dtype and threads, and weight serialization: for `paper` and for training."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fuseface.errors import ModelError

Weights = dict[str, torch.Tensor]


def get_torch_device(name: str | None = None) -> torch.device:
    """Return the device of that name; by default CUDA if it is available, else the CPU."""
    available = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    if name is not None and name.lower() not in available:
        raise ModelError(
            f"the device {name!r} is not available; this PyTorch has: {', '.join(available)}"
        )
    return torch.device(name.lower() if name else available[0])


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device supports it natively, else float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def limit_torch_threads(thread_count: int | None) -> Iterator[None]:
    """Set PyTorch's thread count inside the block. None leaves it unchanged."""
    previous_count = torch.get_num_threads()
    if thread_count is None or thread_count == previous_count:
        yield
        return
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def serialize_weights(weights: Weights) -> bytes:
    """Return named CPU tensors as the bytes of an .npz file."""
    file = io.BytesIO()
    arrays = {name: tensor.contiguous().numpy() for name, tensor in weights.items()}
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def deserialize_weights(content: bytes) -> Weights:
    """The inverse of `serialize_weights`."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return {name: torch.from_numpy(arrays[name]) for name in arrays}
