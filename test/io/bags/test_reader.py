import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from recordings import read_frames, write_bag
from rosbags.rosbag1 import Writer as Writer1
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Writer
from rosbags.typesys import Stores, get_typestore
from scenes import make_bag_message, make_test_header, make_underwater_image

from underwater_depth_restore.io.bags.definitions import get_typestore_with_sensors
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.messages.images import decode_depth, decode_image, encode_image, is_depth
from underwater_depth_restore.messages.outputs import IMAGE


@pytest.mark.parametrize("mode", [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_zstd_compressed_bag_is_read(tmp_path, mode):
    writer = Writer(tmp_path / "bag", version=8)
    writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        image = get_typestore_with_sensors().serialize_cdr(
            make_bag_message("Image", encode_image(make_test_header(1), make_underwater_image())), IMAGE
        )
        writer.write(writer.add_connection("/image", IMAGE, typestore=get_typestore_with_sensors()), 1, image)
    assert np.array_equal(read_frames(tmp_path / "bag")[0].rgb, make_underwater_image())


def test_split_bag_without_metadata_is_read(tmp_path):
    for name in ("split_0.mcap", "split_1.mcap"):
        write_bag(tmp_path / name, 3)
    assert len(read_frames(tmp_path)) == 6


def write_ros1_bag(path, count):
    store = get_typestore(Stores.ROS1_NOETIC)
    header = store.types["std_msgs/msg/Header"](0, store.types["builtin_interfaces/msg/Time"](1, 0), "camera")
    with Writer1(path) as writer:
        connection = writer.add_connection("/image", IMAGE, typestore=store)
        for index in range(count):
            image = store.types[IMAGE](**{**encode_image({}, make_underwater_image()), "header": header})
            writer.write(connection, index + 1, store.serialize_ros1(image, IMAGE))
    return path


@pytest.mark.parametrize("name", ["truncated.mcap", "truncated.db3", "truncated.bag"])
def test_truncated_bag_is_reported_and_leaves_valid_output(uwdr, tmp_path, name):
    path = (write_ros1_bag if name == "truncated.bag" else write_bag)(tmp_path / name, 40)
    os.truncate(path, int(path.stat().st_size * 0.7))
    assert "corrupt or truncated after" in uwdr("run", path, "-o", tmp_path / "out_bag", status=1)
    assert 10 < len(read_frames(tmp_path / "out_bag")) < 40


def test_fewer_messages_than_indexed_is_an_error(uwdr, tmp_path):
    with closing(sqlite3.connect(next(write_bag(tmp_path / "in").glob("*.db3")))) as database, database:
        database.execute("DELETE FROM messages WHERE id > 4")
    assert "lists 6 messages" in uwdr("run", tmp_path / "in", "-o", tmp_path / "out", status=1)


def test_every_image_in_the_real_bags_decodes(data_directory):
    decoded = {}
    for path in (data_directory / "bags").iterdir():
        bag = Bag(path)
        for topic, _, message in bag.read_messages(
            [name for name, topic in bag.topics.items() if topic.type.endswith("Image")]
        ):
            if not (is_depth(message) and "jpeg" in getattr(message, "format", "")):
                decoded[topic] = (decode_depth if is_depth(message) else decode_image)(message)
    assert len(decoded) >= 12
    colour = "/spot/camera/hand_color/image"
    depth = "/spot/depth/frontleft/image"
    assert cv2.PSNR(decoded[colour], decoded[f"{colour}/compressed"]) > 30
    assert np.array_equal(decoded[depth], decoded[f"{depth}/compressedDepth"])
    assert len(read_frames(data_directory / "bags/tiny_svo.bag")) == 10
    assert len(read_frames(data_directory / "video/tank_left.mp4")) == 164


@pytest.mark.parametrize("name", ["directory", "file.mcap"])
def test_unclosed_bag_is_readable(tmp_path, name):
    bag = BagWriter(tmp_path / "live" / name)
    for index in range(60):
        bag.write("image", IMAGE, index * 10**8, encode_image(make_test_header(index / 10), make_underwater_image()))
    (file,) = (path for path in (tmp_path / "live").rglob("*") if path.is_file())
    copy = shutil.copy(file, tmp_path)  # The state after a power failure.
    bag.close()
    assert Bag(Path(copy)).topics["/image"].message_count >= (60 if name == "directory" else 40)


def test_metadata_with_nested_yaml_aliases_is_ignored(tmp_path):
    levels = "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12))
    (write_bag(tmp_path / "in", 2) / "metadata.yaml").write_text(f"a0: &a0 {{x: 1}}\n{levels}")
    assert len(read_frames(tmp_path / "in")) == 2
