"""Reading and writing calibration files, in any layout of `calibration_layouts`.

A key that appears to describe the intrinsics is either used or rejected, never silently ignored.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from ..common.errors import InputError
from ..common.files import write_atomic
from .calibration import MODEL_NAMES, Calibration, check_centred, make_camera, make_rectified_camera
from .calibration_layouts import LAYOUTS, Keys, read_keys
from .camera import Camera
from .stereo_camera import RectifiedPose
from .stereo_layouts import split_cameras

# The accepted keys for each value. The first is ROS's.
MATRIX_KEYS = ("camera_matrix", "k", "cameramatrix", "mtx")
PROJECTION_KEYS = ("projection_matrix", "p")
MODEL_KEYS = ("distortion_model", "camera_model", "model")
COEFFICIENT_LIST_KEYS = (
    "distortion_coefficients", "distortion_coeffs", "distortion", "dist_coeffs", "dist_coeff", "distcoeffs", "dist",
    "d", "dist_k1k2p1p2",
)  # fmt: skip
FISHEYE_COEFFICIENTS = ("k1", "k2", "k3", "k4")
PINHOLE_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
KNOWN_KEYS = (
    *MATRIX_KEYS,
    *PROJECTION_KEYS,
    *MODEL_KEYS,
    *COEFFICIENT_LIST_KEYS,
    *PINHOLE_COEFFICIENTS,
    "fisheye_model",
    "off_centre",
)
SIZE_KEYS = ("image_width", "width", "image_height", "height")
# A null value is an error for these keys. For the optional ones, it means that the key is absent.
REQUIRED_NUMBER_KEYS = (
    *SIZE_KEYS,
    "fx",
    "fy",
    "cx",
    "cy",
    *PINHOLE_COEFFICIENTS,
    "fisheye_model",
    "intrinsics",
    "resolution",
)
OPTIONAL_NUMBER_KEYS = (*MATRIX_KEYS, *PROJECTION_KEYS, *COEFFICIENT_LIST_KEYS)
IGNORED_KEYS = ("camera_name", "rectification_matrix")  # Similar to known keys, but not intrinsics.
INTRINSICS_KEY_PATTERN = re.compile(r"dist(?!an)|coef|fisheye|radial|tangential|skew|^[bkps]_?\d$|^xi$")
COLMAP_MODELS = {"pinhole": "", "opencv": "plumb_bob", "full_opencv": "plumb_bob", "opencv_fisheye": "equidistant"}


def read_calibration(path: Path, right_path: Path | None = None) -> Calibration:
    """Read the calibration at `path`: of one camera, or of a stereo pair such as a Kalibr chain's cam0 and cam1.

    `right_path` is a pair's second file: ROS's right.yaml, or the extrinsics.yml of OpenCV's sample.
    """
    with _name_errors(path):
        keys = read_keys(path)
    with _name_errors(right_path or path):
        right_keys = read_keys(right_path) if right_path else None
    if right_keys and "t" in right_keys:
        keys |= right_keys
        right_keys = None
    with _name_errors(path):
        left_keys, included_keys = split_cameras(keys)
        left = parse_calibration(_flatten_layout(left_keys), str(path))
    if not (right_keys := right_keys or included_keys):
        return left
    try:
        with _name_errors(right_path or path):
            right = parse_calibration(_flatten_layout(right_keys), str(right_path or path))
            return replace(left, right=replace(right, pose=_parse_pose(right_keys)), pose=_parse_pose(left_keys))
    except InputError:
        if right_path or "t_cn_cnm1" not in right_keys:
            raise
        return left  # A Kalibr chain's cam0 is usable alone, even if its cam1 has an unsupported model.


def _parse_pose(keys: Keys) -> RectifiedPose:
    if "right_from_left" in keys:
        rotation, translation = (np.array(_parse_numbers(value)) for value in keys["right_from_left"])
        if rotation.size not in (3, 9) or translation.size != 3:
            raise ValueError(f"R and T have {rotation.size} and {translation.size} values; expected 9 and 3")
        rotation = cv2.Rodrigues(rotation)[0] if rotation.size == 3 else rotation.reshape(3, 3)
        return RectifiedPose(rotation.T, rotation.T @ translation)
    return RectifiedPose.from_matrices(
        _parse_numbers(_get_first_value(keys, "rectification_matrix", "r", default=())),
        _parse_numbers(_get_first_value(keys, *PROJECTION_KEYS, default=())),
    )


@contextmanager
def _name_errors(path: Path) -> Iterator[None]:
    """Convert parsing errors to an InputError that names `path`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} has no {error}. Supported layouts: {LAYOUTS}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, IndexError) as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path} is not a usable calibration: {error}") from error


