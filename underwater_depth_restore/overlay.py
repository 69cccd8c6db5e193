"""The pilot's overlay: range, stand-off, a scale bar and a depth inset with its legend, on the restored image."""

import math

import cv2
import numpy as np

from .common.arrays import Array, get_image_size
from .common.drawing import (
    AMBER,
    BLACK,
    WHITE,
    Colour,
    choose_bar_length,
    choose_font_size,
    draw_panel,
    render_text,
    stack_rows,
)
from .common.image_utils import resize_nearest, to_srgb_uint8
from .depth.preview import GUESS_NOTICE, colourise_depth, is_scale_guessed, render_legend
from .geometry.camera import Camera
from .obstacles.centre_range import CentreRange, measure_centre_range
from .obstacles.standoff import Standoff

MAX_BAR_FRACTION = 0.3  # Of the image's width.
MAX_INSET_FRACTION = 0.4  # Of the width of the image. A wider inset is omitted, and its legend too.
BAR_UNITS = ((1.0, "m"), (0.01, "cm"), (0.001, "mm"))


def draw_overlay(restored: Array, depth_map: Array, sigma: Array, camera: Camera, standoff: Standoff | None) -> Array:
    """Return a copy of `restored` with the overlay, as H x W x 3 8-bit sRGB.

    `restored` is 8-bit sRGB, or 16-bit linear light. `depth_map` and `sigma` are in metres, at any size.
    """
    image = to_srgb_uint8(restored, linear=restored.dtype == np.uint16).copy()
    font_size = choose_font_size(get_image_size(image))
    centre_range = measure_centre_range(depth_map, sigma, camera, standoff)
    is_guess = is_scale_guessed(depth_map, sigma)
    colour = AMBER if is_guess else WHITE
    _draw_crosshair(image, font_size)
    _draw_depth_inset(image, depth_map, font_size)
    if centre_range:
        metres_per_pixel = centre_range.distance / camera.fx
        draw_panel(image, _render_scale_bar(metres_per_pixel, camera.width, is_guess, font_size, colour), (0, 1))
    lines = format_readout(centre_range, standoff, is_guess)
    draw_panel(image, stack_rows([render_text(line, font_size, colour) for line in lines]), (0, 0))
    return image


def format_readout(centre_range: CentreRange | None, standoff: Standoff | None, is_guess: bool) -> list[str]:
    """Return the overlay's lines of text. Each ± is one sigma."""

    def format_distance(distance: float, sigma: float) -> str:
        if is_guess:
            return f"{distance:.1f} m?"
        return f"{distance:.2f} ± {max(sigma, 0.01):.2f} m" if sigma else f"{distance:.2f} m"

    lines = [GUESS_NOTICE] if is_guess else []
    lines.append(f"Range {format_distance(*centre_range) if centre_range else 'unknown'}")
    if standoff is None:
        return [*lines, "Stand-off unknown"]
    yaw = f"{abs(math.degrees(standoff.yaw)):.0f}° {'right' if standoff.yaw >= 0 else 'left'}"
    pitch = f"{abs(math.degrees(standoff.pitch)):.0f}° {'up' if standoff.pitch >= 0 else 'down'}"
    return [
        *lines,
        f"Stand-off {format_distance(standoff.distance, standoff.distance_sigma)}",
        f"{yaw}, {pitch} ± {math.degrees(standoff.angle_sigma):.0f}°",
    ]


def _render_scale_bar(metres_per_pixel: float, width: int, is_guess: bool, font_size: int, colour: Colour) -> Array:
    """Return a labelled bar that is true at the centre of an image `width` pixels wide."""
    length_m = choose_bar_length(MAX_BAR_FRACTION * width * metres_per_pixel)
    unit_m, unit = next((entry for entry in BAR_UNITS if length_m >= entry[0]), BAR_UNITS[-1])
    label = render_text(f"{length_m / unit_m:g} {unit}{'?' * is_guess}", font_size, colour)
    margin = font_size // 4
    bar = np.zeros((2 * margin, round(length_m / metres_per_pixel) + 2 * margin, 3), np.uint8)
    bar[:margin, margin:-margin] = colour
    return stack_rows([label, bar])


def _draw_crosshair(image: Array, font_size: int) -> None:
    centre = image.shape[1] // 2, image.shape[0] // 2
    thickness = max(font_size // 12, 1)
    for colour, line_thickness in ((BLACK, 2 * thickness + 1), (WHITE, thickness)):
        cv2.drawMarker(image, centre, colour, cv2.MARKER_CROSS, font_size, line_thickness)


def _draw_depth_inset(image: Array, depth_map: Array, font_size: int) -> None:
    width, height = get_image_size(image)
    legend = render_legend(font_size)
    inset_width = legend.shape[1]
    inset_height = max(round(inset_width * height / width), 1)
    if inset_width <= MAX_INSET_FRACTION * width:
        inset = colourise_depth(resize_nearest(depth_map, (inset_width, inset_height)))
        draw_panel(image, stack_rows([inset, legend]), (1, 1), brightness=0)
