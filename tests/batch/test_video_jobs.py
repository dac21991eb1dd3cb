import json
import re
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from clips import (
    VIDEOS,
    assert_redacted,
    blur_clip,
    make_panning_frames,
    measure_audio,
    read_audio_packets,
    read_frames,
    read_timestamps,
    remux_clips,
    run_job,
    write_clip,
)
from panoramas import VIEW_FACE, make_panorama, render_view
from PIL import Image
from support import measure_sharpness, read_portrait, require_dataset, run_cli

from fuseface import Faces, MediaError
from fuseface.batch.jobs import BlurJob, CropJob, DetectJob
from fuseface.editing.redaction import VIDEO_BLUR_THRESHOLD, Redactor
from fuseface.media.video_projection import SphericalMapping, VideoProjection
from fuseface.media.video_reader import open_video

FRAMES, BOXES = make_panning_frames(8)
FULL_SPHERE = SphericalMapping(*[0] * 9)


@pytest.fixture
def blur(tmp_path, detector):
    """Blur a clip; return the output's path, and record the notices in `blur.notices`."""

    def blur_file(path, suffix=None, **options):
        output_path = tmp_path / f"output{path.suffix if suffix is None else suffix}"
        blur_file.notices = blur_clip(path, output_path, detector, **options)
        return output_path

    return blur_file


def list_codecs(path):
    with av.open(path) as container:
        return [stream.cctx.codec.canonical_name for stream in container.streams]


def read_projection(path):
    with open_video(path) as video:
        return video.projection


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    return path


@pytest.mark.parametrize("color", [(255, 0, 0), (30, 200, 240)])
def test_overlay_keeps_its_color(tmp_path, blur, color):
    redactor = Redactor(overlay=np.full((8, 8, 3), color, np.uint8))
    output_path = blur(write_clip(tmp_path / "clip.mp4", FRAMES[:2]), redactor=redactor)
    left, top, right, bottom = BOXES[0].astype(int)
    face = read_frames(output_path)[0][top:bottom, left:right]
    np.testing.assert_allclose(face.mean((0, 1)), color, atol=5)


def test_missed_detections_are_interpolated(tmp_path, detector):
    class IntermittentDetector:
        threshold, min_face, max_pixels, frame_index = 0.5, None, detector.max_pixels, -1

        def with_threshold(self, _):
            return self

        def detect(self, image):
            self.frame_index += 1
            return Faces() if 2 <= self.frame_index < 7 else detector.detect(image)

    path = write_clip(tmp_path / "clip.mp4", FRAMES)
    job = BlurJob(tmp_path / "out", redactor=Redactor(feather=0))  # Most of a frame stays as it is.
    results, _ = run_job(job, path, IntermittentDetector())
    assert [result.frame for result in results if result.faces.scores[0] == 0] == [*range(2, 7)]
    assert_redacted(read_frames(tmp_path / "out/clip.mp4"), FRAMES, BOXES)


@pytest.mark.parametrize(
    ("suffix", "codec", "audio_codec"),
    [
        ("mp4", "libx264", "aac"),
        ("mov", "libx265", "pcm_s16le"),
        ("mkv", "libx264", "flac"),
        ("webm", "libvpx", "libopus"),
        ("avi", "mpeg4", "pcm_s16le"),
        ("ts", "libx264", "ac3"),
    ],
)
def test_timestamps_and_audio_are_copied_and_tags_are_not(
    tmp_path, blur, suffix, codec, audio_codec
):
    timestamps = None if suffix == "avi" else [0, 33, 83, 100, 220, 253, 303, 320]
    path = tmp_path / f"clip.{suffix}"
    write_clip(path, FRAMES, timestamps=timestamps, codec=codec, audio_codec=audio_codec)
    output_path = blur(path)
    assert read_timestamps(output_path) == read_timestamps(path)
    assert read_audio_packets(output_path) == read_audio_packets(path) != []
    assert b"a secret" in path.read_bytes() and b"a secret" not in output_path.read_bytes()
    assert blur.notices == []


def test_audio_is_dropped_on_request(tmp_path, blur):
    output_path = blur(write_clip(tmp_path / "clip.mp4", FRAMES, audio_codec="aac"), audio=False)
    assert (list_codecs(output_path), blur.notices) == (["h264"], [])


