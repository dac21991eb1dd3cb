"""Videos from and to file objects, and trimmed videos."""

import io
from pathlib import Path

import av
import numpy as np
import pytest
from clips import assert_redacted, make_panning_frames, read_frames, read_timestamps, write_clip

import fuseface
from fuseface.errors import UsageError
from fuseface.media.time_range import TimeRange

FRAMES, BOXES = make_panning_frames(6)


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *arguments):
        raise io.UnsupportedOperation


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("input_format", "output_format"),
    [("ts", None), ("mkv", "mp4"), ("mp4", "webm"), ("flv", "mkv")],
)
def test_video_is_piped_with_every_frame_and_its_audio(input_format, output_format):
    path, output = write_clip(Path(f"in.{input_format}"), FRAMES, audio_codec="aac"), Pipe()
    fuseface.blur_file(Pipe(path.read_bytes()), output, format=output_format)
    assert_redacted(read_frames(Pipe(output.getvalue())), FRAMES, BOXES)
    with av.open(Pipe(output.getvalue())) as container:
        assert (output_format or "mpegts").replace("mkv", "matroska") in container.format.name
        video_start, audio_start = (s.start_time * s.time_base for s in container.streams)
    assert abs(video_start - audio_start) < 0.04


@pytest.mark.parametrize("output_format", ["avi", "ivf"])
def test_piped_output_with_an_unknown_length_can_be_read(output_format, detector):
    output = io.BytesIO()
    fuseface.blur_file(write_clip(Path("in.mkv"), FRAMES[:2]), output, format=output_format)
    assert len(list(fuseface.detect_video(output, detector))) == 2


def test_stream_scales_a_larger_frame_down_because_it_cannot_restart(caplog):
    path = write_clip(Path("in.ts"), [FRAMES[0][::2, ::2]] * 2 + FRAMES[:2])
    fuseface.blur_file(Pipe(path.read_bytes()), "piped.mp4")
    fuseface.blur_file(io.BytesIO(path.read_bytes()), "seekable.mp4")
    assert [frame.shape for frame in read_frames("piped.mp4")] == [(120, 160, 3)] * 4
    assert [frame.shape for frame in read_frames("seekable.mp4")] == [(240, 320, 3)] * 4
    assert caplog.text.count("scaled down") == 1


def test_closed_output_pipe_is_an_output_error():
    class BrokenPipe:
        def write(self, data):
            raise BrokenPipeError(32, "Broken pipe")

    with pytest.raises(fuseface.OutputError, match="the output stream: Broken pipe"):
        fuseface.blur_file(write_clip(Path("in.mkv"), FRAMES), BrokenPipe())


def test_file_object_cannot_name_another_file(detector):
    write_clip(Path("private.ts"), FRAMES)
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nprivate.ts\n#EXT-X-ENDLIST\n"
    for content in (playlist, "ffconcat version 1.0\nfile private.ts\n"):
        for live in (False, True):
            with pytest.raises(fuseface.MediaError, match="never followed"):
                list(fuseface.detect_video(Pipe(content.encode()), detector, live=live))


def test_callers_pixel_limit_applies_to_a_video():
    path = write_clip(Path("in.mkv"), FRAMES[:1])
    assert len(fuseface.blur_file(path, "out.mkv", max_pixels=320 * 240)) == 1
    with pytest.raises(fuseface.MediaError, match="320×240 frames are over the limit of 76,799"):
        fuseface.blur_file(path, "other.mkv", max_pixels=320 * 240 - 1)


def write_timecode_clip(path):
    """Write 4 s in which frame N has the gray level 2 N, and a beep starts at each N.5 s."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, width=32, height=32)
        audio = container.add_stream("pcm_s16le", 48000, layout="mono")
        for index in range(100):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 2 * index, np.uint8))
            frame.pts = index
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        for start in range(0, 192_000, 24_000):
            beep = np.sin(np.arange(24_000, dtype=np.float32) / 5) * (start % 48_000 > 0) / 2
            samples = av.AudioFrame.from_ndarray(beep[None], "fltp", "mono")
            samples.sample_rate, samples.pts = 48000, start
            container.mux(audio.encode(samples))
    return path


@pytest.mark.parametrize(
    ("start", "end", "indices"),
    [(1.2, "0:01.8", range(30, 45)), (3.41, None, range(86, 100)), (None, 0.6, range(15))],
)
def test_trimmed_output_has_exactly_the_range_of_video_and_audio(start, end, indices):
    path = write_timecode_clip(Path("in.mov"))
    results = fuseface.blur_file(path, "out.mp4", start=start, end=end)
    assert [result.frame for result in results] == list(indices)
    levels = [frame.mean() / 2 for frame in read_frames("out.mp4")]
    np.testing.assert_allclose(levels, indices, atol=1)
    assert [time * 25 for time in read_timestamps("out.mp4")] == list(range(len(indices)))
    with av.open("out.mp4") as container:
        stream = container.streams.audio[0]
        assert float(stream.duration * stream.time_base) == pytest.approx(
            len(indices) / 25, abs=2e-3
        )
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(stream)])
    beep_time = indices[0] / 25 + np.argmax(samples > 0.3) / 48_000
    assert beep_time % 1 == pytest.approx(0.5, abs=2e-3)


def test_gap_that_spans_the_start_is_filled():
    frames = make_panning_frames(14, step=1)[0]
    for index in range(2, 14):
        frames[index] = frames[index].copy()
        frames[index][50:190, 160:280] = 128
    path = write_clip(Path("in.mkv"), frames + make_panning_frames(16, step=1)[0][14:])
    (result,) = fuseface.blur_file(path, "out.mkv", start=0.28, end=0.32)
    assert (result.frame, len(result.faces)) == (7, 1)


def test_range_without_a_frame_is_an_error():
    with pytest.raises(fuseface.MediaError, match="no frame between `start` and `end`"):
        fuseface.blur_file(write_clip(Path("in.mkv"), FRAMES), "out.mkv", start=5)
    assert [path.name for path in Path().iterdir()] == ["in.mkv"]


def test_times_are_parsed_or_rejected():
    assert TimeRange.from_options("1:02.5", "1:00:03") == TimeRange(62.5, 3603)
    assert TimeRange.from_options(".5", "90") == TimeRange(0.5, 90)
    for start, end in [("1:75", None), ("-1", None), (-1, None), (None, "nan"), (2, 2), (None, 0)]:
        with pytest.raises(UsageError, match=r"expected `(start|end)`"):
            TimeRange.from_options(start, end)
