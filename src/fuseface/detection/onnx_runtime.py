"""ONNX Runtime, with its telemetry off. Nothing else in fuseface imports it first."""

import os
import threading
from contextlib import nullcontext

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, on import.

import onnxruntime
from numpy import ndarray

from fuseface.errors import ModelError, format_error
from fuseface.parallel import get_core_count

onnxruntime.disable_telemetry_events()  # In case the application imported it first.

_PROVIDER_SUFFIX = "ExecutionProvider"
_LOG_LEVEL_FATAL = 4
_DIRECTML_LOCK = threading.Lock()  # DirectML does not support concurrent calls to `run`.


class OnnxSession:
    """An ONNX graph that any number of threads may call at once.

    Args:
        graph: A serialized ONNX model.
        threads: The number of cores for one call. By default all, up to 8.
        device: An execution provider's name, with or without its suffix, in any case.
    """

    def __init__(self, graph: bytes, threads: int | None = None, device: str = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or min(get_core_count(), 8)
        options.log_severity_level = _LOG_LEVEL_FATAL
        # A memory plan is kept for each input shape, and would grow with every new image size.
        options.enable_mem_pattern = False
        # Each session has its own thread pool, which must not spin while the next one runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        provider = _resolve_provider(device)
        if provider in ("CUDAExecutionProvider", "TensorrtExecutionProvider"):
            onnxruntime.preload_dlls()  # It finds the CUDA libraries that pip installed.
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, [provider], enable_fallback=False
            )
        except Exception as error:  # Its error types share no base class.
            raise ModelError(f"cannot load the model's network: {format_error(error)}") from None
        if provider not in self._session.get_providers():
            raise ModelError(f"the device {device!r} is installed, but could not be started")
        self._lock = _DIRECTML_LOCK if provider == "DmlExecutionProvider" else nullcontext()
        self.input_names = tuple(tensor.name for tensor in self._session.get_inputs())

    def __call__(self, *inputs: ndarray) -> list[ndarray]:
        """Run the graph on one array for each of `input_names`, and return all its outputs."""
        try:
            with self._lock:
                return self._session.run(None, dict(zip(self.input_names, inputs, strict=True)))
        except Exception as error:
            raise ModelError(f"the model's network failed: {format_error(error)}") from None


def _resolve_provider(device: str) -> str:
    providers = {
        name.removesuffix(_PROVIDER_SUFFIX).lower(): name
        for name in onnxruntime.get_available_providers()
    }
    providers.pop("azure", None)  # It calls remote endpoints, and computes nothing.
    name = device.removesuffix(_PROVIDER_SUFFIX).lower()
    if name not in providers:
        raise ModelError(
            f"the device {device!r} is not available; this ONNX Runtime has: {', '.join(providers)}"
        )
    return providers[name]
