"""Reading and writing `Water` as a YAML file."""

import reprlib
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..common.errors import InputError
from ..common.files import write_atomic
from ..common.yaml_file import read_yaml
from .illumination import BASIS_SIZE
from .model import Water

FORMAT_VERSION = 2
# The shape, minimum and maximum of each field.
FIELD_LIMITS = {
    "attenuation": ((3,), 0, 10),
    "backscatter": ((3,), 0, 10),
    "veiling_light": ((3,), 0, 1),
    "light": ((3,), 1e-9, 1e9),
    "decay": ((), 0, 0.9),
    "lamp": ((), 0, 1),
    "reference": ((), 0.05, 200),
    "green_in_red": ((), 0, 0.9),
    "beam": ((BASIS_SIZE,), -10, 10),
    "illumination_tint": ((2, BASIS_SIZE), -10, 10),
    "mean_signal": ((3,), 0, 10),
}
OPTIONAL_FIELDS = (
    "reference",
    "green_in_red",
    "beam",
    "illumination_tint",
    "mean_signal",
)  # Version 1 has none of these.


def write_water(path: Path, water: Water) -> None:
    """Write `water` to `path` atomically, with each field clipped to FIELD_LIMITS."""
    values = {
        name: np.clip(getattr(water, name), minimum, maximum).tolist()
        for name, (_, minimum, maximum) in FIELD_LIMITS.items()
    }
    values |= {} if water.metric else {"metric": False}
    write_atomic(path, _format_yaml({"format_version": FORMAT_VERSION, **values}).encode())


def _format_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, default_flow_style=None, sort_keys=False)


def is_saved_water(path: Path) -> bool:
    """Return whether `path` is unmodified output of `write_water`, as opposed to written or annotated by hand."""
    try:
        read_water(path)
        return _format_yaml(read_yaml(path)) == path.read_text("utf-8")
    except InputError:
        return False


def read_water(path: Path) -> Water:
    """Read the water file at `path`. Raise InputError if its version, or a field's shape or range, is invalid."""
    stored = read_yaml(path)
    if stored.get("format_version") not in (1, FORMAT_VERSION):
        raise InputError(
            f"{path} is not a water file: format_version is {reprlib.repr(stored.get('format_version'))}, "
            f"expected 1 or {FORMAT_VERSION}"
        )
    values: dict[str, Any] = {}
    for name, (shape, minimum, maximum) in FIELD_LIMITS.items():
        if name in OPTIONAL_FIELDS and name not in stored:
            continue
        try:
            value = np.array(stored.get(name), float)
        except (TypeError, ValueError, OverflowError):
            value = np.array(np.nan)
        if value.shape != shape or not ((value >= minimum) & (value <= maximum)).all():
            expected = " lists of ".join(map(str, shape)) + " numbers" if shape else "a number"
            raise InputError(
                f"{path}: {name} must be {expected} "
                f"from {minimum:g} to {maximum:g}, not {reprlib.repr(stored.get(name))}"
            )
        values[name] = value[()]
    return Water(**values, metric=stored.get("metric") is not False)
