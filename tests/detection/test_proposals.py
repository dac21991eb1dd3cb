import numpy as np
import pytest
from recorded_detections import make_images
from support import PORTRAIT_FACE, read_portrait

from fuseface import box_ops
from fuseface.detection import proposals
from fuseface.detection.config import ScalePlan
from fuseface.detection.model_file import load_model
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.media.pyramid import Pyramid


@pytest.fixture(scope="module", params=["fast", "accurate"])
def network(request):
    return OnnxSession(load_model(request.param, inference_only=True).proposal_network, 1)


@pytest.mark.parametrize(
    ("plan", "expected_level", "expected_scale"),
    [
        (ScalePlan(), 0, 1),
        (ScalePlan(input_scale=0.8), 0.32, 0.8),
        (ScalePlan(start_level=1), 1, 0.5),
        (ScalePlan(start_level=-1), -1, 2),
        (ScalePlan(start_level=1, downscale_factor=4), 3, 0.5),
    ],
)
def test_sizes_and_levels_refer_to_the_first_pass(network, plan, expected_level, expected_scale):
    result = proposals.generate_proposals(network, Pyramid(read_portrait()), plan)
    assert box_ops.compute_iou(result.boxes[0], PORTRAIT_FACE) > 0.5
    assert result.roi_sizes.dtype == result.pyramid_levels.dtype == np.float32
    np.testing.assert_allclose(result.pyramid_levels, expected_level, atol=0.005)
    np.testing.assert_allclose(result.roi_sizes, result.rois.sizes * expected_scale, rtol=1e-5)


def test_a_tiled_pass_equals_an_untiled_one(network, monkeypatch):
    def predict():
        predictions = proposals.run_level(network, make_images()["mid_sized"], 2, -3)
        return predictions[np.lexsort(predictions[:, [0, 3, 4, 5, 6]].T)]

    untiled = predict()
    monkeypatch.setattr(proposals, "MAX_UNTILED_PIXELS", 0)
    monkeypatch.setattr(proposals, "TILE_SIZE", 256)
    assert len(untiled) > 10
    np.testing.assert_allclose(predict(), untiled, atol=1e-2)
