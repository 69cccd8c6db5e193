"""Dataclass fields with help text and a valid range, so that each setting is declared once."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from typing import Any, TypeVar

from .errors import InputError

Config = TypeVar("Config")


@dataclass(frozen=True)
class Option:
    name: str
    default: Any  # A bool, int, float, str, or tuple of floats.
    help: str
    min_value: float | None
    max_value: float | None
    choices: tuple[str, ...]
    lengths: tuple[int, ...]  # The valid lengths of a non-empty tuple.

    def validate(self, value: Any) -> Any:
        """Convert `value` to the type of `default`. A tuple may be given as a string, and choices ignore case."""
        if isinstance(self.default, bool):
            if not isinstance(value, bool):
                raise InputError(f"{self.name} must be true or false, not {value!r}")
            return value
        if isinstance(self.default, str):
            if not isinstance(value, str | PathLike | Real):
                raise InputError(f"{self.name} must be a string or a path, not {type(value).__name__}")
            return self._validate_choice(str(value)) if self.choices else str(value)
        if isinstance(self.default, tuple):
            return self._validate_tuple(value)
        return self._validate_number(value, is_integer=isinstance(self.default, int))

    def _validate_choice(self, text: str) -> str:
        for choice in self.choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise InputError(f"unknown {self.name} {text!r}: expected one of {', '.join(self.choices)}")

    def _validate_number(self, value: Any, is_integer: bool = False) -> float:
        if isinstance(value, bool) or not isinstance(value, Integral if is_integer else Real):
            raise InputError(f"{self.name} must be {'an integer' if is_integer else 'a number'}, not {value!r}")
        assert self.min_value is not None and self.max_value is not None
        if not self.min_value <= float(value) <= self.max_value:
            raise InputError(f"{self.name} must be from {self.min_value:g} to {self.max_value:g}, not {value}")
        return int(float(value)) if is_integer else float(value)

    def _validate_tuple(self, value: Any) -> tuple[float, ...]:
        items = value.strip("[]() ").replace(",", " ").split() if isinstance(value, str) else value
        try:
            numbers = [] if value is None else [float(item) for item in items]
        except (TypeError, ValueError):
            numbers = None
        if numbers is None or (numbers and len(numbers) not in self.lengths):
            raise InputError(f"{self.name} must be {' or '.join(map(str, self.lengths))} numbers, not {value!r}")
        return tuple(map(self._validate_number, numbers))


def option(
    default: Any,
    help_text: str,
    min_value: float | None = None,
    max_value: float | None = None,
    choices: tuple[str, ...] = (),
    lengths: tuple[int, ...] = (),
) -> Any:
    """Declare a dataclass field as an option, as `dataclasses.field` does. The arguments are those of `Option`."""
    return dataclasses.field(default=default, metadata={"option": (help_text, min_value, max_value, choices, lengths)})


def get_options(config: Any) -> list[Option]:
    """Return the options of `config`, which is a dataclass or an instance of one."""
    return [Option(field.name, field.default, *field.metadata["option"]) for field in dataclasses.fields(config)]


def build_config(config_class: type[Config], values: Mapping[str, Any]) -> Config:
    """Instantiate `config_class` from `values`, ignoring keys that are not its fields."""
    return config_class(**{spec.name: values[spec.name] for spec in get_options(config_class) if spec.name in values})


class ValidatedConfig:
    """Base class for frozen dataclasses of options. Construction raises InputError for an invalid value."""

    def __post_init__(self) -> None:
        for spec in get_options(self):
            object.__setattr__(self, spec.name, spec.validate(getattr(self, spec.name)))


def combine_config_classes(name: str, module: str, *config_classes: type) -> Any:
    """Create the frozen dataclass `name` with the options of all `config_classes`, in their order.

    `module` must bind the class to `name`, so that its instances can be pickled for other processes.
    """
    combined_class = dataclasses.make_dataclass(name, [], bases=tuple(reversed(config_classes)), frozen=True)
    combined_class.__module__ = module
    return combined_class
