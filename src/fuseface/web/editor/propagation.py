"""Propagating a drawn box to adjacent frames by template matching, which needs no detection."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.web.editor.edits import Box

TEMPLATE_SIZE = 40
"""The longer side of the resampled box, in pixels."""
SEARCH_RADIUS = 32
"""The maximum deviation from the predicted position, in template pixels."""
SCALE_STEPS = (1.0, 0.96, 1.04)
SCALE_CHANGE_PENALTY = 0.01
"""Subtracted from the correlation at another scale, so that noise does not resize the box."""
MIN_CORRELATION = 0.55
"""The normalized cross-correlation below which the target is lost."""
TEMPLATE_UPDATE_RATE = 0.2
MIN_TEMPLATE_CONTRAST = 1.0
"""A standard deviation in 0..255. A uniform template correlates with nothing."""


def propagate_box(box: Box, first_image: ndarray, images: Iterable[ndarray]) -> Iterator[Box]:
    """Yield the box in each of `images`, until its content is lost or leaves the frame.

    Args:
        box: x1, y1, x2, y2 in `first_image`.
        first_image: (H, W, 3) uint8 RGB.
        images: The frames that follow or precede it, nearest first.
    """
    center, size = box_ops.get_centers(np.array(box)), box_ops.get_sizes(np.array(box))
    step = float(size.max()) / TEMPLATE_SIZE
    template_size = np.maximum((size / step).round().astype(int), 4)
    template, velocity = _sample_patch(first_image, center, step, template_size), np.zeros(2)
    if template.std(axis=(0, 1)).max() < MIN_TEMPLATE_CONTRAST:
        return
    for image in images:
        matches = [
            (*_match_template(image, template, center + velocity, step * scale), scale)
            for scale in SCALE_STEPS
        ]
        correlation, new_center, scale = max(
            matches, key=lambda match: match[0] - SCALE_CHANGE_PENALTY * (match[2] != 1)
        )
        is_inside = (new_center >= 0).all() and (new_center < image.shape[1::-1]).all()
        if correlation < MIN_CORRELATION or not is_inside or image.shape != first_image.shape:
            return
        velocity, center = (velocity + new_center - center) / 2, new_center
        size, step = size * scale, step * scale
        template += TEMPLATE_UPDATE_RATE * (
            _sample_patch(image, center, step, template_size) - template
        )
        yield box_ops.cxcywh_to_xyxy(center, size).tolist()


def _match_template(
    image: ndarray, template: ndarray, center: ndarray, step: float
) -> tuple[float, ndarray]:
    """Return the highest correlation near `center`, and its (2,) position in the image."""
    window = _sample_patch(image, center, step, np.array(template.shape[1::-1]) + 2 * SEARCH_RADIUS)
    correlations = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
    _, correlation, _, (x, y) = cv2.minMaxLoc(correlations)
    peak = np.array([_refine_peak(correlations[y], x), _refine_peak(correlations[:, x], y)])
    return correlation, center + (peak - SEARCH_RADIUS) * step


def _refine_peak(values: ndarray, index: int) -> float:
    """Return the vertex of the parabola through a maximum and its two neighbors."""
    if not 0 < index < len(values) - 1:
        return index
    before, peak, after = values[index - 1 : index + 2].tolist()
    return index + (after - before) / max(2 * (2 * peak - before - after), 1e-6)


def _sample_patch(image: ndarray, center: ndarray, step: float, size: ndarray) -> ndarray:
    """Return float32 samples around `center`, `step` pixels apart, with the edges replicated."""
    oversampling = int(np.clip(round(step), 1, 4))  # Averaged below, to limit aliasing.
    fine_step, (width, height) = step / oversampling, (size * oversampling).tolist()
    x, y = center - size * step / 2 + (fine_step - 1) / 2
    patch = cv2.warpAffine(
        image,
        np.array([[fine_step, 0, x], [0, fine_step, y]]),
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(patch, size.tolist(), interpolation=cv2.INTER_AREA).astype(np.float32)
