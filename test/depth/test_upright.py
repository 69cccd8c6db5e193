import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Camera, Pipeline
from underwater_depth_restore.depth.upright import choose_quarter_turns


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_camera_gives_the_upright_depth(quarter_turns):
    z = make_depth_ramp(1, 5, (320, 240))
    z[:90] = np.inf
    rgb = make_underwater_image(z=z)
    camera = Camera(320, 240, 230, 230, 150, 125)
    priors = np.array([[u, v, z[v, u]] for u in (30, 200) for v in (120, 220)])
    down = np.array([0, 1.0, 0.2])
    expected = Pipeline().process(rgb, priors, camera, gravity=down).depth
    for _ in range(quarter_turns):
        priors = np.column_stack([priors[:, 1], camera.width - 1 - priors[:, 0], priors[:, 2]])
        camera = camera.rotate_90()
        down = np.array([down[1], -down[0], down[2]])
    rotated = Pipeline().process(np.rot90(rgb, quarter_turns), priors, camera, gravity=down).depth
    assert np.isclose(np.rot90(rotated, -quarter_turns), expected, rtol=0.05).mean() > 0.9


@pytest.mark.parametrize("current", [0, 3])
@pytest.mark.parametrize("down", [None, (0, -0.3, 0.95), (0.75, 0.66, 0), (0.66, 0.75, 0)])
def test_rotation_is_unchanged_while_gravity_is_ambiguous(down, current):
    assert choose_quarter_turns(down and np.array(down), current) == current
