"""The methods that `uwdr evaluate` compares. Each predicts a frame's depth, its restored image, or both."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..batch.processing import process_frame
from ..common.arrays import Array
from ..common.errors import InputError
from ..common.image_utils import to_uint8
from ..geometry.camera import Camera
from ..io.images import DEPTH_SUFFIXES, IMAGE_SUFFIXES, read_depth, read_disparity, read_image
from ..io.readers.datasets import get_frame_key, index_files_by_frame
from ..io.recording import Frame
from ..pipeline import Pipeline
from ..scale.measurements import Measurements
from .baselines import RESTORERS, interpolate_nearest_prior
from .summary import RECORDED_NAME

BASELINES = ("nearest-prior", *RESTORERS)


class Prediction(NamedTuple):
    depth: Array | None = None
    restored: Array | None = None
    sigma: Array | None = None  # Of `depth`, in metres, at any resolution.
    disparity: Array | None = None  # Inverse depth of unknown scale and shift, as an alternative to `depth`.


# The suffixes and the reader for each NAME of the --NAME-from options.
FILE_READERS: dict[str, tuple[tuple[str, ...], Callable[[Path], Prediction]]] = {
    "depth": (DEPTH_SUFFIXES, lambda path: Prediction(read_depth(path))),
    "disparity": (DEPTH_SUFFIXES, lambda path: Prediction(disparity=read_disparity(path))),
    "restored": (IMAGE_SUFFIXES, lambda path: Prediction(restored=read_image(path))),
}


@dataclass(frozen=True)
class Method:
    name: str
    predict: Callable[[Frame, Camera, Array], Prediction]  # Its last argument is the priors.
    prior_count: int | None = None  # None uses all available priors.
    uses_priors: bool = False
    is_timed: bool = True  # False if it only reads precomputed predictions.
    file_content: str = ""  # Its key in FILE_READERS, if it reads a directory.

    @property
    def priors_label(self) -> str:
        if not self.uses_priors:
            return ""
        return "all" if self.prior_count is None else str(self.prior_count)


def make_pipeline_method(settings: dict[str, Any], prior_count: int | None, with_sensors: bool) -> Method:
    """Wrap `Pipeline(**settings)`. It uses the recording's sensors if `with_sensors`, and otherwise only the priors."""
    pipeline = Pipeline(**settings)
    pipeline.load_model()

    def predict(frame: Frame, camera: Camera, priors: Array) -> Prediction:
        if not with_sensors:
            frame = replace(frame, priors=priors, measurements=Measurements())
        result = process_frame(pipeline, replace(frame, depth=None, sigma=None))
        return Prediction(result.depth, result.restored, result.sigma)

    return Method(settings["model"], predict, prior_count, True)


def make_baseline_methods(name: str, prior_counts: list[int | None]) -> list[Method]:
    if name in RESTORERS:
        return [Method(name, lambda frame, *_: Prediction(restored=RESTORERS[name](to_uint8(frame.rgb))))]
    return [
        Method(
            name,
            lambda _, camera, priors: Prediction(interpolate_nearest_prior(priors, camera.size)),
            prior_count,
            True,
        )
        for prior_count in prior_counts
    ]


def make_directory_method(name: str, directory: Path, file_content: str) -> Method:
    """Read precomputed predictions, named after the frames, from `directory` or its per-scene subdirectories."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    listings: dict[Path, dict[str, Path]] = {}
    suffixes, read_prediction = FILE_READERS[file_content]

    def predict(frame: Frame, *_: object) -> Prediction:
        scene_directory = directory / frame.scene if (directory / frame.scene).is_dir() else directory
        if scene_directory not in listings:
            listings[scene_directory] = index_files_by_frame(scene_directory, suffixes)
        if not (path := listings[scene_directory].get(get_frame_key(Path(f"{frame.name}.png")))):
            raise InputError(f"{scene_directory} has no prediction file for frame {frame.name}")
        return read_prediction(path)

    return Method(name, predict, is_timed=False, file_content=file_content)


RECORDED = Method(RECORDED_NAME, lambda frame, *_: Prediction(frame.depth, frame.restored, frame.sigma), is_timed=False)
UNPROCESSED = Method("input", lambda frame, *_: Prediction(restored=frame.rgb), is_timed=False)
