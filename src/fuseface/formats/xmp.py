"""Face regions in XMP, as the Metadata Working Group's Guidelines 2.0 define them.

An area is a normalized center and size in the stored image, before its EXIF orientation.
"""

import copy
from collections.abc import Iterator

import numpy as np
from lxml import etree
from lxml.etree import _Element as Element
from numpy import ndarray

from fuseface import box_ops
from fuseface.errors import DataError

MIN_DUPLICATE_OVERLAP = 0.5
"""A face has a region already if their intersection is this fraction of the smaller one."""
MAX_DUPLICATE_AREA_RATIO = 6
"""Applications pad faces differently, but a much larger region belongs to a nearer person."""
_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
}
_EMPTY_PACKET = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}">\n'
    "</rdf:RDF>\n</x:xmpmeta>"
).encode()
_FLIPPED_AXES = {2: "x", 3: "xy", 4: "y", 6: "x", 7: "xy", 8: "y"}
"""The displayed axes that each EXIF orientation reverses. From 5 on, they are also swapped."""


def add_face_regions(
    sidecar: bytes,
    boxes: ndarray,
    size: tuple[int, int],
    orientation: int = 1,
    embedded_packet: bytes = b"",
    name: str | None = None,
) -> bytes | None:
    """Return `sidecar` with a region for each face that has none, or None if there is no such face.

    Nothing in `sidecar` is changed or removed.

    Args:
        sidecar: An XMP document, or b"" for a new one.
        boxes: (N, 4) x1, y1, x2, y2, in pixels of the image as displayed.
        size: The width and height as displayed.
        orientation: The image's EXIF orientation, in 1..8.
        embedded_packet: The image's own XMP. A sidecar's regions hide the image's in most
            applications, so those are copied into a sidecar that has none.
        name: The name of each new region.

    Raises:
        DataError: `sidecar` is not XMP.
    """
    rdf = _parse_packet(sidecar if sidecar.strip() else _EMPTY_PACKET)
    if (regions := _find_regions(rdf)) is None:
        regions = _add_regions(rdf, embedded_packet)
    structure = _get_structure(regions)
    existing = np.reshape(list(_iter_face_boxes(structure)), (-1, 4))
    boxes = _convert_to_stored(boxes, size, orientation)
    boxes = boxes[~_find_duplicates(boxes, existing) & (box_ops.get_areas(boxes) > 0)]
    if not len(boxes):
        return None
    if _find(structure, "mwg-rs:AppliedToDimensions") is None:
        width, height = size[::-1] if orientation >= 5 else size
        fields = {"stDim:w": str(width), "stDim:h": str(height), "stDim:unit": "pixel"}
        _add_element(structure, "mwg-rs:AppliedToDimensions", fields)
    region_list = _find_or_add(structure, "mwg-rs:RegionList")
    array = _find(region_list, "rdf:Seq")
    for box in boxes:
        _add_face_region(
            _find_or_add(region_list, "rdf:Bag") if array is None else array, box, name
        )
    etree.indent(regions, " ", level=3)
    return etree.tostring(rdf.getroottree(), encoding="utf-8", xml_declaration=True) + b"\n"


def _parse_packet(packet: bytes) -> Element:
    """Return the rdf:RDF element."""
    if b"\0" not in packet[:4]:  # Otherwise it is UTF-16, whose zero bytes are not padding.
        packet = packet.strip(b"\0 \t\r\n")
    try:
        root = etree.fromstring(packet, etree.XMLParser(resolve_entities=False, strip_cdata=False))
    except etree.XMLSyntaxError as error:
        raise DataError(f"it is not well-formed XML ({error.msg})") from None
    if root.getroottree().docinfo.internalDTD is not None:
        raise DataError("it is not XMP: it has a DOCTYPE")
    if (rdf := next(root.iter(_qualify_name("rdf:RDF")), None)) is None:
        raise DataError("it is not XMP: it has no rdf:RDF element")
    return rdf


def _find_regions(rdf: Element) -> Element | None:
    return _find(rdf, "rdf:Description/mwg-rs:Regions")


