"""Head pose from five landmarks."""

import numpy as np
from numpy import ndarray

# A frontal face in units of the interocular distance: x right, y down, z away from the camera.
# x and y are the median of WFLW's near-frontal faces; z is a typical adult's.
_LANDMARKS_3D = np.array(
    [[-0.5, 0, 0], [0.5, 0, 0], [0, 0.6, -0.55], [-0.45, 0.98, -0.08], [0.45, 0.98, -0.08]]
)
_PSEUDOINVERSE = np.linalg.pinv(_LANDMARKS_3D - _LANDMARKS_3D.mean(0))


def estimate_poses(landmarks: ndarray) -> ndarray:
    """Fit a mean face under a scaled orthographic projection.

    The rotation is `Rz(roll) @ Rx(pitch) @ Ry(yaw)`, so a profile is not a gimbal lock.

    Args:
        landmarks: (N, 5, 2) x, y.

    Returns:
        (N, 3) float32 yaw, pitch and roll in degrees; NaN for absent or coincident landmarks.
    """
    is_valid = np.isfinite(landmarks).all((1, 2)) & (landmarks != landmarks[:, :1]).any((1, 2))
    projections = (_PSEUDOINVERSE @ landmarks[is_valid]).mT
    left_vectors, _, right_vectors = np.linalg.svd(projections, full_matrices=False)
    x_row, y_row = (left_vectors @ right_vectors).transpose(1, 2, 0)
    z_row = np.cross(x_row, y_row, axis=0)
    angles = (
        np.arctan2(z_row[0], z_row[2]),
        -np.arcsin(z_row[1].clip(-1, 1)),
        np.arctan2(-x_row[1], y_row[1]),
    )
    poses = np.full((len(landmarks), 3), np.nan, np.float32)
    poses[is_valid] = np.degrees(angles).T
    return poses
