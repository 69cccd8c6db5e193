import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from scenes import CAMERA, make_depth_ramp, make_underwater_image

from underwater_depth_restore import Camera
from underwater_depth_restore.geometry.calibration_file import read_calibration
from underwater_depth_restore.geometry.camera import get_ray_lengths
from underwater_depth_restore.io.images import read_depth, write_image
from underwater_depth_restore.io.readers.datasets import find_samples


def test_hypersim_and_squid_ray_lengths_are_converted_to_z(tmp_path):
    h5py = pytest.importorskip("h5py")
    io = pytest.importorskip("scipy.io")
    images = tmp_path / "hypersim/ai_001_001/images"
    write_image(images / "scene_cam_00_final_preview/frame.0000.tonemap.jpg", make_underwater_image())
    (images / "scene_cam_00_geometry_hdf5").mkdir()
    with h5py.File(images / "scene_cam_00_geometry_hdf5/frame.0000.depth_meters.hdf5", "w") as file:
        file["dataset"] = make_depth_ramp() * get_ray_lengths(Camera.from_field_of_view(60, CAMERA.size))
    write_image(tmp_path / "squid/Satil/image_set_01/LFT_3008resizedUndistort.tif", make_underwater_image())
    io.savemat(
        tmp_path / "squid/Satil/image_set_01/distanceFromCamera.mat",
        {
            "dist_map_r": 0 * make_depth_ramp(),
            "dist_map_l": make_depth_ramp() * get_ray_lengths(Camera.from_field_of_view(54, CAMERA.size)),
        },
    )
    for name in ("hypersim", "squid"):
        (sample,) = find_samples(tmp_path / name)
        np.testing.assert_allclose(sample.read_arrays()[1], make_depth_ramp(), rtol=1e-5)


def test_seathru_and_flsea_files_are_matched_by_frame(tmp_path):
    for name in ("D1/linearPNG/T_S01.png", "loop/imgs/17.tiff", "loop/seaErra/17_SeaErra.tiff"):
        write_image(tmp_path / name, make_underwater_image())
    for name in ("D1/depthMaps/depthT_S01.tif", "loop/depth/17_SeaErra_abs_depth.tif"):
        (tmp_path / name).parent.mkdir()
        cv2.imwrite(str(tmp_path / name), make_depth_ramp(2, 2, (40, 30)), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    seathru, flsea = find_samples(tmp_path)
    assert flsea.read_arrays()[2].fx == pytest.approx(1296.7 * 160 / 968, rel=0.01)
    assert seathru.linear and flsea.reference.name == "17_SeaErra.tiff"
    assert all(np.array_equal(sample.read_arrays()[1], make_depth_ramp(2, 2)) for sample in (seathru, flsea))


def test_real_depth_files_are_read_in_metres(data_directory):
    for directory, expected_median_m in (("flsea", 1.8), ("exr", 6.1)):
        rgb, z, _ = find_samples(data_directory / "native" / directory)[0].read_arrays()
        assert z.shape == rgb.shape[:2]
        assert np.nanmedian(z) == pytest.approx(expected_median_m, abs=1)
    assert 0.1 < np.nanmedian(read_depth(data_directory / "native/float16_depth.tif")) < 20
    assert read_calibration(data_directory / "video/reef_clip_camera.json").raw.distortion[0] == pytest.approx(
        0.362, abs=1e-3
    )


def test_unreadable_scene_directory_is_an_error(tmp_path):
    for name in ("open", "locked"):
        write_image(tmp_path / name / "rgb/0.png", make_underwater_image())
    (tmp_path / "locked").chmod(0)
    # These two capabilities let root ignore permissions.
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [sys.executable, "-m", "underwater_depth_restore.cli", "evaluate", tmp_path, "-o", tmp_path / "report"]
    process = subprocess.run([*unprivileged, *command], capture_output=True, text=True)
    (tmp_path / "locked").chmod(0o700)
    assert process.returncode == 1 and "locked: Permission denied" in process.stderr
