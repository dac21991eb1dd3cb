"""Photo Sphere (GPano) XMP, which marks an image as a panorama and gives its geometry."""

import math
import re

from PIL import Image

from fuseface.media.projection import Equirectangular

NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
_MAX_CYLINDER_LATITUDE = math.pi / 4
"""A cylindrical panorama is approximated as an equirectangular one without poles."""
# The tags that a viewer needs, with values that cannot hold anything else. No dates or software.
_TAG_PATTERN = (
    r":(ProjectionType|UsePanoramaViewer|ExposureLockUsed|IsPhotosphere|\w+Pixels|\w+Degrees"
    r"""|InitialCameraDolly)\s*(?:=\s*["']|>)\s*([\w.+-]{1,32})\s*["'<]"""
)


def get_xmp_packet(image: Image.Image) -> bytes:
    """Return the current frame's XMP, or b""."""
    packet = image.info.get("xmp") or b""
    return packet.encode("latin-1", "replace") if isinstance(packet, str) else bytes(packet)


def read_panorama_tags(image: Image.Image) -> dict[str, str]:
    """Return the GPano tags by local name. A pattern finds them in malformed XML too."""
    packet = get_xmp_packet(image)
    if NAMESPACE.encode() not in packet:
        return {}
    text = packet.decode("utf-8", "replace")
    prefixes = re.findall(rf"""xmlns:([\w.-]+)\s*=\s*["']{re.escape(NAMESPACE)}""", text)
    return {
        name: value
        for prefix in dict.fromkeys(prefixes)
        for name, value in re.findall(rf"[<\s]{re.escape(prefix)}{_TAG_PATTERN}", text, re.ASCII)
    }


def parse_projection(tags: dict[str, str], aspect_ratio: float) -> Equirectangular | None:
    """Return the projection that GPano `tags` describe, for an image of width / height."""
    if not tags.keys() & {"ProjectionType", "UsePanoramaViewer", "FullPanoWidthPixels"}:
        return None
    width_fraction = _get_fraction(tags, "CroppedAreaImageWidthPixels", "FullPanoWidthPixels") or 1
    longitude_span = math.tau * width_fraction
    match tags.get("ProjectionType", "equirectangular").lower():
        case "equirectangular":
            height_fraction = (
                _get_fraction(tags, "CroppedAreaImageHeightPixels", "FullPanoHeightPixels") or 1
            )
            top_fraction = _get_fraction(tags, "CroppedAreaTopPixels", "FullPanoHeightPixels")
            if top_fraction is None or top_fraction + height_fraction > 1:
                top_fraction = (1 - height_fraction) / (2 if top_fraction is None else 1)
            top_latitude = math.pi * (0.5 - top_fraction)
            return Equirectangular(
                longitude_span, top_latitude, top_latitude - math.pi * height_fraction
            )
        case "cylindrical":
            latitude = min(longitude_span / aspect_ratio / 2, _MAX_CYLINDER_LATITUDE)
            return Equirectangular(longitude_span, latitude, -latitude)
    return None


def _get_fraction(tags: dict[str, str], part_name: str, whole_name: str) -> float | None:
    """Return the ratio of two tags, at most 1, or None if either is missing or invalid."""
    try:
        fraction = float(tags[part_name]) / float(tags[whole_name])
    except KeyError, ValueError, ZeroDivisionError:
        return None
    return min(fraction, 1) if fraction >= 0 else None
