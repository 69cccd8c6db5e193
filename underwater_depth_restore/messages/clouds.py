"""Conversion between sensor_msgs/PointCloud2 and arrays."""

import numpy as np

from ..common.arrays import Array, subsample_rows
from ..common.errors import InputError
from .header import Fields, Message

FLOAT32 = 7  # PointField.FLOAT32
FLOAT64 = 8  # PointField.FLOAT64
MAX_CLOUD_POINTS = 50_000  # Larger clouds are subsampled uniformly.


def decode_cloud(cloud: Message) -> Array:
    """Return the finite points of `cloud` as N x 3 float64, in the units and frame of the message."""
    point_count = cloud.width * cloud.height
    if not point_count:
        return np.empty((0, 3))
    fields = {field.name: field for field in cloud.fields}
    row_step = max(cloud.row_step, cloud.width * cloud.point_step) if cloud.height > 1 else 0
    if len(cloud.data) < (cloud.height - 1) * row_step + cloud.width * cloud.point_step:
        raise InputError(
            f"point cloud data has {len(cloud.data)} bytes, too few for {point_count} points "
            f"with point_step {cloud.point_step} and row_step {cloud.row_step}"
        )
    columns = []
    for name in "xyz":
        if name not in fields or fields[name].datatype not in (FLOAT32, FLOAT64):
            raise InputError(f"point cloud has no FLOAT32 or FLOAT64 field {name!r}; its fields are {list(fields)}")
        dtype = np.dtype((">" if cloud.is_bigendian else "<") + ("f4" if fields[name].datatype == FLOAT32 else "f8"))
        if fields[name].offset + dtype.itemsize > cloud.point_step:
            raise InputError(
                f"point cloud field {name!r} at offset {fields[name].offset} extends past point_step {cloud.point_step}"
            )
        column: Array = np.ndarray(
            (cloud.height, cloud.width), dtype, cloud.data, fields[name].offset, (row_step, cloud.point_step)
        )
        columns.append(subsample_rows(column.flat, MAX_CLOUD_POINTS))
    points = np.column_stack(columns)
    return np.asarray(points[np.isfinite(points).all(axis=1)], float)


def encode_cloud(header: Fields, points: Array, colours: Array | None = None) -> Fields:
    """Return PointCloud2 fields for `points` (N x 3, metres, in the frame of `header`) and `colours` (N x 3 uint8 RGB).

    The float32 field `rgb` packs the bytes B, G, R, as PCL and rviz expect.
    """
    packed = np.zeros((len(points), 4), np.float32)
    packed[:, :3] = points
    if colours is not None:
        packed.view(np.uint8)[:, 12:15] = colours[:, ::-1]
    return {
        "header": header,
        "height": 1,
        "width": len(points),
        "fields": [
            {"name": name, "offset": 4 * index, "datatype": FLOAT32, "count": 1}
            for index, name in enumerate(("x", "y", "z", "rgb"))
        ],
        "point_step": 16,
        "row_step": packed.nbytes,
        "data": packed.reshape(-1).view(np.uint8),
        "is_dense": True,
    }
