"""What every head shares: PCA, a kernel SVM, ridge regressors and Platt scaling."""

import numpy as np
import torch
from numpy import ndarray
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn

from fuseface import box_ops
from fuseface.detection.box_coder import DELTA_COUNT, decode_deltas, encode_deltas
from fuseface.errors import DataError
from fuseface.training.data.matching import FOREGROUND_IOU_THRESHOLD, MatchedProposals

PCA_RATE = 0.5
"""The fraction of the fused features' dimensions that PCA keeps, as in the paper."""
MIN_SAMPLE_COUNT = 10
TRUE_POSITIVE_IOU_THRESHOLD = 0.5
PRECISE_BOX_SIZE = 24
"""In pixels. A smaller face's box is coarse, so its weight falls with its area."""
PRECISE_LANDMARK_SIZE = 64
"""The same for landmarks."""
_MEAN_LANDMARKS = (-0.2, -0.1, 0.2, -0.1, 0, 0.1, -0.15, 0.28, 0.15, 0.28)


class Head(nn.Module):
    """Maps fused features to a score and regression deltas. Subclasses define the fusion.

    `forward`'s parameter names are the input names of the exported graph.
    """

    mean: Tensor
    components: Tensor
    support_vectors: Tensor
    dual_coefficients: Tensor
    regressor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.intercept = 0.0
        """The SVM's."""
        self.svm_weight, self.bias = 1.0, 0.0
        """Platt scaling's."""

    def register_arrays(self, **arrays: ndarray) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))

    def project(self, centered: Tensor) -> Tensor:
        return centered @ self.components

    def apply_pca(self, fused: Tensor) -> Tensor:
        """Return (N, D + 1): the principal components, then a 1 for the constant terms."""
        projected = self.project(fused - self.mean)
        return torch.cat([projected, torch.ones_like(projected[:, :1])], 1)

    def decision_function(self, projected: Tensor) -> Tensor:
        """Return the SVM's (N,) decision values, with a polynomial kernel of degree 2."""
        products = projected @ self.support_vectors
        return (products * products * self.dual_coefficients).sum(1) + self.intercept

    def predict(self, fused: Tensor, logit_offsets: Tensor | float = 0) -> tuple[Tensor, Tensor]:
        """Return (N,) scores and (N, 14) deltas. `logit_offsets` are added before the sigmoid."""
        projected = self.apply_pca(fused)
        logits = self.svm_weight * self.decision_function(projected) + self.bias
        return torch.sigmoid(logits + logit_offsets), projected @ self.regressor


def compute_size_weights(proposals: MatchedProposals, precise_size: float) -> ndarray:
    """Return (N,) sample weights that rise with an RoI's area, to 1 at `precise_size` pixels."""
    return np.minimum(proposals.rois.sizes / precise_size, 1) ** 2


def fit_regressor(
    projected: ndarray,
    proposals: MatchedProposals,
    iou_threshold: float,
    penalty: float,
    landmark_weights: ndarray | None = None,
) -> ndarray:
    """Return (D + 1, 14) ridge regression weights, for the box and then the landmarks.

    Args:
        projected: (N, D + 1), from `Head.apply_pca`.
        proposals: Their N RoIs and faces.
        iou_threshold: The minimum IoU of a sample.
        penalty: The L2 penalty.
        landmark_weights: (N,) sample weights for the landmarks. By default, by size.
    """
    if landmark_weights is None:
        landmark_weights = compute_size_weights(proposals, PRECISE_LANDMARK_SIZE)
    box_weights = compute_size_weights(proposals, PRECISE_BOX_SIZE)
    has_landmarks = np.isfinite(proposals.landmarks).all(1)
    regressor = np.zeros((projected.shape[1], DELTA_COUNT))
    regressor[-1, 4:] = _MEAN_LANDMARKS  # For data that has no landmarks.
    for columns, is_labelled, weights in (
        (slice(0, 4), proposals.is_fully_annotated, box_weights),
        (slice(4, None), has_landmarks, landmark_weights),
    ):
        mask = is_labelled & (proposals.ious >= iou_threshold)
        if mask.sum() >= MIN_SAMPLE_COUNT:
            rois = proposals.rois.select(mask)
            targets = encode_deltas(rois, proposals.boxes[mask], proposals.landmarks[mask])
            inputs = projected[mask, :-1].astype(float)
            ridge = Ridge(penalty).fit(inputs, targets[:, columns], weights[mask])
            regressor[:, columns] = np.vstack([ridge.coef_.T, ridge.intercept_])
    return regressor


def label_true_positives(head: Head, projected: ndarray, proposals: MatchedProposals) -> ndarray:
    """Return the (N,) mask of proposals whose regressed box a benchmark would count as a face."""
    boxes, _ = decode_deltas(proposals.rois, projected @ head.regressor.numpy())
    is_match = box_ops.compute_iou(boxes, proposals.boxes) >= TRUE_POSITIVE_IOU_THRESHOLD
    is_foreground = proposals.ious >= FOREGROUND_IOU_THRESHOLD
    return np.where(proposals.is_fully_annotated, is_match, is_foreground)


def fit_platt_scaling(
    inputs: ndarray, labels: ndarray, sample_weights: ndarray, penalty: float = 1
) -> tuple[ndarray, float]:
    """Return the (K,) weights and the bias that map `inputs` to the logit of a true positive.

    Args:
        inputs: (N, K), for validation images: the SVM's decision value, and any covariates.
        labels: (N,) true for a true positive.
        sample_weights: (N,).
        penalty: The L2 penalty.
    """
    minority_count = min(labels.sum(), (~labels).sum())
    check_sample_count(minority_count, 1, "true and false positives in the validation images")
    model = LogisticRegression(alpha=penalty, max_iter=500).fit(inputs, labels, sample_weights)
    return model.coef_[0], float(model.intercept_[0])


def check_sample_count(count: int, min_count: int, description: str) -> None:
    """Raise `DataError` if there are fewer than `min_count` samples of this `description`."""
    if count < min_count:
        raise DataError(
            f"too few {description} to fit the head: expected {min_count} or more, got {count}; "
            "train on more images, or for longer"
        )
