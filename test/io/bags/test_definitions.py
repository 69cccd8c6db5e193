import sqlite3
from contextlib import closing

import pytest
import yaml
from recordings import read_frames
from scenes import make_test_header, make_underwater_image

from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.messages.images import encode_image
from underwater_depth_restore.messages.outputs import IMAGE

DVL = "marine_acoustic_msgs/msg/Dvl"
RANGE = "sensor_msgs/msg/Range"


def write_sensor_bag(path, message_type, fields):
    with closing(BagWriter(path)) as bag:
        for index in range(1, 4):
            bag.write("sensor", message_type, index * 10**8, {"header": make_test_header(index / 10), **fields})
            bag.write(
                "image", IMAGE, index * 10**8, encode_image(make_test_header(index / 10), make_underwater_image())
            )
    return next(path.glob("*.db3"))


@pytest.mark.parametrize("indexed", [True, False])
def test_humble_bag_without_definitions_decodes_dvl(uwdr, tmp_path, indexed):
    with closing(sqlite3.connect(write_sensor_bag(tmp_path / "in", DVL, {"altitude": 2.5}))) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    metadata = yaml.safe_load((tmp_path / "in/metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["version"] = 5
    (tmp_path / "in/metadata.yaml").write_text(yaml.safe_dump(metadata) if indexed else "")
    assert "wrote 3 frames" in uwdr("run", tmp_path / "in", "-o", tmp_path / "out")
    assert Bag(tmp_path / "in").read_first_message("/sensor").altitude == 2.5


def test_unindexed_bag_uses_stored_definitions(tmp_path):
    write_sensor_bag(tmp_path / "in", RANGE, {"range": 2.5, "variance": 0.25})  # Humble's Range has no variance.
    (tmp_path / "in/metadata.yaml").unlink()
    assert Bag(tmp_path / "in").read_first_message("/sensor").variance == 0.25
    assert len(read_frames(tmp_path / "in")) == 3
