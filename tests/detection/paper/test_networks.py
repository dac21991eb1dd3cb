"""The paper's two networks, made narrow and random, so that these need no download."""

from itertools import product

import numpy as np
import pytest
import torch
from paper_networks import make_small_networks
from support import read_portrait
from torch.nn import functional

from fuseface.detection.paper import feature_extractor, sliding_window
from fuseface.detection.paper.backbones import CLARIFAI, VGG16, _apply_lrn, apply_offset_pooling
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.detection.paper.weights import build_backbone, build_merged_layer
from fuseface.detection.paper.winograd import WinogradConv
from fuseface.media.pyramid import Pyramid


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(feature_extractor, "get_fastest_dtype", lambda device: torch.float32)


def test_offset_pooling_gives_the_papers_example_and_equals_a_stride_1_pool():
    feature_maps = torch.randn(1, 1, 7, 7)
    pooled = apply_offset_pooling(feature_maps, 3)
    offset_pools = {
        (y, x): functional.max_pool2d(feature_maps[..., y:, x:], 3, 2) for y, x in np.ndindex(2, 2)
    }
    assert [tuple(part.shape[2:]) for part in offset_pools.values()] == [
        (3, 3),
        (3, 2),
        (2, 3),
        (2, 2),
    ]
    assert all(torch.equal(pooled[..., y::2, x::2], part) for (y, x), part in offset_pools.items())
    expected = [[feature_maps[..., y : y + 3, x : x + 3].max() for x in range(5)] for y in range(5)]
    assert torch.equal(pooled[0, 0], torch.tensor(expected))


def test_the_networks_have_the_papers_sizes():
    assert CLARIFAI.layers[-1].shape == (4096, 6 * 6 * 256)
    assert sum(np.prod(layer.shape) + layer.out_channels for layer in VGG16.layers) == 117_479_232
    clarifai, vgg = make_small_networks()
    window = torch.zeros(1, 3, 224, 224)
    assert [clarifai.convolve(window, 0, stop).shape[-1] for stop in (1, 2, 5)] == [55, 13, 13]
    assert vgg.convolve(window).shape[-1] == 14


