"""`detect --format xmp`, read back with ExifTool."""

import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from lxml import etree
from PIL import Image
from support import PORTRAIT_FACE, read_portrait

from fuseface import box_ops
from fuseface.formats.xmp import add_face_regions
from fuseface.media.codecs import load_codec

TO_STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
PACKET = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<!-- a comment -->
<r:Description r:about="uuid:1" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
 xmlns:v="urn:vendor" xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/"
 xmlns:a="http://ns.adobe.com/xmp/sType/Area#"><v:History>a &amp; b</v:History>{}
</r:Description></r:RDF></x:xmpmeta>
<?xpacket end="w"?>"""
REGIONS = {
    "attributes": """<m:Regions r:parseType="Resource"><m:RegionList><r:Bag><r:li>
<r:Description m:Name="Zoë" m:Type="Face">
<m:Area a:x="0.25" a:y="0.5" a:w="0.35" a:h="0.7" a:unit="normalized"/>
</r:Description></r:li></r:Bag></m:RegionList></m:Regions>""",
    "elements": """<m:Regions><r:Description><m:RegionList><r:Seq><r:li r:parseType="Resource">
<m:Name>Zoë</m:Name><m:Area r:parseType="Resource"><a:x>0.25</a:x><a:y>0.5</a:y><a:w>0.2</a:w>
<a:h>0.5</a:h></m:Area></r:li></r:Seq></m:RegionList></r:Description></m:Regions>""",
}
"""Each names the left one of two faces."""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_tags(*paths):
    """Return ExifTool's tags by file name. It must have no warning."""
    if not shutil.which("exiftool"):
        pytest.skip("needs ExifTool")
    command = ["exiftool", "-json", "-struct", "-validate", "-all", *map(str, paths)]
    records = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [record["Warning"] for record in records if "Warning" in record] == []
    return {record["FileName"]: record for record in records}


def get_names(tags):
    return [region.get("Name") for region in tags["RegionInfo"]["RegionList"]]


def test_regions_are_in_stored_coordinates_for_every_orientation():
    load_codec("HEIF")
    pixels, mask = read_portrait()[40:220:2, 160:420:2], np.zeros((90, 130), bool)
    left, top, right, bottom = ((PORTRAIT_FACE - (160, 40) * 2) / 2).astype(int)
    mask[top:bottom, left:right] = True
    cases = [(orientation, "jpg") for orientation in TO_STORED]
    cases += [(6, "heic"), (5, "avif"), (8, "tif"), (7, "png"), (3, "webp")]
    for orientation, suffix in cases:
        exif = Image.Exif()
        exif[0x0112] = orientation
        stored = Image.fromarray(TO_STORED[orientation](pixels))
        stored.save(f"{orientation}.{suffix}", exif=exif.tobytes())
    invoke_cli("detect . --format xmp")
    tags = read_tags(*Path().glob("*.xmp"))
    for orientation, suffix in cases:
        info = tags[f"{orientation}.{suffix}.xmp"]["RegionInfo"]
        stored_mask = TO_STORED[orientation](mask)
        height, width = stored_mask.shape
        assert info["AppliedToDimensions"] == {"W": width, "H": height, "Unit": "pixel"}
        (region,) = info["RegionList"]
        assert (region["Type"], region["Area"]["Unit"]) == ("Face", "normalized")
        area = np.array([region["Area"][key] for key in "XYWH"]) * (width, height, width, height)
        points = np.argwhere(stored_mask)[:, ::-1]
        expected = np.r_[points.min(0), points.max(0) + 1]
        assert box_ops.compute_iou(box_ops.cxcywh_to_xyxy(area[:2], area[2:]), expected) > 0.7


