from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from fuseface.detection.model_file import load_model
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.errors import DataError
from fuseface.training.compact.examples import deserialize_examples
from fuseface.training.compact.head import CompactHead, attach_head, register_svm
from fuseface.training.compact.refit_head import check_recall
from fuseface.training.data.array_records import select_rows
from fuseface.training.export import export_head


def test_the_exported_head_gives_scikit_learns_decision_values_plus_the_covariates():
    rng = np.random.default_rng(0)
    global_features, local_features = rng.normal(size=(2, 300, 8)).astype(np.float32)
    logits, log_sizes, levels = rng.normal([[0], [4], [0]], size=(3, 300)).astype(np.float32)
    fused = np.hstack([global_features * 0.5, local_features * 0.25, logits[:, None]])
    pca = PCA(8).fit(fused)
    svm = SVC(kernel="poly", degree=2, gamma=1, coef0=1)
    svm.fit(pca.transform(fused), fused[:, 0] * fused[:, 1] + fused[:, 8] > 0)
    head = CompactHead()
    head.register_arrays(
        feature_scales=[0.5, 0.25, 1], mean=pca.mean_, components=pca.components_.T
    )
    head.register_arrays(regressor=rng.normal(size=(9, 14)), covariate_weights=[1, -4, -4, -4, 2])
    register_svm(head, svm)
    assert head.support_vectors.shape[1] == 9 < len(svm.support_)

    session = OnnxSession(export_head(head))
    scores, _ = session(global_features, local_features, logits, np.exp(log_sizes), levels)
    offsets = logits - np.log(np.exp(log_sizes).clip(8, 256) / 8) + levels.clip(0, 1) / 2
    expected = expit(svm.decision_function(pca.transform(fused)) + offsets)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_a_head_that_learned_to_miss_faces_is_rejected():
    model = load_model("fast")
    training, validation = (
        select_rows(examples, slice(1500)) for examples in deserialize_examples(model.examples)
    )
    boxes = validation.proposals.boxes.copy()
    boxes[np.arange(1500) % 4 > 0] = 0
    unlabelled = validation._replace(proposals=validation.proposals._replace(boxes=boxes))
    refitted = attach_head(model, training, unlabelled)
    assert refitted.config == replace(model.config, legacy_scoring=None)
    with pytest.raises(DataError, match=r"would miss \d+% of the faces"):
        check_recall(model, refitted, validation)
