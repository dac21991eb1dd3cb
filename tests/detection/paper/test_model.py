"""The shipped `paper` model, over the pretrained VGG-16."""

import numpy as np
import pytest
import torch
from recorded_detections import load_recording, make_images
from safetensors.torch import save_file
from support import (
    PORTRAIT,
    PORTRAIT_FACE,
    ROOT,
    assert_close_to_recording,
    assert_same_faces,
    get_netns_prefix,
    parse_json_lines,
    read_portrait,
    run_cli,
)

from fuseface import Detector, Faces, ModelError
from fuseface.detection.paper import weights
from fuseface.detection.paper.backbones import VGG16


def test_detections_match_the_recording(vgg16):
    """The tolerance allows for bfloat16. The threshold does not affect the proposals."""
    paper, recording = Detector("paper", 0.05), load_recording("paper")
    assert_same_faces(recording["plain"][0.5], Faces([PORTRAIT_FACE]), 0.7)
    for name, image in make_images().items():
        assert_close_to_recording(paper.detect(image), recording[name][0.05], 0.05, 0.1)
    assert len(paper.detect(np.zeros((1, 1, 3), np.uint8))) == 0


def test_the_sliding_window_finds_the_face(vgg16):
    paper = Detector("paper", min_face=95, scan="dense")
    faces = paper.detect(read_portrait()[:230, 110:340])
    assert_same_faces(faces, Faces([PORTRAIT_FACE - (110, 0, 110, 0)]), 0.65)
    assert len(paper.detect(read_portrait()[:20])) == 0


def test_once_downloaded_it_needs_no_network(vgg16):
    (line,) = parse_json_lines(
        run_cli("detect", PORTRAIT, "--model", "paper", prefix=get_netns_prefix()).stdout
    )
    assert len(line["faces"]) == 1


def test_a_local_copy_is_used_and_checked(vgg16, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "download_vgg16", None)
    monkeypatch.setenv("FUSEFACE_VGG16", vgg16)
    assert weights.load_pretrained_vgg16()["vgg16.fc6.weight"].shape == (4096, 25088)
    monkeypatch.setattr(weights, "_BIASES_CRC32", 0)
    with pytest.raises(ModelError, match="not the weights of timm/vgg16"):
        Detector("paper")


@pytest.mark.parametrize("name", ["absent", "text", "other"])
def test_an_invalid_local_copy_is_named(tmp_path, monkeypatch, name):
    (tmp_path / "text").write_text("not weights")
    save_file({"features.0.weight": torch.zeros(VGG16.layers[1].shape)}, tmp_path / "other")
    monkeypatch.setenv("FUSEFACE_VGG16", str(tmp_path / name))
    with pytest.raises(ModelError, match=f"{name}: cannot read vgg16"):
        Detector("paper")


def test_invalid_options_are_rejected_before_loading():
    assert "only the paper's" in run_cli("detect", PORTRAIT, "--scan", "dense", status=2).stderr
    with pytest.raises(ModelError, match="'coreml' is not available"):
        Detector("paper", device="coreml")


def test_its_file_is_under_40_megabytes():
    assert (ROOT / "src/fuseface/models/paper.fuseface").stat().st_size < 40e6
