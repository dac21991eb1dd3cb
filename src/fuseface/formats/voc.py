"""Pascal VOC: an XML file for each image. Its coordinates are one-based and inclusive."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement, TreeBuilder
from xml.parsers import expat

from fuseface import box_ops
from fuseface.errors import DataError, format_error
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.escaping import escape_unprintable
from fuseface.formats.image_index import ImageIndex
from fuseface.formats.parsing import Line, validate_box
from fuseface.result import Result

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


class RootTagError(DataError):
    """An XML file that is not a Pascal VOC annotation."""


def read_voc(label_file: Path, images: ImageIndex) -> ImageAnnotation:
    """Read one image's objects. Difficult ones are ignored."""
    annotation = _parse_xml(label_file)
    if annotation.tag != "annotation":
        raise RootTagError(f"{label_file}: expected <annotation>, got <{annotation.tag}>")
    # Renaming a dataset leaves <filename> stale, so the label file's own name has priority.
    name, path = images.find_sidecar_image(label_file)
    if not path.is_file():
        name, path = images.find_image(annotation.findtext("filename", name).strip(), label_file)
    boxes, is_difficult, class_names = [], [], []
    for element in annotation.findall("object"):
        line = Line(label_file, int(element.attrib["line"]), "")
        fields = [element.findtext(f"bndbox/{tag}", f"no <{tag}>") for tag in _BOX_TAGS]
        left, top, right, bottom = validate_box(line.parse_numbers(4, fields=fields), line)
        # Normalized coordinates, and the 0 that some tools write at an edge, are not shifted.
        boxes.append([*(start - (start >= 1) for start in (left, top)), right, bottom])
        is_difficult.append(element.findtext("difficult", "").strip().lower() in ("1", "true"))
        class_names.append(element.findtext("name", "").strip())
    declared_size = None
    if (size := annotation.find("size")) is not None:
        fields = [size.findtext(tag, "").strip() or "0" for tag in ("width", "height")]
        width, height = Line(label_file, int(size.attrib["line"]), "").parse_numbers(fields=fields)
        declared_size = width, height
    return ImageAnnotation.from_arrays(
        *(name, path, boxes),
        ignored=is_difficult,
        class_names=class_names,
        declared_size=declared_size,
    )


def format_voc(path: Path, result: Result) -> str:
    """Format the XML file of the image at `path`, with boxes clipped to the image."""
    root = _add_children(Element("annotation"), filename=escape_unprintable(path.name))
    _add_children(SubElement(root, "size"), width=result.width, height=result.height, depth=3)
    boxes = box_ops.clip_boxes(result.faces.boxes, result.width, result.height).round().astype(int)
    for (left, top, right, bottom), score in zip(boxes.tolist(), result.faces.scores, strict=True):
        element = SubElement(root, "object")
        _add_children(element, name="face", difficult=0, score=f"{score:.6f}")
        box = left + 1, top + 1, max(right, left + 1), max(bottom, top + 1)
        _add_children(SubElement(element, "bndbox"), **dict(zip(_BOX_TAGS, box, strict=True)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _add_children(parent: Element, **values: object) -> Element:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)
    return parent


def _parse_xml(path: Path) -> Element:
    """Parse to lower-case tags with a `line` attribute, which ElementTree's parser lacks."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag.lower(), {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes().lstrip(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise Line(path, parser.ErrorLineNumber, "").error(f"malformed XML ({error})") from None
    except OSError as error:
        raise DataError(f"{path}: {format_error(error)}") from None
    return builder.close()
