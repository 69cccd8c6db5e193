import cv2
import numpy as np
import pytest

from underwater_depth_restore.common.errors import InputError
from underwater_depth_restore.geometry.camera import Camera
from underwater_depth_restore.geometry.transforms import from_mount
from underwater_depth_restore.io.result_directory import RECONSTRUCTION_FILE_NAME
from underwater_depth_restore.mapping.storage import load_reconstruction, save_reconstruction
from underwater_depth_restore.mapping.types import Keyframe, Omission, PosedFrame, Reconstruction


def test_round_trip_survives_moving_the_directory(tmp_path):
    directory = tmp_path / "map"
    directory.mkdir()
    cv2.imwrite(str(directory / "a.png"), np.full((6, 8, 3), (10, 20, 30), np.uint8))
    np.save(directory / "a.npy", np.stack([np.full((3, 4), 2.0), np.full((3, 4), 0.25)]))
    pose = from_mount((1, 2, 3, 0.1, 0.2, 0.3))
    camera = Camera(8, 6, 7.0, 7.0, 3.5, 2.5, (0.1, 0, 0, 0))
    keyframe = Keyframe("a", 4, 1.7e9 + 0.001, pose, camera, directory / "a.png", directory / "a.npy", 3.0)
    omissions = (Omission("no features", ("b", "c")),)
    frames = (PosedFrame("a", 4, keyframe.stamp, pose),)
    saved = Reconstruction("part_2", (keyframe,), frames, camera, np.array([0, 0, 1.0]), "dvl", 0.02, omissions)
    save_reconstruction(saved, directory / "part_2")

    loaded = load_reconstruction(directory.rename(tmp_path / "moved") / "part_2")

    assert (loaded.camera, loaded.omissions, loaded.scale_source) == (camera, omissions, "dvl")
    assert loaded.frames[0].stamp == keyframe.stamp
    np.testing.assert_array_equal(loaded.keyframes[0].world_from_camera, pose)
    assert loaded.keyframes[0].load_image()[0, 0].tolist() == [30, 20, 10]
    assert [array[0, 0] for array in loaded.keyframes[0].load_depth()] == [6.0, 0.75]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "not a result"), ("{", "damaged"), ("[1]", "damaged"), ('{"uwdr_map_format": 9}', "format 9")],
)
def test_invalid_file_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / RECONSTRUCTION_FILE_NAME).write_text(content)
    with pytest.raises(InputError, match=message):
        load_reconstruction(tmp_path)
