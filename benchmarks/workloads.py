"""Workloads that are measured as whole processes. Each imports only what it needs."""

from pathlib import Path


def detect_once(detector_path: str, array_path: str, threads: str) -> None:
    """Run a pickled `BenchmarkedDetector` on one `.npy` image."""
    import pickle

    import numpy as np

    pickle.loads(Path(detector_path).read_bytes()).build(int(threads))(np.load(array_path))


def run_yunet(directory: str, weights_path: str, max_side: str) -> None:
    """Run the loop that a user of YuNet writes. A `max_side` of 0 keeps each image's size."""
    import cv2

    from benchmarks.baselines import YUNET_THRESHOLD, YuNetOpenCV

    detect = YuNetOpenCV(Path(weights_path), YUNET_THRESHOLD, cv2.getNumThreads(), int(max_side))
    for path in sorted(Path(directory).rglob("*.jpg")):
        print(path, detect(cv2.imread(str(path))).boxes.tolist())


def transcode_video(source: str, destination: str) -> None:
    """Decode and encode, with the encoder options that `blur` uses."""
    import av

    from fuseface.media.video_formats import ENCODER_OPTIONS

    with av.open(source) as demuxer, av.open(destination, "w") as muxer:
        decoder = demuxer.streams.video[0]
        encoder = muxer.add_stream("libx264", decoder.average_rate, ENCODER_OPTIONS["libx264"])
        encoder.cctx.width, encoder.cctx.height = decoder.cctx.width, decoder.cctx.height
        decoder.cctx.thread_type = encoder.cctx.thread_type = "AUTO"
        for frame in demuxer.decode(decoder):
            frame.pict_type = av.video.frame.PictureType.NONE
            muxer.mux(encoder.encode(frame))
        muxer.mux(encoder.encode(None))


def detect_random_sizes(count: str) -> None:
    """Run one detector on `count` images of random sizes, on two threads."""
    import numpy as np

    from fuseface import Detector, read_image
    from fuseface.parallel import map_ordered

    image = np.tile(read_image(Path(__file__).parent.parent / "examples/astronaut.jpg"), (2, 2, 1))
    sizes = np.random.default_rng(0).integers(32, 700, (int(count), 2))
    for _ in map_ordered(Detector(threads=1).detect, (image[:h, :w] for h, w in sizes), 2):
        pass


def detect_array(array_path: str, min_face: str) -> None:
    import numpy as np

    from fuseface import detect

    detect(np.load(array_path), min_face=float(min_face))
