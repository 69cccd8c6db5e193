"""`uwdr evaluate`."""

import argparse
import shlex
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from ..batch.processing import RunResult, iterate_frames, note_assumed_intrinsics
from ..common.arrays import get_image_size
from ..common.errors import InputError
from ..common.file_types import check_directory_name
from ..common.files import check_replaceable
from ..common.options import build_config
from ..common.resources import get_version
from ..common.tables import format_table
from ..evaluation import methods
from ..evaluation.papers import PAPERS, PUBLISHED_DISCLAIMER
from ..evaluation.report import REPORT_FILE_PREFIXES, REPORT_PAGE_NAME, is_report_file, write_report
from ..evaluation.scoring import Evaluation, Protocol
from ..evaluation.summary import summarise_rows
from ..inputs.validation import validate_camera
from ..io.progress import show_progress
from ..io.recording import Recording
from ..settings import Settings
from .arguments import add_options
from .recordings import add_input_arguments, get_exit_status, open_input, parse_processing_options


def _parse_prior_count(text: str) -> int | None:
    if text != "all" and not text.isdigit():
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a non-negative integer or 'all'")
    return None if text == "all" else int(text)


def _parse_named_directory(text: str) -> tuple[str, Path]:
    name, _, directory = text.partition("=")
    return (name, Path(directory)) if directory else (Path(text).name, Path(text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("-o", "--out", type=Path, help="Output directory for the HTML, JSON and CSV reports.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing report.")
    parser.add_argument(
        "--paper", type=str.lower, choices=PAPERS, help="Use this paper's protocol and print its published results."
    )
    method_group = parser.add_argument_group("methods")
    method_group.add_argument(
        "--model",
        dest="models",
        nargs="*",
        metavar="MODEL",
        help="Models to run. Default: umdepth, or none for a bag that contains a live run's outputs.",
    )
    method_group.add_argument(
        "--prior-counts",
        nargs="+",
        type=_parse_prior_count,
        default=argparse.SUPPRESS,
        metavar="N",
        help="Evaluate with each of these numbers of priors. 'all' uses every prior.",
    )
    method_group.add_argument(
        "--baselines",
        nargs="+",
        type=str.lower,
        choices=methods.BASELINES,
        default=[],
        help="Baseline methods to evaluate.",
    )
    descriptions = {
        "depth": "Directories of precomputed depth maps.",
        "disparity": "Directories of precomputed relative inverse depth (MiDaS, Depth Anything). See --align-inverse.",
        "restored": "Directories of precomputed restored images.",
    }
    for file_content, description in descriptions.items():
        method_group.add_argument(
            f"--{file_content}-from",
            nargs="+",
            type=_parse_named_directory,
            default=[],
            metavar="NAME=DIRECTORY",
            help=description,
        )
    add_options(parser, Protocol, "protocol")
    add_options(parser, Settings, "depth and restoration", exclude=("model", "linear_output"))


def _build_methods(
    arguments: argparse.Namespace, recording: Recording, settings: Settings, protocol: Protocol
) -> list[methods.Method]:
    selected_methods = [methods.RECORDED] if recording.has_depth else []
    default_models = [] if recording.has_depth else [settings.model]
    for model in default_models if arguments.models is None else arguments.models:
        for count in arguments.prior_counts:
            uses_sensors = count is None and protocol.prior_source == "recording"
            selected_methods.append(
                methods.make_pipeline_method({**asdict(settings), "model": model}, count, uses_sensors)
            )
    for directories in (arguments.depth_from + arguments.disparity_from, arguments.restored_from):
        for name, count in Counter(name for name, _ in directories).items():
            if count > 1:
                raise InputError(f"{count} directories of predictions are named {name}: give each as NAME=DIRECTORY")
    for file_content in methods.FILE_READERS:
        for name, directory in getattr(arguments, f"{file_content}_from"):
            selected_methods.append(methods.make_directory_method(name, directory, file_content))
    for name in arguments.baselines:
        selected_methods += methods.make_baseline_methods(name, arguments.prior_counts)
    return [*selected_methods, methods.UNPROCESSED]


def _build_statements(evaluation: Evaluation, recording: Recording, run_result: RunResult) -> list[str]:
    """Return the conditions and caveats that are needed to interpret the scores."""
    priors_label = "Priors"
    if methods.RECORDED in evaluation.methods:
        priors_label = "Priors of 'recorded': whatever its live run used. Other methods' priors"
    statements = [f"{priors_label}: {evaluation.prior_statement}", f"Scale: {evaluation.protocol.scale_statement}."]
    if not evaluation.depth_rows:
        statements.append("Depth is not scored: no frame has both a prediction and true depth.")
    statements += [f"{subject}: {note}" for subject, note in recording.warnings.items()]
    statements += [f"skipped {reason}" for reason in recording.skipped]
    if run_result.error:
        statements.append(f"Incomplete: {run_result.error}")
    return statements


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.out:
        check_directory_name(arguments.out, "a directory for the report")
    output_directory = arguments.out or Path("out") / "evaluation" / arguments.input.resolve().stem
    paper = PAPERS.get(arguments.paper)
    arguments = argparse.Namespace(**{"prior_counts": [None]} | (paper.options if paper else {}) | vars(arguments))
    if arguments.disparity_from:  # Align all methods, so that their scores are comparable.
        arguments.align_inverse = True
    protocol = build_config(Protocol, vars(arguments))
    run_result = RunResult()
    recording, settings = open_input(arguments.input, parse_processing_options(arguments), scoring=True)
    with closing(recording), show_progress() as progress:
        check_replaceable(
            [output_directory / name for name in REPORT_FILE_PREFIXES],
            is_report_file,
            recording.inputs,
            arguments.overwrite,
        )
        evaluation = Evaluation(_build_methods(arguments, recording, settings, protocol), protocol)
        progress.add_to_total(recording.frame_count)
        for frame in iterate_frames(recording, run_result, progress):
            note_assumed_intrinsics(frame, recording, settings.field_of_view)
            evaluation.add_frame(
                frame, validate_camera(frame.camera, get_image_size(frame.rgb), settings.field_of_view)
            )
    if not run_result.frame_count:
        return get_exit_status(run_result)
    evaluation.validate_correlations()
    statements = _build_statements(evaluation, recording, run_result)
    statements.append(f"Made by version {get_version()} with: uwdr {shlex.join(arguments.command_line)}")
    # An incomplete report must not replace an existing one.
    if run_result.error and any((output_directory / name).exists() for name in REPORT_FILE_PREFIXES):
        output_directory = Path(tempfile.mkdtemp(prefix="partial-", dir=output_directory))
    write_report(output_directory, str(arguments.input), evaluation, statements, paper)
    for rows in filter(None, (evaluation.depth_rows, evaluation.colour_rows)):
        print(format_table(summarise_rows(rows)), end="\n\n")
    if paper:
        print(
            f"Published in {paper.title}. {PUBLISHED_DISCLAIMER} {paper.remark}",
            *map(format_table, paper.tables),
            sep="\n\n",
            end="\n\n",
        )
    print(*statements, f"report: {output_directory / REPORT_PAGE_NAME}", sep="\n")
    run_result.path = output_directory
    run_result.written_count = run_result.frame_count
    return get_exit_status(run_result)
