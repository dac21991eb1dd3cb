import base64
import binascii
import io
import json
import urllib.parse

import numpy as np
import pytest
from photos import PHOTO, encode_with_pillow
from pycocotools import mask as coco_mask

from fuseface.formats.embedded_images import describe_embedded_image

FACE = np.ascontiguousarray(PHOTO[64:176:2, 80:176:2])
JPEG, AVIF = (encode_with_pillow(FACE, name, quality=90) for name in ("JPEG", "AVIF"))
RANDOM = np.random.default_rng(0)


def format_table(array, **options):
    np.savetxt(file := io.BytesIO(), array, **options)
    return file.getvalue().decode()


def format_json(**fields):
    return json.dumps(fields)


WITH_IMAGE = {
    "base64": format_json(imageData=base64.b64encode(AVIF).decode()),
    "URL-safe base64": base64.urlsafe_b64encode(AVIF).decode(),
    "escaped slashes": format_json(a=base64.b64encode(AVIF).decode()).replace("/", "\\/"),
    "wrapped base64": base64.encodebytes(AVIF).decode(),
    "wrapped in JSON": format_json(a=base64.encodebytes(AVIF).decode()),
    "lines in JSON": json.dumps(base64.encodebytes(AVIF).decode().splitlines(), indent=2),
    "wrapped in XML": base64.encodebytes(AVIF).decode().replace("\n", "&#xA;"),
    "tiny thumbnail": base64.b64encode(encode_with_pillow(FACE[::8, ::8], "PNG")).decode(),
    "data URI": "![a](data:image/avif;base64,AAAA)",
    "base85": base64.b85encode(AVIF).decode(),
    "uuencode": "begin 644 a.avif\n" + binascii.b2a_uu(AVIF[:45]).decode(),
    "hexadecimal": AVIF.hex(),
    "wrapped hexadecimal": JPEG.hex("\n", -32),
    "percent-encoded": urllib.parse.quote(AVIF),
    "bytes in a pandas CSV": f'0,"{JPEG!r}"',
    "byte array": format_json(type="Buffer", data=list(JPEG)),
    "nested pixels": json.dumps({"image": FACE.tolist()}, indent=1),
    "FER2013": "emotion,pixels,Usage\n0," + " ".join(map(str, FACE[..., 0].flat)) + ",Training",
    "pixel matrix": format_table(FACE[..., 0], fmt="%d", delimiter=","),
    "float matrix": format_table(FACE[..., 0] / 255),
    "image under a mask's key": format_json(counts=base64.b64encode(AVIF).decode()),
}
RLE = coco_mask.encode(np.asfortranarray(RANDOM.random((99, 99)) > 0.9, np.uint8))
WITHOUT_IMAGE = {
    "empty": "",
    "YOLO boxes": "0 0.5 0.5 0.1 0.1\n" * 2000,
    "YOLO polygons": f"3 {format_table(RANDOM.random((1, 1200)), fmt='%g')}" * 3,
    "YOLO keypoints": ("0 0.5 0.5 0.1 0.1" + " 0.4 0.6 2" * 17 + "\r\n") * 50,
    "WIDER": "0--Parade/a.jpg\n900\n" + "10 20 30 40 0 0 0 0 0 0\n" * 900,
    "COCO polygon": format_json(segmentation=[list(range(900))], bbox=[1, 2, 3, 4]),
    "COCO crowd": format_json(segmentation={"counts": list(range(900)), "size": [9, 9]}),
    "COCO RLE": format_json(segmentation={"size": [99, 99], "counts": RLE["counts"].decode()}),
    "minified JSON": json.dumps([{"id": 1, "bbox": [1, 2, 3, 4]}] * 500, separators=",:"),
    "minified VOC": "<annotation>" + "<object><name>face</name></object>" * 99 + "</annotation>",
    "image IDs": "".join(f"{index:06}\n" for index in range(2000)),
    "hashes": "".join(RANDOM.bytes(32).hex() + "\n" for _ in range(99)),
    "paths": "".join(f"/home/Name/{'directory/' * 6}Image{index}.jpg\n" for index in range(99)),
    "landmark table": ("a.jpg" + ",12.5" * 136 + "\n") * 99,
    "Chinese prose": "人脸数据集。" * 200,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", WITH_IMAGE)
def test_an_embedded_image_is_found(name, encoding):
    assert describe_embedded_image(WITH_IMAGE[name].encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", WITHOUT_IMAGE)
def test_labels_are_not_taken_for_an_image(name, encoding):
    assert describe_embedded_image(WITHOUT_IMAGE[name].encode(encoding)) is None


@pytest.mark.parametrize("prefix", [b"", b"text\n" * 20_000, b"\xff\xfe"], ids=len)
def test_binary_data_is_found(prefix):
    assert describe_embedded_image(prefix + AVIF + JPEG) == "binary data"
