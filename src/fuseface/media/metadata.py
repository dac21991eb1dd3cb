"""The allow-lists of EXIF, IPTC and XMP that an output may hold.

They keep the camera model, time, location, captions, keywords, authors and rights. They exclude
embedded images, device and owner identifiers, regions, and the names of depicted people.
"""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, cast
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from fuseface.media import photo_sphere
from fuseface.media.person_names import NameFilter, find_person_names, get_local_name

_TAG = ExifTags.Base
_UTF16_TAGS = (_TAG.XPTitle, _TAG.XPComment, _TAG.XPAuthor, _TAG.XPKeywords, _TAG.XPSubject)
_ALLOWED_IMAGE_TAGS = (
    *(_TAG.Make, _TAG.Model, _TAG.Software, _TAG.DateTime, _TAG.Artist, _TAG.Copyright),
    *(_TAG.ImageDescription, _TAG.Rating, _TAG.RatingPercent, *_UTF16_TAGS),
)
_CREDIT_TAGS = (_TAG.Artist, _TAG.Copyright, _TAG.XPAuthor)
_EXCLUDED_EXIF_TAGS = {
    *(_TAG.MakerNote, _TAG.ExifInteroperabilityOffset, _TAG.ExifImageWidth, _TAG.ExifImageHeight),
    *(_TAG.CameraOwnerName, _TAG.BodySerialNumber, _TAG.LensSerialNumber, _TAG.CameraSerialNumber),
    *(_TAG.ImageUniqueID, _TAG.HostComputer, _TAG.SubjectLocation, _TAG.Orientation),
    0x9214,  # SubjectArea: often the rectangle of a face.
}
_MAX_BINARY_SIZE = 255
"""Bytes or numbers in an EXIF value that is not text. A longer one could be an image."""
_BASE64_PATTERN = re.compile(r"[A-Za-z0-9+/]{60}")

_XMP_NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "xml": "http://www.w3.org/XML/1998/namespace",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
}
_EXCLUDED_XMP_PROPERTY = re.compile(
    r"Thumbnail|MakerNote|Person|(?<!World)Region|^Model|Serial|OwnerName|UniqueID|^Subject(Area|Loc)"
    r"|^Pixel[XY]|DocumentAncestors|TextLayers|History|CameraProfiles"
)
_XMP_KEYWORD_PROPERTIES = {"subject", "hierarchicalSubject", "weightedFlatSubject"}
_CREDIT_PROPERTY = re.compile(r"creator|rights|Credit|Source|CaptionWriter|Owner|UsageTerms")

# The allowed datasets of IPTC IIM record 2, each with its XMP property and array type.
_IPTC_DATASETS = {
    5: ("dc:title", "Alt"),
    15: ("photoshop:Category", None),
    20: ("photoshop:SupplementalCategories", "Bag"),
    25: ("dc:subject", "Bag"),
    40: ("photoshop:Instructions", None),
    80: ("dc:creator", "Seq"),
    85: ("photoshop:AuthorsPosition", None),
    90: ("photoshop:City", None),
    92: ("Iptc4xmpCore:Location", None),
    95: ("photoshop:State", None),
    100: ("Iptc4xmpCore:CountryCode", None),
    101: ("photoshop:Country", None),
    103: ("photoshop:TransmissionReference", None),
    105: ("photoshop:Headline", None),
    110: ("photoshop:Credit", None),
    115: ("photoshop:Source", None),
    116: ("dc:rights", "Alt"),
    120: ("dc:description", "Alt"),
    122: ("photoshop:CaptionWriter", None),
}
_IPTC_KEYWORDS = (2, 25)
_IPTC_OTHER_DATASETS = {(1, 0), (1, 90), (2, 0), (2, 10), (2, 55), (2, 60), (2, 62), (2, 63)}
"""Versions, the character set, urgency, and dates."""
_MAX_IPTC_SIZE = 0x7FFF
"""Bytes in a standard dataset."""

for _prefix, _uri in (_XMP_NAMESPACES | {"GPano": photo_sphere.NAMESPACE}).items():
    ElementTree.register_namespace(_prefix, _uri)

type _IptcDataset = tuple[tuple[int, int], bytes]


class Metadata(NamedTuple):
    """Serialized blocks; b"" where there is nothing to write."""

    exif: bytes
    xmp: bytes
    iptc: bytes


class _RawText(str):
    """EXIF text with one character per byte. Pillow would write "?" for each non-ASCII one."""

    def encode(self, encoding: str = "", errors: str = "") -> bytes:
        return str.encode(self, "latin-1")


