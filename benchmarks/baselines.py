"""The baselines, each from an image array to faces, with its own resizing and post-processing."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.faces import Faces

YUNET_FILE = "yunet_n.onnx"
SCRFD_2_5G_FILE = "scrfd_2.5g.onnx"
SCRFD_10G_FILE = "scrfd_10g.param"
YUNET_THRESHOLD = 0.7
SCRFD_THRESHOLD = 0.5
SCRFD_INPUT_SIZE = 640
_STRIDES = (8, 16, 32)
_YUNET_MAX_FACES = 5000
_YUNET_NMS_IOU, _SCRFD_NMS_IOU = 0.3, 0.4
_SCRFD_ANCHOR_COUNT = 2


class YuNetOpenCV:
    """YuNet as its authors ship it. It takes BGR, and downscales to `max_side` if that is set."""

    def __init__(
        self, path: Path, threshold: float, threads: int, max_side: int | None = None
    ) -> None:
        cv2.setNumThreads(threads)
        self._max_side = max_side
        self._network = cv2.FaceDetectorYN.create(
            str(path), "", (320, 320), threshold, _YUNET_NMS_IOU, _YUNET_MAX_FACES
        )

    def __call__(self, image: ndarray) -> Faces:
        scale = min(self._max_side / max(image.shape), 1) if self._max_side else 1
        if scale < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale)
        if self._network.getInputSize() != image.shape[1::-1]:
            self._network.setInputSize(image.shape[1::-1])
        _, rows = self._network.detect(image)
        if rows is None:
            return Faces()
        faces = Faces(box_ops.xywh_to_xyxy(rows), rows[:, 14], rows[:, 4:14].reshape(-1, 5, 2))
        return faces.scaled(1 / scale)


class YuNetOnnxRuntime:
    """The same weights on ONNX Runtime, at the image's full size. It takes BGR."""

    def __init__(self, path: Path, threshold: float, threads: int) -> None:
        from fuseface.detection.onnx_runtime import OnnxSession

        self._network, self._threshold = OnnxSession(path.read_bytes(), threads), threshold

    def __call__(self, image: ndarray) -> Faces:
        bottom, right = (-side % _STRIDES[-1] for side in image.shape[:2])
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        outputs = self._network(padded.transpose(2, 0, 1)[None].astype(np.float32, order="C"))
        levels = []
        for level, stride in enumerate(_STRIDES):
            class_scores, objectness, deltas, offsets = (output[0] for output in outputs[level::3])
            scores = np.sqrt(class_scores * objectness)[:, 0]
            (indices,) = np.nonzero(scores >= self._threshold)
            locations = _get_locations(indices, padded.shape[1] // stride)
            centers, sizes = locations + deltas[indices, :2], np.exp(deltas[indices, 2:])
            boxes = box_ops.cxcywh_to_xyxy(centers, sizes)
            landmarks = locations[:, None] + offsets[indices].reshape(-1, 5, 2)
            levels.append((boxes * stride, scores[indices], landmarks * stride))
        return _apply_nms(levels, _YUNET_NMS_IOU)


class Scrfd:
    """SCRFD's letterboxing and decoding. It takes RGB.

    Args:
        threshold: The minimum score, in 0..1.
        padding: The black border on each side, as a fraction of the image's longer side. With a
            border, SCRFD detects faces that fill the image, and misses more small ones.
    """

    size_multiple = SCRFD_INPUT_SIZE
    """The input's width and height are padded to a multiple of this."""

    def __init__(self, threshold: float, padding: float) -> None:
        self._threshold = threshold
        self._border = round(SCRFD_INPUT_SIZE * padding / (1 + 2 * padding))

    def __call__(self, image: ndarray) -> Faces:
        border = self._border
        scale = (SCRFD_INPUT_SIZE - 2 * border) / max(image.shape)
        resized = cv2.resize(image, None, fx=scale, fy=scale)
        bottom, right = (
            border + -(side + 2 * border) % self.size_multiple for side in resized.shape[:2]
        )
        padded = cv2.copyMakeBorder(resized, border, bottom, border, right, cv2.BORDER_CONSTANT)
        outputs = self.run_network(cv2.dnn.blobFromImage(padded, 1 / 128, mean=(127.5,) * 3))
        levels = []
        for stride, (scores, distances, offsets) in zip(_STRIDES, outputs, strict=True):
            (indices,) = np.nonzero(scores[:, 0] >= self._threshold)
            locations = _get_locations(indices // _SCRFD_ANCHOR_COUNT, padded.shape[1] // stride)
            boxes = np.tile(locations, 2) + distances[indices] * (-1, -1, 1, 1)
            landmarks = locations[:, None] + offsets[indices].reshape(-1, 5, 2)
            levels.append(
                (boxes * stride - border, scores[indices, 0], landmarks * stride - border)
            )
        return _apply_nms(levels, _SCRFD_NMS_IOU).scaled(1 / scale)

    def run_network(self, blob: ndarray) -> Iterator[list[ndarray]]:
        """For each stride, yield the (A, 1) scores, (A, 4) distances and (A, 10) offsets."""
        raise NotImplementedError


class ScrfdOnnxRuntime(Scrfd):
    """An ONNX file whose input is fixed at 640×640."""

    def __init__(self, path: Path, threshold: float, threads: int, padding: float = 0) -> None:
        from fuseface.detection.onnx_runtime import OnnxSession

        super().__init__(threshold, padding)
        self._network = OnnxSession(path.read_bytes(), threads)

    def run_network(self, blob: ndarray) -> Iterator[list[ndarray]]:
        by_shape = {array.shape[-2:]: array for array in self._network(blob)}
        for stride in _STRIDES:
            count = _SCRFD_ANCHOR_COUNT * (SCRFD_INPUT_SIZE // stride) ** 2
            yield [by_shape[count, columns].reshape(count, columns) for columns in (1, 4, 10)]


class ScrfdNcnn(Scrfd):
    """An ncnn `.param` file and the `.bin` beside it. It is not padded to a square."""

    size_multiple = _STRIDES[-1]

    def __init__(self, path: Path, threshold: float, threads: int, padding: float = 0) -> None:
        import ncnn

        super().__init__(threshold, padding)
        self._network, self._to_mat = ncnn.Net(), ncnn.Mat
        self._network.opt.num_threads = threads
        weights_path = path.with_suffix(".bin")
        if self._network.load_param(str(path)) or self._network.load_model(str(weights_path)):
            raise OSError(f"cannot load {path} and {weights_path}")

    def run_network(self, blob: ndarray) -> Iterator[list[ndarray]]:
        with self._network.create_extractor() as extractor:
            extractor.input("input.1", self._to_mat(blob[0]))
            for stride in _STRIDES:
                names = (f"{name}_{stride}" for name in ("score", "bbox", "kps"))
                arrays = [np.array(extractor.extract(name)[1]) for name in names]
                yield [
                    array.transpose(1, 2, 0).reshape(-1, len(array) // _SCRFD_ANCHOR_COUNT)
                    for array in arrays
                ]


def _get_locations(indices: ndarray, column_count: int) -> ndarray:
    """Convert (N,) row-major indices into a feature map to (N, 2) x and y."""
    return np.column_stack([indices % column_count, indices // column_count])


def _apply_nms(levels: list[tuple[ndarray, ndarray, ndarray]], iou_threshold: float) -> Faces:
    faces = Faces(*map(np.concatenate, zip(*levels, strict=True)))
    rectangles = box_ops.xyxy_to_xywh(faces.boxes)
    return faces[np.array(cv2.dnn.NMSBoxes(rectangles, faces.scores, 0, iou_threshold), int)]
