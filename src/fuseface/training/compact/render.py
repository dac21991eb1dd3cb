"""Renders augmented crops from an atlas: by PyTorch on a GPU, and by OpenCV on a CPU.

Both read the same `RenderTable`. On a CPU, PyTorch's gathers would take longer than training.
"""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fuseface import box_ops
from fuseface.media.pyramid import select_level, warp_image
from fuseface.training.compact.atlas import LEVEL_COUNT, Atlas
from fuseface.training.compact.config import ReflectionConfig
from fuseface.training.data.augmentation import (
    LUMA_WEIGHTS,
    NOISE_COMPONENT_STD,
    Lighting,
    apply_lighting,
    sample_indices,
)
from fuseface.training.data.images import MAX_IMAGE_SIDE

OCCLUDER_SOURCE_OFFSET = (0.37, 0.43)
"""An occluder shows its own image, shifted cyclically by these fractions of its size."""
_IMAGE_MASK = np.ones((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE), np.uint8)


class RenderTable(NamedTuple):
    """N tiles. The crop's point (x, y) shows the image's `origin + x * x_step + y * y_step`."""

    image_indices: ndarray
    origins: ndarray
    x_steps: ndarray
    y_steps: ndarray
    """All three are complex, in pixels of level 0."""
    min_steps: ndarray
    """The tile reads a level whose pixels are about this wide or more, which defocuses it."""
    frames: ndarray
    """(N, 4): the box in the crop that the tile fills. What no tile fills is black."""
    occluders: ndarray
    """(N, 4) boxes in the crop."""
    lighting: Lighting
    reflection_indices: ndarray
    """Of the image that is blended over the tile, with its `reflection_opacities`."""
    reflection_opacities: ndarray

    def scale_to_levels(self) -> tuple[ndarray, ndarray]:
        """Return the (N,) levels, and (N, 3) origins, x steps and y steps in their pixels."""
        defocus_levels = np.log2(np.maximum(self.min_steps, 1)).astype(int)
        levels = np.maximum(select_level(np.abs(self.x_steps)), defocus_levels)
        levels = np.minimum(levels, LEVEL_COUNT - 1)
        affines = np.column_stack([self.origins, self.x_steps, self.y_steps])
        return levels, affines / 2.0 ** levels[:, None]


def sample_reflections(
    atlas: Atlas,
    config: ReflectionConfig,
    face_sizes: ndarray,
    lighting: Lighting,
    rng: np.random.Generator,
) -> tuple[ndarray, ndarray]:
    """Return the (N,) background images and opacities for tiles with faces of these sizes."""
    count, is_background = len(face_sizes), atlas.face_counts == 0
    mask = (rng.random(count) < config.probability) & is_background.any()
    mask &= (face_sizes >= config.min_face_size) & (lighting.gains[:, 1] > config.min_gain)
    indices = sample_indices(np.cumsum(is_background), count, rng)
    return indices, rng.uniform(*config.opacity, count) * mask


def render_crops(
    atlas: Atlas, table: RenderTable, crop_count: int, size: int, rng: np.random.Generator
) -> Tensor:
    """Return (crop_count, size, size, 3) uint8 crops on the atlas's device.

    Args:
        atlas: The images.
        table: The same number of consecutive tiles for each crop, whose frames do not overlap.
        crop_count: The number of crops.
        size: Their side in pixels.
        rng: The source of sensor noise.
    """
    render = render_with_torch if atlas.pixels.is_cuda else render_with_opencv
    return render(atlas, table, crop_count, size, rng)


def to_network_input(crops: Tensor) -> Tensor:
    """Convert (B, H, W, 3) uint8 to (B, 3, H, W) float32 in 0..1."""
    return crops.permute(0, 3, 1, 2).float().div_(255)


