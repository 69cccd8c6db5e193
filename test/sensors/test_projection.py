import numpy as np

from underwater_depth_restore import Camera
from underwater_depth_restore.sensors.projection import project_points

PINHOLE = Camera.from_field_of_view(70, (320, 240))


def test_occluded_and_invalid_points_are_dropped():
    points = np.array([[0, 0, 2.0], [0.001, 0, 5], [1, 0, 5], [0, 0, -1], [np.nan, 0, 1]])
    assert project_points(points, np.ones(5), PINHOLE)[:, 2].tolist() == [2, 5]
