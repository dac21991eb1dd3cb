import base64
import math
import struct

import numpy as np
import pytest
from panoramas import PANORAMA_XMP
from photos import PHOTO, blur_photo, encode_with_pillow, is_redacted
from PIL import Image, ImageCms, IptcImagePlugin

from fuseface import read_image
from fuseface.media.image_reader import get_projection, open_image, read_frame
from fuseface.media.photo_sphere import parse_projection
from fuseface.media.projection import Equirectangular

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
THUMBNAIL = encode_with_pillow(PHOTO[::4, ::4], "JPEG")
SUFFIXES = [".jpg", ".png", ".webp", ".avif", ".heic", ".tif", ".jxl"]
NAME = "Zoë Example"


def make_xmp(properties):
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
    <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:v="http://example.com/"
    xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
    xmlns:ext="http://iptc.org/std/Iptc4xmpExt/2008-02-29/">{properties}
    </rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def make_bag(name, *items):
    return f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{i}</rdf:li>' for i in items)}</rdf:Bag></{name}>"


def make_iptc_segment(*datasets):
    block = b"".join(struct.pack(">3BH", 28, 2, key, len(text)) + text for key, text in datasets)
    payload = b"Photoshop 3.0\x008BIM\4\4\0\0" + struct.pack(">I", len(block)) + block
    return b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload


def make_exif_with_thumbnail():
    exif = Image.Exif()
    exif.update({271: "Acme", 274: 6, 0x8825: {1: "N"}, 0x8769: {37500: THUMBNAIL}})
    tiff = bytearray(exif.tobytes()[6:])
    (entry_count,) = struct.unpack_from(">H", tiff, 8)
    struct.pack_into(">I", tiff, 10 + 12 * entry_count, len(tiff))
    second_directory = (2, 513, 4, 1, len(tiff) + 30, 514, 4, 1, len(THUMBNAIL), 0)
    return b"Exif\0\0" + bytes(tiff) + struct.pack(">HHHIIHHIII", *second_directory) + THUMBNAIL


@pytest.mark.parametrize("keep_metadata", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES[:5])
def test_no_embedded_image_survives(tmp_path, suffix, keep_metadata):
    path, encoded = tmp_path / f"photo{suffix}", base64.b64encode(THUMBNAIL).decode()
    xmp = make_xmp(f"<v:Data>{encoded}</v:Data><dc:source>A caption</dc:source>")
    Image.fromarray(np.rot90(PHOTO)).save(
        path,
        exif=make_exif_with_thumbnail(),
        xmp=xmp,
        icc_profile=PROFILE,
        comment="Secret",
        speed=10,
    )
    if suffix == ".jpg":
        path.write_bytes(path.read_bytes() + b"ftypmp42" + THUMBNAIL)
    assert THUMBNAIL in path.read_bytes()
    output_path = blur_photo(path, keep_metadata=keep_metadata)
    content, pixels = output_path.read_bytes(), read_image(output_path)
    for leak in (THUMBNAIL[-200:], encoded[:40].encode(), b"ftypmp42", b"Secret"):
        assert leak not in content
    assert is_redacted(pixels) and np.abs(pixels[220:] - PHOTO[220:].astype(int)).mean() < 8
    with Image.open(output_path) as image, Image.open(path) as source:
        assert (image.format, image.info["icc_profile"]) == (source.format, PROFILE)
        assert bool(image.getexif().get_ifd(0x8825)) == (b"Acme" in content) == keep_metadata
        assert (b"A caption" in content) == (keep_metadata and "xmp" in source.info)