@pytest.mark.parametrize(
    ("name", "expected_codecs"),
    [
        ("amr.3gp", ["h264", "aac"]),
        ("alaw_camera.mp4", ["h264", "aac"]),
        ("h264_pcm.webm", ["vp9", "opus"]),
    ],
)
def test_audio_that_the_muxer_rejects_is_transcoded(blur, name, expected_codecs):
    output_path = blur(VIDEOS / name)
    assert list_codecs(output_path) == expected_codecs
    assert measure_audio(output_path) == pytest.approx(measure_audio(VIDEOS / name), abs=0.06)


def test_audio_without_a_decoder_is_dropped_with_a_notice(blur):
    assert list_codecs(blur(VIDEOS / "second_track_apac.mov")) == ["h264", "aac"]
    assert blur.notices == ["dropped audio stream 2"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize(
    ("name", "frame_count", "duration"),
    [("trimmed_edit_list.mp4", 25, 1), ("two_segment_edit_list.mp4", 38, 1.5)],
)
def test_content_hidden_by_an_edit_list_is_removed(blur, name, frame_count, duration, suffix):
    output_path = blur(VIDEOS / name, suffix)
    assert len(read_frames(output_path)) == frame_count
    with av.open(output_path) as container:
        packets = [packet for packet in container.demux(audio=0) if packet.size]
        stored_duration = sum(float(packet.duration * packet.time_base) for packet in packets)
    assert duration - 0.02 <= stored_duration < duration + 0.25


@pytest.mark.parametrize(
    ("name", "frame_count"),
    [("open_gop_cut.mp4", 25), ("starts_without_keyframe.mkv", 13), ("microsecond_rate.avi", 10)],
)
def test_unusual_timing_is_preserved(blur, name, frame_count):
    timestamps = read_timestamps(blur(VIDEOS / name))
    assert timestamps == read_timestamps(VIDEOS / name) and len(timestamps) == frame_count


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video", "mpeg4", "libvpx-vp9"])
def test_frames_before_the_first_keyframe_are_not_damage(tmp_path, blur, codec):
    frames, boxes = make_panning_frames(16)
    path = write_clip(tmp_path / "whole.mkv", frames, codec=codec, gop_size=6, max_b_frames=2)
    output_path = blur(remux_clips(tmp_path / "cut.mkv", path, skipped_packet_count=2))
    assert_redacted(read_frames(output_path)[-4:], frames[-4:], boxes[-4:])


@pytest.mark.parametrize("suffix", [".ts", ".mp4", ".webm"])
def test_concatenated_transport_streams_have_one_timeline(tmp_path, blur, suffix):
    path = write_clip(tmp_path / "clip.ts", FRAMES, audio_codec="mp2")
    path.write_bytes(path.read_bytes() * 2)
    output_path = blur(path, suffix)
    assert_redacted(read_frames(output_path), FRAMES * 2, BOXES * 2)
    assert np.diff(list(map(float, read_timestamps(output_path)))) == pytest.approx(0.04, abs=0.03)
    assert measure_audio(output_path)[0] == pytest.approx(0.64, abs=0.08)


@pytest.mark.parametrize(("suffix", "expected_demuxer"), [(".mp4", "mov"), ("", "mpegts")])
def test_container_is_recognized_by_content(tmp_path, blur, suffix, expected_demuxer):
    output_path = blur(write_clip(tmp_path / f"clip{suffix}", FRAMES, muxer="mpegts"))
    with open_video(output_path) as video:
        assert video.demuxer == expected_demuxer
    assert_redacted(read_frames(output_path), FRAMES, BOXES)


@pytest.mark.parametrize(
    "content",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.ts\n",
    ],
)
@pytest.mark.parametrize("suffix", ["mp4", "m3u8"])
def test_playlist_is_not_followed(tmp_path, blur, content, suffix):
    write_clip(tmp_path / "other.ts", FRAMES[:2])
    (path := tmp_path / f"playlist.{suffix}").write_text(content)
    with pytest.raises(MediaError, match="playlists"):
        blur(path)


