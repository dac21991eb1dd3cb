"""The responses equal the commands' outputs, and invalid requests get a clear error."""

import io
import json
import struct
import tempfile
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from api_support import TOKEN, create_client
from batch_support import invoke_cli, make_jpeg, read_tree
from panoramas import PANORAMA_XMP, make_panorama
from photos import PHOTO, encode_with_pillow, is_redacted
from PIL import ExifTags, Image

from fuseface.editing.cropping import Cropper
from fuseface.editing.redaction import Redactor
from fuseface.web.api_schema import BlurQuery, CropQuery

SMALL_PHOTO = PHOTO[::2, ::2]


def make_rotated_jpeg():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Model: "Secret camera"})
    return encode_with_pillow(np.rot90(SMALL_PHOTO), "JPEG", exif=exif)


def make_animation(format_name, pixels=SMALL_PHOTO):
    later_frames = [Image.fromarray(pixels[:, ::-1])]
    return encode_with_pillow(pixels, format_name, save_all=True, append_images=later_frames)


FILE_FACTORIES = {
    "rotated.jpg": make_rotated_jpeg,
    "two é 顔.JPG": lambda: make_jpeg(2),
    "animation.gif": lambda: make_animation("GIF"),
    "pages.tiff": lambda: make_animation("TIFF"),
    "alpha.png": lambda: encode_with_pillow(np.dstack([SMALL_PHOTO, SMALL_PHOTO[..., 0]]), "PNG"),
    "sphere.jpg": lambda: encode_with_pillow(make_panorama(180, 20, 512), "JPEG", xmp=PANORAMA_XMP),
}


@pytest.fixture(scope="module")
def client(detector):
    with create_client(detector) as client:
        yield client


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name):
    Path(name).write_bytes(FILE_FACTORIES[name]())
    return Path(name).read_bytes()


def read_zip(response):
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def format_flags(query):
    return " ".join(
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")
        for name, value in query.items()
    )


@pytest.mark.parametrize("name", FILE_FACTORIES)
def test_responses_equal_the_outputs_of_the_commands(client, name):
    files = {"file": (name, write_file(name))}
    record = client.post("/v1/detect", files=files)
    assert record.text == invoke_cli(f"detect '{name}'").stdout and record.json()["faces"]
    invoke_cli(f"blur '{name}' -o blurred")
    assert client.post("/v1/blur", files=files).content == Path("blurred", name).read_bytes()
    invoke_cli(f"crop '{name}' -o crops")
    assert read_zip(client.post("/v1/crop", files=files)) == read_tree("crops")


@pytest.mark.parametrize(
    ("command", "query"),
    [
        ("blur", {"style": "pixelate", "shape": "box", "margin": 0.1, "keep_metadata": True}),
        ("blur", {"cover": "head", "feather": 0.4}),
        ("blur", {"threshold": 1}),
        ("blur", {"min_face": 120}),
        ("crop", {"select": "largest", "size": 64, "margin": 1}),
        ("crop", {"select": "central", "align": True}),
        ("crop", {"select": "largest", "size": "40x50", "face_height": 0.3, "eye_line": 0.5}),
        ("crop", {"select": "largest", "size": "40x50", "level": True, "pad": True, "dpi": 300}),
    ],
)
def test_options_equal_those_of_the_commands(client, command, query):
    content = write_file("rotated.jpg")
    invoke_cli(f"{command} rotated.jpg -o output {format_flags(query)}")
    response = client.post(f"/v1/{command}", content=content, params=query)
    assert [response.content] == list(read_tree("output").values())
    assert response.headers["content-type"] == "image/jpeg"
    assert response.content != client.post(f"/v1/{command}", content=content).content


@pytest.mark.parametrize(("query", "options"), [(BlurQuery, Redactor), (CropQuery, Cropper)])
def test_the_query_has_each_editing_option_with_its_default(query, options):
    expected = {field.name: field.default for field in fields(options) if field.name != "overlay"}
    assert {name: query.model_fields[name].default for name in expected} == expected


def test_blur_removes_the_face_and_the_metadata(client):
    response = client.post("/v1/blur", content=make_rotated_jpeg())
    assert b"Secret camera" not in response.content and int(response.headers["x-face-count"]) >= 1
    assert response.headers["cache-control"] == "no-store"
    response = client.post("/v1/blur?format=png", content=encode_with_pillow(PHOTO, "HEIF"))
    assert response.headers["content-type"] == "image/png"
    assert response.headers["content-disposition"] == 'attachment; filename="image.png"'
    assert is_redacted(np.array(Image.open(io.BytesIO(response.content))))


def test_crop_reports_notices_and_conflicting_options(client):
    response = client.post("/v1/crop?select=largest", content=make_jpeg(2))
    assert "2 faces; cropped the largest one" in json.loads(response.headers["x-notices"])
    for query, expected in (("face_height=0.5", "needs `size`"), ("size=4by5", "such as 400x500")):
        response = client.post(f"/v1/crop?{query}", content=make_jpeg())
        assert response.status_code == 422 and expected in response.json()["detail"]


