import cv2
import numpy as np
import pytest
from scenes import make_underwater_image

from underwater_depth_restore import InputError
from underwater_depth_restore.io.images import list_files, read_depth, write_depth, write_image


def test_depth_files_round_trip_and_invalid_files_are_rejected(tmp_path):
    z = np.array([[1.2344, np.inf], [np.nan, 70]], np.float32)
    for name in ("d.png", "d.npy"):
        write_depth(tmp_path / name, z)
    assert cv2.imread(str(tmp_path / "d.png"), -1).tolist() == [[1234, 0], [0, 0]]
    np.testing.assert_array_equal(read_depth(tmp_path / "d.npy"), z)
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    write_image(tmp_path / "preview.png", make_underwater_image())
    for name in ("pickled.npy", "preview.png"):
        with pytest.raises(InputError, match=name):
            read_depth(tmp_path / name)


def test_files_are_in_natural_order(tmp_path):
    for name in ("f10.PNG", "f2.png", "._f1.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_files(tmp_path, [".png"])] == ["f2.png", "f10.PNG"]
