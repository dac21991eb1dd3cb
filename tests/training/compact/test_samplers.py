"""Each image is blue, with a red face whose left eye is green, so labels can be read from crops."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from fuseface import box_ops
from fuseface.detection.rois import CropSpec, Rois
from fuseface.formats.annotations import ImageAnnotation
from fuseface.training.compact import mining
from fuseface.training.compact.atlas import Atlas, AtlasLoader
from fuseface.training.compact.config import MosaicConfig, ReflectionConfig, RoiConfig
from fuseface.training.compact.mosaic_sampler import MosaicSampler
from fuseface.training.compact.render import render_with_opencv, render_with_torch
from fuseface.training.compact.roi_sampler import RoiSampler
from fuseface.training.data.augmentation import LightingConfig
from fuseface.training.data.images import ImageDataset
from fuseface.training.data.sources import DataSource
from fuseface.training.recipes import FAST

CPU = torch.device("cpu")
LANDMARKS = np.array([[-14, -12], [14, -12], [0, 0], [-10, 16], [10, 16]])
UNOBSCURED = {
    "lighting": LightingConfig(
        dark_probability=0, color_cast_probability=0, grayscale_probability=0, saturation=(1, 1)
    ),
    "reflection": ReflectionConfig(probability=0),
    "occlusion_probability": 0,
    "tight_crop_probability": 0,
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory, records = tmp_path_factory.mktemp("images"), []
    for index in range(12):
        image = np.full((180 + index, 240, 3), (200, 0, 0), np.uint8)
        center, path = np.array([70 + 8 * index, 90]), directory / f"{index}.png"
        record = ImageAnnotation.from_arrays(path.name, path)
        if index:
            cv2.circle(image, center, 40, (0, 0, 200), -1)
            cv2.circle(image, center + LANDMARKS[0], 9, (0, 200, 0), -1)
            box, landmarks = [*center - 40, *center + 40], center + LANDMARKS
            record = ImageAnnotation.from_arrays(path.name, path, box, landmarks=landmarks)
        cv2.imwrite(path, image)
        records.append(record)
    return ImageDataset([DataSource("discs", records)])


@pytest.fixture(scope="module")
def atlas(dataset):
    return Atlas(dataset, range(len(dataset)), CPU)


def get_dominant_channel(crop, point):
    return int(crop[int(point.imag), int(point.real)].argmax())


def test_both_renderers_give_the_same_crops(atlas):
    config = MosaicConfig(96, occlusion_probability=0.5, reflection=ReflectionConfig(0.5))
    rng = np.random.default_rng(0)
    table = MosaicSampler(atlas, config).sample_batch(32, rng).table
    assert table.reflection_opacities.any() and table.occluders.any()

    def render_both(noise_std):
        lighting = table.lighting._replace(noise_stds=np.full(128, noise_std))
        arguments = atlas, table._replace(lighting=lighting), 32, 96, rng
        return [render(*arguments).float() for render in (render_with_opencv, render_with_torch)]

    clean, noisy = render_both(0.0), render_both(0.03)
    errors = (clean[0] - clean[1]).abs()
    assert errors.mean() < 0.5 and (errors > 8).float().mean() < 0.002
    assert 0.95 < (noisy[0] - clean[0]).std() / (noisy[1] - clean[1]).std() < 1.05


def test_mosaic_targets_lie_on_the_faces(atlas):
    config = MosaicConfig(face_size=(40, 80), defocus_probability=0, **UNOBSCURED)
    crops, targets, _ = MosaicSampler(atlas, config).sample_batch(24, np.random.default_rng(0))
    checked_count = 0
    for index, face in targets.is_face.nonzero().tolist():
        box = targets.boxes[index, face].numpy()
        width, height = box_ops.get_sizes(box)
        if abs(width - height) < 0.01:  # It is not truncated.
            center = complex(*box_ops.get_centers(box))
            step = complex(*targets.orientations[index, face]) * width / 80
            points = center + step * np.array([-14 - 12j, 14 - 12j, 30j])
            channels = [get_dominant_channel(crops[index], point) for point in points]
            assert channels in ([1, 0, 0], [0, 1, 0])
            checked_count += 1
    assert checked_count >= 15


def test_an_atlas_without_faces_gives_background(dataset):
    sampler = MosaicSampler(Atlas(dataset, [0], CPU), MosaicConfig(64))
    assert not sampler.sample_batch(4, np.random.default_rng(0)).targets.is_face.any()


def test_mined_proposals_map_back_to_their_faces(atlas, monkeypatch):
    batches = []
    sample_batch = MosaicSampler.sample_batch

    def record_batch(*arguments):
        batches.append(sample_batch(*arguments))
        return batches[-1]

    def predict_targets(*_):
        boxes, orientations, is_face, _ = (column.numpy() for column in batches[-1].targets)
        parts = boxes[..., :1] * 0, box_ops.get_centers(boxes), box_ops.get_sizes(boxes)
        rows = np.concatenate([*parts, orientations], -1)
        return [crop_rows[mask] for crop_rows, mask in zip(rows, is_face, strict=True)]

    monkeypatch.setattr(MosaicSampler, "sample_batch", record_batch)
    monkeypatch.setattr(mining, "predict_boxes", predict_targets)
    mined = mining.mine_atlas_proposals(None, atlas, FAST, 8, [0])
    assert len(mined.logits) >= 8 and (mined.face_indices == mined.image_indices - 1).all()
    centers = box_ops.as_complex(box_ops.get_centers(atlas.face_boxes[mined.face_indices]))
    assert np.median(np.abs(mined.rois.centers - centers)) < 0.1
    assert np.median(np.abs(mined.rois.scale_rotations - 80)) < 0.1


def test_roi_targets_lie_on_the_faces(atlas):
    rois = Rois(np.array([100 + 100j]), np.array([50 + 0j]))
    false_positive = mining.AtlasRois(
        np.zeros(1, int), rois, np.zeros(1), -np.ones(1, int), np.ones(1)
    )
    config = replace(
        RoiConfig(**UNOBSCURED), truncation_probability=0, low_resolution_probability=0
    )
    sampler = RoiSampler(atlas, false_positive, config, [CropSpec(48, 1.5)])
    (crops,), (deltas, is_foreground, _) = sampler.sample_batch(200, np.random.default_rng(0))
    assert is_foreground.float().mean() == pytest.approx(0.16 / 0.6, abs=0.08)
    assert deltas[~is_foreground, 4:].isnan().all()
    eyes = (box_ops.as_complex(deltas[:, 4:8].reshape(-1, 2, 2)) / 1.5 + 0.5 + 0.5j) * 48
    channels = {
        tuple(get_dominant_channel(crops[index], point) for point in eyes[index])
        for index in np.flatnonzero(is_foreground)
    }
    assert channels == {(1, 0), (0, 1)}


def test_partitions_cover_the_dataset_within_the_memory_budget(dataset, atlas):
    image_bytes = atlas.pixels.numel() / len(dataset)
    loader = AtlasLoader(dataset, 0, CPU, max_bytes=int(4.5 * image_bytes))
    partitions = [loader.select_partition(index) for index in range(6)]
    for epoch in (partitions[:3], partitions[3:]):
        assert sorted(np.concatenate(epoch)) == list(range(12))
    assert partitions[:3] != partitions[3:]
    assert all(loader.load_atlas(n).pixels.numel() < 5.5 * image_bytes for n in range(3))
