"""The frame loop: read a recording, run the pipeline and write the results."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..common.arrays import get_image_size
from ..common.errors import InputError
from ..common.files import wrap_write_errors
from ..io.progress import Progress
from ..io.recording import Frame, Recording
from ..io.writers.base import Writer, create_frame_filter
from ..io.writers.destination import Destination
from ..pipeline import Pipeline, Result
from ..water.model import Water

MAX_PENDING_WRITES = 2  # Maximum number of frames queued for the writer thread.


class FrameWarning(NamedTuple):
    """One key of `Result.problems`, aggregated over a recording."""

    text: str  # The most recent message.
    first_frame: str
    frame_count: int


@dataclass
class RunResult:
    frame_count: int = 0  # Frames read.
    written_count: int = 0
    expected_count: int = 0
    error: str = ""  # Why fewer frames were processed than the recording contains.
    interrupted: bool = False
    notes: dict[str, str] = field(default_factory=dict)  # As `Recording.warnings`.
    skipped: list[str] = field(default_factory=list)
    scale_source_counts: Counter[str] = field(default_factory=Counter)
    invalid_frame_counts: Counter[str] = field(default_factory=Counter)  # By `Result.blind` reason.
    water: Water | None = None  # The estimate at the last valid frame.
    path: Path | None = None  # Location of the output.
    warnings: dict[str, FrameWarning] = field(default_factory=dict)  # By subject.

    def add_warning(self, subject: str, warning: FrameWarning) -> None:
        if previous := self.warnings.get(subject):
            warning = FrameWarning(warning.text, previous.first_frame, previous.frame_count + warning.frame_count)
        self.warnings[subject] = warning

    def add_frame_warnings(self, frame_warnings: dict[str, str], frame_name: str) -> None:
        """Add `frame_warnings`, which is the `Result.problems` of the frame `frame_name`."""
        for subject, text in frame_warnings.items():
            self.add_warning(subject, FrameWarning(text, frame_name, 1))

    def merge_warnings(self, other: "RunResult", clip_name: str) -> None:
        """Add `other`'s warnings under subjects that include `clip_name`, which is empty for photographs."""
        for subject, warning in other.warnings.items():
            self.add_warning(f"{subject} ({clip_name})" if clip_name else subject, warning)


def iterate_frames(recording: Recording, run_result: RunResult, progress: Progress) -> Iterator[Frame]:
    """Yield frames until the end, an interrupt or a read error, and record counts and errors in `run_result`."""
    run_result.notes = recording.warnings
    run_result.skipped = recording.skipped
    try:
        for frame in recording.read_frames():
            yield frame
            run_result.frame_count += 1
            progress.bar.update()
            if progress.is_stopping:
                run_result.interrupted = not recording.is_live  # An interrupt is a live stream's normal end.
                run_result.error = "interrupted" if run_result.interrupted else ""
                break
    except InputError as error:
        run_result.error = str(error)
    finally:
        run_result.expected_count = max(recording.frame_count, run_result.frame_count)
    if recording.skipped and not run_result.error:
        run_result.error = f"{len(recording.skipped)} skipped, starting with {recording.skipped[0]}"


def note_assumed_intrinsics(frame: Frame, recording: Recording, field_of_view: float) -> None:
    """Add a warning to `recording` if `frame` has no calibration. `field_of_view` is in degrees."""
    if frame.camera is None:
        recording.warnings["no calibration"] = (
            f"assuming a field of view of {field_of_view:g} degrees; give one with --camera"
        )


def process_frame(pipeline: Pipeline, frame: Frame) -> Result:
    """Run `pipeline` on `frame` with its priors, calibration, depth, sensor measurements and mask."""
    return pipeline.process(
        frame.rgb,
        frame.priors,
        frame.camera,
        depth=frame.depth,
        sigma=frame.sigma,
        stamp=frame.stamp,
        priors_size=get_image_size(frame.rgb),
        measurements=frame.measurements,
        mask=frame.metadata.scene_mask,
        right=frame.right,
    )


def process_to_file(
    recording: Recording, pipeline: Pipeline, destination: Destination, progress: Progress
) -> RunResult:
    """Process `recording` into one video, bag or image at `destination`."""
    try:
        with wrap_write_errors(destination.path):
            run_result = process_recording(
                recording, pipeline, lambda: destination.open_writer(recording), destination.settings.every, progress
            )
            run_result.path = destination.commit(not run_result.error) if run_result.written_count else None
    except BaseException:
        destination.abort()
        raise
    return run_result


def process_recording(
    recording: Recording, pipeline: Pipeline, open_writer: Callable[[], Writer], every: str, progress: Progress
) -> RunResult:
    """Process `recording`, and write the frames that `every` selects.

    A writer thread stores each frame while the next is processed. `open_writer` is called at the first selected frame.
    """
    run_result = RunResult()
    is_selected = create_frame_filter(every)
    pending_writes = deque[Future[None]]()
    writer: Writer | None = None
    with ThreadPoolExecutor(1) as write_executor:
        try:
            for frame, result in _iterate_results(recording, pipeline, run_result, progress):
                if not is_selected(frame.stamp):
                    continue
                writer = writer or write_executor.submit(open_writer).result()
                pending_writes.append(write_executor.submit(writer.write_frame, frame, result))
                run_result.written_count += 1
                if len(pending_writes) > MAX_PENDING_WRITES:
                    pending_writes.popleft().result()
            while pending_writes:
                pending_writes.popleft().result()
        except BaseException:
            if writer:
                with suppress(Exception):
                    write_executor.submit(writer.close, False).result()
            raise
        if writer:
            write_executor.submit(writer.close, not run_result.error).result()
    return run_result


def _iterate_results(
    recording: Recording, pipeline: Pipeline, run_result: RunResult, progress: Progress
) -> Iterator[tuple[Frame, Result]]:
    """Yield each frame with its result.

    A rejected still image is skipped. Any other rejected frame stops the iteration and sets `run_result.error`.
    """
    for frame in iterate_frames(recording, run_result, progress):
        note_assumed_intrinsics(frame, recording, pipeline.settings.field_of_view)
        try:
            result = process_frame(pipeline, frame)
        except InputError as error:
            if frame.stamp is None and recording.frame_count > 1:
                recording.skipped.append(f"{frame.name}{frame.suffix}: {error}")
                continue
            run_result.error = f"at frame {frame.name}, {error}" if run_result.frame_count else str(error)
            return
        run_result.add_frame_warnings(result.problems, frame.name)
        run_result.scale_source_counts[result.scale_source] += 1
        if result.blind:
            run_result.invalid_frame_counts[result.blind] += 1
        else:
            run_result.water = result.water
        yield frame, result
