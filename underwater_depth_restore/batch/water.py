"""Fitting one set of water parameters to all inputs of a survey."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ..common.arrays import subsample_rows
from ..common.errors import InputError
from ..common.options import ValidatedConfig, option
from ..inputs.validation import CameraFrame
from ..io.progress import Progress
from ..restoration.survey import MAX_FRAME_COUNT, GreyCard, Survey
from ..water.model import Water
from .discovery import InputSet
from .jobs import Job, ProcessingOptions, clear_pipeline_cache, plan_jobs
from .processing import RunResult, iterate_frames, process_frame


@dataclass(frozen=True)
class GreyCardSettings(ValidatedConfig):
    grey_card: tuple[float, ...] = option(
        (),
        "Bounding box of a grey card, in pixels: left, top, right, bottom. It sets the white balance.",
        0,
        10**5,
        lengths=(4,),
    )
    grey_card_in: str = option("", "Name of the photograph or frame that contains the card. Default: the first.")
    grey_card_reflectance: float = option(0.18, "Fraction of incident light that the card reflects.", 0.01, 1)

    def get_card_for_frame(self, name: str) -> GreyCard | None:
        """Return the grey card if frame `name` matches `grey_card_in`. If that is unset, all frames match."""
        expected_path = Path(self.grey_card_in.lower())
        suffixes = (
            (f"/{expected_path.as_posix()}", f"/{expected_path.with_suffix('').as_posix()}")
            if self.grey_card_in
            else ("",)
        )
        if not self.grey_card or not f"/{name.lower()}".endswith(suffixes):
            return None
        left, top, right, bottom = map(round, self.grey_card)
        return GreyCard((left, top, right, bottom), self.grey_card_reflectance)


def fit_survey_water(
    input_set: InputSet, options: ProcessingOptions, card_settings: GreyCardSettings, progress: Progress
) -> tuple[Water, RunResult]:
    """Fit water parameters to `input_set`. Unreadable inputs are listed in `RunResult.skipped`."""
    survey = Survey(options.settings)
    run_result = RunResult(skipped=list(input_set.errors))
    card_photo_names = [name for name in input_set.photos if card_settings.get_card_for_frame(name)]
    if card_settings.grey_card_in and len(card_photo_names) > 1:
        raise InputError(
            f"--grey-card-in {card_settings.grey_card_in} matches {card_photo_names[0]} and {card_photo_names[1]}: "
            "include its directory"
        )
    if not options.source.rate:
        names = {*subsample_rows(list(input_set.photos), MAX_FRAME_COUNT), *card_photo_names[:1]}
        input_set = replace(
            input_set, photos={name: sample for name, sample in input_set.photos.items() if name in names}
        )
    clear_pipeline_cache()
    for job in sorted(plan_jobs(input_set, options), key=lambda job: not job.photos):
        _add_job_frames(job, survey, card_settings, run_result, progress)
        if progress.is_stopping:
            raise KeyboardInterrupt
    if not run_result.frame_count and run_result.skipped:
        raise InputError(run_result.skipped[0])
    if card_settings.grey_card and not survey.has_card:
        raise InputError(f"--grey-card-in: no valid frame is named {card_settings.grey_card_in}")
    return survey.fit(), run_result


def _add_job_frames(
    job: Job, survey: Survey, card_settings: GreyCardSettings, total: RunResult, progress: Progress
) -> None:
    try:
        recording, pipeline = job.open_recording(progress)
    except InputError as error:
        total.skipped.append(str(error))
        return
    run_result = RunResult()
    with closing(recording):
        progress.add_to_total(recording.frame_count)
        for frame in iterate_frames(recording, run_result, progress):
            name = f"{job.clip.name}/{frame.name}" if job.clip else frame.name
            grey_card = None if survey.has_card else card_settings.get_card_for_frame(name)
            result = process_frame(pipeline, frame)
            run_result.add_frame_warnings(result.problems, frame.name)
            if not result.blind and (survey.select_next_frame() or grey_card):
                camera_frame = CameraFrame.from_image(
                    frame.rgb, result.camera, frame.stamp, pipeline.settings, frame.metadata.scene_mask
                )
                survey.add_frame(
                    camera_frame,
                    pipeline.settings.linear_input,
                    result.depth,
                    result.sigma,
                    result.water.illumination,
                    grey_card,
                )
    total.frame_count = total.frame_count + run_result.frame_count
    total.notes = total.notes | run_result.notes
    total.merge_warnings(run_result, job.clip.name if job.clip else "")
    total.skipped += run_result.skipped or filter(None, [run_result.error])