def test_existing_sidecars_keep_everything_and_a_second_run_changes_nothing():
    embedded = io.BytesIO()
    packet = PACKET.format(REGIONS["attributes"])
    Image.open(io.BytesIO(make_jpeg(2))).save(embedded, "JPEG", xmp=packet.encode())
    sidecars = {
        "attributes.jpg.xmp": packet.encode() + b"\0",
        "elements.XMP": PACKET.format(REGIONS["elements"]).encode(),
        "utf16.jpg.xmp": packet.encode("utf-16"),
        "plain.jpg.xmp": PACKET.format("").encode(),
    }
    write_files({name.split(".")[0] + ".jpg": make_jpeg(2) for name in sidecars})
    write_files(sidecars | {"embedded.jpg": embedded.getvalue()})
    Path("plain.jpg.xmp").chmod(0o640)
    invoke_cli("detect . --format xmp")
    tags = read_tags(*sidecars, "embedded.jpg.xmp")
    for name, record in tags.items():
        assert get_names(record) == [None if name == "plain.jpg.xmp" else "Zoë", None]
    for name in sidecars:
        assert (tags[name]["Rating"], tags[name]["History"]) == (4, "a & b")
        assert b"<!-- a comment -->" in Path(name).read_bytes()
    assert Path("plain.jpg.xmp").stat().st_mode & 0o777 == 0o640
    expected = read_tree(".")
    invoke_cli("detect . --format xmp")
    assert "5 done before" in invoke_cli("detect . --format xmp --resume").stderr
    assert read_tree(".") == expected and len(expected) == 10


def test_output_directory_gets_extended_copies_and_names_stay_text():
    files = {"in/a/b.jpg": make_jpeg(), "in/a/b.jpg.xmp": PACKET.format("").encode()}
    write_files(files | {"in/none.jpg": make_jpeg(0)})
    invoke_cli("""detect in --format xmp -o out --region-name '<A & "B">'""")
    assert list(read_tree("out")) == ["a/b.jpg.xmp"]
    (tags,) = read_tags("out/a/b.jpg.xmp").values()
    assert (tags["Rating"], get_names(tags)) == (4, ['<A & "B">'])
    assert Path("in/a/b.jpg.xmp").read_bytes() == files["in/a/b.jpg.xmp"]


def test_sidecar_of_a_raw_file_is_left_alone_and_a_link_is_followed():
    packet = PACKET.format("").encode()
    write_files({"a.jpg": make_jpeg(), "a.CR2": b"", "a.xmp": packet})
    write_files({"b.jpg": make_jpeg(), "store/target": packet})
    Path("b.jpg.xmp").symlink_to("store/target")
    invoke_cli("detect a.jpg b.jpg --format xmp")
    assert Path("a.xmp").read_bytes() == packet and Path("a.jpg.xmp").is_file()
    assert Path("b.jpg.xmp").is_symlink() and b"Face" in Path("store/target").read_bytes()


@pytest.mark.parametrize(
    ("content", "mode", "message"),
    [
        (b"<x:xmpmeta", 0o644, "not well-formed XML"),
        (b"<html/>", 0o644, "not XMP"),
        (f'<!DOCTYPE x [<!ENTITY e "a">]>{PACKET.format("&e;")}'.encode(), 0o644, "DOCTYPE"),
        (PACKET.format("").encode(), 0o444, "read-only"),
    ],
    ids=["truncated", "html", "doctype", "read-only"],
)
def test_damaged_or_protected_sidecar_fails_only_its_photo(content, mode, message):
    write_files({"a.jpg": make_jpeg(), "a.jpg.xmp": content, "b.jpg": make_jpeg()})
    Path("a.jpg.xmp").chmod(mode)
    assert message in invoke_cli("detect . --format xmp", status=1).stderr
    assert Path("a.jpg.xmp").read_bytes() == content
    assert list(read_tree(".")) == ["a.jpg", "a.jpg.xmp", "b.jpg", "b.jpg.xmp"]


def test_failed_write_leaves_the_sidecar_intact(monkeypatch):
    def fail_to_sync(_):
        raise OSError(28, "No space left on device")

    write_files({"a.jpg": make_jpeg(), "a.jpg.xmp": PACKET.format("").encode()})
    expected = read_tree(".")
    monkeypatch.setattr("os.fsync", fail_to_sync)
    assert "No space left" in invoke_cli("detect a.jpg --format xmp", status=1).stderr
    assert read_tree(".") == expected


def test_box_across_a_seam_is_clipped():
    root = etree.fromstring(add_face_regions(b"", np.array([[-10, 0, 20, 50]]), (100, 100)))
    assert root.find(".//{*}Area").values()[:4] == ["0.100000", "0.250000", "0.200000", "0.500000"]
