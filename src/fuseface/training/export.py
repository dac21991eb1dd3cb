"""Export of PyTorch modules to ONNX graphs."""

import inspect
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fuseface.training.head import Head

OPSET_VERSION = 17


def export_graph(
    module: nn.Module, inputs: dict[str, Tensor], dynamic_axes: str, fold_constants: bool = True
) -> bytes:
    """Trace a module, and return its serialized graph.

    Args:
        module: It is put in evaluation mode.
        inputs: An example of each positional argument, by the name that the graph gives it.
        dynamic_axes: One letter for each leading axis of the inputs whose size may vary.
        fold_constants: Whether to precompute operations on weights.
    """
    file = io.BytesIO()
    with suppress_warnings():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            dynamic_axes={name: dict(enumerate(dynamic_axes)) for name in inputs},
            opset_version=OPSET_VERSION,
            do_constant_folding=fold_constants,
            dynamo=False,
        )
    return file.getvalue()


def export_head(head: Head) -> bytes:
    """Export a head whose `forward` takes two (N, D) `*_features`, and any (N,) inputs."""
    inputs = {
        name: torch.ones((2, len(head.mean) // 2) if name.endswith("_features") else (2,))
        for name in inspect.signature(head.forward).parameters
    }
    return export_graph(head, inputs, "b", fold_constants=False)  # Folding would widen int8 arrays.


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence the exporter's and the quantizer's warnings and log messages."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
