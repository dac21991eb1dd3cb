"""Containers, codecs and display properties, judged on the output as a player displays it."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from clips import (
    VIDEOS,
    assert_redacted,
    blur_clip,
    make_panning_frames,
    measure_audio,
    read_frames,
    read_timestamps,
    weave_fields,
    write_clip,
)
from support import measure_sharpness

FRAMES, BOXES = make_panning_frames(4, step=8)
CONTAINERS = [
    ("mp4", "libx264", "aac"),
    ("mp4", "libx265", "ac3"),
    ("mp4", "libsvtav1", "libopus"),
    ("3gp", "mpeg4", "aac"),
    ("mov", "mjpeg", "pcm_s16be"),
    ("mkv", "ffv1", "flac"),
    ("mkv", "libx264", "aac"),
    ("mkv", "mpeg2video", "mp2"),
    ("webm", "libvpx", "libopus"),
    ("webm", "libvpx-vp9", "libopus"),
    ("avi", "mpeg4", "libmp3lame"),
    ("avi", "libx264", "pcm_s16le"),
    ("ts", "libx264", "aac"),
    ("ts", "libx265", "mp2"),
    ("m2ts", "libx264", "pcm_bluray"),
    ("mpg", "mpeg1video", "mp2"),
    ("vob", "mpeg2video", "pcm_dvd"),
    ("mxf", "mpeg2video", "pcm_s16le"),
    ("flv", "flv", "aac"),
    ("wmv", "wmv2", "wmav2"),
    ("ogv", "libvpx", "libopus"),
    ("nut", "ffv1", "flac"),
    ("ivf", "libvpx-vp9", None),
    ("y4m", "wrapped_avframe", None),
    ("h264", "libx264", None),
    ("hevc", "libx265", None),
    ("m2v", "mpeg2video", None),
]
INTERLACED_CONTAINERS = [
    ("mp4", "libx264"),
    ("ts", "libx264"),
    ("vob", "mpeg2video"),
    ("mxf", "mpeg2video"),
    ("avi", "mpeg4"),
    ("mkv", "ffv1"),
]
ORIENTATIONS = [(degrees, hflip) for degrees in (0, 90, 180, 270) for hflip in (False, True)][1:]


@pytest.fixture
def blur(tmp_path, detector):
    def write_and_blur(suffix, frames, output_suffix=None, **options):
        if options.get("codec") == "mjpeg":
            options["pixel_format"] = "yuvj420p"
        output_path = tmp_path / f"output.{output_suffix or suffix}"
        blur_clip(write_clip(tmp_path / f"in.{suffix}", frames, **options), output_path, detector)
        return output_path

    return write_and_blur


@pytest.mark.parametrize(("suffix", "codec", "audio_codec"), CONTAINERS)
def test_container_and_codec(blur, suffix, codec, audio_codec):
    output_path = blur(suffix, FRAMES, codec=codec, audio_codec=audio_codec)
    assert_redacted(read_frames(output_path), FRAMES, BOXES)
    if audio_codec:
        assert measure_audio(output_path) == pytest.approx((0.16, 0.5), abs=0.1)


@pytest.mark.parametrize("suffix", ["webm", "avi", "MTS", "mpg", "flv", "wmv", "ogv", "mxf", "nut"])
@pytest.mark.parametrize("input_suffix", ["mp4", "ts"])
def test_output_suffix_selects_the_container(blur, input_suffix, suffix):
    output_path = blur(input_suffix, FRAMES, suffix, audio_codec="aac")
    assert_redacted(read_frames(output_path), FRAMES, BOXES)
    assert measure_audio(output_path) == pytest.approx((0.16, 0.5), abs=0.1)


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize(("suffix", "codec"), INTERLACED_CONTAINERS)
def test_each_field_becomes_a_frame(blur, suffix, codec, field_order):
    frames = weave_fields(FRAMES, field_order)
    output_path = blur(suffix, frames, codec=codec, field_order=field_order)
    assert_redacted(read_frames(output_path), FRAMES, BOXES)
    assert np.diff(read_timestamps(output_path)).tolist() == [Fraction(1, 50)] * 3


def test_hard_telecine(blur):
    field_indices = [0, 0, 1, 1, 1, 2, 2, 3, 3, 3]
    fields, boxes = ([items[index] for index in field_indices] for items in (FRAMES, BOXES))
    output_path = blur("vob", weave_fields(fields, "tff"), codec="mpeg2video", field_order="tff")
    assert_redacted(read_frames(output_path), fields, boxes)


def test_interlacing_without_a_flag_is_redacted_in_both_fields(blur):
    fields, boxes = make_panning_frames(6, step=16)
    for index, frame in enumerate(read_frames(blur("mp4", weave_fields(fields, "tff")))):
        for row in (0, 1):
            box, field = boxes[2 * index + row] * (1, 0.5, 1, 0.5), fields[2 * index + row]
            assert measure_sharpness(frame[row::2], box) < measure_sharpness(field[::2], box) / 3


@pytest.mark.parametrize("suffix", ["dv", "avi"])
def test_dv(blur, suffix):
    stored = [cv2.resize(frame, (720, 576)) for frame in weave_fields(FRAMES[:1] * 2, "bff") * 3]
    options = {"field_order": "bff", "sample_aspect_ratio": Fraction(16, 15)}
    output_path = blur(suffix, stored, codec="dvvideo", audio_codec="pcm_s16le", **options)
    with av.open(output_path) as container:
        stream = container.streams.video[0]
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        assert stream.cctx.width * stream.sample_aspect_ratio / stream.cctx.height == Fraction(4, 3)
    count = 3 if suffix == "dv" else 6
    frames = [cv2.resize(frame, (320, 240), interpolation=cv2.INTER_AREA) for frame in frames]
    assert_redacted(frames, FRAMES[:1] * count, BOXES[:1] * count)


@pytest.mark.parametrize(("degrees", "hflip"), ORIENTATIONS)
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_display_matrix(blur, suffix, degrees, hflip):
    stored = [np.rot90(frame[:, :: -1 if hflip else 1], -degrees // 90) for frame in FRAMES]
    output_path = blur(
        suffix, stored, configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip)
    )
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


@pytest.mark.parametrize("suffix", ["ts", "h264"])
def test_orientation_sei_persists(blur, suffix):
    output_path = blur(
        suffix,
        [np.rot90(frame, -1) for frame in FRAMES],
        gop_size=2,
        bitstream_filter="h264_metadata=display_orientation=insert:rotate=90",
    )
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


@pytest.mark.parametrize("stored_size", [(160, 240), (320, 120)])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mp4", "libx264"), ("ts", "libx264"), ("webm", "libvpx"), ("avi", "mpeg4")],
)
def test_sample_aspect_ratio(blur, suffix, codec, stored_size):
    stored = [cv2.resize(frame, stored_size, interpolation=cv2.INTER_AREA) for frame in FRAMES]
    ratio = Fraction(320 * stored_size[1], 240 * stored_size[0])
    output_path = blur(suffix, stored, codec=codec, sample_aspect_ratio=ratio)
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


def copy_cropping(stream):
    """Hide the 220 rightmost columns of an H.264 stream."""
    with av.open(VIDEOS / "clean_aperture.mov") as container:
        BitStreamFilterContext("null", container.streams.video[0], stream)
    stream.cctx.extradata, stream.cctx.codec_tag = None, bytes(4)


@pytest.mark.parametrize("suffix", ["mov", "mp4", "mkv"])
def test_container_cropping(blur, suffix):
    stored = [np.hstack([frame, frame[:, 100:]]) for frame in FRAMES]
    output_path = blur(suffix, stored, configure_stream=copy_cropping)
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


def test_fields_cropping_aspect_ratio_and_rotation_combined(blur):
    def configure_stream(stream):
        copy_cropping(stream)
        stream.set_display_rotation(90)

    fields = [cv2.resize(np.rot90(frame, -1), (120, 320)) for frame in FRAMES]
    stored = weave_fields([np.pad(field, [(0, 0), (0, 220), (0, 0)]) for field in fields], "bff")
    options = {"field_order": "bff", "sample_aspect_ratio": 2}
    output_path = blur("mov", stored, configure_stream=configure_stream, **options)
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


@pytest.mark.parametrize(
    ("suffix", "codec", "pixel_format"),
    [
        ("webm", "libvpx", "yuva420p"),
        ("webm", "libvpx-vp9", "yuva420p"),
        ("mov", "prores_ks", "yuva444p10le"),
        ("mov", "png", "rgba"),
        ("mov", "qtrle", "argb"),
        ("mkv", "ffv1", "yuva420p"),
        ("mkv", "ffv1", "gbrap16le"),
    ],
)
def test_transparent_pixels_are_cleared(tmp_path, detector, suffix, codec, pixel_format):
    alpha = np.full((240, 320), 255, np.uint8)
    alpha[:, :64] = 0
    stored = [np.dstack([frame, alpha]) for frame in FRAMES]
    path = write_clip(tmp_path / f"alpha.{suffix}", stored, codec=codec, pixel_format=pixel_format)
    (notice,) = blur_clip(path, tmp_path / f"output.{suffix}", detector)
    frames = read_frames(tmp_path / f"output.{suffix}")
    assert "alpha" in notice and max(frame[:, :48].max() for frame in frames) < 8
    assert_redacted(frames, [frame * (alpha[..., None] > 0) for frame in FRAMES], BOXES)


@pytest.mark.parametrize("pixel_format", ["yuv422p10le", "yuv444p", "yuv411p", "bgr0", "gray"])
def test_pixel_format(blur, pixel_format):
    frames = [frame[..., [1, 1, 1]] for frame in FRAMES] if pixel_format == "gray" else FRAMES
    output_path = blur("mkv", frames, codec="ffv1", pixel_format=pixel_format)
    assert_redacted(read_frames(output_path), frames, BOXES)


@pytest.mark.parametrize("suffix", ["webm", "wmv"])
def test_odd_frame_size(blur, suffix):
    frames = [frame[:239, :319] for frame in FRAMES]
    expected = frames if suffix == "webm" else FRAMES
    assert_redacted(read_frames(blur("webm", frames, suffix, codec="libvpx")), expected, BOXES)


SIZE_CHANGE_CONTAINERS = [("webm", "libvpx"), ("webm", "libvpx-vp9"), ("h264", "libx264")]


@pytest.mark.parametrize("scales", [(0.5, 0.5, 1, 1), (1, 1, 0.5, 0.5), (0.5, 0.75, 0.5, 1)])
@pytest.mark.parametrize(("suffix", "codec"), SIZE_CHANGE_CONTAINERS)
def test_output_has_the_largest_frame_size(blur, suffix, codec, scales):
    stored = [cv2.resize(f, None, fx=s, fy=s) for f, s in zip(FRAMES, scales, strict=True)]
    output_path = blur(suffix, stored, codec=codec, max_b_frames=0)
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


@pytest.mark.parametrize(("suffix", "codec"), SIZE_CHANGE_CONTAINERS)
def test_landscape_to_portrait_is_letterboxed(blur, suffix, codec):
    portrait = np.pad(FRAMES[0][:, 80:], [(0, 80), (0, 0), (0, 0)], "reflect")
    frames = read_frames(
        blur(suffix, [*FRAMES[:2], portrait, portrait], codec=codec, max_b_frames=0)
    )
    expected = [np.pad(frame, [(40, 40), (0, 0), (0, 0)]) for frame in FRAMES[:2]]
    expected += [np.pad(portrait, [(0, 0), (40, 40), (0, 0)])] * 2
    boxes = [box + np.array([0, 40, 0, 40]) for box in BOXES[:2]] + [BOXES[0] - (40, 0, 40, 0)] * 2
    assert_redacted(frames, expected, boxes)