def render_with_opencv(
    atlas: Atlas, table: RenderTable, crop_count: int, size: int, rng: np.random.Generator
) -> Tensor:
    """See `render_crops`. The atlas must be on the CPU."""
    crops, pixels = np.zeros((crop_count, size, size, 3), np.uint8), atlas.pixels.numpy()
    levels, affines = table.scale_to_levels()
    frames = _round_to_pixels(table.frames, 0, size)
    occluders = _round_to_pixels(table.occluders, frames[:, [0, 1, 0, 1]], frames[:, [2, 3, 2, 3]])

    def get_level(image_index: int, level: int) -> ndarray:
        offset, width, height = atlas.level_table[image_index, level].tolist()
        return pixels[offset : offset + width * height].reshape(height, width, 3)

    is_occluded = (box_ops.get_sizes(occluders) > 0).all(1)
    for row in np.flatnonzero((box_ops.get_sizes(frames) > 0).all(1)).tolist():
        image = get_level(table.image_indices[row], levels[row])
        height, width = image.shape[:2]
        affine, frame = affines[row].tolist(), frames[row].tolist()
        tile = _warp_box(image, affine, frame, cv2.BORDER_REPLICATE)
        if is_occluded[row]:
            origin = affine[0] + complex(*np.multiply(OCCLUDER_SOURCE_OFFSET, (width, height)))
            left, top, right, bottom = occluders[row] - frame[:2] * 2
            tile[top:bottom, left:right] = _warp_box(
                image, [origin, *affine[1:]], occluders[row].tolist(), cv2.BORDER_WRAP
            )
        if opacity := float(table.reflection_opacities[row]):
            source = get_level(table.reflection_indices[row], levels[row])
            reflection = _warp_box(source, affine, frame, cv2.BORDER_WRAP)
            tile = cv2.addWeighted(tile, 1 - opacity, reflection, opacity, 0)
        mask = _warp_box(
            _IMAGE_MASK[:height, :width], affine, frame, cv2.BORDER_CONSTANT, cv2.INTER_NEAREST
        )
        left, top, right, bottom = frame
        output = crops[row * crop_count // len(frames), top:bottom, left:right]
        cv2.copyTo(apply_lighting(tile, table.lighting, row, rng), mask, output)
    return torch.from_numpy(crops)


def _round_to_pixels(boxes: ndarray, low: ndarray | int, high: ndarray | int) -> ndarray:
    """Return the integer bounds of the pixels whose centers are in each box."""
    return np.clip(np.ceil(boxes - 0.5), low, high).astype(int)


def _warp_box(
    image: ndarray,
    affine: list[complex],
    box: list[int],
    border: int,
    interpolation: int = cv2.INTER_LINEAR,
) -> ndarray:
    """Render one box of a crop."""
    (origin, x_step, y_step), (left, top, right, bottom) = affine, box
    box_affine = origin + left * x_step + top * y_step, x_step, y_step
    return warp_image(image, box_affine, (right - left, bottom - top), border, interpolation)


def render_with_torch(
    atlas: Atlas, table: RenderTable, crop_count: int, size: int, rng: np.random.Generator
) -> Tensor:
    """See `render_crops`. It runs on any device."""
    device = atlas.pixels.device
    centers = torch.arange(size, device=device) + 0.5
    points = torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1)

    def is_inside(boxes: Tensor) -> Tensor:
        return ((points >= boxes[..., :2]) & (points < boxes[..., 2:])).all(-1)

    frames = torch.tensor(table.frames, device=device).view(crop_count, -1, 1, 1, 4)
    is_filled, tiles = is_inside(frames).byte().max(1)
    tiles += torch.arange(crop_count, device=device)[:, None, None] * frames.shape[1]

    def get_per_pixel(column: ndarray) -> Tensor:
        dtype = torch.float32 if column.dtype.kind == "f" else torch.int64
        return torch.tensor(column, dtype=dtype, device=device)[tiles]

    levels, affines = table.scale_to_levels()
    origins, x_steps, y_steps = get_per_pixel(box_ops.as_xy(affines)).unbind(-2)
    sources = origins + points[..., :1] * x_steps + points[..., 1:] * y_steps
    entries = get_per_pixel(atlas.level_table[table.image_indices, levels])
    sizes = entries[..., 1:]
    is_visible = is_filled.bool() & ((sources >= 0) & (sources < sizes)).all(-1)
    shifted = (sources + sizes * torch.tensor(OCCLUDER_SOURCE_OFFSET, device=device)) % sizes
    is_occluded = is_inside(get_per_pixel(table.occluders))[..., None]
    rgb = _sample_bilinear(atlas.pixels, entries, torch.where(is_occluded, shifted, sources))
    entries = get_per_pixel(atlas.level_table[table.reflection_indices, levels])
    reflections = _sample_bilinear(atlas.pixels, entries, sources % entries[..., 1:])
    rgb = rgb.lerp(reflections, get_per_pixel(table.reflection_opacities[:, None]))

    saturations, gains, offsets, gammas, noise_stds = (
        get_per_pixel(column.reshape(len(column), -1)) for column in table.lighting
    )
    luma = (rgb * torch.tensor(LUMA_WEIGHTS, device=device)).sum(-1, keepdim=True)
    rgb = (luma.lerp(rgb, saturations) * gains + offsets).clamp(0, 1) ** gammas
    generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 62)))
    noise = torch.randn(*tiles.shape, 4, generator=generator, device=device)
    rgb += NOISE_COMPONENT_STD * noise_stds * (saturations * noise[..., :3] + noise[..., 3:])
    return (rgb.clamp(0, 1) * 255 * is_visible[..., None]).round().byte()


def _sample_bilinear(pixels: Tensor, entries: Tensor, points: Tensor) -> Tensor:
    """Return (..., 3) colors in 0..1 at (..., 2) points, from (..., 3) rows of the level table."""
    offsets, sizes = entries[..., 0], entries[..., 1:]
    corners = (points - 0.5).floor()
    colors = torch.zeros(*offsets.shape, 3, device=pixels.device)
    for step in product((0, 1), repeat=2):
        taps = corners + torch.tensor(step, device=pixels.device)
        weights = (1 - (points - 0.5 - taps).abs()).prod(-1, keepdim=True)
        x, y = torch.minimum(taps.long().clamp(min=0), sizes - 1).unbind(-1)
        colors += pixels[offsets + y * sizes[..., 0] + x] * weights
    return colors / 255
