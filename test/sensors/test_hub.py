import numpy as np
import pytest
from scenes import CAMERA, make_bag_message, make_odometry_fields, make_test_header, to_vector_fields

from underwater_depth_restore import InputError
from underwater_depth_restore.geometry.transforms import BODY_FROM_OPTICAL, from_euler_angles, from_mount, to_quaternion
from underwater_depth_restore.messages.clouds import encode_cloud
from underwater_depth_restore.messages.images import encode_image
from underwater_depth_restore.sensors.hub import SensorHub
from underwater_depth_restore.sensors.table import INPUT_MESSAGE_TYPES, SensorSettings

LEVEL = (0, 0, 0, 0, 0, 0)
DOWN = (0, 0, 0, 0, np.pi / 2, 0)


def make_hub(*messages, **settings):
    hub = SensorHub(SensorSettings(**settings))
    for topic, fields in messages:
        hub.add_message(topic, make_bag_message(INPUT_MESSAGE_TYPES[topic], fields))
    return hub


def make_forward_odometry(*stamps):
    """Odometry at 1 m/s."""
    return [("odometry", make_odometry_fields(t, from_mount((t, 0, 0, 0, 0, 0)))) for t in stamps]


def make_range_message(stamp, range_m):
    return "priors/range", {"header": make_test_header(stamp, "/sonar"), "range": range_m, "max_range": 1000.0}


def test_pose_is_interpolated_but_not_across_a_gap():
    hub = make_hub(*make_forward_odometry(1, 1.2, 5, 5.1), camera_mount=(0.5, 0, 0, 0, 0, 0))
    pose = hub.observe_frame(1.05, "camera", CAMERA).pose
    np.testing.assert_allclose(pose @ (0, 0, 1, 1), (2.55, 0, 0, 1), atol=1e-9)
    assert hub.observe_frame(5.15, "camera", CAMERA).pose[0, 3] == pytest.approx(5.65)
    assert hub.observe_frame(3, "camera", CAMERA).pose is None
    assert hub.observe_frame(6, "camera", CAMERA).pose is None


def test_missing_transform_is_reported_and_not_assumed_identity():
    observation = make_hub(*make_forward_odometry(1, 2), make_range_message(1, 2.0)).observe_frame(1, "camera", CAMERA)
    assert (
        observation.pose is None
        and observation.measurements.ground is None
        and not len(observation.measurements.prior_rows)
    )
    assert not observation.measurements.odometry_samples[0].is_mounted
    assert "'sonar' and 'camera'" in observation.errors["priors/range"]


def test_tf_provides_sensor_extrinsics():
    link = {"header": make_test_header(0, "camera"), "child_frame_id": "lidar"}
    link["transform"] = {"translation": to_vector_fields((0, 0, 1)), "rotation": to_vector_fields((0, 0, 0, 1))}
    cloud = "priors/points", encode_cloud(make_test_header(9, "lidar"), np.array([[0, 0, 2.0]]))
    observation = make_hub(("/tf_static", {"transforms": [link]}), cloud).observe_frame(9, "camera", CAMERA)
    np.testing.assert_allclose(observation.measurements.prior_rows, [[CAMERA.cx, CAMERA.cy, 3, 0.09]])


def make_camera_link(parent, roll):
    rotation = (from_mount((0, 0, 0, roll, 0, 0)) @ BODY_FROM_OPTICAL)[:3, :3]
    transform = {"translation": to_vector_fields((0, 0, 0)), "rotation": to_vector_fields(to_quaternion(rotation))}
    return {"transforms": [{"header": make_test_header(0, parent), "child_frame_id": "camera", "transform": transform}]}


@pytest.mark.parametrize(
    ("topic", "parent", "expected"),
    [("/tf", "base_link", False), ("/tf_static", "base_link", True), ("/tf", "rig", True)],
)
def test_camera_mount_detects_an_existing_tf_parent(topic, parent, expected):
    hub = make_hub((topic, make_camera_link(parent, 0)), camera_mount=LEVEL)
    mount = hub.observe_frame(0, "camera", CAMERA).measurements.mount
    assert (mount.body_frame, mount.has_tf_parent) == ("base_link", expected)


@pytest.mark.parametrize(("body_frame", "expected_y"), [("base_link", -1), ("base_link_frd", 1)])
def test_tf_provides_the_down_direction_without_an_imu(body_frame, expected_y):
    odometry = make_odometry_fields(0, np.eye(4)) | {"child_frame_id": body_frame}
    hub = make_hub(("/tf_static", make_camera_link(body_frame, np.pi)), ("odometry", odometry))
    observation = hub.observe_frame(0, "camera", CAMERA)
    np.testing.assert_allclose(observation.measurements.known_down, (0, expected_y, 0), atol=1e-6)
    assert ("/tf" in observation.warnings) == (expected_y < 0)


