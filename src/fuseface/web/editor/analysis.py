"""Background work: input discovery, detection, and then the candidates that rank each file.

Images and videos have separate threads, so that a long video delays no image. The file that the
page shows is processed first.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice

from fuseface.batch.face_source import FaceSource
from fuseface.batch.fingerprints import fingerprint_file
from fuseface.batch.jobs import DetectJob
from fuseface.batch.staging import create_run_id
from fuseface.batch.worker import FileOutcome, process_file
from fuseface.detection.detector import Detector
from fuseface.errors import FusefaceError, MediaError, format_error
from fuseface.media.time_range import TimeRange
from fuseface.media.video_reader import open_video
from fuseface.media.video_source import VideoSource
from fuseface.parallel import get_core_count
from fuseface.result import Result
from fuseface.tracking.video import track_faces
from fuseface.web.editor.catalog import FileState, ReviewFile
from fuseface.web.editor.edits import FIRST_MANUAL_ID, FrameRecord
from fuseface.web.editor.frame_reader import FrameReader
from fuseface.web.editor.ranking import CANDIDATE_MODEL, CANDIDATE_THRESHOLD, compute_risk
from fuseface.web.editor.result_file import make_records
from fuseface.web.editor.session import ReviewSession, format_faces, parse_faces

VIDEO_SAMPLING_SECONDS = 1.0
"""The interval between the frames of a video that are searched for candidates."""
PUBLISH_INTERVAL_SECONDS = 0.5
"""How often a video's new frames are stored."""
SAVE_INTERVAL_SECONDS = 5.0
"""How often new detections are written to the result file. Edits are written at once."""
MAX_SAVE_TIME_FRACTION = 0.005
"""A large result file is rewritten less often, so that it takes at most this fraction of time."""
MAX_SUSPENDED_VIDEO_COUNT = 2
"""Each video whose detection is suspended for another holds about a second of frames."""
BACKGROUND_NICENESS = 4
"""A higher value starves detection when other programs are busy."""

type _Task = Generator[None]
"""Yields wherever it may be suspended or cancelled."""


