"""The public detector: validate the options, build the model's pipeline, and call it."""

import copy
import math
import os
from collections.abc import Iterable, Sized
from functools import cache, lru_cache, partial
from typing import Literal, get_args

from numpy import ndarray
from PIL.Image import Image

from fuseface.detection.config import plan_scales
from fuseface.detection.model_file import CompactModel, Model, PaperModel, load_model
from fuseface.detection.panorama import detect_panorama
from fuseface.detection.pipeline import Pipeline, TwoStagePipeline
from fuseface.detection.postprocess import RawDetections, postprocess_detections
from fuseface.errors import MediaError, ModelError
from fuseface.faces import Faces
from fuseface.media.file_objects import FileObject
from fuseface.media.image_reader import (
    MAX_PIXELS,
    ImageLike,
    read_image_with_projection,
    validate_max_pixels,
)
from fuseface.media.pyramid import Pyramid
from fuseface.parallel import get_core_count, map_ordered

DEFAULT_THRESHOLD = 0.5
MIN_FACE_LIMIT = 6
"""The lowest accepted `min_face`, at which the image is upscaled by two."""

Scan = Literal["guided", "dense"]


class Detector:
    """Detects faces. One instance is safe to call from any number of threads.

    Args:
        model: A built-in model's name ("fast", "accurate" or "paper"), a model file's path, or a
            loaded model.
        threshold: The minimum score to report, in 0..1.
        min_face: The minimum face size to report: the box's longer side in pixels, from 6. Raising
            it saves time. By default the search starts from a size that depends on the image's.
        threads: The number of cores for one call. By default all, up to 8.
        device: An ONNX Runtime provider, such as "cpu", "cuda" or "coreml". By default the CPU,
            and for the paper's model CUDA if PyTorch has it.
        scan: "guided" uses proposals. "dense" is the sliding window, which only the paper's model
            supports, and takes minutes for an image.
        max_pixels: The limit on an image's width × height, in 1..250,000,000. A larger image is
            rejected before it is decoded.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = "fast",
        threshold: float = DEFAULT_THRESHOLD,
        *,
        min_face: float | None = None,
        threads: int | None = None,
        device: str | None = None,
        scan: Scan = "guided",
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        if min_face is not None and not MIN_FACE_LIMIT <= min_face < math.inf:
            raise ValueError(f"expected a min_face of {MIN_FACE_LIMIT} or more, got {min_face}")
        if threads is not None and threads < 1:
            raise ValueError(f"expected 1 or more threads, got {threads}")
        if scan not in get_args(Scan):
            raise ValueError(f'expected a scan of "guided" or "dense", got {scan!r}')
        self.threshold, self.min_face = _validate_threshold(threshold), min_face
        self.max_pixels = validate_max_pixels(max_pixels)
        loaded_model = model if isinstance(model, Model) else load_model(model, inference_only=True)
        try:
            self.pipeline = _build_pipeline(loaded_model, threads, device, scan)
        except ModelError as error:
            if model is loaded_model:
                raise
            raise ModelError(f"{model}: {error}") from None
        # Concurrent images would contend for one thread pool, so a batch has one-thread sessions.
        self._load_batch_pipeline = None
        if isinstance(loaded_model, CompactModel) and threads != 1 and device in (None, "cpu"):
            self._load_batch_pipeline = cache(partial(TwoStagePipeline.from_model, loaded_model, 1))

    def detect(self, image: ImageLike) -> Faces:
        """Return the faces of an image, by descending score.

        Args:
            image: A path, a binary file object, a file's bytes, a PIL image, or an (H, W, 3) uint8
                RGB array.

        Raises:
            MediaError: The image cannot be read.
        """
        pixels, projection = read_image_with_projection(image, self.max_pixels)
        if projection:
            return detect_panorama(self.detect, pixels, projection)
        return self.detect_downscaled(pixels, pixels.shape[1], pixels.shape[0], 1)

    def detect_batch(
        self, images: Iterable[ImageLike], *, workers: int | None = None
    ) -> list[Faces]:
        """Return the faces of each image, in order. Images are decoded and searched concurrently.

        Args:
            images: Any inputs of `detect`, of any sizes, or an (N, H, W, 3) array. An iterator is
                read only a few images ahead.
            workers: The number of concurrent images, from 1. By default one per core.

        Raises:
            MediaError: An image cannot be read. The message starts with its index.
        """
        if isinstance(images, str | bytes | os.PathLike | Image | FileObject) or (
            isinstance(images, ndarray) and images.ndim == 3 and images.shape[2] <= 4
        ):
            raise TypeError("expected an iterable of images, got one image; call `detect` instead")
        if workers is not None and workers < 1:
            raise ValueError(f"expected 1 or more workers, got {workers}")
        workers = workers or (1 if self.pipeline.is_sequential else get_core_count())
        detector = copy.copy(self)
        is_concurrent = workers > 1 and not (isinstance(images, Sized) and len(images) == 1)
        if self._load_batch_pipeline and is_concurrent:
            detector.pipeline = self._load_batch_pipeline()

        def detect_item(item: tuple[int, ImageLike]) -> Faces:
            try:
                return detector.detect(item[1])
            except MediaError as error:
                raise MediaError(f"images[{item[0]}]: {error}") from error

        return list(map_ordered(detect_item, enumerate(images), workers))

    def with_threshold(self, threshold: float) -> Detector:
        """Return a detector that shares this one's networks, with another threshold in 0..1."""
        detector = copy.copy(self)
        detector.threshold = _validate_threshold(threshold)
        return detector

    def get_max_downscale_factor(self, width: int, height: int) -> int:
        """Return the power of two by which an image of this size may be decoded smaller."""
        plan = plan_scales(self.pipeline.config, width, height, self.min_face)
        return self.pipeline.get_max_downscale_factor(plan)

    def detect_downscaled(
        self, pixels: ndarray, width: int, height: int, downscale_factor: int
    ) -> Faces:
        """Return the faces of an image that was decoded smaller, in pixels of the original.

        Args:
            pixels: (H, W, 3) uint8 RGB.
            width: The original's width.
            height: The original's height.
            downscale_factor: A power of two, up to `get_max_downscale_factor`.
        """
        config = self.pipeline.config
        plan = plan_scales(config, width, height, self.min_face, downscale_factor)
        boxes, scores, landmarks = self.pipeline.predict(Pyramid(pixels), plan, self.threshold)
        detections = RawDetections(boxes * downscale_factor, scores, landmarks * downscale_factor)
        return postprocess_detections(
            detections, (width, height), self.threshold, self.min_face, config
        )


