import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from rich.progress import Progress
from safetensors.torch import save_file
from support import PORTRAIT, PORTRAIT_FACE, assert_same_faces, make_labelled_directory

from fuseface import Detector, Faces
from fuseface.cli.app import main
from fuseface.detection.model_file import load_model
from fuseface.detection.torch_runtime import deserialize_weights
from fuseface.errors import DataError, ModelError, UsageError
from fuseface.training import recipes
from fuseface.training.compact import assemble
from fuseface.training.compact import train as compact_train
from fuseface.training.compact.config import ExtractionConfig, MosaicConfig, PseudoLabelConfig
from fuseface.training.compact.mobilenet import MobileNetProposalNetwork
from fuseface.training.compact.networks import CompactNetworks, infer_architecture
from fuseface.training.compact.resnet import ResNetGlobalNet, Teacher
from fuseface.training.data.sources import read_sources
from fuseface.training.recipes import ACCURATE, FAST, PAPER
from fuseface.training.run import TrainingOptions, TrainingRun
from fuseface.training.train import train_model

PROGRESS = Progress(disable=True)


def shrink_recipe(recipe):
    return replace(
        recipe,
        teacher_stage=replace(recipe.teacher_stage, cpu_batch_size=4),
        proposal_stage=replace(recipe.proposal_stage, cpu_batch_size=8),
        feature_stage=replace(recipe.feature_stage, cpu_batch_size=32),
        mined_crops_per_image=0.5,
        mosaics=MosaicConfig(160),
        pseudo_labels=PseudoLabelConfig(passes=((64, False), (32, True))),
        extraction=ExtractionConfig(training_image_count=240, validation_image_count=40),
    )


