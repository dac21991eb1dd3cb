"""The spherical mapping and stereo layout of a video: reading them, and tagging an output."""

import io
import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from numpy import ndarray

from fuseface.media.projection import Equirectangular

# The values of FFmpeg's AVSphericalProjection and AVStereo3DType.
_EQUIRECTANGULAR, _CUBEMAP, _EQUIRECTANGULAR_TILE, _HALF_EQUIRECTANGULAR = range(4)
_SIDE_BY_SIDE, _TOP_BOTTOM = 1, 2
_MATROSKA_STEREO_MODES = {_SIDE_BY_SIDE: (1, 11), _TOP_BOTTOM: (3, 2)}
"""With the left eye first, and with the right eye first."""
_MATROSKA_CODEC_IDS = {"h264": b"V_MPEG4/ISO/AVC", "hevc": b"V_MPEGH/ISO/HEVC", "vp9": b"V_VP9"}


class SphericalMapping(NamedTuple):
    """FFmpeg's AVSphericalMapping. Angles are 16.16 degrees; bounds are 0.32 fractions."""

    projection: int
    yaw: int
    pitch: int
    roll: int
    left: int
    top: int
    right: int
    bottom: int
    padding: int


@dataclass(frozen=True)
class VideoProjection:
    mapping: SphericalMapping | None = None
    stereo_type: int = 0
    is_right_eye_first: bool = False

    @classmethod
    def from_side_data(cls, side_data: Mapping[Any, bytes]) -> VideoProjection:
        """Read a stream's coded side data."""
        mapping = None
        if spherical := side_data.get("spherical"):
            mapping = SphericalMapping(*struct.unpack_from("4i5I", spherical))
            if mapping.projection == _HALF_EQUIRECTANGULAR:
                mapping = mapping._replace(projection=_EQUIRECTANGULAR_TILE)
                mapping = mapping._replace(left=1 << 30, right=1 << 30)
            elif mapping.projection > _HALF_EQUIRECTANGULAR:  # Rectilinear or fisheye.
                mapping = None
        stereo_type, flags = struct.unpack_from("2i", side_data.get("stereo_3d", bytes(8)))
        if stereo_type not in _MATROSKA_STEREO_MODES:
            return cls(mapping)
        return cls(mapping, stereo_type, bool(flags & 1))

    @property
    def has_tags(self) -> bool:
        return bool(self.mapping or self.stereo_type)

    @property
    def is_side_by_side(self) -> bool:
        return self.stereo_type == _SIDE_BY_SIDE

    @property
    def equirectangular(self) -> Equirectangular | None:
        """The part of the sphere that each eye's view shows; None for any other projection."""
        if not (mapping := self.mapping) or mapping.projection == _CUBEMAP:
            return None
        return Equirectangular(
            math.tau * (1 - (mapping.left + mapping.right) / 2**32),
            math.pi * (0.5 - mapping.top / 2**32),
            math.pi * (mapping.bottom / 2**32 - 0.5),
        )

    def iter_views(self, pixels: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield each eye's slice of (H, W, ...) `pixels`, with its (2,) x and y offset.

        Only a stereo equirectangular frame has two views.
        """
        height, width = pixels.shape[:2]
        if not (self.equirectangular and self.stereo_type):
            yield pixels, np.zeros(2, np.float32)
        elif self.is_side_by_side:
            yield pixels[:, : width // 2], np.zeros(2, np.float32)
            yield pixels[:, width // 2 :], np.array([width // 2, 0], np.float32)
        else:
            yield pixels[: height // 2], np.zeros(2, np.float32)
            yield pixels[height // 2 :], np.array([0, height // 2], np.float32)

    def tag_stream(self, stream: av.VideoStream) -> None:
        """Attach the tags to a new H.264, HEVC or VP9 stream. This resets its codec parameters.

        PyAV can set coded side data only by copying another stream's parameters, so this builds a
        Matroska header with the tags, and copies them from its stream.
        """
        codec_id = _MATROSKA_CODEC_IDS[stream.cctx.codec.canonical_name]
        with av.open(io.BytesIO(self._make_matroska_header(codec_id)), "r", "matroska") as header:
            BitStreamFilterContext("null", header.streams[0], stream)

    def _make_matroska_header(self, codec_id: bytes) -> bytes:
        video = _encode_element(0xB0, 16) + _encode_element(0xBA, 16)  # PixelWidth, PixelHeight
        if self.stereo_type:
            mode = _MATROSKA_STEREO_MODES[self.stereo_type][self.is_right_eye_first]
            video += _encode_element(0x53B8, mode)  # StereoMode
        if mapping := self.mapping:
            is_cubemap = mapping.projection == _CUBEMAP
            bounds = mapping.top, mapping.bottom, mapping.left, mapping.right
            private = (0, 0, mapping.padding) if is_cubemap else (0, *bounds)
            projection = _encode_element(0x7671, 2 if is_cubemap else 1)  # ProjectionType
            projection += _encode_element(0x7672, struct.pack(f">{len(private)}I", *private))
            for element_id, angle in enumerate((mapping.yaw, mapping.pitch, mapping.roll), 0x7673):
                projection += _encode_element(element_id, struct.pack(">d", angle / 2**16))
            video += _encode_element(0x7670, projection)
        # TrackNumber, TrackType, CodecID, Video
        track_fields = (0xD7, 1), (0x83, 1), (0x86, codec_id), (0xE0, video)
        track = b"".join(_encode_element(*field) for field in track_fields)
        tracks = _encode_element(0x1654AE6B, _encode_element(0xAE, track))
        cluster = _encode_element(0x1F43B675, _encode_element(0xE7, 0))
        ebml_header = _encode_element(0x1A45DFA3, _encode_element(0x4282, b"matroska"))
        return ebml_header + _encode_element(0x18538067, tracks + cluster)


def _encode_element(element_id: int, value: bytes | int) -> bytes:
    """Encode an EBML element of under 16 kB. An integer `value` is in 0..255."""
    payload = bytes([value]) if isinstance(value, int) else value
    id_bytes = element_id.to_bytes((element_id.bit_length() + 7) // 8)
    return id_bytes + (0x4000 | len(payload)).to_bytes(2) + payload
