import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.training.compact import quantization
from fuseface.training.compact.graph_rewrites import fold_kernel
from fuseface.training.compact.networks import CompactNetworks
from fuseface.training.recipes import FAST


@given(st.sampled_from([(4, 4, 0), (3, 2, 1), (7, 2, 3), (5, 1, 2)]), st.integers(1, 5))
def test_a_folded_kernel_gives_the_same_convolution(geometry, column_count):
    (size, stride, padding), rng = geometry, np.random.default_rng(0)
    kernel, image = rng.random((2, 3, size, size)), rng.random((1, 8, 4 * column_count, 3))
    expected = functional.conv2d(
        torch.tensor(image).permute(0, 3, 1, 2), torch.tensor(kernel), None, stride, padding
    )
    folded, left, right = fold_kernel(kernel, stride, padding)
    inputs = torch.tensor(image).view(1, 8, -1, 12).permute(0, 3, 1, 2)
    inputs = functional.pad(inputs, (left, right, padding, padding))
    actual = functional.conv2d(inputs, torch.tensor(folded), None, (stride, 1))
    torch.testing.assert_close(
        actual.permute(0, 2, 3, 1).flatten(), expected.permute(0, 2, 3, 1).flatten()
    )


@pytest.mark.parametrize(
    ("network_name", "shapes"),
    [
        ("proposal_network", [(2, 64, 96, 3)]),
        ("feature_extractor", [(2, size, size, 3) for size, _ in FAST.config.crop_specs]),
    ],
)
def test_the_rewrites_change_no_output(monkeypatch, network_name, shapes):
    networks = CompactNetworks(FAST.architecture, FAST.config.crop_specs).eval()
    inputs = [np.random.default_rng(0).integers(0, 256, shape, np.uint8) for shape in shapes]

    def export_graph():
        quantize = getattr(quantization, f"quantize_{network_name}")
        return quantize(getattr(networks, network_name), inputs if len(inputs) == 1 else [inputs])

    rewritten = export_graph()
    for name in ("fold_input_convolutions", "replace_upsampling"):
        monkeypatch.setattr(quantization, name, lambda graph: None)
    original = export_graph()
    assert rewritten != original
    outputs = (OnnxSession(graph)(*inputs) for graph in (rewritten, original))
    for actual, expected in zip(*outputs, strict=True):
        assert expected.std() > 0
        np.testing.assert_array_equal(actual, expected)