@pytest.mark.parametrize("network", make_small_networks(), ids=["clarifai", "vgg16"])
def test_fc6_as_a_convolution_equals_the_linear_layer(network):
    image, fc6, side = (
        torch.randn(1, 3, 272, 256),
        network.layers["fc6"],
        network.architecture.pool_size,
    )
    rows, columns = torch.tensor(list(product(range(4), range(3)))).T
    pooled, feature_maps = network.compute_pooled_maps(image), network.convolve(image)
    actual = network.apply_dense_fc6(pooled, rows, columns)

    kernel_size = network.architecture.layers[-1].kernel_size
    weight = fc6.weight.view(len(fc6.weight), -1, kernel_size, kernel_size)
    convolved = functional.conv2d(pooled, weight, fc6.bias, dilation=2).relu()
    torch.testing.assert_close(actual, convolved.flatten(1).T, atol=1e-4, rtol=1e-4)
    for row, column, vector in zip(rows, columns, actual, strict=True):
        window_maps = functional.max_pool2d(feature_maps[..., row:, column:], side, 2)[
            ..., :kernel_size, :kernel_size
        ]
        torch.testing.assert_close(
            vector, fc6(window_maps.flatten(1))[0].relu(), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("network", make_small_networks(bias=False), ids=["clarifai", "vgg16"])
def test_both_networks_windows_coincide(network):
    """Around a small patch on zeros, a sliding window has the features of its crop."""
    image = torch.zeros(1, 3, 320, 352)
    image[..., 48 + 96 : 48 + 128, 80 + 96 : 80 + 128] = torch.randn(3, 32, 32)
    crop = network(image[..., 48 : 48 + 224, 80 : 80 + 224].clone())
    actual = network.apply_dense_fc6(
        network.compute_pooled_maps(image), torch.tensor([3, 3]), torch.tensor([5, 6])
    )
    assert crop.max() > 0
    torch.testing.assert_close(actual[:1], crop, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(actual[1:], crop, atol=1e-2)
    window = sliding_window.make_window_rois(np.array([3]), np.array([5]), 2.0)
    assert (window.centers[0], window.scale_rotations[0]) == (complex(80 + 112, 48 + 112) / 2, 112)


def test_tiled_equals_untiled(monkeypatch):
    networks, pyramid = (
        PaperFeatureExtractor(make_small_networks(), device="cpu"),
        Pyramid(read_portrait()),
    )

    def compute_features(tile_size):
        parts = sliding_window.iter_window_features(
            networks, pyramid, min_face=224, tile_size=tile_size
        )
        rows = [(p.rois, np.hstack(p[1:3])) for p in parts if p.rois.scale_rotations[0] == 224]
        order = np.argsort(np.concatenate([windows.centers for windows, _ in rows]))
        return len(rows), np.concatenate([part for _, part in rows])[order]

    untiled_count, untiled = compute_features(1000)
    monkeypatch.setattr("fuseface.detection.paper.backbones._STRIP_PIXELS", 50_000)
    tiled_count, tiled = compute_features(7)
    assert (untiled_count, tiled_count, len(untiled)) == (1, 9, 19 * 19)
    np.testing.assert_allclose(tiled, untiled, atol=1e-4 * untiled.max())


def test_the_pyramid_is_the_papers():
    scales = sliding_window.compute_scales(450, 350)
    assert scales[:2] == [8, 8 * 0.9057] and 350 * scales[-1] >= 224 > 350 * scales[-1] * 0.9057
    assert sliding_window.compute_scales(450, 350, min_face=112)[0] == 2
    assert (
        sliding_window.compute_scales(450, 350, min_face=10) == scales
        and sliding_window.compute_scales(450, 20) == []
    )


def test_the_sliding_window_logs_the_remaining_time(monkeypatch, caplog):
    monkeypatch.setattr(sliding_window, "_LOG_INTERVAL_SECONDS", -1)
    caplog.set_level("INFO")
    list(
        sliding_window.iter_window_features(
            PaperFeatureExtractor(make_small_networks()), Pyramid(read_portrait()), min_face=400
        )
    )
    assert "% done, about 0:00:" in caplog.text


@pytest.mark.parametrize("shape", [(1, 5, 1, 1), (3, 5, 14, 13), (2, 5, 70, 131), (40, 5, 8, 8)])
def test_winograd_equals_a_convolution(shape):
    feature_maps, weight, bias = torch.randn(shape), torch.randn(7, 5, 3, 3), torch.randn(7)
    expected = functional.conv2d(feature_maps, weight, bias, padding=1)
    torch.testing.assert_close(
        WinogradConv(weight, bias)(feature_maps), expected, atol=1e-3, rtol=0
    )


def test_local_response_normalization_equals_pytorchs():
    feature_maps = 50 * torch.rand(2, 9, 4, 4)
    expected = functional.local_response_norm(feature_maps, 5, alpha=5e-4, k=2)
    torch.testing.assert_close(_apply_lrn(feature_maps), expected)


def test_a_factored_layer_equals_the_merged_one():
    layer = CLARIFAI.layers[1]
    parts = {
        "down": torch.randn(4, *layer.shape[1:]),
        "up": torch.randn(256, 4),
        "bias": torch.randn(256),
    }
    weights = {f"clarifai.conv2.{part}": tensor for part, tensor in parts.items()}
    factored = build_backbone(CLARIFAI._replace(layers=(layer,)), weights).layers["conv2"]
    feature_maps = torch.randn(1, 96, 9, 9)
    expected = build_merged_layer("clarifai.conv2", layer, weights)(feature_maps)
    torch.testing.assert_close(factored(feature_maps), expected, atol=1e-2, rtol=1e-4)


def test_bfloat16_gives_nearly_the_same_features(monkeypatch):
    crops, image = read_portrait()[None, :224, 100:324].copy(), read_portrait()[:240, :256].copy()

    def compute_features():
        networks = PaperFeatureExtractor(make_small_networks(), device="cpu")
        ((_, dense_features),) = networks.iter_dense_features(image, np.array([1]), np.array([2]))
        return np.hstack([*networks(crops), *dense_features])[0]

    exact = compute_features()
    monkeypatch.setattr(feature_extractor, "get_fastest_dtype", lambda device: torch.bfloat16)
    rounded = compute_features()
    assert np.corrcoef(exact, rounded)[0, 1] > 0.999 and (exact != rounded).any()
