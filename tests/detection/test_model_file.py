import json
import zipfile
from dataclasses import replace

import pytest
from support import PORTRAIT, ROOT, assert_same_faces

from fuseface import Detector, ModelError
from fuseface.detection.model_file import load_model, save_model

SHIPPED = ROOT / "src/fuseface/models/fast.fuseface"


def test_a_saved_model_detects_the_same(tmp_path, detector):
    save_model(load_model("fast"), tmp_path / "copy")
    assert_same_faces(
        Detector(tmp_path / "copy").detect(PORTRAIT), detector.detect(PORTRAIT), 0.999
    )


@pytest.mark.parametrize("name", ["fast", "accurate"])
def test_a_shipped_model_records_its_recipe_and_no_test_set(name):
    provenance = load_model(name).provenance
    assert provenance["recipe"]["name"] == name
    names = " ".join(source["name"] for source in provenance["data"]).lower()
    assert "wider" in names and not any(test_set in names for test_set in ("fddb", "afw", "lfw"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:50_000] + bytes(100) + content[50_100:],
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    (tmp_path / "broken").write_bytes(damage(SHIPPED.read_bytes()))
    with pytest.raises(ModelError, match="broken: damaged"):
        Detector(tmp_path / "broken")


def test_a_graph_that_does_not_load_is_named(tmp_path):
    save_model(replace(load_model("fast"), head=b"nonsense"), tmp_path / "broken")
    with pytest.raises(ModelError, match="broken: cannot load"):
        Detector(tmp_path / "broken")


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 99}))
    with pytest.raises(ModelError, match=r"version 99 is newer.*upgrade"):
        Detector(tmp_path / "newer")


def test_an_unknown_name_lists_the_built_in_models():
    with pytest.raises(ModelError, match="built-in models are: accurate, fast"):
        Detector("quick")


def test_detection_reads_no_member_that_only_training_needs(monkeypatch):
    names, read = [], zipfile.ZipFile.read
    monkeypatch.setattr(
        zipfile.ZipFile, "read", lambda archive, name: names.append(name) or read(archive, name)
    )
    Detector(threads=1)
    assert len(names) == 4 and not any(name.endswith(".npz") for name in names)


def test_the_manifest_declares_the_model_type(tmp_path):
    save_model(load_model("fast", inference_only=True), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        manifest = json.loads(archive.read("manifest.json"))
    assert (manifest["format_version"], manifest["model_type"]) == (4, "compact")
    with zipfile.ZipFile(tmp_path / "other", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | {"model_type": "cascade"}))
    with pytest.raises(ModelError, match=r"model_type among .*, got 'cascade'"):
        load_model(tmp_path / "other")
