"""The image atlas: the pyramids of many images in one buffer on the device, and their faces."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray

from fuseface import box_ops
from fuseface.errors import DataError
from fuseface.parallel import map_ordered
from fuseface.training.data.images import ImageDataset

LEVEL_COUNT = 5
PROFILE_EYE_DISTANCE = 0.17
"""A face whose eyes are closer than this fraction of its size is a profile."""
CPU_ATLAS_BYTES = 4 << 30
CUDA_ATLAS_FRACTION = 0.6
"""Of the device's memory."""


class Atlas:
    """P images, and their F faces in the order of the images. Only the pixels are on the device.

    Each face array has one more row, an ignored placeholder, so that index -1 means "no face".
    """

    def __init__(self, dataset: ImageDataset, indices: Sequence[int], device: torch.device) -> None:
        """Decode the images of `dataset` at `indices`, and skip those that are damaged."""
        capacity = sum(count_pyramid_pixels(*dataset.read_size(index)) for index in indices)
        self.pixels = torch.empty(capacity, 3, dtype=torch.uint8, device=device)
        levels, weights, offset = [], [], 0
        faces: list[tuple[ndarray, ...]] = []
        for image in filter(None, map_ordered(dataset.__getitem__, indices)):
            for level in range(LEVEL_COUNT):
                height, width = image.pyramid[level].shape[:2]
                pixels = torch.tensor(image.pyramid[level].reshape(-1, 3))
                self.pixels[offset : offset + len(pixels)] = pixels
                levels.append((offset, width, height))
                offset += len(pixels)
            weights.append(image.weight)
            columns = image.boxes, image.landmarks, image.orientations, image.ignored
            faces.append((*columns, image.has_precise_landmarks))
        if not weights:
            raise DataError(f"none of {len(indices)} training images can be decoded")
        self.level_table = np.array(levels).reshape(-1, LEVEL_COUNT, 3)
        """(P, LEVEL_COUNT, 3): each level's offset in `pixels`, its width and its height."""
        self.image_sizes = self.level_table[:, 0, 1:]
        self.image_weights = np.array(weights)
        self.face_counts = np.array([len(boxes) for boxes, *_ in faces])
        self.face_image_indices = np.append(np.repeat(range(len(faces)), self.face_counts), 0)
        placeholder = (
            np.array([[0, 0, 1, 1]], np.float32),
            np.full((1, 5), np.nan, np.complex64),
            np.ones(1, np.complex64),
            np.ones(1, bool),
            np.zeros(1, bool),
        )
        (
            self.face_boxes,
            self.face_landmarks,
            self.face_orientations,
            self.face_ignored,
            self.face_has_precise_landmarks,
        ) = map(np.concatenate, zip(*faces, placeholder, strict=True))
        self.face_sizes = box_ops.get_rms_sizes(self.face_boxes)
        eye_distances = np.abs(self.face_landmarks[:, 0] - self.face_landmarks[:, 1])
        self.face_is_profile = eye_distances < PROFILE_EYE_DISTANCE * self.face_sizes
        self._face_ends = np.cumsum(self.face_counts)

    def list_faces(self, image_indices: ndarray) -> tuple[ndarray, ndarray]:
        """For each face of each of these images: its row in `image_indices`, and its index."""
        counts = self.face_counts[image_indices]
        rows = np.repeat(np.arange(len(counts)), counts)
        offsets = self._face_ends[image_indices] - np.cumsum(counts)
        return rows, np.arange(len(rows)) + offsets[rows]


def count_pyramid_pixels(width: int, height: int) -> int:
    return sum(max(width >> level, 1) * max(height >> level, 1) for level in range(LEVEL_COUNT))


class AtlasLoader:
    """Holds one partition of a dataset at a time, so that any dataset fits a memory budget."""

    def __init__(
        self, dataset: ImageDataset, seed: int, device: torch.device, max_bytes: int | None = None
    ) -> None:
        if max_bytes is None and device.type == "cuda":
            total_bytes = torch.cuda.get_device_properties(device).total_memory
            max_bytes = int(CUDA_ATLAS_FRACTION * total_bytes)
        self._dataset, self._seed, self._device = dataset, seed, device
        sizes = map(dataset.read_size, range(len(dataset)))
        self._byte_counts = np.array([3 * count_pyramid_pixels(*size) for size in sizes])
        self.partition_count = math.ceil(self._byte_counts.sum() / (max_bytes or CPU_ATLAS_BYTES))
        self.images_per_partition = len(dataset) / self.partition_count
        self._loaded: tuple[list[int], Atlas] | None = None

    def select_partition(self, round_index: int) -> list[int]:
        """Return a round's image indices. Each epoch is a new seeded split by byte count."""
        epoch, partition = divmod(round_index, self.partition_count)
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._dataset))
        ends = np.cumsum(self._byte_counts[order])
        partitions = (ends - self._byte_counts[order]) * self.partition_count // ends[-1]
        return sorted(order[partitions == partition].tolist())

    def load_atlas(self, round_index: int) -> Atlas:
        """Return a round's atlas. Drop other references to the previous one first."""
        indices = self.select_partition(round_index)
        if self._loaded is None or self._loaded[0] != indices:
            self._loaded = None
            self._loaded = indices, Atlas(self._dataset, indices, self._device)
        return self._loaded[1]
