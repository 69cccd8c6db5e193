"""Converting decoded video frames for display: progressive, upright sRGB with square pixels."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import av.filter
import numpy as np

from ...common.arrays import Array, Size
from ...common.image_utils import check_image_size
from ..hdr import needs_srgb_conversion, to_srgb

# FFmpeg's AVColorSpace values, which select the YUV to RGB matrix.
UNSPECIFIED = 2
BT709 = 1
BT601 = 5
HD_HEIGHT = 720  # Players assume BT.709 for untagged video of at least this height.
TIME_RESET_S = 1.0  # Timestamps that jump back by more than this start a clip that was concatenated.
INTRA_ONLY_STRIDE = 30  # Where every frame is a keyframe, `decode_keyframes` decodes one in this many.


def deinterlace_frames(frames: Iterable[Any]) -> Iterator[Any]:
    """Yield one frame for each of `frames`, deinterlacing from the first interlaced frame on."""
    graph = None
    graph_layout = None
    for frame in frames:
        layout = frame.width, frame.height, frame.format.name
        if graph and layout != graph_layout:  # A filter graph takes frames of one size and pixel format.
            yield from _filter_frame(graph, None)
            graph = None
        if graph is None and frame.interlaced_frame:
            graph_layout = layout
            graph = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            graph.link_nodes(source, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
            graph.configure()
        yield from _filter_frame(graph, frame) if graph else [frame]
    if graph:
        yield from _filter_frame(graph, None)


def _filter_frame(graph: Any, frame: Any) -> Iterator[Any]:
    graph.push(frame)
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.pull()


def decode_keyframes(container: Any, track: Any) -> Iterator[Any]:
    """Yield the keyframes of `track`, at which the frame size can change. Stop at corrupt data."""
    consecutive_count = 0
    with suppress(av.FFmpegError):
        for packet in container.demux(track):
            if not packet.size or (packet.is_keyframe and consecutive_count % INTRA_ONLY_STRIDE == 0):
                yield from packet.decode()
            consecutive_count = consecutive_count + 1 if packet.is_keyframe else 0


class FrameConverter:
    """Converts the frames of one stream to RGB, reusing FFmpeg's conversion tables."""

    def __init__(self, pixel_aspect: Fraction | None = None) -> None:
        self._pixel_aspect = pixel_aspect or 1
        self._reformatter = av.video.reformatter.VideoReformatter()

    def get_upright_size(self, frame: Any) -> Size:
        """Return the (width, height) of `to_rgb(frame)`."""
        width, height = self._get_square_pixel_size(frame)
        return (height, width) if round(frame.rotation / 90) % 2 else (width, height)

    def _get_square_pixel_size(self, frame: Any) -> Size:
        return round(frame.width * max(self._pixel_aspect, 1)), round(frame.height / min(self._pixel_aspect, 1))

    def to_rgb(self, frame: Any) -> Array:
        """Return `frame` as upright H x W x 3 sRGB: uint16 if it has over 8 bits or a wide gamut, else uint8."""
        width, height = self._get_square_pixel_size(frame)
        check_image_size(width, height)
        colour_codes = int(frame.color_trc), int(frame.color_primaries)
        is_high_bit_depth = frame.format.components[0].bits > 8 or needs_srgb_conversion(*colour_codes)
        if frame.colorspace == UNSPECIFIED:
            frame.colorspace = BT709 if frame.height >= HD_HEIGHT else BT601
        rgb = self._reformatter.reformat(frame, width, height, "rgb48le" if is_high_bit_depth else "rgb24").to_ndarray()
        return np.ascontiguousarray(np.rot90(to_srgb(rgb, *colour_codes), round(frame.rotation / 90)))
