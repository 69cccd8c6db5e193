"""The directory that `uwdr label` writes and `uwdr train` reads. For each photograph it contains:

- `rgb/NAME.png`: the photograph, downsampled.
- `teacher/NAME.npy`: the teacher's depth. It is slow to compute, so later runs reuse it.
- `shape/NAME.npy`: the label. It is depth, +inf in open water, and NaN where it is unreliable.

Depth is in metres if the manifest, `labels.txt`, has METRIC_LINE. Otherwise its scale is arbitrary.
"""

from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError
from ..common.files import has_text_prefix, make_foreign_file_error, write_atomic
from ..io.images import list_files

MANIFEST_NAME = "labels.txt"
MANIFEST_HEADER = "Labels from `uwdr label`."
METRIC_LINE = "unit: metres"


@dataclass(frozen=True)
class LabelDirectory:
    root: Path

    def exists(self) -> bool:
        return has_text_prefix(self.root / MANIFEST_NAME, MANIFEST_HEADER)

    def is_metric(self) -> bool:
        """Whether the labels are in metres."""
        return METRIC_LINE.encode() in (self.root / MANIFEST_NAME).read_bytes().splitlines()

    def write_manifest(self, teacher: str, in_air: bool, is_metric: bool) -> None:
        """Initialise the directory. Raise InputError if it contains anything but labels made with the same options."""
        lines = [MANIFEST_HEADER, f"teacher: {teacher}", f"in air: {in_air}", *[METRIC_LINE] * is_metric, ""]
        manifest = "\n".join(lines).encode(errors="surrogateescape")
        if self.exists():
            if (self.root / MANIFEST_NAME).read_bytes() != manifest:
                raise InputError(f"{self.root} was labelled with other options, listed in its {MANIFEST_NAME}")
        elif self.root.exists() and (self.root.is_file() or any(self.root.iterdir())):
            raise make_foreign_file_error(self.root)
        write_atomic(self.root / MANIFEST_NAME, manifest)

    def get_image_path(self, name: str) -> Path:
        return self.root / "rgb" / f"{name}.png"

    def get_teacher_depth_path(self, name: str) -> Path:
        return self.root / "teacher" / f"{name}.npy"

    def get_label_path(self, name: str) -> Path:
        return self.root / "shape" / f"{name}.npy"

    def list_pairs(self) -> list[tuple[Path, Path]]:
        """Return (image path, label path) pairs, sorted by name."""
        if not (self.root / "shape").is_dir():
            raise InputError(f"{self.root} has no labels yet: run `uwdr label` again")
        return [(self.get_image_path(label.stem), label) for label in list_files(self.root / "shape", (".npy",))]
