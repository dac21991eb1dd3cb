"""Small random models, each written by the commit that introduced its format.

Their detections and examples were recorded by release 0.3.0, and are never recorded again.
"""

import io

import numpy as np
import pytest
from recorded_detections import DATA_DIRECTORY, load_recording, make_images
from support import assert_close_to_recording

from fuseface import Detector
from fuseface.detection.model_file import load_model, save_model


@pytest.mark.parametrize("name", ["format_1", "format_3"])
def test_a_compact_model_detects_as_recorded(name):
    detector = Detector(DATA_DIRECTORY / f"{name}.fuseface", threads=1)
    for image_name, recordings in load_recording(name).items():
        for threshold, expected in recordings.items():
            actual = detector.with_threshold(threshold).detect(make_images()[image_name])
            assert_close_to_recording(actual, expected, threshold)


def test_a_paper_model_detects_as_recorded(monkeypatch):
    from paper_networks import use_small_backbones

    use_small_backbones(monkeypatch)
    path, image = DATA_DIRECTORY / "format_2.fuseface", make_images()["plain"]
    actual = Detector(path, 0.05, threads=1).detect(image)
    assert_close_to_recording(actual, load_recording("format_2")["plain"][0.05], 0.05)
    actual = Detector(path, 0.05, min_face=200, threads=1, scan="dense").detect(image[:300, :300])
    assert_close_to_recording(actual, load_recording("format_2_dense")["plain"][0.05], 0.05)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_migrated_model_is_saved_whole(tmp_path, version):
    model = load_model(DATA_DIRECTORY / f"format_{version}.fuseface")
    save_model(model, tmp_path / "saved")
    assert load_model(tmp_path / "saved") == model


def test_weights_examples_and_provenance_get_their_current_names():
    model = load_model(DATA_DIRECTORY / "format_3.fuseface")
    networks = {"proposal_network", "feature_extractor"}
    weight_names = list(np.load(io.BytesIO(model.weights)))
    assert {name.split(".")[0] for name in weight_names} == networks
    assert "feature_extractor.local_net.0.0.weight" in weight_names
    assert set(model.provenance["steps"]) == set(model.provenance["from"]["steps"]) == networks

    examples = dict(np.load(io.BytesIO(model.examples)))
    for split in ("training", "validation"):
        assert not examples[f"{split}.proposals.pyramid_levels"].any()
        for view in ("global", "local"):
            name = f"{split}.{view}_features"
            examples[name] = examples[name] * examples[f"{view}_scales"]
    for name, expected in np.load(DATA_DIRECTORY / "format_3_examples.npz").items():
        np.testing.assert_array_equal(examples[name], expected)