@pytest.mark.parametrize(
    "person_property",
    [
        make_bag("ext:PersonInImage", NAME),
        make_bag("ext:PersonInImageWDetails", make_bag("ext:PersonName", NAME)),
        make_bag("ext:ImageRegion", make_bag("ext:Name", NAME)),
        f"<v:Regions>{make_bag('v:RegionList', f'<rdf:Description v:Name={NAME!r}/>')}</v:Regions>",
        make_bag("v:RegionInfo", f"<v:PersonDisplayName>{NAME}</v:PersonDisplayName>"),
        make_bag("v:People", NAME),
        make_bag("v:TagsList", f"People/Family/{NAME}"),
        make_bag("lr:hierarchicalSubject", f"People|{NAME}"),
    ],
    ids=[
        "IPTC",
        "IPTC details",
        "IPTC region",
        "MWG",
        "Microsoft",
        "MediaPro",
        "digiKam",
        "Lightroom",
    ],
)
def test_names_and_identifiers_are_removed_from_every_field(tmp_path, person_property):
    exif, caption = Image.Exif(), f"{NAME.upper()} at the launch"
    exif.update({270: caption.encode(), 0x9C9E: f"{NAME};shuttle".encode("utf-16-le")})
    identifiers = dict.fromkeys((0xA420, 0xA430, 0xA431, 0xA435), "ID12345")
    exif[0x8769] = identifiers | {0x9286: b"UNICODE\0" + caption.encode("utf-16-be")}
    xmp = person_property + make_bag("dc:subject", NAME, "shuttle") + make_bag("dc:title", caption)
    xmp += "<exif:ImageUniqueID>ID12345</exif:ImageUniqueID>"
    iptc = make_iptc_segment((25, NAME.encode("cp1252")), (25, b"shuttle"), (120, caption.encode()))
    Image.new("RGB", (16, 16)).save(tmp_path / "a.jpg", exif=exif, xmp=make_xmp(xmp), extra=iptc)
    output_path = blur_photo(tmp_path / "a.jpg", keep_metadata=True)
    content = output_path.read_bytes().replace(b"\0", b"").lower()
    assert b"example" not in content and b"id12345" not in content
    assert (content.count(b"[redacted] at the launch"), content.count(b"shuttle")) == (4, 3)
    assert IptcImagePlugin.getiptcinfo(Image.open(output_path))[2, 25] == b"shuttle"


def test_part_of_a_name_is_removed_except_from_credits(tmp_path):
    caption, author, exif = "Ms Example, for example", "Max Example", Image.Exif()
    exif.update({270: caption, 315: author})
    xmp = make_bag("ext:PersonInImage", NAME) + make_bag("dc:subject", "Zoë")
    xmp += make_bag("dc:title", caption) + make_bag("dc:creator", author)
    iptc = make_iptc_segment((80, author.encode()), (120, caption.encode()))
    Image.new("RGB", (16, 16)).save(tmp_path / "a.jpg", exif=exif, xmp=make_xmp(xmp), extra=iptc)
    content = blur_photo(tmp_path / "a.jpg", keep_metadata=True).read_bytes()
    assert content.count(b"Ms [redacted], for example") == content.count(author.encode()) == 3
    assert "Zoë".encode() not in content


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_non_ascii_text_and_iptc_survive_in_every_format(tmp_path, suffix):
    exif, text = Image.Exif(), "© José Müller 山田".encode()
    exif.update({315: text, 0x8769: {0xA434: "50mm f?1.8"}, 0x8825: {1: "N"}})
    iptc = make_iptc_segment((80, b"By-line " + text), (120, b"Caption"))
    exif_bytes = exif.tobytes().replace(b"f?1.8", b"\xc6\x921.8")
    Image.new("RGB", (16, 16)).save(tmp_path / "a.jpg", exif=exif_bytes, extra=iptc)
    converted_path = blur_photo(tmp_path / "a.jpg", suffix, keep_metadata=True)
    output_path = blur_photo(converted_path, keep_metadata=True)
    content = output_path.read_bytes()
    assert b"By-line " + text in content and b"Caption" in content
    with open_image(output_path) as image:
        assert image.getexif()[315].encode("latin-1") == text
        assert image.getexif().get_ifd(0x8769)[0xA434].encode("latin-1") == "50mm ƒ1.8".encode()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_panorama_tags_are_kept_by_default_and_other_xmp_is_not(tmp_path, suffix):
    xmp = PANORAMA_XMP.replace(b"/></", b' GPano:FirstPhotoDate="2020-01-01"/></')
    Image.new("RGB", (64, 32)).save(tmp_path / "a.jpg", xmp=xmp)
    output_path = blur_photo(blur_photo(tmp_path / "a.jpg", suffix))
    with open_image(output_path) as image:
        read_frame(image)
        assert get_projection(image) == Equirectangular()
    content = output_path.read_bytes()
    assert b"GPano:PoseHeadingDegrees>90<" in content and b"2020-01-01" not in content


def test_cropped_area_tags_give_a_partial_projection():
    tags = {
        "FullPanoWidthPixels": "400",
        "FullPanoHeightPixels": "200",
        "CroppedAreaTopPixels": "100",
    }
    tags |= {"CroppedAreaImageWidthPixels": "200", "CroppedAreaImageHeightPixels": "100"}
    assert parse_projection(tags, 2) == Equirectangular(math.pi, 0, -math.pi / 2)
    assert parse_projection({"FullPanoWidthPixels": "nan"}, 2) == Equirectangular()
