"""Generating small videos from still images, processing them, and decoding the outputs."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from support import PORTRAIT_FACE, measure_sharpness, read_portrait

from fuseface.batch.face_source import FaceSource
from fuseface.batch.file_task import FileTask
from fuseface.batch.inputs import InputFile
from fuseface.batch.jobs import BlurJob
from fuseface.batch.video_jobs import process_video

VIDEOS = Path(__file__).parent / "videos"
"""Clips of the example portrait with properties that PyAV cannot write."""
_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
    "libvpx": {"deadline": "realtime", "auto-alt-ref": "0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
}


def make_panning_frames(count, step=3):
    """Return 320×240 frames that pan over the portrait, and the face's box in each."""
    image = read_portrait()
    offsets = [index * step for index in range(count)]
    frames = [image[:240, offset : offset + 320] for offset in offsets]
    return frames, [PORTRAIT_FACE - (offset, 0, offset, 0) for offset in offsets]


def write_clip(
    path,
    frames,
    *,
    codec="libx264",
    pixel_format="yuv420p",
    muxer=None,
    timestamps=None,
    audio_codec=None,
    field_order=None,
    options=(),
    configure_stream=None,
    bitstream_filter="null",
    **encoder_attributes,
):
    """Encode RGB or RGBA `frames` at 25 fps, or at `timestamps` in milliseconds.

    A change of frame size starts a new encoder. `field_order` is "tff" or "bff".
    """
    time_base = Fraction(1, 1000 if timestamps else 25)
    options = _ENCODER_OPTIONS.get(codec, {}) | dict(options)
    if field_order:
        options["flags"] = "+ildct"

    def configure_encoder(encoder, pixels):
        encoder.height, encoder.width, encoder.pix_fmt = *pixels.shape[:2], pixel_format
        encoder.time_base, encoder.framerate, encoder.bit_rate = time_base, 25, 3_000_000
        encoder.options = dict(options)
        for name, value in encoder_attributes.items():
            setattr(encoder, name, value)
        return encoder

    with av.open(path, "w", muxer, container_options=_get_muxer_options(path)) as container:
        container.metadata.update(location="+48.8577+002.2950/", title="a secret")
        stream = container.add_stream(codec, 25)
        if configure_stream:
            configure_stream(stream)
        encoder, packets = configure_encoder(stream.cctx, frames[0]), []
        audio_stream = audio_codec and container.add_stream(
            audio_codec, 48000, layout="stereo", bit_rate=128_000
        )
        for index, pixels in enumerate(frames):
            if pixels.shape[:2] != (encoder.height, encoder.width):
                packets += encoder.encode(None)
                encoder = configure_encoder(av.CodecContext.create(codec, "w"), pixels)
            input_format = "rgba" if pixels.shape[2] == 4 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), input_format)
            frame.pts, frame.time_base = timestamps[index] if timestamps else index, time_base
            packets += encoder.encode(_set_field_order(frame, field_order))
        packets += encoder.encode(None)
        if bitstream_filter != "null":
            context = BitStreamFilterContext(bitstream_filter, encoder.codec)
            packets = [output for packet in packets for output in context.filter(packet)]
        for packet in packets:
            packet.stream, packet.time_base = stream, time_base
        if audio_stream:
            tone = np.sin(np.arange(1920 * len(frames), dtype=np.float32) / 20) / 2
            samples = av.AudioFrame.from_ndarray(np.stack([tone, tone]), "fltp", "stereo")
            samples.sample_rate, samples.pts = 48000, 0
            packets += audio_stream.encode(samples) + audio_stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return path


def _get_muxer_options(path):
    return {"strict": "unofficial"} if Path(path).suffix in (".mp4", ".mov") else {}


def _set_field_order(frame, field_order):
    if not field_order:
        return frame
    frame, graph = frame.reformat(format="yuv444p"), av.filter.Graph()
    nodes = graph.add_buffer(frame), graph.add("setfield", field_order), graph.add("buffersink")
    graph.link_nodes(*nodes).configure()
    graph.vpush(frame)
    return graph.vpull()


def weave_fields(frames, field_order):
    """Interleave the rows of each pair of frames."""
    first_row = int(field_order == "bff")
    woven = [frame.copy() for frame in frames[1::2]]
    for frame, first_field in zip(woven, frames[::2], strict=True):
        frame[first_row::2] = first_field[first_row::2]
    return woven


def remux_clips(path, *sources, skipped_packet_count=0, default_index=0, **container_options):
    """Copy the streams of every source into one file, without the first video packets."""
    inputs = [av.open(source) for source in sources]
    with av.open(path, "w", container_options=container_options) as container:
        packets = []
        for source in [stream for input_container in inputs for stream in input_container.streams]:
            stream = container.add_stream_from_template(source, opaque=True)
            stream.disposition = int(stream.index == default_index)
            with av.open(source.container.name) as reopened:
                copies = [packet for packet in reopened.demux(source.index) if packet.size]
            for packet in copies[skipped_packet_count * (source.type == "video") :]:
                packet.stream = stream
                packets.append(packet)
        container.mux(packets)
    for input_container in inputs:
        input_container.close()
    return path


def run_job(job, path, detector):
    """Process one video and commit its outputs. Return its results and notices."""
    task = FileTask(InputFile(str(path), path, Path(path.name)), FaceSource(detector, 1))
    results = list(process_video(job, task))
    for output_path, temporary_path in task.staged_outputs.items():
        temporary_path.replace(output_path)
    return results, task.notices


def blur_clip(path, output_path, detector, **options):
    """Blur `path` into `output_path`, and return the notices."""
    return run_job(BlurJob(output_path, to_file=True, **options), path, detector)[1]


def assert_redacted(actual_frames, expected_frames, boxes):
    """Each frame must equal the expected one, except that its face is blurred."""
    for actual, expected, box in zip(actual_frames, expected_frames, boxes, strict=True):
        assert actual.shape == expected.shape
        assert measure_sharpness(actual, box) < measure_sharpness(expected, box) / 3
        luma_errors = np.abs((actual - expected.astype(float)) @ (0.3, 0.59, 0.11))
        assert np.median(luma_errors) < 5


def read_frames(path):
    """Decode a video that must look the same in every player: no display property applies."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        assert stream.sample_aspect_ratio in (0, 1)
        assert not {"display_matrix", "frame_cropping"} & set(stream.cctx.coded_side_data)
        frames = list(container.decode(stream))
    assert not any(f.interlaced_frame or "DISPLAYMATRIX" in f.side_data for f in frames)
    return [frame.to_ndarray(format="rgb24") for frame in frames]


def read_timestamps(path):
    with av.open(path) as container:
        return [frame.pts * frame.time_base for frame in container.decode(video=0)]


def read_audio_packets(path):
    with av.open(path) as container:
        packets = container.demux(audio=0) if container.streams.audio else ()
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in packets if packet.size]


def measure_audio(path):
    """Return the duration in seconds and the peak amplitude of the first audio stream."""
    resampler, chunks = av.AudioResampler("fltp", rate=8000), []
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            chunks += [output.to_ndarray()[0] for output in resampler.resample(frame)]
    samples = np.concatenate(chunks)
    return len(samples) / 8000, np.abs(samples).max()
