from dataclasses import replace

import numpy as np
import pytest
import torch
from paper_networks import make_small_weights
from rich.progress import Progress
from safetensors.torch import save_file
from support import make_labelled_directory

from fuseface import ModelError
from fuseface.detection.model_file import load_model
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.backbones import CLARIFAI, normalize_pixels
from fuseface.detection.paper.weights import build_backbone, read_layers
from fuseface.training.data.sources import read_sources
from fuseface.training.paper import finetune
from fuseface.training.paper.sampling import RandomImageSampler, sample_batch_from_images
from fuseface.training.recipes import PAPER, PAPER_AS_PUBLISHED
from fuseface.training.run import TrainingRun


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    images = RandomImageSampler(
        read_sources([make_labelled_directory(tmp_path_factory.mktemp("a") / "b", 6)])
    )
    return sample_batch_from_images(
        images, OnnxSession(load_model("fast").proposal_network), 4, 20, np.random.default_rng(0)
    )


def test_samples_are_the_papers(batch):
    assert batch.global_inputs.shape == (24, 224, 224, 3)
    assert (batch.proposals.ious[:4] > 0.65).all() and (batch.proposals.ious[4:] < 0.3).all()


def test_the_published_settings_are_the_papers():
    recipe = PAPER_AS_PUBLISHED
    assert (recipe.batch_size, recipe.optimizer.learning_rate, recipe.optimizer.momentum) == (
        128,
        1e-4,
        0.9,
    )
    assert (recipe.rank, recipe.frozen_layers) == (None, 0)


@pytest.mark.parametrize("recipe", [PAPER, PAPER_AS_PUBLISHED], ids=["low-rank", "full"])
def test_the_stored_weights_are_the_network_that_was_trained(batch, tmp_path, monkeypatch, recipe):
    architecture, weights = make_small_weights(CLARIFAI)
    backbones, requested_counts = [], set()
    extract_weights = finetune.extract_trained_weights

    def record_backbone(backbone, initial_weights):
        backbones.append(backbone)
        return extract_weights(backbone, initial_weights)

    def sample_batch(positive_count, negative_count, rng):
        requested_counts.add((positive_count, negative_count))
        return batch

    monkeypatch.setattr(finetune, "extract_trained_weights", record_backbone)
    recipe, crops = (
        replace(recipe, batch_size=48),
        normalize_pixels(torch.tensor(batch.global_inputs)),
    )
    run = TrainingRun(1, 0, tmp_path, Progress(disable=True), steps=2)
    for name in ("first", "second"):
        initial_features = build_backbone(architecture, weights)(crops)
        stage = run.get_stage_options(name, name, 1)
        weights |= finetune.finetune_backbone(
            architecture, weights, 0, sample_batch, recipe, stage
        )[0]
        features = build_backbone(architecture, weights)(crops)
        torch.testing.assert_close(features, backbones[-1](crops), atol=0.01, rtol=0.01)
        assert not torch.equal(features, initial_features)
    assert requested_counts == {(4, 20)}


def test_a_users_clarifai_net_is_read_by_its_layers_names(tmp_path):
    architecture, weights = make_small_weights(CLARIFAI)
    save_file({name.removeprefix("clarifai."): w for name, w in weights.items()}, tmp_path / "own")
    names = [layer.name for layer in CLARIFAI.layers]
    torch.testing.assert_close(read_layers(tmp_path / "own", architecture, names), weights)
    with pytest.raises(ModelError, match="own: cannot read clarifai's weights"):
        read_layers(tmp_path / "own", CLARIFAI, names)
