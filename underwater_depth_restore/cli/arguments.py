"""Command-line options generated from settings dataclasses."""

import argparse
from collections.abc import Collection
from typing import Any

from ..common.options import get_options


def add_options(parser: argparse.ArgumentParser, config_class: type, title: str, exclude: Collection[str] = ()) -> None:
    """Add an option for each field of `config_class` that is not in `exclude`, in a group named `title`.

    An omitted option is absent from the namespace, so that the dataclass's default applies.
    """
    argument_group = parser.add_argument_group(title)
    for option in get_options(config_class):
        if option.name in exclude:
            continue
        keywords: dict[str, Any] = {"type": type(option.default)}
        if isinstance(option.default, bool):
            keywords = {"action": argparse.BooleanOptionalAction} if option.default else {"action": "store_true"}
        elif isinstance(option.default, tuple):
            keywords = {"nargs": "+", "action": _JoinValuesAction, "metavar": "N"}
        elif option.choices:
            keywords["metavar"] = "|".join(option.choices)
        default_help = "" if option.default in ("", (), False) else f" Default: {option.default}."
        argument_group.add_argument(
            f"--{option.name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=(option.help + default_help).replace("%", "%%"),
            **keywords,
        )


class _JoinValuesAction(argparse.Action):
    """Joins the values into one string, so that numbers may be separated by spaces or commas."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, " ".join(values))