def _add_regions(rdf: Element, embedded_packet: bytes) -> Element:
    """Add a description with the packet's regions, or with none."""
    about = _qualify_name("rdf:about")  # It must be the same in all descriptions.
    subject = next((str(child.get(about)) for child in rdf if child.get(about)), "")
    description = etree.SubElement(
        rdf, _qualify_name("rdf:Description"), {about: subject}, nsmap=_NAMESPACES
    )
    try:
        embedded = _find_regions(_parse_packet(embedded_packet))
    except DataError:  # No application reads regions from it either.
        embedded = None
    if embedded is None:
        _add_element(description, "mwg-rs:Regions", {"rdf:parseType": "Resource"})
    else:
        description.append(copy.deepcopy(embedded))
    etree.indent(description, " ", level=2)
    description.tail = "\n"
    return description[0]


def _iter_face_boxes(regions: Element) -> Iterator[ndarray]:
    """Yield each face region as a normalized box. A region without a type counts as a face."""
    for item in regions.iterfind("mwg-rs:RegionList/*/rdf:li", _NAMESPACES):
        region = _get_structure(item)
        area = _find(region, "mwg-rs:Area")
        if area is None or (_get_field(region, "mwg-rs:Type") or "face").lower() != "face":
            continue
        texts = [_get_field(_get_structure(area), f"stArea:{key}") for key in "xywh"]
        try:
            values = np.array([float(text.replace(",", ".")) for text in texts])
        except ValueError:  # A point or a circle.
            continue
        if np.isfinite(values).all():
            yield box_ops.cxcywh_to_xyxy(values[:2], np.abs(values[2:]))


def _convert_to_stored(boxes: ndarray, size: tuple[int, int], orientation: int) -> ndarray:
    """Return displayed boxes as normalized boxes of the stored image."""
    boxes = box_ops.clip_boxes(boxes.astype(float), *size) / np.tile(size, 2)
    for axis in map("xy".index, _FLIPPED_AXES.get(orientation, "")):
        boxes[:, [axis, axis + 2]] = 1 - boxes[:, [axis + 2, axis]]
    return boxes[:, [1, 0, 3, 2]] if orientation >= 5 else boxes


def _find_duplicates(boxes: ndarray, existing: ndarray) -> ndarray:
    """Return the (N,) mask of `boxes` that an existing region marks. A region marks one box."""
    is_duplicate = np.zeros(len(boxes), bool)
    for region in existing if len(boxes) else ():
        index = box_ops.compute_iou(boxes, region).argmax()
        smaller, larger = sorted(box_ops.get_areas(np.stack([boxes[index], region])))
        is_duplicate[index] |= (
            box_ops.compute_intersection(boxes[index], region) >= MIN_DUPLICATE_OVERLAP * smaller
            and larger <= MAX_DUPLICATE_AREA_RATIO * smaller
        )
    return is_duplicate


def _add_face_region(array: Element, box: ndarray, name: str | None) -> None:
    fields = {"mwg-rs:Type": "Face"} | ({"mwg-rs:Name": name} if name else {})
    region = _add_element(_add_element(array, "rdf:li"), "rdf:Description", fields)
    values = (*box_ops.get_centers(box), *box_ops.get_sizes(box))
    area = {f"stArea:{key}": f"{value:.6f}" for key, value in zip("xywh", values, strict=True)}
    _add_element(region, "mwg-rs:Area", area | {"stArea:unit": "normalized"})


def _get_structure(element: Element) -> Element:
    """Return the element that holds a structure's fields, in either of RDF's two spellings."""
    description = _find(element, "rdf:Description")
    return element if description is None else description


def _get_field(structure: Element, name: str) -> str:
    """Return a simple field, which is an attribute or an element, or ""."""
    return (structure.get(_qualify_name(name)) or structure.findtext(name, "", _NAMESPACES)).strip()


def _find(parent: Element, path: str) -> Element | None:
    return parent.find(path, _NAMESPACES)


def _find_or_add(parent: Element, name: str) -> Element:
    child = _find(parent, name)
    return _add_element(parent, name) if child is None else child


def _add_element(parent: Element, name: str, fields: dict[str, str] | None = None) -> Element:
    if parent.tag == _qualify_name("mwg-rs:Regions"):  # An empty structure may lack the type.
        parent.set(_qualify_name("rdf:parseType"), "Resource")
    attributes = {_qualify_name(key): value for key, value in (fields or {}).items()}
    return etree.SubElement(parent, _qualify_name(name), attributes, nsmap=_NAMESPACES)


def _qualify_name(name: str) -> str:
    prefix, local_name = name.split(":")
    return f"{{{_NAMESPACES[prefix]}}}{local_name}"