def build_metadata(
    image: Image.Image | None, panorama_tags: dict[str, str], supports_iptc: bool
) -> Metadata:
    """Return the metadata of an output.

    Args:
        image: The source of the allowed metadata, or None to keep only `panorama_tags`.
        panorama_tags: GPano tags by local name.
        supports_iptc: Whether the output stores IPTC IIM. If not, its datasets become XMP.
    """
    description = Element(_qualify_name("rdf:Description"), {_qualify_name("rdf:about"): ""})
    exif = iptc = b""
    if image is not None:
        source_xmp = _parse_xmp(photo_sphere.get_xmp_packet(image))
        name_filter = NameFilter(find_person_names(source_xmp))
        _copy_xmp_properties(source_xmp, description, name_filter)
        exif = _sanitize_exif(image, name_filter)
        datasets = list(_sanitize_iptc(image, name_filter))
        if supports_iptc:
            iptc = b"".join(
                struct.pack(">3BH", 0x1C, *key, len(value)) + value for key, value in datasets
            )
        else:
            _add_iptc_as_xmp(datasets, description)
    for name, value in panorama_tags.items():
        SubElement(description, f"{{{photo_sphere.NAMESPACE}}}{name}").text = value
    if not len(description):
        return Metadata(exif, b"", iptc)
    root = Element(_qualify_name("x:xmpmeta"))
    SubElement(root, _qualify_name("rdf:RDF")).append(description)
    return Metadata(exif, ElementTree.tostring(root, "utf-8"), iptc)


def read_exif_tags(exif: Image.Exif) -> dict[int, Any]:
    """Return the tags in a form that Pillow writes unchanged, with subdirectories as dicts."""

    def wrap_text(tags: Any) -> dict[int, Any]:
        return {
            tag: _RawText(value) if isinstance(value, str) else value for tag, value in tags.items()
        }

    directories = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
    return wrap_text(exif) | {
        tag: wrap_text(exif.get_ifd(tag)) for tag in directories if tag in exif
    }


def _sanitize_exif(image: Image.Image, name_filter: NameFilter) -> bytes:
    try:
        source = image.getexif()
    except SyntaxError:  # Malformed EXIF holds nothing that can be kept.
        return b""

    def sanitize_directory(tags: Any, allowed_tags: Any) -> dict[int, Any]:
        values = {
            tag: _sanitize_exif_value(tag, tags[tag], name_filter)
            for tag in tags
            if tag in allowed_tags
        }
        return {tag: value for tag, value in values.items() if value is not None}

    output = Image.Exif()
    output.endian = source.endian  # A UTF-16 UserComment has the byte order of its block.
    output.update(sanitize_directory(source, _ALLOWED_IMAGE_TAGS))
    for directory, allowed_tags in (
        (ExifTags.IFD.Exif, ExifTags.TAGS.keys() - _EXCLUDED_EXIF_TAGS),
        (ExifTags.IFD.GPSInfo, ExifTags.GPSTAGS),
    ):
        if tags := sanitize_directory(source.get_ifd(directory), allowed_tags):
            output[directory] = tags
    return output.tobytes() if len(output) else b""


def _sanitize_exif_value(tag: int, value: Any, name_filter: NameFilter) -> Any:
    """Return the value to write, or None if it could hold an image."""
    if tag in _CREDIT_TAGS:
        name_filter = name_filter.for_credits
    if isinstance(value, str):
        content = name_filter.redact_bytes(value.encode("latin-1", "replace"))
        # Copyright may hold two NUL-separated notices.
        is_text = _is_text(value.replace("\0", " ", 1) if tag == _TAG.Copyright else value)
        return _RawText(content.decode("latin-1")) if is_text else None
    if isinstance(value, bytes) and (tag in _UTF16_TAGS or tag == _TAG.UserComment):
        is_utf16 = tag in _UTF16_TAGS or value.startswith(b"UNICODE\0")
        encodings = ("utf-16-le", "utf-16-be") if is_utf16 else ("utf-8", "cp1252")
        start = 0 if tag in _UTF16_TAGS else 8  # UserComment starts with a character set code.
        texts = [value[start:].decode(encoding, "replace") for encoding in encodings]
        if not all(map(_is_text, texts)):
            return None
        return value[:start] + name_filter.redact_bytes(value[start:], encodings)
    return None if isinstance(value, bytes | tuple) and len(value) > _MAX_BINARY_SIZE else value