def test_an_image_without_a_face(client):
    content = make_jpeg(0)
    assert client.post("/v1/detect", content=content).json()["faces"] == []
    assert client.post("/v1/blur", content=content).headers["x-face-count"] == "0"
    assert read_zip(client.post("/v1/crop", content=content)) == {}
    response = client.post("/v1/crop?select=largest", content=content)
    assert response.status_code == 422 and "no face" in response.text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("", "image_1.jpg"),
        ("..", "image_1.jpg"),
        ("../../a.png", "a_1.png"),
        ("C:\\photos\\a.jpg", "a_1.jpg"),
        ('a"\r\nX: \0.jpg', " __1.jpg"),
    ],
)
def test_a_name_stays_text_and_selects_no_directory(client, name, expected):
    request = {"content": make_jpeg(), "params": {"name": name}}
    assert list(read_zip(client.post("/v1/crop", **request))) == [expected]
    assert client.post("/v1/detect", **request).json()["file"] == (name or "image.jpg")
    disposition = client.post("/v1/blur", **request).headers["content-disposition"]
    assert disposition.isprintable() and "/" not in disposition


def test_no_temporary_file_is_created(client, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    large_jpeg = make_jpeg() + bytes(1_500_000)  # Starlette spools from 1 MiB by default.
    for content in (large_jpeg, make_animation("GIF")):
        assert client.post("/v1/blur", files={"file": ("a", content)}).status_code == 200
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "got an empty file"),
        ({"content": b"http://127.0.0.1/a.jpg"}, "not an image"),
        ({"content": make_jpeg()[:900]}, "truncated"),
        ({"content": b"%PDF-1.7"}, "PDF files are not supported"),
        ({"content": b"\0\0\0\x18ftypisom" + bytes(20)}, "got a video"),
        ({"files": {"file": ("a.dng", make_animation("TIFF"))}}, "camera RAW"),
        ({"files": {"image": ("a.jpg", make_jpeg())}}, "named `file`"),
        ({"files": [("file", ("a.jpg", make_jpeg()))] * 2}, "one part"),
        ({"files": {"file": ("a" * 1025, make_jpeg())}}, "at most 1024 characters"),
        ({"files": {"file": ("a.jpg", make_jpeg())}, "data": {"style": "fill"}}, "in the query"),
        ({"content": b"a", "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"params": {"treshold": 0.5}}, "`treshold`: unknown option"),
        ({"params": {"overlay": "a.png"}}, "`overlay`: unknown option"),
        ({"params": {"threshold": 2}}, "`threshold`: input should be less than or equal to 1"),
        ({"params": {"margin": "nan"}}, "`margin`"),
    ],
)
def test_invalid_requests_get_422_with_the_cause(client, arguments, expected):
    response = client.post("/v1/blur", **arguments)
    assert response.status_code == 422 and expected in response.json()["detail"]


def test_the_body_limit_applies_with_and_without_a_declared_length(detector):
    content = make_jpeg()
    client = create_client(detector, max_body_bytes=len(content))
    assert client.post("/v1/detect", content=content).status_code == 200
    for body in (content + b"\0", iter([content, b"\0"])):
        response = client.post("/v1/detect", content=body)
        assert response.status_code == 413 and f"{len(content):,} bytes" in response.text


def test_the_pixel_limit_applies_to_all_frames_and_to_all_crops(detector):
    client = create_client(detector, max_pixels=80 * 160)
    assert client.post("/v1/crop?size=80", content=make_jpeg(2)).status_code == 200
    animation = make_animation("GIF", PHOTO[:80, :100])
    understated_animation = animation[:6] + struct.pack("<2H", 1, 1) + animation[10:]
    for path, content in [
        ("/v1/crop?size=81", make_jpeg(2)),
        ("/v1/detect", make_jpeg(3)[:1000]),  # The header suffices.
        ("/v1/blur", animation),
        ("/v1/blur", understated_animation),
    ]:
        response = client.post(path, content=content)
        assert response.status_code == 422 and "at most 12,800 pixels" in response.text


def test_the_frame_limit(detector):
    response = create_client(detector, max_frames=1).post("/v1/blur", content=make_animation("GIF"))
    assert response.status_code == 422 and "at most 1 frames, got 2" in response.text


def test_only_health_needs_no_token(detector):
    client, headers = create_client(detector, TOKEN), {"Host": "faces.example"}
    assert client.get("/health", headers=headers).json()["status"] == "ok"
    requests = [("POST", "/v1/detect"), ("GET", "/metrics"), ("GET", "/openapi.json")]
    for token, expected in (("wrong", 401), (TOKEN, 200)):
        headers["Authorization"] = f"Bearer {token}"
        for method, path in requests:
            response = client.request(method, path, content=make_jpeg(), headers=headers)
            assert response.status_code == expected


@pytest.mark.parametrize("headers", [{"Host": "faces.example"}, {"Origin": "http://faces.example"}])
def test_without_a_token_other_sites_are_rejected(client, headers):
    assert client.post("/v1/detect", content=make_jpeg(), headers=headers).status_code == 403


def test_metrics_count_responses_and_hold_no_request_text(detector):
    client = create_client(detector)
    client.post("/v1/detect?name=secret", content=make_jpeg())
    client.post("/v1/blur")
    client.get("/secret")
    text = client.get("/metrics").text
    assert 'fuseface_requests_total{path="/v1/detect",status="200"} 1.0' in text
    assert 'fuseface_requests_total{path="/v1/blur",status="422"} 1.0' in text
    assert 'fuseface_request_duration_seconds_count{path="/v1/detect"} 1.0' in text
    assert "secret" not in text
