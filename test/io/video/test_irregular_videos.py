from fractions import Fraction

import av
import numpy as np
import pytest
from recordings import read_frames
from scenes import make_underwater_image

from underwater_depth_restore.io.video.opening import get_codec_context

FRAME_RATE = 10
SAMPLE_RATE = 48_000


def add_h264_track(container, size=(160, 120), x264_params="keyint=10:scenecut=0:bframes=0"):
    track = container.add_stream("libx264", FRAME_RATE, {"x264-params": x264_params})
    get_codec_context(track).width, get_codec_context(track).height = size
    return track


def encode_frame(track, rgb, index):
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
    frame.pts = index
    frame.time_base = Fraction(1, FRAME_RATE)
    return track.encode(frame)


def write_marked_video(path, marked_index, audio_codec="aac", dropped_count=0):
    """Write 2 s of video in which frame `marked_index` is black and has a beep. Omit `dropped_count` video packets."""
    with av.open(str(path), "w") as container:
        video = add_h264_track(container)
        audio = container.add_stream(audio_codec, SAMPLE_RATE, layout="mono")
        packets = []
        for index in range(2 * FRAME_RATE):
            is_marked = index == marked_index
            packets += encode_frame(video, make_underwater_image() * (not is_marked), index)
            samples = is_marked * 20_000 * np.sin(np.arange(SAMPLE_RATE // FRAME_RATE) / 10)
            block = av.AudioFrame.from_ndarray(samples.astype(np.int16)[None], "s16", "mono")
            block.sample_rate = SAMPLE_RATE
            block.pts = index * len(samples)
            packets += audio.encode(block)
        for packet in packets + video.encode() + audio.encode():
            if packet.stream is audio or packet.pts * packet.time_base * FRAME_RATE >= dropped_count:
                container.mux(packet)
    return path


def find_marker_times(path):
    """Return the start times in seconds of the black frames, and those of the beeps."""
    with av.open(str(path)) as container:
        frame_times = [frame.time for frame in container.decode(video=0) if frame.to_ndarray(format="gray").mean() < 20]
    with av.open(str(path)) as container:
        loud_times = np.concatenate(
            [
                block.time + np.flatnonzero(np.abs(block.to_ndarray()[0]) > 0.2) / block.sample_rate
                for block in container.decode(audio=0)
            ]
        )
    return frame_times, loud_times[np.diff(loud_times, prepend=-9) > 0.3].tolist()


@pytest.mark.parametrize(
    ("audio_codec", "output_name"), [("aac", "out.mp4"), ("pcm_s16le", "out.mkv"), ("aac", "out.avi")]
)
def test_audio_before_the_first_keyframe_does_not_delay_the_rest(uwdr, tmp_path, audio_codec, output_name):
    source = write_marked_video(tmp_path / "in.mkv", 15, audio_codec, dropped_count=2)
    uwdr("run", source, "-o", tmp_path / output_name, "--strength", 0)
    frame_times, beep_times = find_marker_times(tmp_path / output_name)
    assert len(frame_times) == 1 and beep_times == pytest.approx(frame_times, abs=0.05)


def test_audio_stays_synchronised_after_a_timestamp_reset(uwdr, tmp_path):
    parts = [write_marked_video(tmp_path / f"{index}.ts", index).read_bytes() for index in (5, 12)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    uwdr("run", tmp_path / "joined.ts", "-o", tmp_path / "out.mp4", "--strength", 0)
    frame_times, beep_times = find_marker_times(tmp_path / "out.mp4")
    assert frame_times == pytest.approx([0.5, 3.2], abs=0.01) and beep_times == pytest.approx(frame_times, abs=0.05)


def write_resized_video(path, sizes, x264_params):
    """Write three bright frames of each of `sizes`."""
    with path.open("wb") as file:
        for size in sizes:
            with av.open(file, "w", format="h264") as container:
                track = add_h264_track(container, size, x264_params)
                for index in range(3):
                    container.mux(encode_frame(track, np.full((*size[::-1], 3), 200, np.uint8), index))
                container.mux(track.encode())
    return path


@pytest.mark.parametrize("x264_params", ["bframes=2", "tff=1"])
def test_variable_size_video_is_letterboxed_to_largest_size(uwdr, tmp_path, x264_params):
    source = write_resized_video(tmp_path / "in.h264", [(80, 60), (320, 240), (120, 120)], x264_params)
    assert "frame size changed" in uwdr("run", source, "-o", tmp_path / "out.mp4", "--strength", 0)
    frames = read_frames(tmp_path / "out.mp4")
    assert [frame.rgb.shape for frame in frames] == [(240, 320, 3)] * 9
    assert [(frame.rgb[120, :, 0] > 100).sum() for frame in frames[::3]] == pytest.approx([320, 320, 240], abs=3)


def test_second_video_track_is_reported(uwdr, tmp_path):
    (tmp_path / "card").mkdir()
    with av.open(str(tmp_path / "card/VID_1.insv"), "w", format="mp4") as container:
        for track in [add_h264_track(container), add_h264_track(container)]:
            container.mux(encode_frame(track, make_underwater_image(), 0) + track.encode())
    assert "video tracks (VID_1): there are 2" in uwdr("run", tmp_path / "card", "-o", tmp_path / "out")
    assert len(read_frames(tmp_path / "out/restored/VID_1.mp4")) == 1