@pytest.fixture(autouse=True)
def small_recipes(monkeypatch):
    monkeypatch.setitem(recipes.COMPACT_RECIPES, "fast", shrink_recipe(FAST))
    monkeypatch.setattr(assemble, "CALIBRATION_BATCH_COUNT", 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_labelled_directory(tmp_path_factory.mktemp("training") / "data", 24)


@pytest.fixture
def run_train(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["train", *map(str, arguments)])
        captured = capsys.readouterr()
        assert exit_info.value.code == status, captured.err
        return captured

    return run


def test_fine_tuning_by_steps_repeats_exactly(tmp_path, run_train, detector):
    data = make_labelled_directory(tmp_path / "data", 24)
    (data / "3.jpg").write_bytes((data / "3.jpg").read_bytes()[:900])
    command = "fast", "--from", "fast", "--data", data, "--steps"
    first, second = tmp_path / "first", tmp_path / "second"
    captured = run_train(*command, 4, "-o", first)
    run_train(*command, 4, "-o", second)
    assert first.read_bytes() == second.read_bytes()
    assert "Skipped" in captured.err
    assert re.fullmatch(r"AP on 4 validation images: \S+% before, \S+% after\n", captured.out)
    assert Image.open(tmp_path / "first.curves.png").width > 500
    faces = Detector(first).detect(PORTRAIT)[:1]
    assert_same_faces(faces, Faces([PORTRAIT_FACE]), 0.6)
    assert np.abs(faces.landmarks - detector.detect(PORTRAIT).landmarks).mean() < 3
    provenance = load_model(first).provenance
    assert provenance["data"] == [{"name": "data", "images": 24, "faces": 24}]
    assert provenance["steps"] == {"proposal_network": 4, "feature_extractor": 2}
    assert provenance["from"]["recipe"]["name"] == "fast"
    assert "other data" in run_train(*command, 5, "-o", first, "--overwrite", status=1).err


def train_networks(monkeypatch, directory, recipe, options, sources):
    """Return the networks and their step counts, without the quantization and the head."""
    monkeypatch.setattr(compact_train, "assemble_model", lambda *arguments: arguments[2::2])
    initial_model = options.initial_model and load_model(options.initial_model)
    trainer = compact_train.CompactTrainer(shrink_recipe(recipe), options, initial_model)
    networks, provenance = trainer.train(TrainingRun(1, 0, directory, PROGRESS, 2), sources, {})
    return networks, provenance["steps"]


def test_a_resnet_replaces_the_global_network_of_the_initial_model(tmp_path, data, monkeypatch):
    pretrained = ResNetGlobalNet(48, 8).get_pretrained_layers().state_dict()
    save_file(pretrained, tmp_path / "resnet")
    options = TrainingOptions(initial_model="fast", resnet=tmp_path / "resnet")
    networks, steps = train_networks(monkeypatch, tmp_path, ACCURATE, options, read_sources([data]))
    assert steps == {"proposal_network": 0, "feature_extractor": 1}
    name = "proposal_network.stem.0.weight"
    initial_weights = deserialize_weights(load_model("fast").weights)
    assert networks.state_dict()[name].equal(initial_weights[name].float())
    trained = networks.feature_extractor.global_net.state_dict()
    assert trained["conv1.weight"].equal(pretrained["conv1.weight"])
    name = "layer3.1.conv2.weight"
    assert 0 < (trained[name] - pretrained[name]).abs().max() < 0.01


def test_a_mobilenet_replaces_the_proposal_network(tmp_path, data, monkeypatch):
    pretrained = MobileNetProposalNetwork(8).backbone.state_dict()
    save_file(pretrained, tmp_path / "mobilenet")
    options = TrainingOptions(initial_model="fast", mobilenet=tmp_path / "mobilenet")
    networks, steps = train_networks(monkeypatch, tmp_path, FAST, options, read_sources([data]))
    assert steps == {"proposal_network": 2, "feature_extractor": 1}
    trained = networks.proposal_network.backbone.state_dict()
    assert trained["conv_stem.weight"].equal(pretrained["conv_stem.weight"])
    name = "blocks.3.0.pw_exp.conv.weight"
    assert 0 < (trained[name] - pretrained[name]).abs().max() < 0.01
    reloaded = CompactNetworks(infer_architecture(networks.state_dict()), FAST.config.crop_specs)
    reloaded.load_state_dict(networks.state_dict())


def test_features_only_keeps_the_proposal_network(tmp_path, data, monkeypatch):
    options = TrainingOptions(initial_model="fast", features_only=True)
    networks, steps = train_networks(monkeypatch, tmp_path, FAST, options, read_sources([data]))
    assert steps == {"proposal_network": 0, "feature_extractor": 1}
    initial_weights = deserialize_weights(load_model("fast").weights)
    changed_networks = {
        name.partition(".")[0]
        for name, weight in networks.state_dict().items()
        if not weight.equal(initial_weights[name].to(weight.dtype))
    }
    assert changed_networks == {"feature_extractor"}


def test_a_teacher_labels_the_sources_that_are_not_fully_annotated(tmp_path, data, monkeypatch):
    monkeypatch.setattr(compact_train, "Teacher", lambda: Teacher(depths=(1, 1, 1, 1)))
    save_file(compact_train.Teacher().backbone.state_dict(), tmp_path / "teacher")
    (source,) = read_sources([data])
    sources = [source, replace(source, records=source.records[:3], is_fully_annotated=False)]
    options = TrainingOptions(teacher=tmp_path / "teacher")
    _, steps = train_networks(monkeypatch, tmp_path, FAST, options, sources)
    assert steps == {"teacher": 1, "proposal_network": 2, "feature_extractor": 1}
    assert len(np.load(tmp_path / "pseudo-labels-1-0.npz")["counts"]) == 3


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (ACCURATE, {"resnet": PORTRAIT}, "not ResNet-18"),
        (FAST, {"teacher": PORTRAIT}, "not ResNet-34"),
        (FAST, {"initial_model": "paper"}, "expected a compact model"),
        (FAST, {"resnet": PORTRAIT}, "`resnet` is for"),
        (FAST, {"mobilenet": PORTRAIT}, "not MobileNetV4"),
        (FAST, {"mobilenet": PORTRAIT, "features_only": True}, "`features_only` keeps"),
        (FAST, {"clarifai": PORTRAIT}, "`clarifai` is for"),
        (FAST, {"teacher": PORTRAIT, "head_only": True}, "`head_only` keeps"),
        (PAPER, {"teacher": PORTRAIT}, "not for the recipe paper"),
        (PAPER, {"features_only": True}, "not for the recipe paper"),
        (FAST, {"features_only": True, "head_only": True}, "which `head_only` keeps"),
        (PAPER, {"initial_model": "fast", "head_only": True}, "expected the paper's model"),
    ],
)
def test_options_that_do_not_fit_the_recipe_are_rejected(tmp_path, recipe, options, message):
    with pytest.raises((ModelError, UsageError), match=message):
        train_model(recipe, [], tmp_path / "model", PROGRESS, TrainingOptions(**options))


def test_the_head_alone_learns_false_positives_from_background_images(tmp_path, run_train):
    """A face that is declared as background is a false positive for any shipped weights."""
    (tmp_path / "negatives").mkdir()
    negative = Image.open(PORTRAIT).crop((130, 20, 320, 220)).convert("L").rotate(180)
    for index in range(3):
        negative.resize((150 + 20 * index,) * 2).save(tmp_path / f"negatives/{index}.png")
    output = tmp_path / "model"
    captured = run_train(
        "fast", "--head-only", "--background", tmp_path / "negatives", "-o", output
    )
    assert "3 before, 0 after" in captured.out
    assert load_model(output).feature_extractor == load_model("fast").feature_extractor


def test_too_few_labelled_images_are_rejected(tmp_path):
    data = make_labelled_directory(tmp_path / "data", 2)
    with pytest.raises(DataError, match="expected 20 or more, got 2"):
        train_model(FAST, [data], tmp_path / "model", PROGRESS)


def test_a_run_takes_one_budget(tmp_path, data, run_train):
    arguments = "fast", "--data", data, "-o", tmp_path / "model", "--steps", 1, "--minutes", 1
    assert "not both" in run_train(*arguments, status=2).err
