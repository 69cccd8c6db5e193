"""Locating the package's data files: models, config and launch."""

from pathlib import Path
from xml.etree import ElementTree

PACKAGE = "underwater_depth_restore"


def get_resource_path(name: str) -> Path:
    """Resolve `name` against the root of a checkout, or the share directory that pip and colcon install."""
    parents = Path(__file__).resolve().parents
    for directory in (parents[2], *(parent / "share" / PACKAGE for parent in parents)):
        if (directory / "package.xml").is_file():
            return directory / name
    raise FileNotFoundError(f"{PACKAGE} is installed without its share directory")


def get_version() -> str:
    return str(ElementTree.parse(get_resource_path("package.xml")).findtext("version"))