def test_camera_mount_alone_provides_the_down_direction():
    observation = make_hub(camera_mount=(0, 0, 0, 0, 0.5, 0)).observe_frame(0, "camera", CAMERA)
    np.testing.assert_allclose(observation.measurements.down, (0, np.cos(0.5), np.sin(0.5)), atol=1e-9)


def test_readings_are_motion_compensated_until_prior_max_age():
    cloud = "priors/points", encode_cloud(make_test_header(1, "camera"), np.array([[0, 0, 3.0]]))
    hub = make_hub(*make_forward_odometry(1, 2), cloud, camera_mount=LEVEL)
    assert hub.observe_frame(1.4, "camera", CAMERA).measurements.prior_rows[0, 2] == pytest.approx(2.6)
    assert not len(hub.observe_frame(1.6, "camera", CAMERA).measurements.prior_rows)


def test_prior_depth_image_is_rescaled_to_the_camera_size():
    sparse = np.zeros((30, 40), np.float32)
    sparse[10, 5] = 2
    observation = make_hub(("priors/depth", encode_image(make_test_header(1), sparse))).observe_frame(
        1, "camera", CAMERA
    )
    np.testing.assert_allclose(observation.measurements.prior_rows[:, :3], [[21.5, 41.5, 2]])


def test_downward_beam_is_a_prior_in_view_and_a_seabed_plane_out_of_view():
    in_view = make_hub(make_range_message(1, 2.0), camera_mount=DOWN, range_mount=DOWN).observe_frame(
        1, "camera", CAMERA
    )
    assert in_view.measurements.prior_rows[:, 2] == pytest.approx([2]) and in_view.measurements.ground is None
    out_of_view = make_hub(make_range_message(1, 2.0), camera_mount=LEVEL, range_mount=DOWN).observe_frame(
        1, "camera", CAMERA
    )
    np.testing.assert_allclose(
        [out_of_view.measurements.ground.hits[0], out_of_view.measurements.ground.up],
        [[0, 2, 0], [0, -1, 0]],
        atol=1e-9,
    )
    for invalid_range in (0.0, 1000.0, np.nan, np.inf):
        hub = make_hub(make_range_message(1, invalid_range), camera_mount=DOWN, range_mount=DOWN)
        assert not hub.observe_frame(1, "camera", CAMERA).used_topics


@pytest.mark.parametrize(("ranges_valid", "expected"), [(True, [1.92, 2.88]), (False, [2.5])])
def test_dvl_uses_valid_beams_and_falls_back_to_altitude(ranges_valid, expected):
    beams = [to_vector_fields(beam) for beam in ((0.28, 0, 0.96), (-0.28, 0, 0.96), (0, 0.28, 0.96), (0, -0.28, 0.96))]
    dvl = {
        "header": make_test_header(1, "dvl"),
        "altitude": 2.5,
        "beam_ranges_valid": ranges_valid,
        "beam_unit_vec": beams,
        "range": [2, 3, -1, np.nan],
    }
    hub = make_hub(("priors/dvl", dvl), camera_mount=DOWN, dvl_mount=(0, 0, 0, np.pi, 0, 0))
    assert hub.observe_frame(1, "camera", CAMERA).measurements.prior_rows[:, 2] == pytest.approx(expected)


def test_odometry_resets_on_time_jump_and_rejects_invalid_quaternion():
    hub = make_hub(*make_forward_odometry(50, 51, 1, 2), camera_mount=LEVEL)
    assert hub.observe_frame(1.5, "camera", CAMERA).pose[0, 3] == pytest.approx(1.5)
    with pytest.raises(InputError, match="unit quaternion"):
        hub.add_message("odometry", make_bag_message(INPUT_MESSAGE_TYPES["odometry"], {}))


def test_message_is_expected_only_from_an_active_sensor_behind_the_frame():
    hub = make_hub(*make_forward_odometry(1, 1.02))
    assert hub.is_message_expected(1.03, 0.04)
    assert not hub.is_message_expected(1.02, 0.04) and not hub.is_message_expected(3, 0.04)


def test_points_are_reused_only_briefly_without_odometry():
    hub = make_hub(("priors/points", encode_cloud(make_test_header(1, "camera"), np.array([[0, 0, 3.0]]))))
    assert [len(hub.observe_frame(stamp, "camera", CAMERA).measurements.prior_rows) for stamp in (1, 1.03, 1.2)] == [
        1,
        1,
        0,
    ]