def parse_calibration(keys: Keys, source: str) -> Calibration:
    """Parse lower-case `keys`. `source` names the file in errors. Without a size, the image size is assumed."""
    _check_finite_numbers(keys)
    camera_matrix = _parse_camera_matrix(keys)
    has_size = any(name in keys for name in SIZE_KEYS)
    _check_unknown_keys(keys)
    if has_size:
        size = (
            int(_get_first_value(keys, "image_width", "width")),
            int(_get_first_value(keys, "image_height", "height")),
        )
    else:
        size = (
            max(round(2 * np.reshape(camera_matrix, (3, 3))[0, 2]), 1),
            max(round(2 * np.reshape(camera_matrix, (3, 3))[1, 2]), 1),
        )
    raw_camera = make_camera(camera_matrix, size, *_parse_distortion(keys))
    if not keys.get("off_centre"):
        check_centred(raw_camera, source, "if the image is a crop, add `off_centre: true`")
    return Calibration(
        source,
        raw_camera,
        make_rectified_camera(_parse_numbers(_get_first_value(keys, *PROJECTION_KEYS, default=())), size),
        has_size,
    )


def _flatten_layout(keys: Keys) -> Keys:
    """Convert Kalibr's and DeepReefMap's layouts, and coefficients nested by name, to top-level keys."""
    if "intrinsics" in keys:  # Kalibr.
        _check_finite_numbers(keys)
        if str(keys.get("camera_model", "pinhole")).lower() != "pinhole":
            raise ValueError(f"camera_model is {keys['camera_model']}; expected pinhole")
        names = ("width", "height", "fx", "fy", "cx", "cy")
        keys = keys | dict(zip(names, [*keys["resolution"], *_parse_numbers(keys["intrinsics"])], strict=True))
    elif "distorted" in keys:  # COLMAP's radial model, as DeepReefMap saves it.
        width, height = keys["rectified_pinhole"]["image_size"]
        projection_matrix = keys["rectified_pinhole"].get("k")
        model = keys["distorted"].get("model", "radial")
        keys = {**keys["distorted"]["params"], "width": width, "height": height, "p": projection_matrix, "model": model}
    for name in COEFFICIENT_LIST_KEYS:
        if isinstance(keys.get(name), dict) and "data" not in keys[name]:
            keys = {key: value for key, value in keys.items() if key != name} | keys[name]
    return keys


