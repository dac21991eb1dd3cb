"""The ellipses of a face and of its head. A point or a direction is the complex x + yj.

The arithmetic is on Python scalars: for one face, it is ten times as fast as NumPy's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

FACE_ASPECT_RATIO = 1.3
"""An upright face's height divided by its width."""
_MIN_HEIGHT_TO_WIDTH = 1.1
"""A flatter box is truncated, or is missing the forehead or the chin."""
# In face heights. The head includes ears and hair, except long hair below the chin.
_HEAD_RADII = 0.6, 0.72
_HEAD_UPWARD_OFFSET = 0.15
_PROFILE_BACKWARD_OFFSET = 0.32
_PROFILE_EXTRA_RADIUS = 0.08
_PROFILE_NOSE_OFFSET = 0.22
"""The nose's distance from the line through the eyes and the mouth that counts as a profile."""


class Ellipse(NamedTuple):
    """An ellipse as its center, the half sides of its bounds, and their correlation in -1..1."""

    center: complex
    radius_x: float
    radius_y: float
    correlation: float = 0.0

    @classmethod
    def from_axes(cls, center: complex, width: float, height: float, rotation: complex) -> Ellipse:
        """Rotate an ellipse with the semi-axes `width` and `height` by the unit `rotation`."""
        cosine, sine = rotation.real, rotation.imag
        radius_x = math.hypot(width * cosine, height * sine)
        radius_y = math.hypot(width * sine, height * cosine)
        covariance = (width**2 - height**2) * cosine * sine
        return cls(center, radius_x, radius_y, covariance / (radius_x * radius_y))

    @property
    def major_radius(self) -> float:
        x, y = self.radius_x, self.radius_y
        spread = math.hypot(x**2 - y**2, 2 * self.correlation * x * y)
        return math.sqrt((x**2 + y**2 + spread) / 2)

    def scaled(self, factor: float) -> Ellipse:
        """Return the ellipse scaled about its own center."""
        return Ellipse(
            self.center, self.radius_x * factor, self.radius_y * factor, self.correlation
        )


class FaceGeometry(NamedTuple):
    """A face's size and orientation. Its ellipses are relative to the center of its box."""

    box_width: float
    box_height: float
    rotation: complex = 1
    """The unit factor that rotates an upright face to this one."""
    nose_offset: float | None = None
    """In pixels to the face's own right in the image; None without landmarks."""

    @classmethod
    def from_landmarks(
        cls, box_width: float, box_height: float, landmarks: Sequence[Sequence[float]] | None
    ) -> FaceGeometry:
        """A face whose five x, y `landmarks` are None, NaN or coincident is taken as upright."""
        if landmarks is None:
            return cls(box_width, box_height)
        left_eye, right_eye, nose, left_mouth, right_mouth = (complex(*xy) for xy in landmarks)
        eyes, mouth = left_eye + right_eye, left_mouth + right_mouth
        # In a profile the pairs coincide, but the line from the eyes to the mouth remains.
        right = right_eye - left_eye + right_mouth - left_mouth + (mouth - eyes) * -1j
        if not 0 < abs(right) < math.inf or not math.isfinite(abs(nose)):
            return cls(box_width, box_height)
        rotation = right / abs(right)
        return cls(box_width, box_height, rotation, ((nose - (eyes + mouth) / 4) / rotation).real)

    @property
    def face_height(self) -> float:
        """The box's extent from the forehead to the chin."""
        return math.hypot(self.box_width * self.rotation.imag, self.box_height * self.rotation.real)

    @property
    def face_width(self) -> float:
        return math.hypot(self.box_width * self.rotation.real, self.box_height * self.rotation.imag)

    def get_face_ellipse(self, margin: float, tilt: bool) -> Ellipse:
        """Return the ellipse inscribed in the box with its margin and half a pixel.

        With `tilt` it is also lengthened along the face's rotated axis. It then contains the
        axis-aligned ellipse, so wrong landmarks uncover nothing.
        """
        radius_x = abs(self.box_width) * (0.5 + margin) + 0.5
        radius_y = abs(self.box_height) * (0.5 + margin) + 0.5
        if not tilt:
            return Ellipse(0, radius_x, radius_y)
        correlation = Ellipse.from_axes(0, 1, FACE_ASPECT_RATIO, self.rotation).correlation
        scale = (1 - abs(correlation)) ** -0.5
        return Ellipse(0, radius_x * scale, radius_y * scale, correlation)

    def get_head_ellipse(self, margin: float) -> Ellipse:
        """Return the head, scaled by 1 + `margin`. It extends behind a face that is in profile."""
        size = max(self.face_height, _MIN_HEIGHT_TO_WIDTH * self.face_width, 1)
        if self.nose_offset is None:  # It could be either profile.
            yaw_sine, extra_radius = 0.0, _PROFILE_BACKWARD_OFFSET / 2 + _PROFILE_EXTRA_RADIUS
        else:
            yaw_sine = min(max(self.nose_offset / (size * _PROFILE_NOSE_OFFSET), -1), 1)
            extra_radius = abs(yaw_sine) * _PROFILE_EXTRA_RADIUS
        offset = complex(-yaw_sine * _PROFILE_BACKWARD_OFFSET, -_HEAD_UPWARD_OFFSET) * size
        radii = (_HEAD_RADII[0] + extra_radius) * size, _HEAD_RADII[1] * size
        return Ellipse.from_axes(offset * self.rotation, *radii, self.rotation).scaled(1 + margin)
