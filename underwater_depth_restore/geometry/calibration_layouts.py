"""Converting non-YAML and ORB-SLAM calibration files to the flat keys that `calibration_file` parses.

Pixel centres are at half-integer coordinates in COLMAP and Metashape, and at integers in ROS and OpenCV.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..common.errors import InputError
from ..common.files import read_small_file
from ..common.yaml_file import read_yaml

Keys = dict[str, Any]
LAYOUTS = (
    "ROS YAML or INI, OpenCV YAML or XML, Kalibr, EuRoC, ORB-SLAM, COLMAP's cameras.txt, Metashape XML, "
    "and plain fx, fy, cx, cy"
)
MAX_CALIBRATION_BYTES = 20_000_000  # Metashape's export also contains every photograph's pose.
COLMAP_MODELS = {
    "SIMPLE_PINHOLE": ("plumb_bob", "f cx cy"),
    "PINHOLE": ("plumb_bob", "fx fy cx cy"),
    "SIMPLE_RADIAL": ("plumb_bob", "f cx cy k1"),
    "RADIAL": ("plumb_bob", "f cx cy k1 k2"),
    "OPENCV": ("plumb_bob", "fx fy cx cy k1 k2 p1 p2"),
    "FULL_OPENCV": ("plumb_bob", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "SIMPLE_RADIAL_FISHEYE": ("equidistant", "f cx cy k1"),
    "RADIAL_FISHEYE": ("equidistant", "f cx cy k1 k2"),
    "OPENCV_FISHEYE": ("equidistant", "fx fy cx cy k1 k2 k3 k4"),
}
INI_KEYS = {
    "width": "width",
    "height": "height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
ORB_SLAM_MODELS = {"pinhole": "plumb_bob", "rectified": "plumb_bob", "kannalabrandt8": "equidistant"}


def read_keys(path: Path) -> Keys:
    """Detect the layout of `path` and return its keys. Raises ValueError for an invalid file of a known layout."""
    data = read_small_file(path, MAX_CALIBRATION_BYTES, "a calibration")
    text = data.decode("utf-8-sig", "replace")
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith(("#", ";"))]
    if text.lstrip().startswith("<"):
        return _parse_xml(data.lstrip())
    if "[image]" in map(str.lower, lines):
        return _parse_ini(lines)
    if lines and re.match(r"\d+\s+[A-Z_]+\s+\d+\s+\d+\s", lines[0]):
        return _parse_colmap_lines(lines)
    try:
        keys = read_yaml(path)
    except InputError as error:
        raise InputError(f"{error}. Supported layouts: {LAYOUTS}") from error
    return _parse_orb_slam(keys) if "camera.fx" in keys or "camera1.fx" in keys else keys


def parse_colmap_camera(model: str, width: int, height: int, parameters: Sequence[float]) -> Keys:
    """Return the keys of a COLMAP camera. `parameters` are in the order that COLMAP_MODELS lists for `model`."""
    if model not in COLMAP_MODELS:
        raise ValueError(f"unsupported COLMAP camera model {model}; expected one of {', '.join(COLMAP_MODELS)}")
    distortion_model, names = COLMAP_MODELS[model]
    if len(parameters) != len(names.split()):
        raise ValueError(f"the {model} camera has {len(parameters)} parameters; expected {len(names.split())}")
    keys: Keys = dict(zip(names.split(), parameters, strict=True))
    keys |= dict.fromkeys(("fx", "fy"), keys.pop("f")) if "f" in keys else {}
    return keys | {
        "width": width,
        "height": height,
        "cx": keys["cx"] - 0.5,
        "cy": keys["cy"] - 0.5,
        "model": distortion_model,
    }


def _parse_colmap_lines(lines: list[str]) -> Keys:
    if len(cameras := {tuple(line.split()[1:]) for line in lines}) > 1:
        raise ValueError(f"it has {len(cameras)} different cameras; expected 1, or pass the model with --colmap")
    model, width, height, *numbers = cameras.pop()
    return parse_colmap_camera(model, int(width), int(height), [float(number) for number in numbers])


def _parse_ini(lines: list[str]) -> Keys:
    """Parse ROS's INI layout, in which each key is on its own line, above its numbers.

    A stereo pair's ost.txt has a section whose name ends in left, and then one that ends in right.
    """
    headers = [index for index, line in enumerate(lines) if line.lower() == "[image]"]
    sides = [match[1].lower() for line in lines if (match := re.fullmatch(r"\[.*(left|right)\]", line, re.IGNORECASE))]
    if len(headers) == 2 and sides == ["left", "right"]:
        return {"cam0": _parse_ini(lines[: headers[1]]), "cam1": _parse_ini(lines[headers[1] :])}
    keys: dict[str, list[float]] = {}
    numbers: list[float] = []
    for line in lines:
        if re.match(r"[-+.\d]", line):
            numbers += map(float, line.split())
        elif name := INI_KEYS.get(" ".join(line.lower().split())):
            if name in keys:
                raise ValueError("it has several cameras; expected only the one that took these images")
            numbers = keys[name] = []
        else:
            numbers = []
    return {name: values[0] if len(values) == 1 else values for name, values in keys.items()}


def _parse_orb_slam(keys: Keys) -> Keys:
    """Return the keys of the first camera."""
    camera_keys = {
        key.partition(".")[2]: value for key, value in keys.items() if key.startswith(("camera.", "camera1."))
    }
    camera_type = str(camera_keys.pop("type", "pinhole")).lower()
    return camera_keys | {"distortion_model": ORB_SLAM_MODELS.get(camera_type, camera_type)}


def _parse_xml(data: bytes) -> Keys:
    try:
        root = ElementTree.fromstring(data)
    except ElementTree.ParseError as error:
        raise ValueError(f"invalid XML: {error}") from error
    if root.tag == "opencv_storage":
        tokens = {node.tag.lower(): (node.findtext("data") or node.text or "").split() for node in root}
        return {name: _parse_xml_value(values) for name, values in tokens.items()}
    calibrations = list(root.iter("calibration"))
    calibrations = [node for node in calibrations if node.get("class") == "adjusted"] or calibrations
    if len(calibrations) > 1:
        raise ValueError(f"it has {len(calibrations)} cameras; export one from Metashape's Camera Calibration")
    return _parse_metashape(calibrations[0]) if calibrations else {}


def _parse_xml_value(tokens: list[str]) -> Any:
    try:
        return float(tokens[0]) if len(tokens) == 1 else [float(token) for token in tokens]
    except ValueError:
        return " ".join(tokens).strip('"')


def _parse_metashape(node: ElementTree.Element) -> Keys:
    """Metashape's principal point is an offset from the image centre, and its p1 and p2 are OpenCV's p2 and p1."""
    keys: Keys = {child.tag.lower(): _parse_xml_value((child.text or "").split()) for child in node}
    for resolution in node.iter("resolution"):
        keys |= {name: int(value) for name, value in resolution.attrib.items()}
    projection = keys.pop("projection", None) or node.get("type", "frame")
    if projection not in ("frame", "fisheye", "equidistant_fisheye"):
        raise ValueError(f"unsupported Metashape projection {projection}; expected frame or fisheye")
    if projection == "frame" and keys.get("k4"):
        raise ValueError("Metashape's k4 has no equivalent in OpenCV's model; optimise the cameras without it")
    f = keys.pop("f")
    affinity = keys.pop("b1", 0)
    skew = keys.pop("b2", 0)
    cx, cy = keys.pop("cx", 0) + (keys["width"] - 1) / 2, keys.pop("cy", 0) + (keys["height"] - 1) / 2
    keys["p1"], keys["p2"] = keys.get("p2", 0), keys.get("p1", 0)
    matrix = [f + affinity, skew, cx, 0, f, cy, 0, 0, 1]
    return keys | {"camera_matrix": matrix, "model": "plumb_bob" if projection == "frame" else "equidistant"}
