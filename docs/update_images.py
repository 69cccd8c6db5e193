"""Generate the files in images/ from a clip: `python docs/update_images.py reef.mp4 reef_camera.json`.

The committed images are from DeepReefMap's reef clip (EPFL ECEO, Apache-2.0).
"""

import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image, ImageOps

from underwater_depth_restore import Camera, Pipeline
from underwater_depth_restore.common.arrays import Array
from underwater_depth_restore.common.image_utils import downsample_to_fit
from underwater_depth_restore.depth.preview import colourise_depth
from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.geometry.transforms import from_euler_angles
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.mapping.mesh import RayCaster, read_mesh
from underwater_depth_restore.mapping.products import MOSAIC_NAME
from underwater_depth_restore.mapping.rasters import read_preview
from underwater_depth_restore.mapping.storage import MESH_NAME, load_reconstruction

IMAGE_DIRECTORY = Path(__file__).with_name("images")
SETTINGS = [
    {},
    {"strength": 0.5},
    {"water_type": "I"},
    {"water_type": "3C"},
    {"water_type": "7C"},
    {"veiling_light": (0, 0.02, 0.03)},
    {"veiling_light": (0, 0.2, 0.35)},
    {"lighting": "lamp"},
]
FRAME_COUNT = 150
ANIMATION_START_INDEX = 60
ANIMATION_STRIDE = 4
MAP_TILE_SIZE = (480, 360)
MAP_BACKGROUND = (22, 32, 42)
MAP_LIGHT_DIRECTION = (0.0, 0.7, 0.7)
MAP_CAMERA_RISE = 0.15  # Above the first keyframe, as a fraction of its median depth.


def draw_title(image: Array, title: str, width: int) -> Array:
    image = downsample_to_fit(image, width).copy()
    image[:22] //= 3
    return np.asarray(cv2.putText(image, title, (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA))


def write_parameter_comparison(rgb: Array) -> None:
    tiles = [draw_title(rgb, "raw", 480)]
    for settings in SETTINGS:
        title = " ".join(f"{name} {value}" for name, value in settings.items()) or "defaults"
        tiles.append(draw_title(Pipeline(**settings).process(rgb).restored, title, 480))
    grid = np.vstack([np.hstack(tiles[start_index : start_index + 3]) for start_index in range(0, len(tiles), 3)])
    Image.fromarray(grid).save(IMAGE_DIRECTORY / "parameters.jpg", quality=85)


def write_model_comparison(rgb: Array) -> None:
    tiles = [draw_title(rgb, "raw", 480)]
    for model in ("umdepth", "depth_anything"):
        tiles.append(draw_title(colourise_depth(Pipeline(model=model).process(rgb).depth), model, 480))
    Image.fromarray(np.hstack(tiles)).save(IMAGE_DIRECTORY / "models.jpg", quality=85)


def write_animation(frames: list[Array], rate: float) -> None:
    pipeline = Pipeline()
    animation_frames = []
    for index, rgb in enumerate(frames):
        result = pipeline.process(rgb, stamp=index / rate)
        if index >= ANIMATION_START_INDEX and index % ANIMATION_STRIDE == 0:
            panels = {"raw": rgb, "depth": colourise_depth(result.depth), "restored": result.restored}
            animation_frames.append(
                Image.fromarray(np.hstack([draw_title(panel, title, 320) for title, panel in panels.items()]))
            )
    duration_ms = round(1000 * ANIMATION_STRIDE / rate)
    animation_frames[0].save(
        IMAGE_DIRECTORY / "reef.webp",
        save_all=True,
        append_images=animation_frames[1:],
        duration_ms=duration_ms,
        quality=60,
    )


def write_map_image(map_directory: Path) -> None:
    """The mesh from above the first keyframe, in colour and shaded, and the orthomosaic."""
    keyframe = load_reconstruction(map_directory).keyframes[0]
    pose = keyframe.world_from_camera
    origin = pose[:3, 3] + (0, 0, MAP_CAMERA_RISE * np.nanmedian(keyframe.load_depth()[0]))
    camera = Camera.from_field_of_view(56, (2 * MAP_TILE_SIZE[0], 2 * MAP_TILE_SIZE[1]))
    directions = get_ray_grid(camera) @ (pose[:3, :3] @ from_euler_angles(0, 0, -MAP_CAMERA_RISE)).T
    mesh = read_mesh(map_directory / MESH_NAME)
    hits = RayCaster(mesh).cast_rays(origin, directions.reshape(-1, 3))
    shading = 60 + 190 * (hits.interpolate(mesh.normals) @ MAP_LIGHT_DIRECTION).clip(0, 1)
    tiles = []
    for title, colours in (("mesh.ply", hits.interpolate(mesh.colours)), ("its shape", shading[:, None])):
        view = np.where(np.isfinite(hits.distances)[:, None], colours, MAP_BACKGROUND).astype(np.uint8)
        tiles.append(draw_title(view.reshape(directions.shape), title, MAP_TILE_SIZE[0]))
    mosaic = Image.fromarray(np.moveaxis(np.asarray(read_preview(map_directory / MOSAIC_NAME)), 0, 2))
    mosaic = ImageOps.pad(mosaic.crop(mosaic.getbbox()).rotate(90, expand=True), MAP_TILE_SIZE)
    flattened = Image.alpha_composite(Image.new("RGBA", MAP_TILE_SIZE, MAP_BACKGROUND), mosaic).convert("RGB")
    tiles.append(draw_title(np.array(flattened), MOSAIC_NAME, MAP_TILE_SIZE[0]))
    Image.fromarray(np.hstack(tiles)).save(IMAGE_DIRECTORY / "map.jpg", quality=85)


if __name__ == "__main__":
    with closing(open_recording(Path(sys.argv[1]))) as clip:
        images = [downsample_to_fit(frame.rgb, 960) for frame in islice(clip.read_frames(), FRAME_COUNT)]
    write_parameter_comparison(images[0])
    write_model_comparison(images[0])
    write_animation(images, clip.rate)
    with TemporaryDirectory() as directory:
        arguments = ["map", sys.argv[1], "--camera", sys.argv[2], "-o", directory]
        subprocess.run([sys.executable, "-m", "underwater_depth_restore.cli", *arguments], check=True)
        write_map_image(Path(directory))
