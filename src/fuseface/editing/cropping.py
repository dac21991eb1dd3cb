"""Face crops: plain, framed as portraits, or aligned for face recognition."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.editing.framing import CropFrame, FaceLayout
from fuseface.editing.validation import check_choice, check_margin, check_range
from fuseface.faces import Face, Faces, FacesLike, as_faces
from fuseface.media.image_reader import MAX_PIXELS, ImageLike, read_image_with_projection
from fuseface.media.projection import Equirectangular, StereographicView, get_stereographic_radius
from fuseface.media.pyramid import Pyramid

Selection = Literal["all", "largest", "central"]

CROP_MARGIN = 0.2
MAX_CROP_SIZE = 8192
MIN_FACE_HEIGHT = 0.05
PORTRAIT_EYE_LINE = 0.4
"""The default `eye_line` of a crop that sets `face_height`."""
FRAMING_TOLERANCE = 0.03
"""A deviation from `face_height` or `eye_line` that is reported, as a fraction of the height."""
_TEMPLATE_SIZE = 112
# The five landmark positions that face recognition models expect (ArcFace, Deng et al. 2019).
_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
_TEMPLATE_MARGIN = 0.5
"""A margin that contains the template at any rotation."""
_MAX_VIEW_RADIUS = math.pi / 2
"""A crop of a 360° image shows at most a hemisphere and the corners around it."""


@dataclass(frozen=True)
class Cropper:
    """The options of `crop`."""

    select: Selection = "all"
    margin: float = CROP_MARGIN
    size: int | tuple[int, int] | None = None
    align: bool = False
    face_height: float | None = None
    eye_line: float | None = None
    level: bool = False
    pad: bool = False

    def __post_init__(self) -> None:
        check_choice("select", self.select, Selection)
        check_margin(self.margin)
        check_range("face_height", self.face_height, MIN_FACE_HEIGHT, 1)
        check_range("eye_line", self.eye_line, 0, 1)
        width, height = self.output_size or (1, 1)
        for side in (width, height):
            check_range("size", side, 1, MAX_CROP_SIZE)
        for name in ("face_height", "eye_line"):
            if getattr(self, name) is not None and (self.align or not self.size):
                raise ValueError(f"`{name}` needs `size`, and cannot be combined with `align`")
        if self.align and width != height:
            raise ValueError(f"`align` needs a square `size`, got {width}×{height}")

    @property
    def output_size(self) -> tuple[int, int] | None:
        """`size` as a width and a height."""
        if self.size is None:
            return None
        try:
            width, height = map(operator.index, np.broadcast_to(self.size, 2))
        except TypeError, ValueError:
            raise ValueError(
                f"expected size to be an integer or (width, height), got {self.size!r}"
            ) from None
        return width, height

    @property
    def is_portrait(self) -> bool:
        """Whether the options imply one person per photo."""
        width, height = self.output_size or (1, 1)
        return self.select != "all" or width != height or self._target_eye_line is not None

    @property
    def _target_eye_line(self) -> float | None:
        if self.eye_line is None and self.face_height:
            return PORTRAIT_EYE_LINE
        return self.eye_line

    def select_faces(
        self, faces: Faces, width: int, height: int, projection: Equirectangular | None = None
    ) -> Faces:
        """Return the faces to crop in an image of `width`×`height` pixels."""
        if self.select == "all" or not len(faces):
            return faces
        if self.select == "central":
            return faces[[box_ops.find_central_box(faces.boxes, width, height)]]
        if projection:  # Pixel areas are inflated near the poles.
            areas = projection.boxes_to_ellipses(faces.boxes, width, height)[1].prod(1)
        else:
            areas = box_ops.get_areas(faces.boxes)
        return faces[[int(areas.argmax())]]

    def crop_face(
        self, pyramid: Pyramid, face: Face, projection: Equirectangular | None = None
    ) -> ndarray:
        """Return the (H, W, 3) uint8 crop of `face`, without the distortion of `projection`."""
        if projection:
            pyramid, face = self._reproject_face(pyramid, face, projection)
        if self.align:
            size, _ = self.output_size or (_TEMPLATE_SIZE, _TEMPLATE_SIZE)
            transform = _fit_similarity(face.landmarks, _TEMPLATE * size / _TEMPLATE_SIZE)
            return pyramid.warp(*transform, size, size)
        visible_box = box_ops.clip_boxes(face.box, pyramid.width, pyramid.height)
        if box_ops.get_sizes(visible_box).min() <= 0:
            raise ValueError(f"the box {face.box.tolist()} contains no pixel of the image")
        if self.size or self.level:
            frame = self._compute_frame(FaceLayout.from_face(face, self.level))
            if not self.pad:
                frame = frame.fit_inside(pyramid.width, pyramid.height)
            if not self.size:  # A frame that was shrunk keeps the image's resolution.
                step = abs(frame.step)
                width, height = (max(round(side * step), 1) for side in (frame.width, frame.height))
                frame = CropFrame(frame.center, frame.step / step, width, height)
        else:
            padded_size = box_ops.get_sizes(face.box) * (1 + 2 * self.margin)
            box = box_ops.cxcywh_to_xyxy(box_ops.get_centers(face.box), padded_size)
            left, top, right, bottom = map(int, (*np.floor(box[:2]), *np.ceil(box[2:])))
            if not self.pad:
                return pyramid[0][max(top, 0) : bottom, max(left, 0) : right].copy()
            frame = CropFrame(
                complex(left + right, top + bottom) / 2, 1, right - left, bottom - top
            )
        if frame.width * frame.height > MAX_PIXELS:
            raise ValueError(
                f"a padded crop of {frame.width}×{frame.height} pixels is over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels; set `size`, or lower `margin`"
            )
        return pyramid.warp(*frame.get_transform(), frame.width, frame.height, self.pad)

    def describe_framing_error(self, face: Face, width: int, height: int) -> str | None:
        """Say how staying inside a planar image changes `face_height` or `eye_line`, if it does."""
        if self.pad or self._target_eye_line is None:
            return None
        layout = FaceLayout.from_face(face, self.level)
        frame = self._compute_frame(layout)
        actual = layout.measure_in_crop(frame.fit_inside(width, height))
        if math.dist(actual, layout.measure_in_crop(frame)) <= FRAMING_TOLERANCE:
            return None
        return (
            f"the face is too near an edge for this framing: its height is {actual[0]:.2f} and its "
            f"eye line {actual[1]:.2f}; `pad` keeps the framing"
        )

    def _compute_frame(self, layout: FaceLayout) -> CropFrame:
        """Return the requested rectangle, which may extend past the image."""
        padded_width, padded_height = (
            side * (1 + 2 * self.margin) for side in (layout.width, layout.height)
        )
        width, height = self.output_size or (math.ceil(padded_width), math.ceil(padded_height))
        if self.face_height:
            step = layout.rotation * layout.height / (self.face_height * height)
        elif self.size:
            step = layout.rotation * max(padded_width / width, padded_height / height)
        else:
            step = layout.rotation
        frame = CropFrame(layout.center, step, width, height)
        if self._target_eye_line is None:
            return frame
        shift = (layout.measure_in_crop(frame)[1] - self._target_eye_line) * height
        return frame._replace(center=frame.center + shift * 1j * step)

    def _reproject_face(
        self, pyramid: Pyramid, face: Face, projection: Equirectangular
    ) -> tuple[Pyramid, Face]:
        """Return a view that is centered on the face, and the face in the view's coordinates."""
        image_size = pyramid.width, pyramid.height
        center, radii = projection.boxes_to_ellipses(face.box, *image_size)
        focal_length = float(1 / np.abs(projection.get_pixel_angles(*image_size)).min())
        box_size = 2 * focal_length * get_stereographic_radius(np.minimum(radii, _MAX_VIEW_RADIUS))
        view = StereographicView(float(center[0]), float(center[1]), focal_length)
        landmarks = view.project(*projection.pixels_to_angles(face.landmarks, *image_size).T)
        box = box_ops.cxcywh_to_xyxy(np.zeros(2), box_size)
        face = face._replace(box=box, landmarks=np.stack(landmarks, -1))
        if self.align:
            radius = box_size.max() * (0.5 + _TEMPLATE_MARGIN)
        else:
            frame = self._compute_frame(FaceLayout.from_face(face, self.level))
            radius = abs(frame.center) + frame.radius
        radius = math.ceil(min(radius, focal_length * get_stereographic_radius(_MAX_VIEW_RADIUS)))
        return (
            Pyramid(view._replace(size=2 * radius).render(pyramid[0], projection)),
            face._replace(box=face.box + radius, landmarks=face.landmarks + radius),
        )


