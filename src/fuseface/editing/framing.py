"""The rectangle of an image that a crop shows. A point is the complex x + yj."""

from typing import NamedTuple

from fuseface import box_ops
from fuseface.editing.face_geometry import FaceGeometry
from fuseface.faces import Face

_EYE_OFFSET = 0.1
"""How far the eyes are above the center of a box without landmarks, in face heights."""
_MIN_EYE_DISTANCE = 0.25
"""In face heights. Eyes that are closer, as in a profile, give an unreliable angle."""


class CropFrame(NamedTuple):
    """A rotated rectangle of the image, and the size of the crop that shows it."""

    center: complex
    step: complex
    """The image's offset for one pixel to the right in the crop."""
    width: int
    height: int

    @property
    def radius(self) -> float:
        """Half of the rectangle's diagonal, in pixels of the image."""
        return abs(self.step * complex(self.width, self.height)) / 2

    def get_transform(self) -> tuple[complex, complex]:
        """Return the scale-rotation and the translation from the image to the crop."""
        return 1 / self.step, complex(self.width, self.height) / 2 - self.center / self.step

    def fit_inside(self, image_width: int, image_height: int) -> CropFrame:
        """Shrink the rectangle only if it cannot fit in the image, and then move it inside."""
        cosine, sine = abs(self.step.real), abs(self.step.imag)
        half_width = (self.width * cosine + self.height * sine) / 2
        half_height = (self.width * sine + self.height * cosine) / 2
        scale = min(image_width / (2 * half_width), image_height / (2 * half_height), 1)
        half_width, half_height = half_width * scale, half_height * scale
        center = complex(
            min(max(self.center.real, half_width), image_width - half_width),
            min(max(self.center.imag, half_height), image_height - half_height),
        )
        return self._replace(center=center, step=self.step * scale)


class FaceLayout(NamedTuple):
    """A face's position and size along the axes of its crop, in pixels of the image."""

    center: complex
    eyes: complex
    rotation: complex
    """The unit direction of the crop's x axis."""
    width: float
    height: float

    @classmethod
    def from_face(cls, face: Face, level: bool) -> FaceLayout:
        """With `level`, the x axis follows the eyes. A face without landmarks is upright."""
        center = complex(*box_ops.get_centers(face.box))
        width, height = box_ops.get_sizes(face.box).clip(1).tolist()
        geometry = FaceGeometry.from_landmarks(width, height, face.landmarks.tolist())
        if geometry.nose_offset is None:
            return cls(center, center - 1j * _EYE_OFFSET * height, 1, width, height)
        left_eye, right_eye = box_ops.as_complex(face.landmarks[:2]).tolist()
        eyes, eye_vector = (left_eye + right_eye) / 2, right_eye - left_eye
        if not level:
            return cls(center, eyes, 1, width, height)
        if abs(eye_vector) >= _MIN_EYE_DISTANCE * geometry.face_height:
            geometry = geometry._replace(rotation=eye_vector / abs(eye_vector))
        return cls(center, eyes, geometry.rotation, geometry.face_width, geometry.face_height)

    def measure_in_crop(self, frame: CropFrame) -> tuple[float, float]:
        """Return the face's height and its eye line, as fractions of the crop's height."""
        eye_line = 0.5 + ((self.eyes - frame.center) / frame.step).imag / frame.height
        return self.height / abs(frame.step) / frame.height, eye_line
