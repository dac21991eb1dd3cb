from types import SimpleNamespace

from fuseface.detection import onnx_runtime


def test_only_directml_runs_under_the_lock(monkeypatch):
    providers = ["DmlExecutionProvider", "CPUExecutionProvider"]
    session = SimpleNamespace(
        get_providers=lambda: providers,
        get_inputs=list,
        run=lambda *arguments: onnx_runtime._DIRECTML_LOCK.locked(),
    )
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: providers)
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda *arguments, **options: session)
    is_locked = [onnx_runtime.OnnxSession(b"", device=device)() for device in ("dml", "cpu")]
    assert is_locked == [True, False]