def test_priors_in_millimetres_are_reported_and_rejected():
    observation = make_hub(
        ("priors/depth", encode_image(make_test_header(1), np.full((30, 40), 900, np.float32)))
    ).observe_frame(1, "camera", CAMERA)
    assert not len(observation.measurements.prior_rows) and "millimetres" in observation.errors["priors/depth"]


def test_cached_range_return_becomes_a_prior_when_in_view():
    camera_mount = (0, 0, 0, 0, np.pi / 2, np.pi)  # The camera points down; the return is 3 m ahead of it.
    hub = make_hub(
        *make_forward_odometry(1, 2, 3, 4),
        make_range_message(1, 2.0),
        camera_mount=camera_mount,
        range_mount=(3, *DOWN[1:]),
    )
    assert not len(hub.observe_frame(1, "camera", CAMERA).measurements.prior_rows)
    np.testing.assert_allclose(
        hub.observe_frame(4, "camera", CAMERA).measurements.prior_rows, [[CAMERA.cx, CAMERA.cy, 2, 0.11]]
    )


@pytest.mark.parametrize(
    ("odometry", "sigma"), [([], 0.09 + 0.3 * 0.2), (make_forward_odometry(1, 2), 0.084 + 0.01 * 0.2)]
)
def test_prior_sigma_grows_with_reading_age(odometry, sigma):
    cloud = "priors/points", encode_cloud(make_test_header(1, "camera"), np.array([[0, 0, 3.0]]))
    observation = make_hub(*odometry, cloud, camera_mount=LEVEL).observe_frame(1.2, "camera", CAMERA)
    assert observation.measurements.prior_rows[0, 3] == pytest.approx(sigma)


@pytest.mark.parametrize("roll", [0, np.pi])
def test_up_direction_is_independent_of_the_sign_of_world_z(roll):
    pitched = from_mount((0, 0, 0, roll, 0, 0)) @ from_mount((0, 0, 0, 0, 0.2, 0))
    odometry = "odometry", make_odometry_fields(1, pitched)
    observation = make_hub(odometry, make_range_message(1, 2.0), camera_mount=LEVEL, range_mount=DOWN).observe_frame(
        1, "camera", CAMERA
    )
    np.testing.assert_allclose(observation.measurements.ground.up, [0, -np.cos(0.2), -np.sin(0.2)], atol=1e-6)


def test_range_beyond_visibility_gives_no_seabed_plane():
    observation = make_hub(make_range_message(1, 850.0), camera_mount=LEVEL, range_mount=DOWN).observe_frame(
        1, "camera", CAMERA
    )
    assert (
        observation.measurements.ground is None
        and "maximum visible range of 100 m" in observation.errors["priors/range"]
    )


def test_each_odometry_sample_is_delivered_once_with_its_variance():
    messages = make_forward_odometry(1, 1.1, 1.2, 1.3)
    for (_, fields), variance in zip(messages, (0, 1e4, -1, np.nan), strict=True):
        fields["pose"]["covariance"] = np.diag([0, variance, 0, 0, 0, 0]).ravel()
    hub = make_hub(*messages, camera_mount=LEVEL)
    samples = [hub.observe_frame(stamp, "camera", CAMERA).measurements.odometry_samples for stamp in (1.15, 1.16, 1.6)]
    assert [[sample.variance for sample in frame_samples] for frame_samples in samples] == [[0, 1e4], [], [1e6, 1e6]]
    assert "-3.7 s from the image stamp" in hub.observe_frame(5, "camera", CAMERA).errors["odometry"]


@pytest.mark.parametrize("name", ["odom", "base_link"])
def test_odometry_with_equal_frame_id_and_child_frame_id_gives_a_pose(name):
    messages = make_forward_odometry(1, 2)
    for _, fields in messages:
        fields["header"]["frame_id"] = fields["child_frame_id"] = name
    assert make_hub(*messages, camera_mount=LEVEL).observe_frame(1.5, "camera", CAMERA).pose[0, 3] == pytest.approx(1.5)


def test_late_tf_pose_is_delivered_with_a_later_frame():
    def make_link(stamp):
        transform = {"translation": to_vector_fields((stamp, 0, 0)), "rotation": to_vector_fields((0, 0, 0, 1))}
        return {
            "transforms": [
                {"header": make_test_header(stamp, "map"), "child_frame_id": "camera", "transform": transform}
            ]
        }

    hub = make_hub(("/tf", make_link(0.6)), ("/tf", make_link(0.7)), world_frame="map")
    assert "odometry" in hub.observe_frame(1, "camera", CAMERA).errors
    hub.add_message("/tf", make_bag_message(INPUT_MESSAGE_TYPES["/tf"], make_link(1.05)))
    (sample,) = hub.observe_frame(1.35, "camera", CAMERA).measurements.odometry_samples
    assert (sample.stamp, sample.pose[0, 3]) == (1, pytest.approx(1))


