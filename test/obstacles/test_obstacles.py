from pathlib import Path

import numpy as np
import pytest
import yaml
from scenes import make_textureless_image, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth.free_space import FreeSpaceEvidence
from underwater_depth_restore.geometry.camera import Camera, get_ray_grid
from underwater_depth_restore.geometry.transforms import BODY_FROM_OPTICAL, from_mount, from_quaternion
from underwater_depth_restore.messages.header import make_header
from underwater_depth_restore.messages.obstacles import (
    encode_detections,
    encode_nearest,
    encode_obstacle_transforms,
    encode_scan,
)
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.obstacles.cloud import get_sparse_cloud_warning
from underwater_depth_restore.obstacles.obstacles import Obstacles
from underwater_depth_restore.scale.measurements import CameraMount, Measurements
from underwater_depth_restore.settings import CloudSettings, ObstacleSettings

CAMERA = Camera.from_field_of_view(70, (320, 240))
HEADER = make_header(1.0, "eye")


def make_constant_map(value):
    return np.full((240, 320), value, np.float32)


def make_obstacles(depth_map, relative_sigma=0.0, down=None, evidence=None, **settings):
    """By default, all finite depth counts as measured, and `net_mesh_size` does not limit the range."""
    evidence = evidence or FreeSpaceEvidence(measured_mask=np.ones((1, 1), bool))
    settings = ObstacleSettings(**{"net_mesh_size": 10, **settings})
    return Obstacles(depth_map, relative_sigma * depth_map.clip(max=99), CAMERA, down, settings, evidence)


def make_seabed(end_m, background_m=np.inf):
    """A level camera's depth map of a seabed 1 m below that ends at `end_m`, and 400 tracked points on it."""
    z = 1 / get_ray_grid(CAMERA)[..., 1].clip(1e-6)
    v, u = np.random.default_rng(0).permutation(np.argwhere(z < end_m))[:400].T
    tracked = np.column_stack([u, v, z[v, u], 0.01 * z[v, u]])
    return np.where(z < end_m, z, np.float32(background_m)), FreeSpaceEvidence(tracked=tracked)


def get_free_ranges(scan):
    return np.nan_to_num(np.minimum(scan.ranges, scan.range_max))


