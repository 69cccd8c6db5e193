"""Text on images, in Pillow's built-in font. OpenCV's fonts differ between versions, and have no ± or ° before 5."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .arrays import Array, Size, get_image_size

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
AMBER = (255, 200, 0)
MIN_FONT_SIZE = 12
MIN_NARROW_FONT_SIZE = 9  # For an image too narrow for a line at MIN_FONT_SIZE.
MAX_LINE_WIDTH = 12  # In multiples of the font size.
FONT_SIZE_FRACTION = 1 / 30  # Of the geometric mean of an image's sides.
PANEL_BRIGHTNESS = 0.3  # Of the image behind a panel, so that white text has contrast on a white scene.


def choose_font_size(size: Size) -> int:
    """Return the font size in pixels for an image of `size`."""
    width, height = size
    font_size = max(round(min(FONT_SIZE_FRACTION * (width * height) ** 0.5, height / 16)), MIN_FONT_SIZE)
    return max(min(font_size, width // MAX_LINE_WIDTH), MIN_NARROW_FONT_SIZE)


def choose_bar_length(max_length: float) -> float:
    """Return the largest length for a scale bar, up to `max_length`, that is 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(max_length))
    return decade * next((factor for factor in (5, 2) if factor * decade <= max_length), 1)


@lru_cache(maxsize=8)
def _load_font(font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(font_size)


@lru_cache(maxsize=128)
def render_text(text: str, font_size: int, colour: Colour = WHITE) -> Array:
    """Return one line of `text` in `colour` on black, with a margin, as read-only 8-bit RGB."""
    font = _load_font(font_size)
    margin = font_size // 4
    image = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, round(1.25 * font_size)))
    ImageDraw.Draw(image).text((margin, 0), text, colour, font)
    return np.asarray(image)


def stack_rows(rows: Sequence[Array]) -> Array:
    """Concatenate 8-bit RGB `rows` vertically, left-aligned on black."""
    width = max(row.shape[1] for row in rows)
    return np.vstack([cv2.copyMakeBorder(row, 0, 0, 0, width - row.shape[1], cv2.BORDER_CONSTANT) for row in rows])


def draw_panel(image: Array, panel: Array, alignment: tuple[int, int], brightness: float = PANEL_BRIGHTNESS) -> None:
    """Add `panel` to a corner of `image`, in place, after multiplying that region by `brightness`.

    `alignment` is (0, 0) for the top left corner and (1, 1) for the bottom right. A larger `panel` is cropped.
    """
    panel = panel[: image.shape[0], : image.shape[1]]
    left, top = np.subtract(get_image_size(image), get_image_size(panel)) * alignment
    region = image[top : top + panel.shape[0], left : left + panel.shape[1]]
    region[:] = cv2.addWeighted(region, brightness, panel, 1, 0)
