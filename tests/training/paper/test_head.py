import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.training.data.matching import MatchedProposals
from fuseface.training.export import export_head
from fuseface.training.paper.cached_benchmark import apply_head
from fuseface.training.paper.head import FoldedHead, HeadConfig, HeadFitter
from fuseface.training.paper.sampling import Samples


def make_samples(count, features, seed):
    """Half are faces, which fill their RoIs."""
    rng, is_face = np.random.default_rng(seed), np.arange(count) < count // 2
    global_inputs, local_inputs = rng.random((2, count, features), np.float32) * np.linspace(
        3, 1, features, dtype="f"
    )
    global_inputs[is_face, 0] += 1.5
    local_inputs[is_face, 1] += 1.5
    boxes = np.where(is_face[:, None], rng.normal(0, 2, (count, 4)) + np.array([0, 0, 50, 50]), -1)
    ones, landmarks = np.ones(count, np.complex64), np.full((count, 5), np.nan, np.complex64)
    rows = MatchedProposals(
        ones * (25 + 25j),
        ones * 50,
        ones.real,
        is_face * 0.9,
        boxes,
        landmarks,
        ones == 1,
        ones.imag,
        ones == 0,
    )
    return Samples(rows, is_face, global_inputs, local_inputs)


@pytest.mark.parametrize(
    ("config", "reference"),
    [
        (HeadConfig(degree=2, svm_c=1), SVC(kernel="poly", degree=2, gamma=1, coef0=1)),
        (HeadConfig(degree=3, svm_c=5), SVC(C=5, kernel="poly", degree=3, gamma=1, coef0=1)),
        (HeadConfig(classifier="rbf", svm_c=1), SVC(gamma=1)),
        (HeadConfig(classifier="logistic", svm_c=1), LogisticRegression()),
    ],
)
@pytest.mark.parametrize("count", [60, 300], ids=["few", "many"])
def test_the_head_folded_or_not_gives_scikit_learns_decision_values(
    tmp_path, config, reference, count
):
    training = make_samples(count, 32 if count > 100 else 64, 0)
    unseen = make_samples(100, training.global_inputs.shape[1], 1)
    head = HeadFitter(training, unseen, tmp_path).fit_head(config)

    fused, fused_unseen = (
        np.hstack([normalize(s.global_inputs), normalize(s.local_inputs)]) / 2**0.5
        for s in (training, unseen)
    )
    pca = PCA(min(fused.shape[1] // 2, count - 1), svd_solver="full").fit(fused)
    reference.fit(pca.transform(fused), training.is_ground_truth)
    expected = reference.decision_function(pca.transform(fused_unseen))
    heads = [head] if config.classifier == "rbf" else [head, FoldedHead(head)]
    for variant in heads:
        features = variant.fuse_features(
            torch.tensor(unseen.global_inputs), torch.tensor(unseen.local_inputs)
        )
        np.testing.assert_allclose(
            variant.decision_function(variant.apply_pca(features)), expected, atol=5e-3
        )


def test_the_stored_head_gives_the_fitted_ones_scores_and_boxes(tmp_path):
    unseen = make_samples(100, 32, 1)
    head = HeadFitter(make_samples(300, 32, 0), unseen, tmp_path).fit_head(HeadConfig())
    stored = OnnxSession(export_head(FoldedHead(head, quantize=True)))
    (scores, deltas), expected = (
        apply_head(variant, unseen.global_inputs, unseen.local_inputs) for variant in (stored, head)
    )
    np.testing.assert_allclose(scores, expected[0], atol=0.03)
    np.testing.assert_allclose(deltas, expected[1], atol=1e-5)
    assert ((scores > 0.5) == unseen.is_ground_truth).mean() > 0.75
