"""The paper's head at its real size, the alternatives that it is compared with, and PCA folding."""

import copy
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor
from torch.nn import functional

from fuseface.training.data.array_records import load_or_compute
from fuseface.training.head import (
    MIN_SAMPLE_COUNT,
    PCA_RATE,
    Head,
    check_sample_count,
    fit_platt_scaling,
    fit_regressor,
    label_true_positives,
)
from fuseface.training.paper.sampling import (
    NEGATIVE_IOU_THRESHOLD,
    REGRESSION_IOU_THRESHOLD,
    Samples,
)

MINING_ROUND_COUNT = 3
"""How many times the classifier is fitted, each time on the previous fit's hardest negatives."""
RIDGE_PENALTY = 0.3
PLATT_PENALTY = 0.01


@dataclass(frozen=True)
class HeadConfig:
    """The defaults are the paper's, with `degree` and `svm_c` selected on WIDER dev."""

    backbone_indices: tuple[int, ...] = (0, 1)
    """0 is the Clarifai net, and 1 VGG-16."""
    pca_rate: float = PCA_RATE
    """The fraction of the dimensions that PCA keeps."""
    classifier: Literal["polynomial", "rbf", "logistic"] = "polynomial"
    degree: int = 2
    svm_c: float = 0.3
    """The inverse regularization strength, for logistic regression too."""


class PaperHead(Head):
    """Maps both backbones' (N, D) features to (N,) probabilities and (N, 14) deltas."""

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config = config

    def fuse_features(self, *features: Tensor) -> Tensor:
        """L2-normalize each backbone's features, and concatenate them into a unit vector."""
        parts = [functional.normalize(features[n].float()) for n in self.config.backbone_indices]
        return torch.cat(parts, 1) / len(parts) ** 0.5

    def compute_kernel(self, projected: Tensor, vectors: Tensor) -> Tensor:
        """Return the (N, M) kernel of (N, D + 1) features and (D + 1, M) vectors."""
        if self.config.classifier == "rbf":
            return torch.cdist(projected, vectors.T).square_().neg_().exp_()
        return self._raise_to_degree(projected @ vectors)

    def decision_function(self, projected: Tensor) -> Tensor:
        kernel = self.compute_kernel(projected, self.support_vectors)
        return kernel @ self.dual_coefficients + self.intercept

    def forward(self, global_features: Tensor, local_features: Tensor) -> tuple[Tensor, Tensor]:
        return self.predict(self.fuse_features(global_features, local_features))

    def _raise_to_degree(self, products: Tensor) -> Tensor:
        return products if self.config.classifier == "logistic" else products**self.config.degree


