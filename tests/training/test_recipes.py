from dataclasses import replace

import pytest

from fuseface.detection.model_file import load_model
from fuseface.detection.torch_runtime import deserialize_weights
from fuseface.training.compact.networks import infer_architecture
from fuseface.training.recipes import COMPACT_RECIPES


@pytest.mark.parametrize("name", COMPACT_RECIPES)
def test_each_shipped_model_has_the_architecture_and_config_of_its_recipe(name):
    model, recipe = load_model(name), COMPACT_RECIPES[name]
    assert infer_architecture(deserialize_weights(model.weights)) == recipe.architecture
    assert replace(model.config, legacy_scoring=None) == recipe.config
