"""Box and landmark deltas, relative to an RoI.

The box deltas are R-CNN's. With P the RoI, G the face and (x, y) the top left corner,
they are (Gx - Px) / Pw, (Gy - Py) / Ph, log(Gw / Pw) and log(Gh / Ph).
"""

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.rois import Rois

DELTA_COUNT = 14
"""Four for the box, then five x, y pairs."""
_FLIPPED_LANDMARK_ORDER = [1, 0, 2, 4, 3]


def encode_deltas(rois: Rois, boxes: ndarray, landmarks: ndarray) -> ndarray:
    """Return the (N, 14) regression targets.

    Args:
        rois: N RoIs.
        boxes: (N, 4) ground-truth x1, y1, x2, y2.
        landmarks: (N, 5) complex ground-truth points; NaN where there are none.
    """
    centers, scale_rotations = rois
    roi_boxes = box_ops.transform_boxes(boxes, 1 / scale_rotations, -centers / scale_rotations)
    points = (landmarks - centers[:, None]) / scale_rotations[:, None]
    columns = [
        roi_boxes[:, :2] + 0.5,
        np.log(box_ops.get_sizes(roi_boxes)),
        box_ops.as_xy(points).reshape(-1, 10),
    ]
    return np.concatenate(columns, axis=1)


def decode_deltas(rois: Rois, deltas: ndarray) -> tuple[ndarray, ndarray]:
    """Return (N, 4) boxes and (N, 5, 2) landmarks in pixels, from N RoIs and (N, 14) deltas."""
    centers, scale_rotations = rois
    top_left = deltas[:, :2] - 0.5
    roi_boxes = np.concatenate([top_left, top_left + np.exp(deltas[:, 2:4])], axis=1)
    points = box_ops.as_complex(deltas[:, 4:].reshape(-1, 5, 2))
    points = points * scale_rotations[:, None] + centers[:, None]
    return box_ops.transform_boxes(roi_boxes, scale_rotations, centers), box_ops.as_xy(points)


def flip_deltas(deltas: ndarray) -> ndarray:
    """Return the (N, 14) deltas of the same faces in their horizontally flipped RoIs."""
    left = 1 - deltas[:, :1] - np.exp(deltas[:, 2:3])
    points = box_ops.as_complex(deltas[:, 4:].reshape(-1, 5, 2))
    points = -points.conj()[:, _FLIPPED_LANDMARK_ORDER]
    return np.hstack([left, deltas[:, 1:4], box_ops.as_xy(points).reshape(-1, 10)])