class FoldedHead(PaperHead):
    """A head with the PCA matrix multiplied into the support vectors and the regressor.

    With `quantize`, the support vectors are stored as int8.
    """

    quantization_scales: Tensor
    constants: Tensor

    def __init__(self, head: PaperHead, quantize: bool = False) -> None:
        if head.config.classifier == "rbf":
            raise ValueError("cannot fold an RBF kernel, which needs the projected features' norm")
        super().__init__(head.config)
        self.intercept = head.intercept
        self.svm_weight, self.bias = head.svm_weight, head.bias
        vectors, constants = head.components @ head.support_vectors[:-1], head.support_vectors[-1]
        scales = vectors.abs().amax(0) / 127 if quantize else torch.ones(vectors.shape[1])
        buffers = {
            "mean": head.mean,
            "support_vectors": (vectors / scales).round().to(torch.int8) if quantize else vectors,
            "quantization_scales": scales,
            "constants": constants.clone(),
            "dual_coefficients": head.dual_coefficients,
            "regressor": torch.cat([head.components @ head.regressor[:-1], head.regressor[-1:]]),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def decision_function(self, projected: Tensor) -> Tensor:
        products = projected[:, :-1] @ self.support_vectors.float() * self.quantization_scales
        kernel = self._raise_to_degree(products + self.constants)
        return kernel @ self.dual_coefficients + self.intercept

    def project(self, centered: Tensor) -> Tensor:
        return centered


class _PrincipalAxes(NamedTuple):
    mean: ndarray
    components: ndarray
    """(D, count), by descending variance."""


@dataclass(frozen=True)
class HeadFitter:
    """Fits heads on one pipeline's samples."""

    training: Samples
    validation: Samples
    cache_directory: Path
    """Where the principal axes are cached."""
    seed: int = 0
    negative_weight: float = 1
    """How many of the pipeline's negatives each validation negative represents."""

    def fit_head(self, config: HeadConfig) -> PaperHead:
        (head,) = self.fit_heads([config])
        return head

    def fit_heads(self, configs: Iterable[HeadConfig]) -> Iterator[PaperHead]:
        """Consecutive configurations that differ only in the classifier share PCA and regressor."""
        for _, group in groupby(configs, lambda c: (c.backbone_indices, c.pca_rate)):
            group_configs = list(group)
            base_head, projected = self._fit_pca_and_regressor(group_configs[0])
            for config in group_configs:
                head = copy.deepcopy(base_head)
                head.config = config
                self._mine_and_fit_classifier(head, projected)
                self._calibrate_scores(head)
                yield head

    def _fit_pca_and_regressor(self, config: HeadConfig) -> tuple[PaperHead, Tensor]:
        """Return a head without a classifier, and the projected training features."""
        head = PaperHead(config)
        fused = _fuse_samples(head, self.training)
        path = self.cache_directory / f"axes-{zlib.crc32(fused.numpy().data):08x}.npz"
        axes = load_or_compute(_PrincipalAxes, path, partial(_compute_principal_axes, fused))
        component_count = round(config.pca_rate * fused.shape[1])
        head.register_arrays(mean=axes.mean, components=axes.components[:, :component_count])
        projected = head.apply_pca(fused)
        regressor = fit_regressor(
            projected.numpy(), self.training.proposals, REGRESSION_IOU_THRESHOLD, RIDGE_PENALTY
        )
        head.register_arrays(regressor=regressor)
        return head, projected

    def _mine_and_fit_classifier(self, head: PaperHead, projected: Tensor) -> None:
        """Fit on as many negatives as ground-truth crops, with hard negative mining."""
        rng, ious = np.random.default_rng(self.seed), self.training.proposals.ious
        positives = rng.permutation(np.flatnonzero(self.training.is_ground_truth))
        negatives = rng.permutation(np.flatnonzero(ious < NEGATIVE_IOU_THRESHOLD))
        count = min(len(positives), len(negatives))
        check_sample_count(count, MIN_SAMPLE_COUNT, "faces and negatives")
        round_count = MINING_ROUND_COUNT if len(negatives) > 2 * count else 1
        for round_index in range(round_count):
            if round_index:
                scores = head.decision_function(projected[negatives.tolist()])
                negatives = negatives[scores.argsort(descending=True)]
            indices = np.concatenate([positives[:count], negatives[:count]])
            _fit_classifier(head, projected[indices.tolist()], np.arange(2 * count) < count)

    def _calibrate_scores(self, head: PaperHead) -> None:
        """Platt scaling, to the probability that the regressed box is a true positive."""
        projected = head.apply_pca(_fuse_samples(head, self.validation))
        labels = label_true_positives(head, projected.numpy(), self.validation.proposals)
        decisions = head.decision_function(projected).numpy()[:, None]
        sample_weights = np.where(labels, 1, self.negative_weight)
        weights, head.bias = fit_platt_scaling(decisions, labels, sample_weights, PLATT_PENALTY)
        head.svm_weight = float(weights[0])


def _fit_classifier(head: PaperHead, projected: Tensor, is_face: ndarray) -> None:
    if head.config.classifier == "logistic":
        model = LogisticRegression(alpha=1 / head.config.svm_c, max_iter=500)
        model.fit(projected[:, :-1], is_face)
        vector = np.append(model.coef_, model.intercept_)
        head.register_arrays(support_vectors=vector[:, None], dual_coefficients=np.ones(1))
        return
    # One matrix product computes the kernel far faster than LIBSVM's own loops.
    kernel = head.compute_kernel(projected, projected.T)
    svm = SVC(C=head.config.svm_c, kernel="precomputed").fit(kernel, is_face)
    support_vectors = projected.numpy()[svm.support_].T
    head.register_arrays(support_vectors=support_vectors, dual_coefficients=svm.dual_coef_[0])
    head.intercept = float(svm.intercept_[0])


def _fuse_samples(head: PaperHead, samples: Samples) -> Tensor:
    return head.fuse_features(*map(torch.from_numpy, (samples.global_inputs, samples.local_inputs)))


def _compute_principal_axes(fused: Tensor) -> _PrincipalAxes:
    """In float32, where scikit-learn would take minutes. N samples have at most N - 1 axes."""
    centered = fused - fused.mean(0)
    if 2 * len(fused) < fused.shape[1]:
        axes = torch.linalg.svd(centered, full_matrices=False).Vh.T
    else:
        axes = torch.linalg.eigh(centered.T @ centered).eigenvectors.flip(1)
    return _PrincipalAxes(fused.mean(0).numpy(), axes[:, : len(fused) - 1].numpy())