@pytest.mark.parametrize(("cosine", "altitude"), [(0.383, 1.85), (0.924, 4.0)])
def test_dvl_falls_back_to_altitude_when_beams_are_inconsistent(cosine, altitude):
    beams = [to_vector_fields(((1 - cosine**2) ** 0.5, 0, cosine))] * 4
    dvl = {
        "header": make_test_header(1),
        "altitude": altitude,
        "beam_ranges_valid": True,
        "beam_unit_vec": beams,
        "range": [2] * 4,
    }
    observation = make_hub(("priors/dvl", dvl), camera_mount=DOWN, dvl_mount=(0, 0, 0, np.pi, 0, 0)).observe_frame(
        1, "camera", CAMERA
    )
    assert (
        observation.measurements.prior_rows[:, 2] == pytest.approx([altitude])
        and "contradict" in observation.warnings["priors/dvl"]
    )


def test_pressure_and_height_convert_to_vehicle_depth():
    pressure = "pressure", {"header": make_test_header(1), "fluid_pressure": 30_150.0}
    height = "height", make_odometry_fields(1, from_mount((np.nan, np.nan, -4, 0, 0, 0)))
    readings = make_hub(pressure, height).observe_frame(1, "camera", CAMERA).measurements.vehicle_depths
    assert [(reading.source, reading.depth_m) for reading in readings] == [("pressure", 3), ("height", 4)]


@pytest.mark.parametrize("variant", ["both", "orientation", "acceleration", "identity", "north east down"])
def test_imu_gravity_is_independent_of_driver_conventions(variant):
    attitude = from_euler_angles(1, 0.2)
    world = from_euler_angles(0, 0, np.pi * (variant == "north east down"))
    imu = {
        "header": make_test_header(1, "base_link"),
        "orientation": to_vector_fields((0, 0, 0, 1) if variant == "identity" else to_quaternion(world @ attitude)),
        "orientation_covariance": [-(variant == "acceleration")] * 9,
        "linear_acceleration": to_vector_fields(9.8 * attitude[2] * (variant != "orientation")),
    }
    observation = make_hub(("imu", imu), camera_mount=(0, 0, 0, 0, 0.3, 0)).observe_frame(1, "camera", CAMERA)
    np.testing.assert_allclose(observation.measurements.gravity, [0, np.cos(0.5), np.sin(0.5)], atol=1e-6)


def test_range_1_ms_out_of_order_keeps_the_buffered_readings():
    messages = [make_range_message(stamp, range_m) for stamp, range_m in ((1, 2.0), (1.1, 3.0), (1.099, 4.0))]
    hub = make_hub(*messages, camera_mount=DOWN, range_mount=DOWN)
    for stamp, expected_m in ((1.05, 2), (1.15, 3)):
        assert hub.observe_frame(stamp, "camera", CAMERA).measurements.prior_rows[:, 2] == pytest.approx([expected_m])


def test_odometry_and_pressure_1_ms_out_of_order_keep_the_buffered_readings():
    stamps = 1, 1.1, 1.099, 1.2
    pressures = [("pressure", {"header": make_test_header(stamp), "fluid_pressure": 2e5}) for stamp in stamps]
    hub = make_hub(*make_forward_odometry(*stamps), *pressures, camera_mount=LEVEL)
    measurements = hub.observe_frame(1.2, "camera", CAMERA).measurements
    for readings in (measurements.odometry_samples, measurements.vehicle_depths):
        assert [reading.stamp for reading in readings] == pytest.approx([1, 1.1, 1.2])


def test_image_1_ms_out_of_order_keeps_the_frames_that_await_tf():
    hub = make_hub(camera_mount=LEVEL, world_frame="map")
    for stamp in (1, 1.1, 1.099):
        assert "odometry" in hub.observe_frame(stamp, "camera", CAMERA).errors
    link = {"header": make_test_header(0, "map"), "child_frame_id": "base_link", "transform": {"rotation": {"w": 1.0}}}
    hub.add_message("/tf_static", make_bag_message(INPUT_MESSAGE_TYPES["/tf"], {"transforms": [link]}))
    samples = hub.observe_frame(1.2, "camera", CAMERA).measurements.odometry_samples
    assert [sample.stamp for sample in samples] == [1, 1.099, 1.1, 1.2]