def make_down_vector(degrees):
    """Return gravity's unit vector for a camera pitched down by `degrees`."""
    return np.array([0, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


@pytest.mark.parametrize("pitch", [0, 20, -15])
def test_horizontal_range_to_a_wall_is_independent_of_pitch(pitch):
    down = make_down_vector(pitch)
    obstacles = make_obstacles(3 / (get_ray_grid(CAMERA) @ np.cross([1, 0, 0], down)).astype(np.float32), down=down)
    np.testing.assert_allclose(obstacles.scan.ranges, 3 / np.cos(obstacles.scan.angles), rtol=0.02)
    assert obstacles.nearest == pytest.approx(3, rel=0.01)


def test_seabed_below_is_nearest_but_not_in_the_scan():
    down = make_down_vector(20)
    ray_drops = get_ray_grid(CAMERA) @ down
    obstacles = make_obstacles(np.where(ray_drops > 0.02, 2 / ray_drops, np.inf).astype(np.float32), down=down)
    assert np.isposinf(obstacles.scan.ranges).all() and 2 < obstacles.nearest < 3


def test_small_object_is_reported_at_its_lower_confidence_bound_and_bearing():
    depth_map = make_constant_map(np.inf)
    depth_map[110:130, 250:270] = 0.5
    obstacles = make_obstacles(depth_map, 0.5)
    is_detected = np.isfinite(obstacles.scan.ranges)
    assert obstacles.nearest == pytest.approx(0.5 / np.e * 1.08, rel=0.02)
    assert np.degrees(obstacles.scan.angles[is_detected]).mean() == pytest.approx(23.6, abs=1)
    assert get_sparse_cloud_warning(
        depth_map, make_constant_map(0.25), CloudSettings()
    ) and not get_sparse_cloud_warning(make_constant_map(2), make_constant_map(0.1), CloudSettings())


def test_unknown_depth_is_not_free_and_does_not_suppress_detections():
    depth_map, _ = make_seabed(20)
    depth_map[:, :200] = np.nan
    ranges = make_obstacles(depth_map).scan.ranges
    assert np.isnan(ranges[:40]).all() and np.isposinf(ranges[50:]).all()
    depth_map[100:140, 20:40] = 2
    assert 2 < make_obstacles(depth_map).nearest < 2.4 and np.isfinite(make_obstacles(depth_map).scan.ranges).any()
    downward = make_obstacles(make_constant_map(2), down=make_down_vector(90))  # The horizon is out of view.
    assert np.isnan(downward.scan.ranges).all() and downward.nearest == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("predicted_m", [np.inf, 20, 6, 3.5])
@pytest.mark.parametrize("wall_m", [2.5, 3])
def test_free_range_ends_with_the_seabed_whatever_depth_the_wall_has(wall_m, predicted_m):
    depth_map, evidence = make_seabed(wall_m, predicted_m)
    scan = make_obstacles(depth_map, evidence=evidence).scan
    free_z = get_free_ranges(scan) * np.cos(scan.angles)
    assert free_z.max() <= wall_m
    assert np.median(free_z) > 0.75 * wall_m


@pytest.mark.parametrize("predicted_m", [np.inf, 20, 3])
def test_depth_without_evidence_is_unknown(predicted_m):
    obstacles = make_obstacles(make_constant_map(predicted_m), evidence=FreeSpaceEvidence())
    assert np.isnan(obstacles.scan.ranges).all() and np.isnan(obstacles.nearest)
    assert np.isfinite(encode_detections(HEADER, obstacles)["ranges"]).all() == (predicted_m == 3)


def test_single_mismatch_does_not_extend_free_range():
    depth_map, evidence = make_seabed(2.5)
    mismatched = FreeSpaceEvidence(tracked=np.vstack([evidence.tracked, [160, 125, 7, 0.1]]))
    assert get_free_ranges(make_obstacles(depth_map, evidence=mismatched).scan)[30:40].max() <= 2.5


def test_untriangulated_particles_are_not_evidence():
    grey = make_textureless_image()[..., 1]
    pixels = np.random.default_rng(0).integers(0, (320, 240), (200, 2))
    grey[pixels[:, 1], pixels[:, 0]] = 255
    evidence = FreeSpaceEvidence(untriangulated=np.column_stack([pixels, np.ones((200, 2))]), grey=grey)
    assert np.isnan(make_obstacles(make_constant_map(3), evidence=evidence).scan.ranges).all()


def test_net_mesh_size_limits_range_max():
    depth_map, _ = make_seabed(20)
    assert make_obstacles(depth_map).scan.range_max == 8
    assert make_obstacles(depth_map, net_mesh_size=0.05).scan.range_max == pytest.approx(0.05 * CAMERA.fx / 5)


@pytest.mark.parametrize("period_px", [5, 8, 13, 22, 35])
def test_seabed_behind_a_net_is_not_evidence(period_px):
    depth_map, evidence = make_seabed(6)
    grey = make_textureless_image()[..., 1]
    assert np.isposinf(make_obstacles(depth_map, evidence=evidence._replace(grey=grey)).scan.ranges).mean() > 0.7
    is_twine = (np.indices(grey.shape) % period_px == 0).any(axis=0)
    grey = grey - np.uint8(period_px) * is_twine  # A nearer net has both a larger period and more contrast.
    obstacles = make_obstacles(depth_map, evidence=evidence._replace(grey=grey))
    assert np.isnan(obstacles.scan.ranges).all() and np.isnan(obstacles.nearest)


def test_result_scan_reports_a_wall_from_a_range_return_or_a_depth_map():
    assert np.isnan(Pipeline().process(make_textureless_image()).scan.ranges).all()
    for arguments in ({"priors": [[160, 120, 1.5]]}, {"depth": make_constant_map(1.5)}):
        scan = Pipeline().process(make_textureless_image(), **arguments).scan
        assert (scan.ranges < scan.range_max).all()
        assert 0.6 < scan.ranges[35] <= 1.51


def test_hovering_camera_reports_a_textured_surface():
    pipeline = Pipeline()
    for index in range(4):
        noise = np.random.default_rng(index).integers(0, 2, (240, 320, 3), np.uint8)
        result = pipeline.process(make_underwater_image(z=make_constant_map(1)) | noise, stamp=index / 10)
    assert result.obstacles.nearest < np.median(result.depth)
    assert np.isfinite(result.scan.ranges).mean() > 0.5


@pytest.fixture(scope="module")
def wall_approach():
    """The camera, and the frames from 4.6 m to 0.8 m before a wall with the colour of open water."""
    pytest.importorskip("embreex", reason="the simulator needs the sim extra")
    from underwater_depth_restore.simulation.approach import Approach

    approach = Approach("textureless wall", "II", seed=900002)
    approach.camera = approach.camera.resize((320, 240))
    return approach.camera, list(approach.generate_frames(first_index=40))


@pytest.mark.parametrize("open_water_odds", [None, -8])
def test_approach_to_textureless_wall_claims_no_free_space_past_it(wall_approach, open_water_odds, monkeypatch):
    camera, frames = wall_approach
    pipeline = Pipeline()
    if open_water_odds:  # Mock a network that predicts a surface at 7 m for the wall.
        runner_type = type(pipeline._estimator._runner)
        run_network = runner_type.__call__

        def predict_far_surface(*arguments):
            prediction = run_network(*arguments).copy()
            prediction[network_io.LOG_DEPTH][prediction[network_io.OPEN_WATER] > 0] = np.log(7)
            prediction[network_io.OPEN_WATER] = open_water_odds
            return prediction

        monkeypatch.setattr(runner_type, "__call__", predict_far_surface)
    ratios = []
    for stamp, pose, rgb in frames:
        scan = pipeline.process(rgb, camera=camera, pose=pose, gravity=-pose[2, :3], stamp=stamp).scan
        ratios.append(get_free_ranges(scan)[np.abs(scan.angles) < 0.05].max() / (7 - pose[0, 3]))
    assert max(ratios) < 1.15
    assert np.median(ratios[8:16]) > 0.25


def test_range_is_within_its_limits_unless_unknown():
    """Nav2's collision monitor stops for a range outside them, and its range layer clears at `max_range`."""
    open_water = encode_nearest(HEADER, make_obstacles(make_seabed(20)[0] * 10))
    assert open_water["range"] == open_water["max_range"] == 8
    wall = encode_nearest(HEADER, make_obstacles(make_constant_map(2)))
    assert wall["min_range"] < wall["range"] == pytest.approx(2, rel=0.01) and wall["range"] < wall["max_range"]
    black_frame_obstacles = Pipeline().process(np.zeros((240, 320, 3), np.uint8)).obstacles
    assert encode_nearest(HEADER, black_frame_obstacles)["range"] == -np.inf
    assert (
        encode_scan(HEADER, black_frame_obstacles)["range_max"]
        > encode_scan(HEADER, black_frame_obstacles)["range_min"]
    )


@pytest.mark.parametrize("end_m", [2.5, 3.33, 20])
def test_finite_ranges_are_one_centimetre_past_range_max(end_m):
    scan = encode_scan(HEADER, make_obstacles(make_seabed(end_m)[0], finite_ranges=True))
    centimetres = np.floor(100 * scan["ranges"][np.isfinite(scan["ranges"])])
    assert len(scan["ranges"]) <= 72 and len(centimetres) > 35
    assert (centimetres == int(100 * float(np.float32(scan["range_max"]))) + 1).all()


def test_nav2_parameters_mark_obstacles_and_only_clear_free_water():
    parameters = yaml.safe_load((Path(__file__).parents[2] / "config/nav2.yaml").read_text())
    layer = parameters["local_costmap"]["local_costmap"]["ros__parameters"]["obstacle_layer"]
    depth_map, _ = make_seabed(2.4)
    depth_map[:, 150:170] = 1.5
    scan = encode_scan(HEADER, make_obstacles(depth_map))
    marked = []
    cleared = []
    for source in (layer[name] for name in layer["observation_sources"].split()):
        assert all(part["min_obstacle_height"] < -1000 < 1000 < part["max_obstacle_height"] for part in (layer, source))
        # As the obstacle layer and laser_geometry treat a scan.
        ranges = np.where(
            np.isposinf(scan["ranges"]) & source["inf_is_valid"], scan["range_max"] - 1e-4, scan["ranges"]
        )
        ranges = ranges[ranges < scan["range_max"]]
        marked.extend(ranges[(ranges <= source["obstacle_max_range"]) & source["marking"]])
        cleared.extend(ranges if source["clearing"] else [])
    assert len(marked) >= 4 and marked == pytest.approx([1.5] * len(marked), rel=0.01)
    assert len(cleared) > 50


@pytest.mark.parametrize(
    ("image_frame", "has_tf_parent", "expected_children"),
    [
        ("eye", False, {"eye_nearest", "eye_scan", "eye"}),
        ("eye", True, {"eye_nearest", "eye_scan"}),
        ("base_link", False, {"base_link_nearest", "base_link_scan"}),
        ("", False, {"_nearest", "_scan"}),
    ],
)
def test_camera_mount_connects_the_scan_to_the_body(image_frame, has_tf_parent, expected_children):
    mount = CameraMount("base_link", from_mount((0.2, 0, 0.1, 0, np.radians(25), 0)) @ BODY_FROM_OPTICAL, has_tf_parent)
    links = encode_obstacle_transforms(
        make_header(1, image_frame), make_obstacles(make_constant_map(2), down=make_down_vector(25)), mount
    )["transforms"]
    assert {link["header"]["frame_id"] for link in links} == {"base_link"}
    transforms = {link["child_frame_id"]: link["transform"] for link in links}
    assert transforms.keys() == expected_children
    scan = transforms[f"{image_frame}_scan"]
    assert scan["translation"] == {"x": 0.2, "y": 0, "z": 0.1}
    rotation = from_quaternion(np.array([*scan["rotation"].values()]))
    np.testing.assert_allclose(rotation, np.diag([1, -1, -1]), atol=1e-6)


def test_frames_without_a_mount_are_children_of_the_image():
    obstacles = make_obstacles(make_constant_map(np.inf))
    links = {
        (link["header"]["frame_id"], link["child_frame_id"])
        for link in encode_obstacle_transforms(HEADER, obstacles)["transforms"]
    }
    assert links == {("eye", "eye_nearest"), ("eye", "eye_scan")}
    assert encode_obstacle_transforms(make_header(1, ""), obstacles)["transforms"] == []
    np.testing.assert_allclose(obstacles.camera_from_scan, [[0, 1, 0], [0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("pitch", [-70, 0, 30, 90])
@pytest.mark.parametrize("world_z", [1, -1])
def test_down_is_derived_from_odometry_with_z_up_or_down(pitch, world_z):
    pose = np.eye(4)
    pose[2, :3] = world_z * make_down_vector(pitch)
    np.testing.assert_allclose(Measurements(pose=pose).down, make_down_vector(pitch))