@pytest.mark.parametrize("default_index", [0, 1])
def test_default_stream_is_selected_and_the_other_is_named(tmp_path, blur, detector, default_index):
    sources = [write_clip(tmp_path / "main.mkv", FRAMES)]
    other = write_clip(tmp_path / "other.mkv", [frame[:64, :64] for frame in FRAMES])
    sources.insert(1 - default_index, other)
    path = remux_clips(tmp_path / "both.mkv", *sources, default_index=default_index)
    assert_redacted(read_frames(blur(path)), FRAMES, BOXES)
    name = f"video stream {1 - default_index} (h264)"
    assert blur.notices == [f"dropped {name}"]
    assert run_job(DetectJob(), path, detector)[1] == [f"did not search {name}"]


@pytest.mark.parametrize(
    ("pixel_format", "tags"),
    [
        ("yuv420p", {"color_range": 2, "colorspace": 1, "color_primaries": 1, "color_trc": 1}),
        ("yuv420p10le", {"color_range": 1, "colorspace": 9, "color_primaries": 9, "color_trc": 18}),
    ],
)
def test_range_depth_and_hdr_tags_are_preserved(tmp_path, blur, pixel_format, tags):
    path = tmp_path / "clip.mp4"
    output_path = blur(write_clip(path, FRAMES, codec="libx265", pixel_format=pixel_format, **tags))
    with av.open(output_path) as container:
        frame = next(container.decode(video=0))
    assert frame.format.name.replace("yuvj", "yuv") == pixel_format
    assert {name: getattr(frame, name) for name in tags} == tags
    assert_redacted(read_frames(output_path), read_frames(path), BOXES)


def test_ycgco_is_converted_for_detection_and_preserved_in_the_output(tmp_path, blur):
    matrix = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    planes = (FRAMES[0] @ matrix.T + (0, 128, 128)).round().clip(0, 255).astype(np.uint8)
    path = tmp_path / "ycgco.mkv"
    with av.open(path, "w") as container:
        tags = {"pix_fmt": "yuv444p", "colorspace": 8, "color_range": 2}
        stream = container.add_stream("libx264", width=320, height=240, **tags)
        frame = av.VideoFrame.from_ndarray(planes.transpose(2, 0, 1).copy(), "yuv444p")
        container.mux(stream.encode(frame) + stream.encode(None))
    with open_video(blur(path)) as video:
        (frame,) = video.iter_frames()
    assert frame.native.colorspace == 8
    assert_redacted([frame.image], FRAMES[:1], BOXES[:1])
    assert np.abs(frame.image - FRAMES[0].astype(float))[:, :100].mean() < 6


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mp4", "mpeg4"), ("mkv", "libx264"), ("avi", "mpeg4"), ("flv", "libx264"), ("ts", "libx264")],
)
def test_truncated_video_fails_unless_keep_partial(tmp_path, blur, suffix, codec):
    frames, boxes = make_panning_frames(24)
    path = write_clip(tmp_path / f"whole.{suffix}", frames, codec=codec, gop_size=1)
    if suffix == "mp4":
        path = remux_clips(tmp_path / "faststart.mp4", path, movflags="faststart")
    with pytest.raises(MediaError, match=r"truncated.*keep_partial"):
        blur(truncate_file(path))
    output_frames = read_frames(blur(path, keep_partial=True))
    assert 8 < len(output_frames) < 24 and "kept the readable frames" in blur.notices[0]
    assert_redacted(output_frames[:8], frames[:8], boxes[:8])


@pytest.mark.parametrize("suffix", [".m2v", ".vob"])
def test_soft_telecine_keeps_every_frame(tmp_path, blur, suffix):
    path = write_clip(tmp_path / f"clip{suffix}", FRAMES, codec="mpeg2video", field_order="tff")
    content = bytearray(path.read_bytes())
    extensions = re.finditer(rb"\0\0\x01\xb5[\x80-\x8f]", bytes(content))
    # The picture coding extension's top_field_first and repeat_first_field, and progressive_frame.
    for extension, flags in zip(extensions, [0x82, 0, 0x02, 0x80] * 2, strict=True):
        content[extension.end() + 2] = content[extension.end() + 2] & 0x7D | flags
        content[extension.end() + 3] |= 0x80
    path.write_bytes(content)
    assert_redacted(read_frames(blur(path)), FRAMES, BOXES)
    assert not blur.notices


