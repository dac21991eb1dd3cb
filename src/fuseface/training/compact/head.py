"""The compact models' head, fitted by scikit-learn and exported as a graph."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.svm import SVC
from torch import Tensor

from fuseface.detection.model_file import CompactModel
from fuseface.training.compact.config import CompactHeadConfig
from fuseface.training.compact.examples import FeatureSet, sample_hard_examples, serialize_examples
from fuseface.training.export import export_head
from fuseface.training.head import (
    MIN_SAMPLE_COUNT,
    PCA_RATE,
    Head,
    check_sample_count,
    compute_size_weights,
    fit_platt_scaling,
    fit_regressor,
    label_true_positives,
)

_DEFAULT_CONFIG = CompactHeadConfig()


class CompactHead(Head):
    """Its score is calibrated on the SVM's value, the proposal logit, RoI size and level."""

    feature_scales: Tensor
    """Of the global features, the local features and the proposal logit."""
    covariate_weights: Tensor
    """One for each column of `compute_covariates`."""
    log_size_knots: Tensor

    def __init__(self, config: CompactHeadConfig = _DEFAULT_CONFIG) -> None:
        super().__init__()
        self.config = config
        self.register_arrays(log_size_knots=np.log(config.size_knots))

    def fuse(self, global_features: Tensor, local_features: Tensor, logits: Tensor) -> Tensor:
        """The proposal logit joins the features, so that the SVM can learn to overrule it."""
        parts = global_features, local_features, logits[:, None]
        return torch.cat([part * self.feature_scales[n] for n, part in enumerate(parts)], 1)

    def compute_covariates(self, logits: Tensor, sizes: Tensor, levels: Tensor) -> Tensor:
        """Return (N, K): the proposal logit, the log size within each interval, and the level."""
        lows, highs = self.log_size_knots[:-1], self.log_size_knots[1:]
        log_sizes = torch.minimum(torch.maximum(sizes.log()[:, None], lows), highs) - lows
        levels = levels.clamp(0, self.config.max_pyramid_level)
        geometry = torch.cat([log_sizes, levels[:, None]], 1) * self.config.covariate_scale
        return torch.cat([logits[:, None], geometry], 1)

    def forward(
        self,
        global_features: Tensor,
        local_features: Tensor,
        proposal_logits: Tensor,
        roi_sizes: Tensor,
        pyramid_levels: Tensor,
    ) -> tuple[Tensor, Tensor]:
        covariates = self.compute_covariates(proposal_logits, roi_sizes, pyramid_levels)
        fused = self.fuse(global_features, local_features, proposal_logits)
        return self.predict(fused, (covariates * self.covariate_weights).sum(1))


def fit_compact_head(
    training: FeatureSet,
    validation: FeatureSet,
    config: CompactHeadConfig = _DEFAULT_CONFIG,
    seed: int = 0,
) -> CompactHead:
    """Fit on `training`, and calibrate on `validation`, whose images no network has seen."""
    head, proposals = CompactHead(config), training.proposals
    scales = [
        1 / (np.sqrt(features.var(0).sum()) + 1e-6)
        for features in (training.global_features, training.local_features)
    ]
    head.register_arrays(feature_scales=np.array([*scales, config.proposal_logit_scale]))
    fused = head.fuse(*_get_input_tensors(training)[:3])
    check_sample_count(len(fused), fused.shape[1] + 1, "proposals")
    pca = PCA(int(PCA_RATE * fused.shape[1]), svd_solver="covariance_eigh").fit(fused.double())
    head.register_arrays(mean=pca.mean_, components=pca.components_.T)

    projected = head.apply_pca(fused).numpy()
    landmark_weights = compute_size_weights(proposals, config.landmark_size)
    if proposals.has_precise_landmarks.any():
        landmark_weights[~proposals.has_precise_landmarks] *= config.coarse_landmark_weight
    regressor = fit_regressor(
        projected,
        proposals,
        config.regression_iou_threshold,
        config.ridge_penalty,
        landmark_weights,
    )
    head.register_arrays(regressor=regressor)

    indices = sample_hard_examples(training, config.svm_sample_count, seed)
    labels = label_true_positives(head, projected, proposals)[indices]
    minority_count = min(labels.sum(), (~labels).sum())
    check_sample_count(minority_count, MIN_SAMPLE_COUNT, "true or false positives")
    weights = np.where(training.is_user_negative[indices], config.user_negative_weight, 1)
    svm = SVC(
        C=config.svm_c, kernel="poly", degree=2, gamma=config.svm_gamma, coef0=1, cache_size=1000
    )
    register_svm(head, svm.fit(projected[indices, :-1], labels, weights))
    _calibrate_head(head, validation)
    return head


def attach_head(
    model: CompactModel,
    training: FeatureSet,
    validation: FeatureSet,
    config: CompactHeadConfig = _DEFAULT_CONFIG,
    seed: int = 0,
) -> CompactModel:
    """Return `model` with a head that is fitted on these features, and a sample of them."""
    return replace(
        model,
        config=replace(model.config, legacy_scoring=None),
        head=export_head(fit_compact_head(training, validation, config, seed)),
        examples=serialize_examples(training, validation, seed),
    )


def register_svm(head: Head, svm: SVC) -> None:
    """Replace the support vectors with D + 1 vectors that give exactly the same decision values.

    A sum of squared dot products is one quadratic form, and so is the sum over its eigenvectors.
    """
    constants = np.full(svm.n_support_.sum(), svm.coef0)
    vectors = np.column_stack([svm.gamma * svm.support_vectors_, constants])
    eigenvalues, eigenvectors = np.linalg.eigh(vectors.T * svm.dual_coef_[0] @ vectors)
    head.register_arrays(support_vectors=eigenvectors, dual_coefficients=eigenvalues)
    head.intercept = float(svm.intercept_[0])


def _get_input_tensors(examples: FeatureSet) -> list[Tensor]:
    return [torch.from_numpy(array) for array in examples.get_head_inputs().values()]


def _calibrate_head(head: CompactHead, examples: FeatureSet) -> None:
    inputs = _get_input_tensors(examples)
    projected = head.apply_pca(head.fuse(*inputs[:3]))
    weights, head.bias = fit_platt_scaling(
        np.column_stack([head.decision_function(projected), head.compute_covariates(*inputs[2:])]),
        label_true_positives(head, projected.numpy(), examples.proposals),
        compute_size_weights(examples.proposals, head.config.calibration_size),
    )
    head.svm_weight = float(weights[0])
    head.register_arrays(covariate_weights=weights[1:])
