"""`train paper` and `ablate` end to end, with small random backbones on a generated dataset."""

import shutil

import numpy as np
import pytest
from batch_support import invoke_cli
from paper_networks import make_small_architecture, make_small_weights, use_small_backbones
from rich.progress import Progress
from scipy.io import savemat
from support import PORTRAIT, PORTRAIT_FACE, make_labelled_directory

from fuseface import Detector, box_ops
from fuseface.detection.model_file import load_model
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.backbones import CLARIFAI, VGG16
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.evaluation.benchmark import CURVE_THRESHOLD, load_benchmark
from fuseface.training.data import sources
from fuseface.training.paper import finetune, train
from fuseface.training.paper.cached_benchmark import CachedBenchmark
from fuseface.training.recipes import PaperRecipe
from fuseface.training.run import TrainingRun
from fuseface.training.train import TrainingOptions, train_model


@pytest.fixture(scope="module", autouse=True)
def small_backbones():
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_small_backbones(monkeypatch)
        vgg16, vgg16_weights = make_small_weights(VGG16)
        monkeypatch.setattr(train, "VGG16", vgg16)
        monkeypatch.setattr(train, "load_pretrained_vgg16", lambda: vgg16_weights)
        for module in (train, finetune):
            monkeypatch.setattr(module, "CLARIFAI", make_small_architecture(CLARIFAI))
        monkeypatch.setattr(finetune, "PRETRAINING_BATCH_SIZE", 8)
        monkeypatch.setattr(finetune, "CLARIFAI_RANKS", (4,) * 6)
        monkeypatch.setattr(sources, "PUBLIC_VALIDATION_FRACTION", 0.3)
        yield


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The layout of the public datasets: WIDER FACE, FDDB and AFW."""
    root = tmp_path_factory.mktemp("data")
    images = make_labelled_directory(root / "images", 40)
    blocks = []
    for line in (images / "labels.csv").read_text().splitlines()[1:]:
        name, *box = line.split(",")
        x, y, width, height = box_ops.xyxy_to_xywh(np.array(box, float)).round().astype(int)
        blocks.append(f"{name}\n1\n{x} {y} {width} {height} 0 0 0 0 0 0\n")
    for split, split_blocks in (("train", blocks), ("val", blocks[-2:])):
        shutil.copytree(images, root / f"wider/WIDER_{split}/images")
        labels = root / f"wider/wider_face_split/wider_face_{split}_bbx_gt.txt"
        write_text(labels, "".join(split_blocks))
    write_text(root / "wider/landmarks/label.txt", "")
    write_text(root / "wider/val_for_training.txt", "")
    write_text(root / "wider/val_dev.txt", "38.jpg\n39.jpg\n")

    for fold in range(1, 11):
        ellipse = f"{fold}\n1\n72 45 1.57 224 120 1\n" if fold < 3 else ""
        write_text(root / f"fddb/FDDB-folds/FDDB-fold-{fold:02}-ellipseList.txt", ellipse)
    for name in ("fddb/1.jpg", "fddb/2.jpg", "afw/1.jpg"):
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(PORTRAIT, root / name)
    annotations = np.array(
        [("1.jpg", np.array([[*PORTRAIT_FACE, 0, 0]], float))], [("imgname", "O"), ("objects", "O")]
    )
    savemat(root / "afw/new_annotations_AFW.mat", {"Annotations": annotations})
    return root


@pytest.fixture(scope="module")
def model_path(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "paper.fuseface"
    recipe, options = PaperRecipe(batch_size=12), TrainingOptions(steps=1)
    train_model(recipe, [data], path, Progress(disable=True), options)
    return path


def test_a_trained_head_takes_only_the_features(model_path):
    model = load_model(model_path)
    assert model.provenance["steps"] == {"pretraining": 1, "clarifai": 1, "vgg16": 1}
    for graph in (model.head, model.sliding_window_head):
        assert OnnxSession(graph).input_names == ("global_features", "local_features")


def test_cached_features_give_the_detectors_result(data, model_path, tmp_path):
    fddb, model = load_benchmark("fddb", data / "fddb"), load_model(model_path)
    detections = list(fddb.run_detector(Detector(model, CURVE_THRESHOLD, threads=1)))
    expected = fddb.score_detections(detections).curves["Continuous"]
    assert np.max(expected) > 0
    run = TrainingRun(1, 0, tmp_path, Progress(disable=True))
    for extractor in (PaperFeatureExtractor.from_weights(model.weights, threads=1), None):
        actual = CachedBenchmark(fddb, model, extractor, run).evaluate_head(OnnxSession(model.head))
        np.testing.assert_allclose(actual.curves["Continuous"], expected, atol=2e-3)


def test_ablate_prints_every_table_and_draws_both_figures(data, model_path, tmp_path):
    output = invoke_cli(
        f"ablate --data {data} --model {model_path} -o {tmp_path} --min-face 110 --dense-images 1 "
        f"--features {model_path}.checkpoints"
    ).stdout
    for row in ("Degree 3", "heavily blurred", "PCA at 90%", "Fused, no offset pooling"):
        assert row in output
    assert {path.name for path in tmp_path.glob("*.png")} == {"fddb.png", "afw.png"}


def test_only_the_papers_model_is_ablated(tmp_path):
    invocation = invoke_cli(f"ablate --model fast --data {tmp_path} -o {tmp_path}", status=2)
    assert "not the paper's model" in invocation.stderr
