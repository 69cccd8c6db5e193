"""A tolerant, size-limited YAML reader."""

import re
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError
from .files import read_small_file

MAX_BYTES = 200_000
MAX_VALUES = 200_000  # The maximum number of nodes that alias expansion may add.


class _Loader(yaml.SafeLoader):
    """Loads timestamps as strings. None is used, so an invalid date must not fail the load."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in `path`, with lower-case keys. Tabs and OpenCV's header and tags are accepted."""
    content = read_small_file(path, MAX_BYTES, "a YAML file")
    try:
        text = re.sub(r"%YAML.*|!!opencv-matrix", "", content.decode("utf-8-sig")).replace("\xa0", " ").expandtabs(2)
        check_aliases(text)
        if not isinstance(mapping := yaml.load(text, _Loader) or {}, dict):
            raise ValueError("it has no `key: value` lines")
        return _lowercase_keys(mapping)
    except Exception as error:  # PyYAML propagates any exception from its type conversions.
        raise InputError(f"{path} is not a valid YAML mapping in UTF-8: {' '.join(str(error).split())}") from error


def check_aliases(text: str) -> None:
    """Raise ValueError if the aliases in `text` expand to over MAX_VALUES nodes (a billion laughs document)."""
    if "&" not in text or (document := yaml.compose(text, _Loader)) is None:
        return
    pending_nodes = [document]
    node_count = 1
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, yaml.CollectionNode):
            children = node.value if isinstance(node, yaml.SequenceNode) else [n for pair in node.value for n in pair]
            pending_nodes += children
            node_count += len(children)
        if node_count > MAX_VALUES + len(text):
            raise ValueError(f"its aliases expand to over {MAX_VALUES} values")


def _lowercase_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(key).lower(): _lowercase_keys(value) if isinstance(value, dict) else value for key, value in mapping.items()
    }
