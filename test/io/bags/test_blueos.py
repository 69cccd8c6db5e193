import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from mcap.writer import Writer
from pymavlink.dialects.v20 import ardupilotmega
from recordings import read_frames
from scenes import compute_mean_absolute_difference, make_underwater_image

from underwater_depth_restore.geometry.transforms import from_quaternion
from underwater_depth_restore.io.readers.playback import Playback
from underwater_depth_restore.io.recording import SourceSettings

VIDEO_FIELDS = "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format\n"
TIME_DEFINITION = "=" * 80 + "\nMSG: builtin_interfaces/Time\nint32 sec\nuint32 nanosec\n"


def encode_packets(frame_count):
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height = 160, 120
    codec.pix_fmt = "yuv420p"
    codec.time_base = Fraction(1, 10)
    codec.options = {"tune": "zerolatency", "crf": "10"}
    frames = [av.VideoFrame.from_ndarray(make_underwater_image(), "rgb24") for _ in range(frame_count)]
    return [bytes(packet) for frame in [*frames, None] for packet in codec.encode(frame)]


def serialize_cdr(second, packet):
    fields = (b"camera\0", packet, b"h264\0")
    sequences = [struct.pack("<I", len(field)) + field for field in fields]
    aligned = [sequence + bytes(-len(sequence) % 4) for sequence in sequences[:-1]]
    return b"\0\1\0\0" + struct.pack("<iI", second, 0) + b"".join(aligned) + sequences[-1]


def write_recording(path, definition, has_telemetry, encoding="cdr", packets=()):
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        schema = writer.register_schema("foxglove.CompressedVideo", "ros2msg", definition.encode())
        video = writer.register_channel("video/Camera1/stream", encoding, schema)
        other_channels = [writer.register_channel("mavlink_raw/out", "application/octet-stream", 0)]
        if has_telemetry:
            schema = writer.register_schema("mavlink.1.1.ATTITUDE", "jsonschema", b"{}")
            other_channels.append(writer.register_channel("mavlink/1/1/ATTITUDE", "json", schema))
        for second, packet in enumerate(encode_packets(3), 1):
            for channel, data in [
                (video, serialize_cdr(second, packet)),
                *((other_channel, b"{}") for other_channel in other_channels),
            ]:
                writer.add_message(channel, second * 10**9, data, second * 10**9)
        for time_s, packet in packets:
            writer.add_message(other_channels[0], round(time_s * 1e9), packet, 0)
        writer.finish()
    return path


@pytest.mark.parametrize("has_telemetry", [False, True])
@pytest.mark.parametrize("definition", [VIDEO_FIELDS, VIDEO_FIELDS + TIME_DEFINITION], ids=["bare", "complete"])
def test_blueos_recording_is_decoded(tmp_path, definition, has_telemetry):
    frames = read_frames(write_recording(tmp_path / "recording.mcap", definition, has_telemetry))
    assert np.array_equal([frame.stamp for frame in frames], [1, 2, 3])
    assert compute_mean_absolute_difference(frames[-1].rgb, make_underwater_image()) < 5


def test_blueos_recording_gives_its_own_telemetry(tmp_path):
    encoder = ardupilotmega.MAVLink(None, 1, 1)
    packets = [
        (boot_ms / 1000, message.pack(encoder))
        for boot_ms in range(750, 3500, 250)
        for message in (
            encoder.attitude_encode(boot_ms, 0, 0, 1, 0, 0, 0),
            encoder.global_position_int_encode(boot_ms, 0, 0, 0, -boot_ms, 0, 0, 0, 0),
            encoder.mount_status_encode(0, 0, -3000, 0, 0),
        )
    ]
    path = write_recording(tmp_path / "recording.mcap", VIDEO_FIELDS, True, packets=packets)
    expected_down = [0, np.cos(np.radians(30)), np.sin(np.radians(30))]
    measurements = read_frames(path)[-1].measurements
    assert measurements.vehicle_depths[-1][1:] == (3, 3)
    np.testing.assert_allclose(measurements.gravity, expected_down, atol=1e-6)

    played = {record.topic: record.fields for record in Playback(path, SourceSettings()).read_records()}
    assert played["height"]["pose"]["pose"]["position"]["z"] == -3
    world_from_camera = from_quaternion(np.array(list(played["imu"]["orientation"].values())))
    np.testing.assert_allclose(-world_from_camera[2], expected_down, atol=1e-6)
    assert "imu" not in Playback(path, SourceSettings(telemetry="none")).topics


def test_unsupported_message_encoding_is_reported(uwdr, tmp_path):
    recording = write_recording(tmp_path / "recording.mcap", VIDEO_FIELDS, True, "protobuf")
    assert "foxglove.CompressedVideo as protobuf" in uwdr("run", recording, "-o", tmp_path / "out", status=1)