def get_pipeline_type(scan: Scan) -> type[Pipeline]:
    """Return the class of the pipeline that `scan` selects, without loading a model."""
    if scan == "guided":
        return TwoStagePipeline
    from fuseface.detection.paper.sliding_window import SlidingWindowPipeline

    return SlidingWindowPipeline


def _build_pipeline(model: Model, threads: int | None, device: str | None, scan: Scan) -> Pipeline:
    if isinstance(model, PaperModel):
        from fuseface.detection.paper.pipeline import build_pipeline  # It imports PyTorch.

        return build_pipeline(model, threads, device, use_sliding_window=scan == "dense")
    if scan == "dense":
        raise ModelError('only the paper\'s model supports the scan "dense"')
    return TwoStagePipeline.from_model(model, threads, device or "cpu")


def _validate_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise ValueError(f"expected a threshold in 0..1, got {threshold}")
    return threshold


def detect(
    image: ImageLike,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    min_face: float | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Faces:
    """Detect the faces in an image with the default model. See `Detector` for the arguments."""
    return _get_default_detector(threshold, min_face, max_pixels).detect(image)


@lru_cache(maxsize=4)
def _get_default_detector(threshold: float, min_face: float | None, max_pixels: int) -> Detector:
    return Detector("fast", threshold, min_face=min_face, max_pixels=max_pixels)
