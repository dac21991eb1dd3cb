"""Running a job over many files, on threads or on Ray. One file's failure does not stop it."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

import fuseface
from fuseface.batch.face_source import DetectorOptions, FaceSource, ResultFileSource
from fuseface.batch.fingerprints import fingerprint_file
from fuseface.batch.inputs import InputFile, Inputs, StreamInputs
from fuseface.batch.jobs import BlurJob, CropJob, DetectJob, Job
from fuseface.batch.staging import create_run_id
from fuseface.batch.stream_input import open_stream_input
from fuseface.batch.worker import FileOutcome, process_file
from fuseface.detection.detector import Detector, get_pipeline_type
from fuseface.detection.model_file import resolve_model_path
from fuseface.errors import OutputError, UsageError
from fuseface.media.file_objects import FileObject
from fuseface.parallel import map_ordered
from fuseface.result import Result

if TYPE_CHECKING:
    from fuseface.batch.destination import Destination
    from fuseface.batch.recorder import InputRecorder

type _Source = str | os.PathLike[str] | FileObject
type _Events = Iterable[Result | FileOutcome]

_logger = logging.getLogger(__name__)


def detect_files(
    paths: _Source | Iterable[_Source],
    detector: Detector | None = None,
    *,
    workers: int | None = None,
) -> Iterator[Result]:
    """Yield a result for each image and each video frame, in order and in constant memory.

    A file that fails yields a result with an `error`. Skipped files and notices are logged.

    Args:
        paths: Files, directories to walk recursively, and binary file objects.
        detector: By default the `fast` model. One with `threads=1` has the highest throughput.
        workers: The number of threads that decode and detect, from 1. By default one per core.
    """
    sources = [paths] if isinstance(paths, str | os.PathLike | FileObject) else paths
    face_source = FaceSource(detector or Detector(threads=1), workers)
    return _iter_detections(sources, face_source)


def _iter_detections(sources: Iterable[Any], face_source: FaceSource) -> Iterator[Result]:
    for is_file_object, group in groupby(sources, lambda source: isinstance(source, FileObject)):
        for inputs in _iter_stream_inputs(group) if is_file_object else [Inputs(group)]:
            runner = BatchRunner(DetectJob(), inputs, workers=face_source.workers)
            yield from runner.process_inputs(face_source, ResultSink())


def _iter_stream_inputs(files: Iterable[Any]) -> Iterator[Inputs]:
    for file in files:
        with open_stream_input(file) as input_file:
            yield StreamInputs(input_file, file)


class RunObserver:
    """Receives the events of a run, on the thread that consumes its results."""

    def on_result(self, result: Result, is_resumed: bool) -> None:
        """Handle a result, which was read from the manifest if `is_resumed`."""

    def on_notice(self, name: str, message: str) -> None:
        _logger.warning("%s: %s", name, message)

    def on_skip(self, name: str, reason: str) -> None:
        _logger.info("%s: skipped: %s", name, reason)

    def on_copy(self, name: str) -> None:
        """Handle a text file that was copied, or whose copy is up to date."""


class ResultSink:
    """Checks and writes each input's part of a result format. `OutputError` fails that input."""

    def validate_input(self, input_file: InputFile) -> None:
        """Check an input before it is processed."""

    def write_result(self, input_file: InputFile, result: Result) -> None:
        """Handle the last result of an input that succeeded."""


class _WorkItem(NamedTuple):
    input_file: InputFile
    is_resumed: bool = False