@pytest.mark.parametrize("codecs", [("libx264", "mpeg2video"), ("mpeg2video", "libx264")])
def test_change_of_codec_is_an_error(tmp_path, blur, codecs):
    parts = [write_clip(tmp_path / f"{codec}.ts", FRAMES, codec=codec) for codec in codecs]
    (path := tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(MediaError, match="change of codec"):
        blur(path)


def test_avi_written_to_a_pipe_is_not_truncated(tmp_path, blur):
    with (tmp_path / "piped.avi").open("wb") as file:
        source = write_clip(tmp_path / "clip.avi", FRAMES, codec="mpeg4")
        remux_clips(SimpleNamespace(write=file.write, name=file.name), source)
    assert_redacted(read_frames(blur(tmp_path / "piped.avi")), FRAMES, BOXES)


def test_fragmented_mp4_with_an_edit_list_is_not_truncated(blur):
    output_path = blur(VIDEOS / "fragmented_edit_list.mp4")
    assert len(read_frames(output_path)) == 8 and measure_audio(output_path)[0] < 1


def test_face_is_detected_in_10_bits_stored_in_16(tmp_path, detector):
    with av.open(tmp_path / "dark.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=320, height=240, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(FRAMES[0][..., 1].astype(np.uint16) * 4, "gray16le")
        container.mux([*stream.encode(frame), *stream.encode()])
    [result], _ = run_job(DetectJob(), tmp_path / "dark.mkv", detector)
    np.testing.assert_allclose(result.faces.boxes, BOXES[:1], atol=15)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video", "mpeg4"])
def test_damage_inside_a_video_fails(tmp_path, blur, codec):
    path = write_clip(tmp_path / "clip.mp4", FRAMES, codec=codec, gop_size=1)
    with av.open(path) as container:
        offset = list(container.demux(video=0))[4].pos + 200
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(1000))
    with pytest.raises(MediaError, match="damaged"):
        blur(path)


def test_cli_names_the_flag_and_leaves_no_output(tmp_path):
    path = truncate_file(write_clip(tmp_path / "clip.mkv", FRAMES * 3, codec="ffv1"))
    message = run_cli("blur", path, "-o", tmp_path / "out", status=1).stderr
    assert path.name in message and "--keep-partial" in message
    assert list(tmp_path.glob("out/*")) == []


def test_encoder_error_is_not_reported_as_damage(tmp_path, blur):
    path = write_clip(tmp_path / "wide.mkv", [np.zeros((16, 16400, 3), np.uint8)], codec="ffv1")
    with pytest.raises(MediaError, match="cannot encode the output"):
        blur(path, ".mpg")


def test_oversized_frames_are_rejected_before_decoding(tmp_path):
    (path := tmp_path / "large.y4m").write_bytes(b"YUV4MPEG2 W10000 H10000 F25:1\nFRAME\n")
    with pytest.raises(MediaError, match="10000×10000 frames are over the limit"), open_video(path):
        pass


def test_displayed_size_counts_toward_the_limit(tmp_path, blur):
    frames = [np.zeros((720, 1280, 3), np.uint8)]
    path = write_clip(tmp_path / "wide.mkv", frames, sample_aspect_ratio=100)
    with pytest.raises(MediaError, match="over the limit"):
        blur(path)


def test_results_have_each_frame_once_at_its_own_size(tmp_path, detector):
    frames = [cv2.resize(frame, (160, 120)) for frame in FRAMES[:4]] + FRAMES[4:]
    path = write_clip(tmp_path / "growing.webm", frames, codec="libvpx")
    results, _ = run_job(DetectJob(tmp_path / "drawn"), path, detector)
    rows = [(result.frame, result.width, result.faces.tracks.tolist()) for result in results]
    assert rows == [(index, frame.shape[1], [1]) for index, frame in enumerate(frames)]
    assert [f.shape for f in read_frames(tmp_path / "drawn/growing.webm")] == [(240, 320, 3)] * 8


def test_boxes_and_crops_are_in_square_pixels(tmp_path, detector):
    stored = [cv2.resize(frame, (160, 240)) for frame in FRAMES[:2]]
    path = write_clip(tmp_path / "anamorphic.mp4", stored, sample_aspect_ratio=2)
    results, _ = run_job(CropJob(tmp_path / "crops"), path, detector)
    assert results[0].faces.boxes[0] == pytest.approx(BOXES[0], abs=15)
    with Image.open(tmp_path / "crops/anamorphic_1.mp4.jpg") as crop:
        assert 0.65 < crop.width / crop.height < 1


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_spherical_mapping_is_preserved(tmp_path, blur, suffix):
    path = remux_clips(tmp_path / "in.mkv", VIDEOS / "spherical.mp4")
    assert read_projection(blur(path, suffix)) == VideoProjection(FULL_SPHERE)


@pytest.mark.parametrize(
    "projection",
    [
        VideoProjection(SphericalMapping(2, 90 << 16, -10 << 16, 0, 1 << 30, 0, 1 << 30, 0, 0), 1),
        VideoProjection(SphericalMapping(1, *[0] * 7, padding=4)),
        VideoProjection(None, 2),
    ],
)
def test_pose_bounds_and_stereo_layout_are_preserved(tmp_path, blur, projection):
    path = write_clip(tmp_path / "in.mp4", FRAMES[:1], configure_stream=projection.tag_stream)
    assert read_projection(blur(path)) == projection
    blur(path, ".avi")
    assert blur.notices == ["dropped the 360° and stereo tags"]


@pytest.mark.parametrize("eye_count", [1, 2])
@pytest.mark.parametrize("direction", [(180, 0), (30, -80), (-100, 88)])
def test_face_at_the_seam_or_a_pole_is_redacted(tmp_path, blur, detector, direction, eye_count):
    panorama = make_panorama(*direction)
    projection = VideoProjection(FULL_SPHERE, stereo_type=2 * (eye_count - 1))
    frames = [np.vstack([panorama] * eye_count)]
    path = write_clip(tmp_path / "in.mp4", frames, configure_stream=projection.tag_stream)
    (frame,) = read_frames(blur(path))
    original_sharpness = measure_sharpness(render_view(panorama, *direction), VIEW_FACE)
    for eye in np.split(frame, eye_count):
        assert measure_sharpness(render_view(eye, *direction), VIEW_FACE) < original_sharpness / 3
    run_job(CropJob(tmp_path / "crops"), path, detector)
    assert len(list((tmp_path / "crops").iterdir())) == eye_count


def test_kept_track_stays_visible_and_each_track_is_cropped(tmp_path, detector):
    path = write_clip(tmp_path / "two.mp4", [np.hstack([read_portrait()[:240, 100:340]] * 2)] * 8)
    records = [result.to_json() for result in run_job(DetectJob(), path, detector)[0]]
    visible, redacted = records[0]["faces"]
    for face in [face for record in records for face in record["faces"]]:
        face["keep"] = face["track"] == visible["track"]
    (tmp_path / "edited.jsonl").write_text("\n".join(map(json.dumps, records)))
    run_cli("blur", path, "-o", tmp_path / "one.mkv", "--faces", tmp_path / "edited.jsonl")
    for frame in read_frames(tmp_path / "one.mkv"):
        sharpness = [measure_sharpness(frame, np.array(f["box"])) for f in (visible, redacted)]
        assert sharpness[0] > 3 * sharpness[1]
    run_job(CropJob(tmp_path / "crops"), path, detector)
    crop_names = sorted(crop.name for crop in (tmp_path / "crops").iterdir())
    assert crop_names == ["two_1.mp4.jpg", "two_2.mp4.jpg"]


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4"])
def test_tags_may_be_invalid_utf_8(tmp_path, blur, suffix):
    path = write_clip(tmp_path / f"old.{suffix}", FRAMES[:3])
    path.write_bytes(path.read_bytes().replace(b"a secret", "déjà été".encode("latin-1")))
    assert len(read_frames(blur(path))) == 3


def test_location_and_data_streams_of_a_phone_clip_are_dropped(blur):
    path = require_dataset("videos/iphone_metadata_tracks_noface.mov")
    output_path = blur(path)
    with av.open(output_path) as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]
        assert not any("location" in key for key in container.metadata)
    assert "data stream" in blur.notices[0]
    assert read_timestamps(output_path) == read_timestamps(path)
    assert read_audio_packets(output_path) == read_audio_packets(path)


@pytest.mark.parametrize("name", ["asl_book.mkv", "phone_rot90_noface.mp4"])
def test_false_positives_cover_little_of_a_frame(detector, name):
    path = require_dataset("videos") / name
    for result in run_job(DetectJob(), path, detector.with_threshold(VIDEO_BLUR_THRESHOLD))[0]:
        area = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in result.faces.boxes)
        assert area < 0.05 * result.width * result.height
