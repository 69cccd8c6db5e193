"""A video file or a live stream as a recording."""

import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import av

from ...common.arrays import Size
from ...common.errors import InputError
from ...common.image_utils import check_image_size
from ...common.threads import prefetch_items
from ...messages.header import make_header
from ..recording import Frame, SourceSettings
from ..streams import Source, format_source
from ..video.decoding import TIME_RESET_S, FrameConverter, decode_keyframes, deinterlace_frames
from ..video.opening import get_codec_context, list_video_tracks, open_stream, open_video
from .given_files import FRAME_ID, FileRecording
from .right_images import attach_right_frames

FRAME_COUNT_TOLERANCE = 4  # An intact file may have this many frames fewer than it declares.
PREFETCH_FRAMES = 3
LIVE_PREFETCH_FRAMES = 30  # Beyond this many, a stream's oldest frames are dropped.
COPIED_METADATA_KEYS = (
    "creation_time",
    "date",
    "location",
    "timecode",
    "make",
    "model",
    "title",
    "artist",
    "copyright",
)


class VideoRecording(FileRecording):
    def __init__(self, path: Source, source: SourceSettings, rectified: bool) -> None:
        self._name = format_source(path)
        self.is_live = isinstance(path, str)
        try:
            self._video = open_stream(path) if isinstance(path, str) else open_video(path)
            tracks = list_video_tracks(self._video)
            self._stream = tracks[0]
            codec = get_codec_context(self._stream)
            size = codec.width, codec.height
        except (av.FFmpegError, IndexError, AttributeError) as error:  # AttributeError: FFmpeg has no decoder.
            raise InputError(f"{self._name} is not a readable video") from error
        if not self.is_live:  # A stream's size is known only from its first keyframe.
            check_image_size(*size)
            codec.thread_type = "AUTO"
        # A raw H.264 stream has no timestamps, and declares its rate only in the codec.
        declared_rate = self._stream.average_rate if self._stream.start_time is not None else codec.framerate
        self.rate = float(declared_rate or self._stream.guessed_rate or 30)
        self._duration_s = (self._video.duration or 0) / av.time_base  # Of the longest stream, which may be the audio.
        frame_count = 0 if self.is_live else self._stream.frames or round(self._duration_s * self.rate)
        super().__init__([] if isinstance(path, str) else [path], source, rectified, frame_count)
        self.video_file = path if isinstance(path, Path) else None
        metadata = {name.lower(): value for name, value in (self._stream.metadata | self._video.metadata).items()}
        self.metadata = {name: metadata[name] for name in COPIED_METADATA_KEYS if name in metadata}
        if self.is_live:
            self.metadata.pop("title", None)  # The SDP session name, in which servers repeat the URL or its path.
        if len(tracks) > 1:
            self.warnings["video tracks"] = (
                f"there are {len(tracks)}, as from a 360-degree or stereo camera: "
                "the first is restored, and the second track and any later one are left out"
            )
        self._frames: Generator[Frame, None, None] | None = None
        self._right = self._open_right_video(source) if source.right else None

    def _open_right_video(self, source: SourceSettings) -> "VideoRecording":
        path = Path(source.right)
        if self.is_live or not path.is_file():
            raise InputError(f"--right {source.right} and the input {self._name} must both be video files")
        return VideoRecording(path, SourceSettings(), rectified=False)

    def find_largest_size(self) -> Size | None:
        if self.video_file is None:
            return None
        with open_video(self.video_file) as container:
            track = list_video_tracks(container)[0]
            sizes = map(FrameConverter(track.sample_aspect_ratio).get_upright_size, decode_keyframes(container, track))
            return max(sizes, key=math.prod, default=None)

    def read_frames(self) -> Iterator[Frame]:
        self._frames = prefetch_items(
            self._generate_frames(), LIVE_PREFETCH_FRAMES if self.is_live else PREFETCH_FRAMES, drop_oldest=self.is_live
        )
        frames = (
            attach_right_frames(self._frames, self._right.read_frames(), self.rate) if self._right else self._frames
        )
        yielded_count = 0
        for yielded_count, frame in enumerate(frames, 1):
            if self._right and frame.right is None:
                self.warnings.setdefault("right missing", f"some frames, from {frame.name}, have none at their time")
            if dropped_count := int(frame.name) + 1 - yielded_count:
                self.warnings["dropped"] = f"{dropped_count} frames came faster than they could be restored"
            yield frame

    def _generate_frames(self) -> Iterator[Frame]:
        converter = FrameConverter(self._stream.sample_aspect_ratio)
        stamp = -1 / self.rate
        time_offset = float((self._stream.start_time or 0) * (self._stream.time_base or 0))
        self.time_offsets = [time_offset]
        for index, video_frame in enumerate(deinterlace_frames(self._decode_video_frames())):
            if video_frame.time is not None and video_frame.time - time_offset < stamp - TIME_RESET_S:
                time_offset = video_frame.time - stamp - 1 / self.rate
                self.time_offsets.append(time_offset)
            is_stamped = video_frame.time is not None and video_frame.time - time_offset > stamp
            stamp = video_frame.time - time_offset if is_stamped else stamp + 1 / self.rate
            frame = Frame(
                f"{index:06d}", converter.to_rgb(video_frame), make_header(max(round(stamp * 1e9), 0), FRAME_ID), stamp
            )
            yield self._attach_given_files(frame, frame.name)

    def _decode_video_frames(self) -> Iterator[Any]:
        """Yield every decodable frame, then raise InputError if a file had decoding errors or is truncated."""
        decoded_count = 0
        end_time_s = 0.0
        decode_error = None
        try:
            for packet in self._video.demux():
                if packet.pts is not None:
                    end_time_s = max(end_time_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not self._stream:
                    continue
                try:
                    for video_frame in packet.decode():
                        decoded_count += 1
                        if video_frame.is_corrupt:
                            self.warnings["damaged pictures"] = (
                                f"some, such as frame {decoded_count - 1}, were patched up"
                            )
                        yield video_frame
                except av.FFmpegError as error:
                    decode_error = error
        except av.FFmpegError as error:
            decode_error = error
        if self.is_live and not decoded_count:
            raise InputError(f"no decodable video was received from {self._name}")
        if not self.is_live and (decode_error or not decoded_count or self._is_truncated(decoded_count, end_time_s)):
            raise InputError(
                f"{self._name} is corrupt or truncated: {decoded_count} of about {self.frame_count} frames were read"
            )
        self.frame_count = decoded_count

    def _is_truncated(self, decoded_count: int, end_time_s: float) -> bool:
        """Require both too few frames and too early an end time.

        A variable frame rate, or audio that is longer than the video, also gives fewer frames than estimated.
        """
        duration_s = self._duration_s
        if self._video.format.name == "avi":  # FFmpeg reduces a truncated AVI's duration, but not its frame count.
            duration_s = self._stream.frames / self.rate
        return (
            decoded_count < self.frame_count - FRAME_COUNT_TOLERANCE
            and end_time_s < duration_s - FRAME_COUNT_TOLERANCE / self.rate
        )

    def close(self) -> None:
        if self._frames:
            self._frames.close()  # Join the prefetch thread before closing its container.
        if self._right:
            self._right.close()
        self._video.close()