def _check_finite_numbers(keys: Keys) -> None:
    """Raise ValueError, naming the key, for a value that is not numeric, or contains null, NaN or infinity."""
    for key, value in keys.items():
        if key in REQUIRED_NUMBER_KEYS and value is None:
            raise ValueError(f"{key} is null; expected a number")
        is_nested_by_name = isinstance(value, dict) and "data" not in value
        if key not in (*REQUIRED_NUMBER_KEYS, *OPTIONAL_NUMBER_KEYS) or is_nested_by_name:
            continue
        try:
            numbers = _parse_numbers(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{key} is not numeric: {error}") from error
        if not np.isfinite(numbers).all():
            raise ValueError(f"{key} contains null, NaN or infinity; expected finite numbers")


def _check_unknown_keys(keys: Keys) -> None:
    for key, value in keys.items():
        if key in (*KNOWN_KEYS, *IGNORED_KEYS) or not value:
            continue
        suggestions = get_close_matches(key, KNOWN_KEYS, 1, 0.85)
        if suggestions or INTRINSICS_KEY_PATTERN.search(key):
            raise ValueError(f"unknown key {key!r}" + (f"; did you mean {suggestions[0]}?" if suggestions else ""))


def _parse_camera_matrix(keys: Keys) -> tuple[float, ...]:
    if "fx" not in keys:
        return _parse_numbers(_get_first_value(keys, *MATRIX_KEYS))
    fx, fy, cx, cy = (float(keys[key]) for key in ("fx", "fy", "cx", "cy"))
    return fx, 0, cx, 0, fy, cy, 0, 0, 1


def _parse_distortion(keys: Keys) -> tuple[tuple[float, ...], str]:
    """Return the distortion coefficients in ROS's order, and the model name."""
    model = _parse_model_name(keys)
    listed_coefficients = _parse_numbers(_get_first_value(keys, *COEFFICIENT_LIST_KEYS, default=()))
    named_coefficients = {name: float(keys[name]) for name in PINHOLE_COEFFICIENTS if name in keys}
    if not any(named_coefficients.values()):
        if not model and len(listed_coefficients) == 4 and any(listed_coefficients) and "dist_k1k2p1p2" not in keys:
            raise ValueError("4 coefficients are ambiguous; add distortion_model: equidistant or plumb_bob")
        return listed_coefficients, model
    if not model and named_coefficients.get("k4") and "k5" not in named_coefficients:
        raise ValueError("k1 to k4 are ambiguous; add distortion_model: equidistant or rational_polynomial")
    order = FISHEYE_COEFFICIENTS if MODEL_NAMES.get(model, model) == "equidistant" else PINHOLE_COEFFICIENTS
    if unused := [name for name, value in named_coefficients.items() if value and name not in order]:
        raise ValueError(f"{unused[0]} is not zero, but the equidistant model has only k1 to k4")
    coefficients = tuple(named_coefficients.get(name, 0.0) for name in order)
    coefficients = coefficients if any(coefficients[5:]) else coefficients[:5]
    if listed_coefficients and np.trim_zeros(listed_coefficients, "b") != np.trim_zeros(coefficients, "b"):
        raise ValueError(
            f"the distortion coefficient list {listed_coefficients} differs from {', '.join(named_coefficients)}"
        )
    return coefficients, model


def _parse_model_name(keys: Keys) -> str:
    """Return the distortion model name, or "" if the file declares none."""
    if "fisheye_model" in keys and float(keys["fisheye_model"]):  # OpenCV's calibration sample.
        return "equidistant"
    names = [str(keys[key]).strip().lower() for key in MODEL_KEYS if keys.get(key)]
    declared_model = next(filter(None, (COLMAP_MODELS.get(name, name) for name in names)), "")
    return declared_model or ("plumb_bob" if "fisheye_model" in keys else "")


def _get_first_value(keys: Keys, *names: str, default: Any = None) -> Any:
    """Return the value of the first of `names` in `keys`, or `default`. Raises KeyError if both are missing."""
    value = next((keys[name] for name in names if keys.get(name) is not None), default)
    if value is None:
        raise KeyError(names[0])
    return value


def _parse_numbers(value: Any) -> tuple[float, ...]:
    """Flatten a list, a list of rows, or ROS's and OpenCV's mapping of rows, cols and data."""
    return tuple(np.array((value["data"] if isinstance(value, dict) else value) or (), float).ravel().tolist())


def write_camera(path: Path, camera: Camera) -> None:
    """Write `camera` to `path` in ROS's YAML layout."""
    keys = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": {"rows": 3, "cols": 3, "data": camera.matrix.ravel().tolist()},
        "distortion_model": camera.model,
        "distortion_coefficients": {"rows": 1, "cols": len(camera.distortion), "data": list(camera.distortion)},
    }
    write_atomic(path, yaml.safe_dump(keys, default_flow_style=None, sort_keys=False).encode())