def parse_size(text: str) -> int | tuple[int, int]:
    """Parse "256" or "400x500" as a `size`."""
    if not (match := re.fullmatch(r"(\d{1,9})(?:\s*[xX×]\s*(\d{1,9}))?", text.strip())):
        raise ValueError(
            f"expected `size` to be a side, or a width and a height such as 400x500; got {text!r}"
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _fit_similarity(landmarks: ndarray, template: ndarray) -> tuple[complex, complex]:
    """Return the least-squares scale-rotation and translation from `landmarks` to `template`."""
    points = box_ops.as_complex(landmarks)
    centered = points - points.mean()
    if not np.abs(centered).sum() > 0:
        raise ValueError(f"aligning a face needs its landmarks; got {landmarks.tolist()}")
    scale_rotation = np.vdot(centered, template - template.mean()) / np.vdot(centered, centered)
    return complex(scale_rotation), complex(template.mean() - scale_rotation * points.mean())


def crop(
    image: ImageLike,
    faces: FacesLike,
    *,
    select: Selection = "all",
    margin: float = CROP_MARGIN,
    size: int | tuple[int, int] | None = None,
    align: bool = False,
    face_height: float | None = None,
    eye_line: float | None = None,
    level: bool = False,
    pad: bool = False,
) -> list[ndarray]:
    """Return an (H, W, 3) uint8 RGB crop for each selected face.

    Args:
        image: A path, a file's bytes, a PIL image or an array.
        faces: `Faces`, one `Face`, or a list of them, to select from.
        select: Every face, the largest, or the one nearest the center.
        margin: Added on each side, as a fraction of the box's width and height, in 0..10.
        size: Each crop's width and height, or a square's side, in 1..8192. By default the crop
            keeps the image's resolution.
        align: Fit the landmarks to the ArcFace template, which also sets the margin. The size is
            then square, 112 by default, and the crop is black outside the image.
        face_height: From the forehead to the chin, as a fraction of the crop's height, in 0.05..1.
            It replaces `margin`, and needs `size`.
        eye_line: The eyes' distance from the top, as a fraction of the crop's height, in 0..1. It
            needs `size`. By default 0.4 with `face_height`; otherwise the face is centered.
        level: Rotate each crop so that the eyes are level.
        pad: Keep the framing near an image edge, with black outside the image. By default the crop
            is moved inside the image, and zoomed in if it still does not fit.
    """
    cropper = Cropper(select, margin, size, align, face_height, eye_line, level, pad)
    pixels, projection = read_image_with_projection(image)
    pyramid = Pyramid(pixels)
    selected = cropper.select_faces(as_faces(faces), pyramid.width, pyramid.height, projection)
    return [cropper.crop_face(pyramid, face, projection) for face in selected]
