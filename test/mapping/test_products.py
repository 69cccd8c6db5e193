"""The products of a known scene: a textured seabed with one mound, seen from above through water."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes import encode_srgb_image

from underwater_depth_restore import Camera, InputError, measure_length, measure_plane_distance, open_surface
from underwater_depth_restore.geometry.camera import get_ray_grid, get_ray_lengths
from underwater_depth_restore.geometry.transforms import from_euler_angles, make_transform, transform_points
from underwater_depth_restore.io.images import write_image
from underwater_depth_restore.mapping.levelling import level_reconstruction
from underwater_depth_restore.mapping.storage import save_reconstruction
from underwater_depth_restore.mapping.types import Keyframe, Omission, PosedFrame, Reconstruction
from underwater_depth_restore.water.model import Water

open3d = pytest.importorskip("open3d", reason="needs the map extra")
rasterio = pytest.importorskip("rasterio", reason="needs the map extra")
from underwater_depth_restore.mapping import fusion, products  # noqa: E402

CAMERA = Camera.from_field_of_view(60, (128, 96))
EXPOSURES = (1, 1.5, 1, 1.5, 1.5, 1, 1.5, 1)  # With no linear trend, which straight travel cannot tell from lighting.
SETTINGS = products.ProductSettings(voxel_size=0.04)
MOUND_HEIGHT = 0.3
CHECKER_SIDE = 0.05  # Too fine for the vertices' colours to resolve.


def get_height(x, y):
    return MOUND_HEIGHT * np.exp(-((x - 1) ** 2 + (y - 0.2) ** 2) / 0.08)


def get_checker(x, y):
    return np.sin(np.pi * x / CHECKER_SIDE) * np.sin(np.pi * y / CHECKER_SIDE)


def write_keyframe(directory, index):
    """Keyframe 3 shows a fish, and all have strips of open water and uncertain depth."""
    pose = make_transform(from_euler_angles(0.05 * index, 0, np.pi), (0.3 * index, 0, 2))
    directions = get_ray_grid(CAMERA) @ pose[:3, :3].T
    z = np.full(directions.shape[:2], 2.0)
    for _ in range(20):
        x, y, _ = np.moveaxis(pose[:3, 3] + directions * z[..., None], 2, 0)
        z = 2 - get_height(x, y)
    scene = np.stack([0.4 + 0.25 * get_checker(x, y)] * 3)
    if index == 3:
        z[60:75, 30:55] = 1.2
    linear = Water.from_type("II").render_image(scene, z * get_ray_lengths(CAMERA)) * EXPOSURES[index]
    sigma = 0.01 * z
    z[:4] = np.inf
    z[-4:] = sigma[-4:] = 1.0
    paths = directory / f"{index}.png", directory / f"{index}.npy"
    write_image(paths[0], encode_srgb_image(linear))
    np.save(paths[1], np.stack([z, sigma]))
    return Keyframe(f"frame_{index}", index, float(index), pose, CAMERA, *paths)


def replace_keyframes(reconstruction, keyframes, **changes):
    frames = tuple(PosedFrame(one.name, one.frame_index, one.stamp, one.world_from_camera) for one in keyframes)
    return replace(reconstruction, keyframes=keyframes, frames=frames, **changes)


@pytest.fixture(scope="module")
def reconstruction(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keyframes")
    keyframes = tuple(write_keyframe(directory, index) for index in range(len(EXPOSURES)))
    omission = Omission("blurred", ("<img src=x onerror=alert(1)>",))
    part = Reconstruction("part_1", (), (), CAMERA, np.array([0, 0, 1.0]), "odometry", 0.02, (omission,))
    return replace_keyframes(part, keyframes, input_name="<b>\udcff.mp4")


@pytest.fixture(scope="module")
def map_directory(reconstruction, tmp_path_factory):
    directory = tmp_path_factory.mktemp("map")
    products.write_products(reconstruction, directory, SETTINGS)
    save_reconstruction(reconstruction, directory)
    return directory


def read_raster(path):
    """Return the masked bands, and each pixel's world x and y."""
    with rasterio.open(path) as dataset:
        assert 'UNIT["metre",1' in dataset.crs.to_wkt() and dataset.crs.to_wkt().startswith("LOCAL_CS")
        x, y = dataset.xy(*np.indices(dataset.shape).reshape(2, -1))
        return dataset.read(masked=True), np.reshape(x, dataset.shape), np.reshape(y, dataset.shape)


def test_mesh_and_cloud_are_the_seabed_without_the_fish_or_uncertain_depth(map_directory):
    mesh = open3d.io.read_triangle_mesh(str(map_directory / "mesh.ply"))
    cloud = open3d.io.read_point_cloud(str(map_directory / "cloud.ply"))
    x, y, z = np.asarray(mesh.vertices).T
    errors = np.abs(z - get_height(x, y))
    assert np.median(errors) < 0.002 and np.quantile(errors, 0.99) < 0.04 and z.max() < MOUND_HEIGHT + 0.01
    assert 5 < mesh.get_surface_area() < 7 and mesh.has_vertex_colors() and cloud.has_colors()
    np.testing.assert_array_equal(cloud.points, mesh.vertices)
    assert np.asarray(cloud.normals)[:, 2].min() > 0
    assert np.asarray(mesh.compute_triangle_normals().triangle_normals)[:, 2].mean() > 0.9


def test_elevation_model_matches_the_seabed(map_directory):
    (heights,), x, y = read_raster(map_directory / "elevation.tif")
    assert 0.05 < heights.mask.mean() < 0.5
    assert np.abs(heights - get_height(x, y)).mean() < 0.002
    assert heights.max() == pytest.approx(MOUND_HEIGHT, abs=0.015)


