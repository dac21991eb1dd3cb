import cv2
import numpy as np
import pytest
import torch
from support import read_portrait

from fuseface.detection.model_file import load_model
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.torch_runtime import deserialize_weights
from fuseface.training.compact.networks import CompactNetworks, infer_architecture
from fuseface.training.compact.quantization import round_with_error_diffusion
from fuseface.training.compact.render import to_network_input
from fuseface.training.recipes import COMPACT_RECIPES


def test_rounded_weights_are_quantized_and_keep_each_kernels_sum():
    weight = torch.randn(8, 3, 7, 7, generator=torch.Generator().manual_seed(0))
    scales = weight.abs().amax((1, 2, 3), keepdim=True) / 64
    levels = round_with_error_diffusion(weight) / scales
    torch.testing.assert_close(levels, levels.round(), atol=1e-4, rtol=0)
    errors = levels - weight / scales
    assert errors.abs().max() <= 1 and errors.sum((2, 3)).abs().max() <= 0.501


@pytest.mark.parametrize("recipe", COMPACT_RECIPES.values(), ids=COMPACT_RECIPES)
def test_the_architecture_is_inferred_from_the_weights(recipe):
    weights = CompactNetworks(recipe.architecture, recipe.config.crop_specs).state_dict()
    assert infer_architecture(weights) == recipe.architecture


@pytest.mark.parametrize("name", COMPACT_RECIPES)
@torch.no_grad()
def test_the_shipped_int8_graphs_match_the_shipped_weights(name):
    model, image = load_model(name), read_portrait()
    weights = deserialize_weights(model.weights)
    networks = CompactNetworks(infer_architecture(weights), model.config.crop_specs).eval()
    networks.load_state_dict(weights)
    output_maps = networks.proposal_network(to_network_input(torch.tensor(image[None])))
    quantized_maps = OnnxSession(model.proposal_network)(image[None])
    for expected, actual in zip(output_maps, quantized_maps, strict=True):
        assert np.abs(expected[0, 0].numpy() - actual[0, ..., 0]).mean() < 0.25
    regions = image[:256, 96:352], image[48:192, 152:296]
    crops = [
        cv2.resize(region, (spec.input_size,) * 2)[None]
        for region, spec in zip(regions, model.config.crop_specs, strict=True)
    ]
    features = networks.feature_extractor(*(to_network_input(torch.tensor(c)) for c in crops))
    for expected, actual in zip(
        features, OnnxSession(model.feature_extractor)(*crops), strict=True
    ):
        assert np.corrcoef(expected[0], actual[0])[0, 1] > 0.98
