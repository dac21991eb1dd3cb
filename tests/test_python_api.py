"""File objects, batches, dictionaries and the pixel limit."""

import io
import json
import os

import numpy as np
import pytest
from batch_support import make_jpeg
from PIL import Image
from support import PORTRAIT, assert_same_faces

import fuseface
from fuseface import Detector, Faces, MediaError


def open_pipe(content):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content)
    os.close(write_descriptor)
    return os.fdopen(read_descriptor, "rb")


def test_one_file_object_serves_every_call(detector):
    with PORTRAIT.open("rb") as file:
        faces = detector.detect(file)
        assert faces.to_dict() == detector.detect(PORTRAIT).to_dict()
        for edit in (fuseface.blur, fuseface.crop, fuseface.draw):
            np.testing.assert_array_equal(edit(file, faces), edit(PORTRAIT, faces))


def test_detect_files_takes_paths_pipes_and_buffers_in_order(detector):
    with open_pipe(make_jpeg(2)) as pipe:
        sources = [pipe, PORTRAIT, io.BytesIO(b"text"), io.BytesIO(make_jpeg(3))]
        results = list(fuseface.detect_files(sources, detector))
    assert [len(result.faces) for result in results] == [2, 1, 0, 3]
    assert results[2].error.startswith("not an image")


def test_unusable_file_objects_are_named(detector):
    with pytest.raises(TypeError, match="binary file object"), PORTRAIT.open() as file:
        detector.detect(file)
    with pytest.raises(MediaError, match=r"astronaut\.jpg: cannot read it"):
        detector.detect(file)


def test_a_batch_equals_a_loop():
    detector = Detector().with_threshold(0.6)
    images = [make_jpeg(count) for count in (3, 0, 1, 2)]
    batch = detector.detect_batch(iter(images), workers=2)
    assert [len(faces) for faces in batch] == [3, 0, 1, 2]
    for faces, image in zip(batch, images, strict=True):
        assert_same_faces(faces, detector.detect(image), 0.999)


def test_a_batch_of_none_of_an_array_and_of_invalid_images(detector):
    image = fuseface.read_image(make_jpeg())
    assert detector.detect_batch([]) == []
    assert [len(faces) for faces in detector.detect_batch(np.stack([image] * 2))] == [1, 1]
    with pytest.raises(MediaError, match=r"^images\[1\]: absent\.jpg"):
        detector.detect_batch([image, "absent.jpg"])
    for single_image in (image, "a.jpg", PORTRAIT, make_jpeg(), Image.fromarray(image)):
        with pytest.raises(TypeError, match="got one image"):
            detector.detect_batch(single_image)


def test_dictionaries_survive_json():
    faces = Faces([[1, 2, 3.5, 4], [5, 6, 7, 8]], [0.5, 1], tracks=[3, 4], keep=[False, True])
    faces.landmarks[0] = 2
    for original in (faces, Faces()):
        restored = Faces.from_dict(json.loads(json.dumps(original.to_dict(), allow_nan=False)))
        np.testing.assert_equal(vars(restored), vars(original))


@pytest.mark.parametrize(
    "record",
    [{}, [], {"faces": [{}]}, {"faces": [[1, 2, 3, 4]]}, {"faces": [{"box": [3, 3, 1, 1]}]}],
)
def test_a_malformed_dictionary_is_a_value_error(record):
    with pytest.raises(ValueError, match="expected"):
        Faces.from_dict(record)


def test_the_pixel_limit_applies_before_decoding():
    header = PORTRAIT.read_bytes()[:4000]
    for image in (header, Image.new("RGB", (512, 512)), np.zeros((512, 512), np.uint8)):
        for read in (fuseface.read_image, fuseface.detect):
            with pytest.raises(MediaError, match=r"512×512 pixels is over the limit of 0\.1 mega"):
                read(image, max_pixels=100_000)
    with pytest.raises(ValueError, match=r"max_pixels in 1\.\.250,000,000, got 0"):
        Detector(max_pixels=0)


def test_the_pixel_limit_applies_to_later_pages():
    pages = [Image.new("L", (size, size)) for size in (10, 50)]
    pages[0].save(file := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:])
    (result,) = fuseface.detect_files(file, Detector(max_pixels=1000))
    assert "50×50 pixels is over the limit" in result.error