def test_mosaic_is_sharp_registered_neutral_and_even(map_directory):
    bands, x, y = read_raster(map_directory / "orthomosaic.tif")
    assert x[0, 1] - x[0, 0] <= 2 / CAMERA.fx
    assert np.ma.corrcoef(bands[1].ravel(), get_checker(x, y).ravel())[0, 1] > 0.9
    assert np.ptp(bands[:3].mean(axis=(1, 2))) < 15
    is_interior = cv2.erode(np.uint8(~bands.mask[1]), np.ones((31, 31)), borderValue=0) > 0
    local_means = cv2.GaussianBlur(np.float32(bands.data[1]), (0, 0), 4)[is_interior]
    assert local_means.std() < 3  # The exposures differ by about 30 levels.


def test_report_is_self_contained_and_escapes_names(map_directory):
    page = (map_directory / "report.html").read_text()
    assert "Scale is from odometry, with a standard deviation of 2.0 %" in page and ">1 m</text>" in page
    assert "&lt;b&gt;\\xff.mp4" in page and "blurred: &lt;img src=x" in page and "<b>" not in page
    assert {link[:11] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:image/"}


def test_measurements_on_the_map_match_the_scene(reconstruction, map_directory):
    points = np.array([(0.3, -0.5, 0), (1.7, -0.5, 0), (1.7, 0.6, 0), (1, 0.2, MOUND_HEIGHT)])
    pixels, _ = CAMERA.project(transform_points(np.linalg.inv(reconstruction.frames[4].world_from_camera), points))
    surface = open_surface(map_directory, "frame_4")
    length = measure_length(surface, pixels[:2])
    assert length.value == pytest.approx(1.4, 0.005) and length.scale_sigma == pytest.approx(0.028, 0.01)
    assert length.scale_sigma < length.sigma < 0.06
    assert measure_plane_distance(surface, pixels).value == pytest.approx(MOUND_HEIGHT, abs=0.015)


def test_every_output_without_scale_says_so(reconstruction, tmp_path):
    keyframes = tuple(
        replace(one, depth_scale=500, world_from_camera=one.world_from_camera * make_transform(1, (500, 500, 500)))
        for one in reconstruction.keyframes[:3]
    )
    unscaled = replace_keyframes(reconstruction, keyframes, scale_source=None)
    products.write_products(unscaled, tmp_path, products.ProductSettings(voxel_size=40))
    assert {path.name for path in tmp_path.iterdir()} == set(products.PRODUCT_FILE_NAMES)
    for path in tmp_path.iterdir():
        assert b"NO SCALE" in path.read_bytes() and not re.search(rb"\bin metres|\bmetre\b|\d m<", path.read_bytes())
    with rasterio.open(tmp_path / "orthomosaic.tif") as dataset:
        assert dataset.crs is None
    save_reconstruction(unscaled, tmp_path)
    with pytest.raises(InputError, match="scale is a guess or absent"):
        measure_length(open_surface(tmp_path, "frame_1"), [(50, 50), (70, 50)])
    (tmp_path / "mesh.ply").write_bytes((tmp_path / "mesh.ply").read_bytes()[:-1])
    with pytest.raises(InputError, match="mesh.ply is damaged"):
        open_surface(tmp_path, "frame_1")


def test_oversized_map_is_refused_with_a_voxel_size_that_fits(reconstruction, tmp_path, monkeypatch):
    monkeypatch.setattr(fusion, "MAX_BLOCK_COUNT", 150)
    with pytest.raises(InputError, match="too large for a voxel size of 0.001") as error:
        products.write_products(reconstruction, tmp_path, products.ProductSettings(voxel_size=0.001))
    assert not any(tmp_path.iterdir())
    fitting_size = float(re.search(r"--voxel-size (\S+) would fit", str(error.value))[1])
    assert 40 < len(fusion.allocate_blocks(reconstruction.keyframes, np.empty((0, 3)), fitting_size)) <= 150
    assert "voxel size was raised" in products.write_products(reconstruction, tmp_path)["memory"]


@pytest.mark.parametrize(("keyframe_count", "voxel_size"), [(1, 0.08), (3, 50)])
def test_map_without_a_surface_is_refused(reconstruction, tmp_path, keyframe_count, voxel_size):
    part = replace(reconstruction, keyframes=reconstruction.keyframes[:keyframe_count])
    with pytest.raises(InputError, match="surface"):
        products.write_products(part, tmp_path, products.ProductSettings(voxel_size))


@pytest.mark.parametrize("has_gravity", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_levelling_undoes_any_rigid_motion(reconstruction, seed, has_gravity):
    rng = np.random.default_rng(seed)
    motion = make_transform(from_euler_angles(*rng.uniform(-3, 3, 3)), rng.normal(0, 9, 3))
    keyframes = tuple(
        replace(one, world_from_camera=motion @ one.world_from_camera) for one in reconstruction.keyframes
    )
    up = motion[:3, 2] if has_gravity else None
    levelled = level_reconstruction(replace_keyframes(reconstruction, keyframes, up=up))
    assert (levelled.up is not None) == has_gravity
    for frames in (levelled.frames, levelled.keyframes):
        positions = np.array([frame.world_from_camera[:3, 3] for frame in frames])
        np.testing.assert_allclose(positions[[0, -1]][:, [0, 2]], [(0, 2), (2.1, 2)], atol=0.02)
        assert np.linalg.det(frames[0].world_from_camera) == pytest.approx(1)