def _sanitize_iptc(image: Image.Image, name_filter: NameFilter) -> Iterator[_IptcDataset]:
    for key, value in _iter_iptc_datasets(image):
        if key in _IPTC_OTHER_DATASETS and len(value) < 32:
            yield key, value
        elif key[0] == 2 and key[1] in _IPTC_DATASETS and _is_text(value.decode("latin-1")):
            is_credit = _CREDIT_PROPERTY.search(_IPTC_DATASETS[key[1]][0])
            redacted = (name_filter.for_credits if is_credit else name_filter).redact_bytes(value)
            if key != _IPTC_KEYWORDS or redacted == value:
                yield key, redacted


def _iter_iptc_datasets(image: Image.Image) -> Iterator[_IptcDataset]:
    try:
        datasets = IptcImagePlugin.getiptcinfo(cast(ImageFile.ImageFile, image)) or {}
    except SyntaxError, OSError, struct.error:  # Malformed IPTC holds nothing that can be kept.
        return
    for key, values in datasets.items():
        for value in values if isinstance(values, list) else [values]:
            if value and len(value) <= _MAX_IPTC_SIZE:
                yield key, value


def _add_iptc_as_xmp(datasets: list[_IptcDataset], description: Element) -> None:
    for dataset, (name, array_type) in _IPTC_DATASETS.items():
        texts = [_decode_iptc_text(value) for key, value in datasets if key == (2, dataset)]
        if not texts or description.find(_qualify_name(name)) is not None:
            continue
        element = SubElement(description, _qualify_name(name))
        if not array_type:
            element.text = texts[0]
            continue
        array = SubElement(element, _qualify_name(f"rdf:{array_type}"))
        attributes = {_qualify_name("xml:lang"): "x-default"} if array_type == "Alt" else {}
        for text in texts:
            SubElement(array, _qualify_name("rdf:li"), attributes).text = text


def _decode_iptc_text(value: bytes) -> str:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = value.decode("cp1252", "replace")
    return re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", "", text)  # XML 1.0 forbids these.


def _parse_xmp(packet: bytes) -> Element:
    try:
        return ElementTree.fromstring(packet.rstrip(b"\0 "))
    except ElementTree.ParseError:
        return Element("empty")


def _copy_xmp_properties(root: Element, description: Element, name_filter: NameFilter) -> None:
    """Append the allowed properties of `root` to `description`, attributes as elements."""
    for rdf in root.iter(_qualify_name("rdf:RDF")):
        for source in rdf:
            _sanitize_xmp_element(source, name_filter)
            for name, value in source.items():
                if not name.startswith((_qualify_name("rdf:"), _qualify_name("xml:"))):
                    SubElement(description, name).text = value
            description.extend(source)


def _sanitize_xmp_element(
    element: Element, name_filter: NameFilter, is_keyword: bool = False
) -> None:
    """Remove what is not allowed, in place. A keyword with a name is removed, not redacted."""
    is_keyword = is_keyword or get_local_name(element.tag) in _XMP_KEYWORD_PROPERTIES
    element.attrib = {
        name: _select_xmp_filter(name, name_filter).redact_text(value)
        for name, value in element.items()
        if _is_allowed_xmp(name, value)
    }
    for child in list(element):
        text, child_filter = child.text or "", _select_xmp_filter(child.tag, name_filter)
        child.text, child.tail = child_filter.redact_text(text), None
        if _is_allowed_xmp(child.tag, text) and not (is_keyword and child.text != text):
            _sanitize_xmp_element(child, child_filter, is_keyword)
        else:
            element.remove(child)


def _select_xmp_filter(name: str, name_filter: NameFilter) -> NameFilter:
    is_credit = _CREDIT_PROPERTY.fullmatch(get_local_name(name))
    return name_filter.for_credits if is_credit else name_filter


def _is_allowed_xmp(name: str, text: str) -> bool:
    namespace, _, local_name = name.removeprefix("{").rpartition("}")
    return (
        namespace in _XMP_NAMESPACES.values()
        and not _EXCLUDED_XMP_PROPERTY.search(local_name)
        and _is_text(text)
    )


def _qualify_name(prefixed_name: str) -> str:
    prefix, local_name = prefixed_name.split(":")
    return f"{{{_XMP_NAMESPACES[prefix]}}}{local_name}"


def _is_text(text: str) -> bool:
    """Return False for binary or Base64 data, which could be an image."""
    return not _BASE64_PATTERN.search(text) and "\0" not in text.strip("\0")
