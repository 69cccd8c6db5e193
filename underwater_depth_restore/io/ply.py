"""Binary little-endian PLY files of vertices and optional triangles."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError

POSITION_PROPERTIES = ("x", "y", "z")
COLOUR_PROPERTIES = ("red", "green", "blue")
TYPE_NAMES = {"<f4": "float", "|u1": "uchar"}
HEADER_START = "ply\nformat binary_little_endian 1.0\n"
HEADER_END = b"end_header\n"
MAX_HEADER_BYTES = 10_000
FACE_PROPERTY = "property list uchar int vertex_indices"
FACE_TYPE = np.dtype([("vertex_count", "u1"), ("indices", "<i4", 3)])


def encode_ply(
    properties: Mapping[tuple[str, ...], Array], triangles: Array | None = None, comments: Sequence[str] = ()
) -> bytes:
    """Return a PLY file. `properties` maps C names to N x C values, which are stored as uint8 or else float32.

    `triangles` is M x 3 vertex indices. Each of `comments` becomes one ASCII line.
    """
    columns = {
        name: column for names, values in properties.items() for name, column in zip(names, values.T, strict=True)
    }
    types = [(name, "|u1" if column.dtype == np.uint8 else "<f4") for name, column in columns.items()]
    vertices = np.rec.fromarrays(list(columns.values()), dtype=types)
    lines = [f"comment {comment.encode('unicode_escape').decode()}" for comment in comments]
    lines += [f"element vertex {len(vertices)}", *(f"property {TYPE_NAMES[code]} {name}" for name, code in types)]
    faces = np.empty(0 if triangles is None else len(triangles), FACE_TYPE)
    if triangles is not None:
        lines += [f"element face {len(faces)}", FACE_PROPERTY]
        faces["vertex_count"] = 3
        faces["indices"] = triangles
    header = HEADER_START + "".join(f"{line}\n" for line in lines)
    return b"".join([header.encode(), HEADER_END, vertices.tobytes(), faces.tobytes()])


def read_ply(path: Path) -> tuple[dict[str, Array], Array]:
    """Return the N values of each vertex property, and the M x 3 triangles, of a file from `encode_ply`."""
    type_codes = {name: code for code, name in TYPE_NAMES.items()}
    with path.open("rb") as file:
        header = file.read(MAX_HEADER_BYTES).partition(HEADER_END)[0]
        try:
            lines = [line.split() for line in header.decode().splitlines() if line != FACE_PROPERTY]
            counts = {line[1]: int(line[2]) for line in lines if line[:1] == ["element"]}
            vertex_type = np.dtype([(line[2], type_codes[line[1]]) for line in lines if line[:1] == ["property"]])
            offset = file.seek(len(header) + len(HEADER_END))
            expected_size = (
                offset + counts["vertex"] * vertex_type.itemsize + counts.get("face", 0) * FACE_TYPE.itemsize
            )
            if not header.startswith(HEADER_START.encode()) or expected_size != path.stat().st_size:
                raise ValueError("unexpected format or size")
            vertices = np.fromfile(file, vertex_type, counts["vertex"])
            triangles = np.fromfile(file, FACE_TYPE)["indices"]
            if triangles.size and not 0 <= triangles.min() <= triangles.max() < len(vertices):
                raise ValueError("vertex index out of range")
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f"{path} is damaged, or was rewritten by another program") from error
    return {name: vertices[name] for name in vertex_type.names or ()}, triangles
