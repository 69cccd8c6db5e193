import json
import math

import numpy as np
import pytest
from mcap.writer import Writer
from pymavlink.dialects.v10 import ardupilotmega as version_1
from pymavlink.dialects.v20 import ardupilotmega as version_2

from underwater_depth_restore.common.errors import InputError
from underwater_depth_restore.io.readers.telemetry.ardusub import read_mavlink_log
from underwater_depth_restore.io.readers.telemetry.table import read_csv_log

START_S = 1_700_000_000
PITCH_UP = 0.3


def make_records(dialect=version_2, system=1, pascals_per_metre=10050, make_tilt=None, is_signed=False):
    """Return (arrival_s, message) for a vehicle that heads east, nose up, and sinks by 1 m in 1 s."""
    encoder = dialect.MAVLink(None, system, 1)
    encoder.signing.secret_key = bytes(32)
    encoder.signing.sign_outgoing = is_signed
    records = []
    for index in range(11):
        boot_ms = 5000 + 100 * index
        messages = [
            encoder.heartbeat_encode(12, 3, 0, 0, 0),
            encoder.attitude_encode(boot_ms, 0, PITCH_UP, math.pi / 2, 0, 0, 0),
            encoder.scaled_pressure_encode(boot_ms, 1013 + index, 0, 0),
            encoder.scaled_pressure2_encode(boot_ms, 1013 + pascals_per_metre * index / 1000, 0, 0),
            encoder.scaled_pressure3_encode(boot_ms, 0, 0, 1500),
            encoder.global_position_int_encode(boot_ms, 0, 0, 0, -100 * index, 0, 0, 0, 0),
            *([make_tilt(encoder, boot_ms)] if make_tilt else []),
        ]
        for message in messages:
            message.pack(encoder)
            records.append((START_S + index / 10 + 0.03 * (index % 2), message))
    return records


def write_tlog(path, records):
    path.write_bytes(b"".join(round(time_s * 1e6).to_bytes(8, "big") + one.get_msgbuf() for time_s, one in records))
    return path


def assert_log_is_expected(log, pitch=PITCH_UP):
    np.testing.assert_allclose(log.depths.stamps - log.start_s, np.linspace(0, 1, 11), atol=1e-5)
    np.testing.assert_allclose(log.depths.values - log.depths.values[0], np.linspace(0, 1, 11), atol=1e-3)
    forward = log.attitudes[0].rotations.values[-1, :, 0]  # In north-west-up.
    np.testing.assert_allclose(forward, [0, -math.cos(pitch), math.sin(pitch)], atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"dialect": version_1}, {"is_signed": True}])
def test_tlog_gives_depth_and_attitude_without_jitter(tmp_path, options):
    log = read_mavlink_log(write_tlog(tmp_path / "a.tlog", make_records(**options)))
    assert log.depth_description == "SCALED_PRESSURE2"
    assert_log_is_expected(log)


def test_second_barometer_in_the_hull_is_not_used_as_depth(tmp_path):
    log = read_mavlink_log(write_tlog(tmp_path / "a.tlog", make_records(pascals_per_metre=50)))
    assert log.depth_description == "GLOBAL_POSITION_INT"
    assert_log_is_expected(log)


@pytest.mark.parametrize(
    "make_tilt",
    [
        lambda encoder, _: encoder.mount_status_encode(0, 0, round(100 * math.degrees(-0.5)), 0, 0),
        lambda encoder, boot_ms: encoder.gimbal_device_attitude_status_encode(
            0, 0, boot_ms, 0, [math.cos(0.25), 0, -math.sin(0.25), 0], 0, 0, 0, 0
        ),
    ],
)
def test_camera_tilt_is_added_to_the_attitude(tmp_path, make_tilt):
    log = read_mavlink_log(write_tlog(tmp_path / "a.tlog", make_records(make_tilt=make_tilt)))
    assert [attitude.includes_tilt for attitude in log.attitudes] == [True, False]
    assert_log_is_expected(log, PITCH_UP - 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_corrupt_tlog_is_read_around_the_corruption(tmp_path, seed):
    data = write_tlog(tmp_path / "a.tlog", make_records()).read_bytes()
    (tmp_path / "a.tlog").write_bytes(data[:700] + np.random.default_rng(seed).bytes(300) + data[720:-5])
    log = read_mavlink_log(tmp_path / "a.tlog")
    assert len(log.depths.stamps) >= 9
    np.testing.assert_allclose(log.depths.values - log.depths.values[0], log.depths.stamps - START_S, atol=1e-3)


@pytest.mark.parametrize(
    ("records", "expected_error"),
    [
        ([], "no MAVLink ATTITUDE"),
        ([one for one in make_records() if one[1].get_type() in ("ATTITUDE", "SCALED_PRESSURE")], "air in the hull"),
        (make_records() + make_records(system=2), "the vehicles 1, 2"),
    ],
)
def test_unusable_tlog_is_rejected(tmp_path, records, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_mavlink_log(write_tlog(tmp_path / "a.tlog", records))


def test_blueos_json_messages_are_read(tmp_path):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        schema = writer.register_schema("mavlink", "jsonschema", b"{}")
        for time_s, message in make_records():
            channel = writer.register_channel(f"mavlink/1/1/{message.get_type()}", "json", schema)
            data = json.dumps({"header": {"system_id": 1}, "message": message.to_dict()}).encode()
            writer.add_message(channel, round(time_s * 1e9), data, 0)
        writer.finish()
    assert_log_is_expected(read_mavlink_log(tmp_path / "a.mcap"))


@pytest.mark.parametrize(
    ("header", "format_row"),
    [
        ("time,depth,roll,pitch,yaw", lambda t: f"{t},{5 + t},0,{PITCH_UP},{math.pi / 2}"),
        (
            "\ufeffDive 3\nTime (ms);Depth [cm];Roll;Pitch;Heading",
            lambda t: f"{1000 * t:.0f};{100 * t:.0f};0;17,19;90\n",
        ),
        ("epoch,yaw_deg,pitch_rad,roll,depth,note", lambda t: f"{1000 * (START_S + t):.0f},90,{PITCH_UP},0,{-5 - t},x"),
        ("Timestamp\tdepth\troll\tpitch\tyaw", lambda t: f"2026-05-01T12:00:{t:05.2f}Z\t{t}\t0\t17.19\t90"),
        ("time,depth,roll,pitch,yaw", lambda t: f"9:30:{t:05.2f},{t},,,\n9:30:{t:05.2f},,0,17.19,90"),
    ],
)
def test_csv_layouts_are_equivalent(tmp_path, header, format_row):
    (tmp_path / "a.csv").write_text("\n".join([header, *(format_row(index / 10) for index in range(11))]), "utf-8")
    assert_log_is_expected(read_csv_log(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("time,depth\n0,1\n1,2", "expected time,depth,roll,pitch,yaw"),
        ("time,depth,roll,pitch,yaw", "0 depths"),
        ("time,depth,roll,pitch,yaw\n0,1,0,0,0\n100,1,0,0,0", "time_ms"),
        ("time,depth,roll,pitch,yaw\n1/5/26 9:30,1,0,0,0", "line 2: .* is not a time"),
        ("time,depth,roll,pitch,yaw\n0,1,0,0,0\n1,1,0,0,0\n2,1,0,0,0\n1e9,1,0,0,0", "at most 24"),
    ],
)
def test_unusable_csv_is_rejected(tmp_path, text, expected_error):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_csv_log(tmp_path / "a.csv")