class Analyzer:
    def __init__(self, session: ReviewSession) -> None:
        self._session, self._catalog, self._store = session, session.catalog, session.store
        options = session.options
        video_threshold = options.detector_options.video_threshold
        self._face_source = FaceSource(options.detector, options.workers, None, video_threshold)
        # By `is_video`, so that an image does not wake the video thread to scan every file.
        self._conditions = {False: threading.Condition(), True: threading.Condition()}
        self._stop_event = threading.Event()
        self._focused_file: ReviewFile | None = None
        self._claimed_files: set[ReviewFile] = set()
        self._threads: list[threading.Thread] = []
        self._has_unsaved_frames = True  # A killed process may have left some.
        self.is_discovering = True
        self.error: str | None = None
        """A failure that is not one file's, such as a result file that cannot be written."""

    def start(self) -> None:
        """Start the threads. Raise if the output directory is invalid or locked."""
        opened: Future[None] = Future()
        self._start_thread(lambda: self._discover_files(opened))
        opened.result()
        for _ in range(self._session.options.workers or get_core_count()):
            self._start_thread(self._process_images)
        self._start_thread(self._process_videos)
        self._start_thread(self._save_periodically)

    def stop(self) -> None:
        self._stop_event.set()
        for is_video in self._conditions:
            self._notify_threads(is_video)
        for thread in self._threads:
            thread.join()

    def focus_file(self, file: ReviewFile) -> None:
        self._focused_file = file

    def is_detection_finished(self) -> bool:
        files = self._catalog.list_files()
        return not self.is_discovering and all(file.is_ready or file.error for file in files)

    def detect_candidates(
        self, file: ReviewFile, frame_index: int, frame_reader: FrameReader
    ) -> None:
        """Run the second detector on one frame, unless its candidates are stored."""
        record, _, candidates = self._session.get_frame(file, frame_index)
        if candidates is None:
            frame = frame_reader.read_frame(file.input_file, frame_index, record.get("time"))
            faces = frame.detect_faces(self._candidate_detector)
            self._store.set_candidates(file.id, frame_index, format_faces(faces))
        self._session.update_counts(file, [frame_index])

    @cached_property
    def _candidate_detector(self) -> Detector:
        options = self._session.options.detector_options
        return Detector(
            CANDIDATE_MODEL,
            CANDIDATE_THRESHOLD,
            min_face=options.min_face,
            threads=1,
            device=options.device,
        )

    def _start_thread(self, function: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=function, daemon=True))
        self._threads[-1].start()

    def _notify_threads(self, is_video: bool) -> None:
        with self._conditions[is_video]:
            self._conditions[is_video].notify_all()

    def _discover_files(self, opened: Future[None]) -> None:
        try:
            # The runner excludes earlier exports from the inputs, as it will during Export.
            with self._session.options.create_runner() as runner:
                opened.set_result(None)
                for input_file in runner.inputs:
                    if self._stop_event.is_set():
                        break
                    self._catalog.add_file(input_file)
                    self._notify_threads(input_file.is_video)
        except Exception as error:
            self.error = format_error(error)
            if not opened.done():
                opened.set_exception(error)
        finally:
            self.is_discovering = False

    def _process_images(self) -> None:
        _lower_thread_priority()
        while file := self._wait_for_file(is_video=False):
            with closing(self._create_task(file)) as task:
                for _ in task:
                    if self._stop_event.is_set():
                        break
            self._claimed_files.remove(file)
            self._notify_threads(is_video=False)

    def _process_videos(self) -> None:
        _lower_thread_priority()
        tasks: dict[ReviewFile, _Task] = {}
        while file := self._wait_for_file(is_video=True):
            if file not in tasks and len(tasks) > MAX_SUSPENDED_VIDEO_COUNT:
                file = next(iter(tasks))
            if file not in tasks:
                tasks[file] = self._create_task(file)
            try:
                next(tasks[file])
            except StopIteration:
                del tasks[file]
        for task in tasks.values():
            task.close()

    def _wait_for_file(self, is_video: bool) -> ReviewFile | None:
        """Return the most urgent file that needs work, or None on stopping. An image is claimed."""

        def needs_work(file: ReviewFile) -> bool:
            return (
                not (file.error or (file.is_ready and file.state.risk is not None))
                and file.input_file.is_video == is_video
                and file not in self._claimed_files
            )

        with self._conditions[is_video]:
            while not self._stop_event.is_set():
                file = self._focused_file
                if not (file and needs_work(file)):
                    files = self._catalog.list_files()
                    undetected = (each for each in files if not each.is_ready and needs_work(each))
                    file = next(undetected, None) or next(filter(needs_work, files), None)
                if file:
                    if not is_video:
                        self._claimed_files.add(file)
                    return file
                self._conditions[is_video].wait()
        return None

    def _create_task(self, file: ReviewFile) -> _Task:
        """Run the file's next stage. A failure is confined to that file."""
        try:
            if not file.is_verified:
                self._verify_file(file)
            elif file.is_ready:
                yield from self._rank_file(file)
                return
            if not file.state.is_detected:
                yield from self._detect_faces(file)
        except Exception as error:
            file.error = format_error(error).removeprefix(f"{file.input_file.path}: ")
            with suppress(FusefaceError):
                self._catalog.update_file(file)

    def _verify_file(self, file: ReviewFile) -> None:
        """Discard the stored frames and edits if the file's content has changed."""
        status = file.input_file.path.stat()
        signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        first_frame = self._store.get_frame(file.id, 0)
        if first_frame and signature != file.state.signature:
            fingerprint = first_frame.record.get("fingerprint")
            if fingerprint and fingerprint != fingerprint_file(file.input_file.path):
                self._store.clear_file(file.id)
                file.state, first_frame = FileState(), None
        file.state.signature = signature
        if first_frame:
            last_frame = self._store.get_frame(file.id, self._store.count_frames(file.id) - 1)
            assert last_frame
            is_detected = "frame_count" in last_frame.record or not file.input_file.is_video
            if not (is_detected and file.state.is_detected):
                file.state.is_detected = is_detected
                self._session.update_counts(file)
        file.is_verified = True
        self._catalog.update_file(file)

    def _detect_faces(self, file: ReviewFile) -> _Task:
        # An interrupted video continues with new track IDs, so that no edit reaches another face.
        stored_count = self._store.count_frames(file.id)
        id_offset = self._get_max_track_id(file) if stored_count else 0
        if file.input_file.is_video:
            with open_video(file.input_file.path) as video:
                file.expected_frame_count = round((video.duration or 0) * video.frame_rate) or None
                if not stored_count:
                    self._append_frames(file, self._detect_provisional_frame(file, video))
            yield
        start = stored_count if stored_count > 1 else 0  # A single frame may be provisional.
        records: list[FrameRecord] = []
        publish_time = 0.0
        with closing(self._iter_results(file)) as results:
            for record in make_records(results, id_offset):
                if record.get("frame", start) >= start:
                    records.append(record)
                if "frame" in record and time.monotonic() >= publish_time:
                    self._append_frames(file, records)
                    records, publish_time = [], time.monotonic() + PUBLISH_INTERVAL_SECONDS
                    yield
        with self._store.open_transaction():
            file.state.is_detected = True
            self._append_frames(file, records)

    def _detect_provisional_frame(self, file: ReviewFile, video: VideoSource) -> list[FrameRecord]:
        """Track the first frame without lookahead, which can only add faces to it."""
        video.live_delay, detector = 0, self._face_source.get_video_detector()
        with closing(track_faces(video, detector, 1, TimeRange())) as frames:
            results = [
                Result(file.input_file.name, *frame.size, faces, frame.index, frame.time)
                for frame, faces in islice(frames, 1)
            ]
        return list(make_records(results))

    def _get_max_track_id(self, file: ReviewFile) -> int:
        edited_ids = (i for edit in self._store.list_edits(file.id) for i in edit.face_ids)
        face_ids = [0, *self._store.get_tracks(file.id), *edited_ids]
        return max(face_id for face_id in face_ids if face_id < FIRST_MANUAL_ID)

    def _iter_results(self, file: ReviewFile) -> Generator[Result]:
        for event in process_file(DetectJob(), file.input_file, self._face_source, create_run_id()):
            result = event.last_result if isinstance(event, FileOutcome) else event
            if result.error is not None:
                raise MediaError(result.error)
            yield result

    def _append_frames(self, file: ReviewFile, records: list[FrameRecord]) -> None:
        with self._store.open_transaction():
            self._store.append_frames(file.id, records)
            self._session.update_counts(file)
        self._has_unsaved_frames = True

    def _rank_file(self, file: ReviewFile) -> _Task:
        risk = 0.0
        with closing(FrameReader(byte_limit=0)) as frame_reader:
            for index in self._iter_sampled_frames(file):
                self.detect_candidates(file, index, frame_reader)
                record, detected_faces, candidates = self._session.get_frame(file, index)
                faces = parse_faces(detected_faces), parse_faces(candidates or [])
                risk += compute_risk(*faces, record["width"], record["height"])
                yield
        self._catalog.update_file(file, risk=risk)

    def _iter_sampled_frames(self, file: ReviewFile) -> Iterator[int]:
        frame_count, step = file.state.frame_count, 1
        if file.input_file.is_video:
            first, last = (self._session.get_frame(file, i).record for i in (0, frame_count - 1))
            frame_rate = frame_count / max(last["time"] - first["time"], 1e-3)
            step = max(round(VIDEO_SAMPLING_SECONDS * frame_rate), 1)
        return islice(range(frame_count), 0, None, step)

    def _save_periodically(self) -> None:
        next_save_time = 0.0
        while not self._stop_event.wait(SAVE_INTERVAL_SECONDS):
            start_time = time.monotonic()
            is_due = start_time >= next_save_time or self.is_detection_finished()
            if self._has_unsaved_frames and is_due:
                self._has_unsaved_frames = False
                try:
                    self._session.save_results()
                    self.error = None
                except FusefaceError as error:
                    self.error, self._has_unsaved_frames = str(error), True
                duration = time.monotonic() - start_time
                next_save_time = start_time + duration / MAX_SAVE_TIME_FRACTION


def _lower_thread_priority() -> None:
    """Let requests preempt detection. Only Linux sets a priority per thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(BACKGROUND_NICENESS)
