"""Video output at the largest frame's size, with the input's timing, audio and creation date."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array, Size, get_image_size
from ...common.errors import InputError
from ...common.files import find_existing_results
from ...common.image_utils import check_image_size, downsample, to_uint8
from ...pipeline import Result
from ..recording import Frame, Recording
from ..video.yuv import BT601_FULL, BT709_LIMITED, to_yuv420
from .base import SIGNATURE, Writer, WriterSettings, compose_image

# A fixed thread count makes the output identical on every machine.
H264_OPTIONS = {"preset": "veryfast", "threads": "6", "x264-params": "colorprim=bt709:transfer=bt709:colormatrix=bt709"}
MJPEG_OPTIONS = {"qmin": "3", "qmax": "3"}
TIME_BASE = Fraction(1, 90_000)
MAX_FRAME_GAP_S = 10.0  # A longer gap between a bag's frames is replaced by one frame period.


class VideoWriter(Writer):
    suffixes = (".mp4", ".mov", ".mkv", ".avi")

    def __init__(self, path: Path, settings: WriterSettings, recording: Recording) -> None:
        import av  # Imported lazily: PyAV is optional on a vehicle.

        super().__init__(path, settings, recording)
        self._av = av
        self._is_avi = path.suffix.lower() == ".avi"
        faststart_options = {"movflags": "faststart"} if path.suffix.lower() in (".mp4", ".mov") else {}
        # In AVI, the offset that compensates AAC's negative priming timestamp would delay the video by one frame.
        timestamp_options = {"avoid_negative_ts": "disabled"} if self._is_avi else {}
        self._container = av.open(str(path.absolute()), "w", options=faststart_options | timestamp_options)
        self._container.metadata.update(recording.metadata | {"comment": SIGNATURE})
        self._rate = Fraction(recording.rate).limit_denominator(1001) or Fraction(1, 1000)
        self._time_base = 1 / self._rate if self._is_avi else TIME_BASE  # AVI supports only constant frame rates.
        self._stream: Any = None
        self._audio_copier: Any = None
        self._previous_stamp: float | None = None
        self._time_s = float(-1 / self._rate)
        self._pts = -1

    @classmethod
    def validate_path(cls, path: Path, settings: WriterSettings) -> Path:
        import av  # noqa: F401  # Report a missing PyAV before any processing.

        if settings.clouds:
            raise InputError("--clouds is not supported for video output: write to a directory or a bag")
        return path if path.suffix.lower() in cls.suffixes else path.with_name(f"{path.name}.mp4")

    @classmethod
    def list_existing_files(cls, path: Path) -> list[Path]:
        return find_existing_results([path], _has_signature)

    def write_frame(self, frame: Frame, result: Result) -> None:
        rgb = to_uint8(compose_image(frame, result, self.settings))
        if self._stream is None:
            self._add_streams(get_image_size(frame.rgb), get_image_size(rgb), frame.stamp or 0.0)
        if get_image_size(frame.rgb) != self._frame_size:
            self.recording.warnings.setdefault(
                "frame size changed",
                "frame {} is {}x{}; ".format(frame.name, *get_image_size(frame.rgb))
                + "every frame is scaled to fit {}x{}".format(*self._frame_size),
            )
            rgb = _pad_to_aspect_ratio(rgb, self._encoded_size)
        if get_image_size(rgb) != self._encoded_size:
            rgb = downsample(rgb, self._encoded_size)
        yuv = to_yuv420(rgb, BT601_FULL if self._is_avi else BT709_LIMITED)
        video_frame = self._av.VideoFrame.from_numpy_buffer(yuv, self._pixel_format)
        video_frame.pts = self._advance_pts(frame.stamp)
        video_frame.time_base = self._time_base
        self._encode_frame(video_frame)
        if self._audio_copier:
            self._audio_copier.write_until(self._time_s)

    @property
    def _pixel_format(self) -> str:
        return "yuvj420p" if self._is_avi else "yuv420p"

    def _add_streams(self, first_size: Size, composed_size: Size, first_stamp: float) -> None:
        """Add the streams. `first_size` is the first input frame's size, and `composed_size` its size after tiling."""
        from ..video.audio import AudioCopier
        from ..video.opening import get_codec_context

        self._frame_size = max(first_size, self.recording.find_largest_size() or first_size, key=math.prod)
        check_image_size(*self._frame_size)
        width = self._frame_size[0] * composed_size[0] // first_size[0]
        height = self._frame_size[1]
        self._encoded_size = width + width % 2, height + height % 2  # 4:2:0 chroma needs even dimensions.
        codec_name, options = (
            ("mjpeg", MJPEG_OPTIONS) if self._is_avi else ("libx264", H264_OPTIONS | {"crf": str(self.settings.crf)})
        )
        self._stream = self._container.add_stream(codec_name, self._rate, dict(options))
        codec = get_codec_context(self._stream)
        codec.width, codec.height = self._encoded_size
        codec.pix_fmt = self._pixel_format
        codec.time_base = self._stream.time_base = self._time_base
        if not self._is_avi:
            codec.color_primaries = codec.color_trc = codec.colorspace = codec.color_range = 1  # BT.709, limited range.
            codec.thread_type = "FRAME"
        if self.recording.video_file:
            self._audio_copier = AudioCopier(
                self.recording.video_file, self._container, self.recording.time_offsets, first_stamp
            )

    def _advance_pts(self, stamp: float | None) -> int:
        """Return the next presentation timestamp. Without a usable `stamp`, advance by the mean frame period."""
        interval_s = 0.0 if stamp is None or self._previous_stamp is None else stamp - self._previous_stamp
        is_usable = 0 < interval_s < (math.inf if self.recording.video_file else MAX_FRAME_GAP_S)
        self._time_s = self._time_s + (interval_s if is_usable else float(1 / self._rate))
        self._previous_stamp = stamp
        self._pts = max(round(self._time_s / self._time_base), self._pts + 1)
        return self._pts

    def _encode_frame(self, video_frame: Any) -> None:
        """Encode and mux `video_frame`. None flushes the encoder."""
        try:
            packets = self._stream.encode(video_frame)
        except self._av.FFmpegError as error:
            raise OSError("the codec rejected the frame size {}x{}".format(*self._encoded_size)) from error
        for packet in packets:
            packet.duration = round(1 / self._rate / self._time_base)  # Otherwise the last frame is dropped.
        self._container.mux(packets)

    def close(self, is_complete: bool) -> None:
        with self._container:
            if self._stream:
                self._encode_frame(None)
            if self._audio_copier:
                self._audio_copier.write_until(math.inf if is_complete else self._time_s)
                self._audio_copier.close()


def _pad_to_aspect_ratio(rgb: Array, size: Size) -> Array:
    """Pad H x W x 3 `rgb` with black to the aspect ratio of `size` (width, height)."""
    width, height = get_image_size(rgb)
    scale = max(width / size[0], height / size[1])
    bar_width = round((scale * size[0] - width) / 2)
    bar_height = round((scale * size[1] - height) / 2)
    return np.pad(rgb, ((bar_height, bar_height), (bar_width, bar_width), (0, 0)))


def _has_signature(path: Path) -> bool:
    import av

    from ..video.opening import open_video

    try:
        with open_video(path) as video:
            return SIGNATURE in video.metadata.values()
    except av.FFmpegError:
        return False