@dataclass
class BatchRunner:
    """One run of `job`. As a context manager, it holds the locks of the run's destinations."""

    job: Job
    inputs: Inputs
    detector_options: DetectorOptions = field(default_factory=DetectorOptions)
    result_file: ResultFileSource | None = None
    resume: bool = False
    """Reuse the outputs of this job that are up to date, and replace its others."""
    overwrite: bool = False
    """Replace any existing output that is not an input."""
    workers: int | None = None
    ray_address: str | None = None
    observer: RunObserver = field(default_factory=RunObserver)
    output_stream: IO[bytes] | None = None
    """Receives the output of the only input, instead of the job's destination."""
    detector: Detector | None = None
    """The detector of `detector_options`, if the caller has loaded it."""

    def __post_init__(self) -> None:
        self._run_id = create_run_id()
        self._exit_stack = ExitStack()
        self._destinations: dict[Path, Destination] = {}
        self._has_failure = False

    @cached_property
    def is_one_image(self) -> bool:
        return self.inputs.is_single_file and not next(iter(self.inputs)).is_video

    def __enter__(self) -> Self:
        options = self.detector_options
        if self.is_one_image or get_pipeline_type(options.scan).is_sequential:
            self.detector_options = options = replace(options, threads=self.workers)
        # An invalid model fails here, before any destination is opened.
        detector = self.detector or options.load_detector()
        self._face_source = FaceSource(
            detector, self.workers, self.result_file, options.video_threshold
        )
        match self.job:
            case _ if self.output_stream is not None:
                pass
            case BlurJob(output=path, to_file=to_file, masks=masks):
                destination = self.open_destination(path, not to_file, exclude_from_inputs=True)
                if masks:
                    self.open_destination(masks, is_directory=True, exclude_from_inputs=True)
                    destination.mask_directory = masks
                    self.inputs.exclude_outputs(masks, destination.is_recorded)
            case CropJob(output_directory=path) | DetectJob(draw_directory=Path() as path):
                self.open_destination(path, is_directory=True, exclude_from_inputs=True)
        return self

    def __exit__(self, *exception_info: Any) -> None:
        if exception_info[0] is None and not self._has_failure:
            for destination in self._destinations.values():
                destination.mark_job_finished()
        self._exit_stack.__exit__(*exception_info)

    def open_destination(
        self, path: Path, is_directory: bool, exclude_from_inputs: bool = False
    ) -> Destination:
        """Lock an output file or directory. The first one also stores the inputs' records.

        Args:
            path: An absolute path.
            is_directory: Whether `path` is a directory of outputs, or one file.
            exclude_from_inputs: Whether the directory receives images or videos.
        """
        # Results that go to a stream need neither SQLite nor a state directory.
        from fuseface.batch.destination import RunContext, open_destination

        if is_directory and path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file; expected an output directory")
        if exclude_from_inputs and self.inputs.is_input_directory(path):
            raise UsageError(f"{path} is an input directory; choose another for the output")
        if destination := self._destinations.get(path.resolve()):
            return destination
        model_path = Path(resolve_model_path(self.detector_options.model))
        read_only_paths = [model_path, *([self.result_file.path] if self.result_file else [])]
        read_only_paths += self.job.list_input_paths() if isinstance(self.job, BlurJob) else []
        context = RunContext(
            self._run_id,
            self.inputs,
            self._job_options,
            read_only_paths,
            self.resume,
            self.overwrite,
        )
        destination = self._exit_stack.enter_context(open_destination(path, is_directory, context))
        self._destinations[path.resolve()] = destination
        if is_directory and exclude_from_inputs:
            self.inputs.exclude_outputs(path, destination.is_recorded)
        return destination

    def iter_results(self, sink: ResultSink | None = None) -> Iterator[Result]:
        """Run the job, after every destination is open. Resumed inputs yield their results too."""
        results = self.process_inputs(self._face_source, sink or ResultSink())
        return self._exit_stack.enter_context(closing(results))

    def process_inputs(self, face_source: FaceSource, sink: ResultSink) -> Generator[Result]:
        work_items = (
            self._plan_work(input_file, sink)
            for input_file in self.inputs.walk(self.observer.on_skip)
        )
        with closing(self._map_work(work_items, face_source)) as started_items:
            for (input_file, is_resumed), events in started_items:
                if recorder := self.recorder:
                    events = (
                        recorder.replay(input_file)
                        if is_resumed
                        else recorder.record(input_file, events)
                    )
                for event in events:
                    if isinstance(event, FileOutcome):
                        event = self._finish_input(input_file, event, sink)
                    self.report_result(event, is_resumed)
                    yield event

    def report_result(self, result: Result, is_resumed: bool = False) -> None:
        self._has_failure |= result.error is not None
        self.observer.on_result(result, is_resumed)

    @cached_property
    def recorder(self) -> InputRecorder | None:
        """None if the run has no destination."""
        if not self._destinations:
            return None
        from fuseface.batch.recorder import InputRecorder

        return InputRecorder(next(iter(self._destinations.values())), self.job, self.result_file)

    @cached_property
    def _job_options(self) -> dict[str, Any]:
        options = self.job.get_options() | {"version": fuseface.__version__}
        if self.result_file:
            return options | {"faces": os.path.realpath(self.result_file.path)}
        detector_options = self.detector_options
        names = "threshold", "video_threshold", "min_face", "scan"
        return options | {
            "faces": None,
            "model": fingerprint_file(Path(resolve_model_path(detector_options.model))),
            **{name: getattr(detector_options, name) for name in names},
        }

    def _finish_input(
        self, input_file: InputFile, outcome: FileOutcome, sink: ResultSink
    ) -> Result:
        for notice in outcome.notices:
            self.observer.on_notice(input_file.name, notice)
        if outcome.last_result.error is None:
            try:
                sink.write_result(input_file, outcome.last_result)
            except OutputError as error:
                return Result(input_file.name, error=str(error))
        return outcome.last_result

    def _plan_work(self, input_file: InputFile, sink: ResultSink) -> _WorkItem:
        if input_file.error:
            return _WorkItem(input_file)
        try:
            sink.validate_input(input_file)
            if recorder := self.recorder:
                if self.resume and recorder.is_up_to_date(input_file):
                    return _WorkItem(input_file, is_resumed=True)
                recorder.check_writable(input_file)
        except OutputError as error:
            input_file = input_file._replace(error=str(error))
        return _WorkItem(input_file)

    def _map_work(
        self, work_items: Iterable[_WorkItem], face_source: FaceSource
    ) -> Generator[tuple[_WorkItem, _Events]]:
        if self.ray_address:
            from fuseface.batch.ray_backend import map_on_ray

            function = partial(
                _process_remotely, self.job, self.detector_options, self.result_file, self._run_id
            )
            return map_on_ray(function, work_items, self.ray_address)
        function = partial(
            _start_work, self.job, face_source, self._run_id, output_stream=self.output_stream
        )
        return map_ordered(function, work_items, self.workers)


def _start_work(
    job: Job,
    face_source: FaceSource,
    run_id: str,
    item: _WorkItem,
    output_stream: IO[bytes] | None = None,
) -> tuple[_WorkItem, _Events]:
    if item.is_resumed:
        return item, ()
    events = process_file(job, item.input_file, face_source, run_id, output_stream)
    # A video stays lazy: it streams when its turn comes, and uses all the workers.
    return item, events if item.input_file.is_video else list(events)


_load_cached_detector = lru_cache(maxsize=1)(DetectorOptions.load_detector)


def _process_remotely(
    job: Job,
    options: DetectorOptions,
    result_file: ResultFileSource | None,
    run_id: str,
    item: _WorkItem,
) -> tuple[_WorkItem, _Events]:
    detector = _load_cached_detector(options)
    face_source = FaceSource(detector, 1, result_file, options.video_threshold)
    return item, list(_start_work(job, face_source, run_id, item)[1])
