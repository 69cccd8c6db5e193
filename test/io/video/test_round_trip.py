import socket
import sys
import threading
import time
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from recordings import find_free_udp_port, read_frames, write_video
from scenes import compute_mean_absolute_difference, make_test_header, make_underwater_image

from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.io.hdr import BT2020, HLG, PQ, to_srgb
from underwater_depth_restore.io.video import opening
from underwater_depth_restore.io.video.opening import get_codec_context
from underwater_depth_restore.messages.outputs import COMPRESSED

COLOUR = (30, 120, 160)


def write_h264(target, images, times=None, container=None, frame_delay_s=0, options=None, metadata=None, **codec):
    with av.open(str(target), "w", format=container) as video:
        video.metadata.update(metadata or {})
        stream = video.add_stream("libx264", 10, {"crf": "10"} | (options or {}))
        settings = {"width": images[0].shape[1], "height": len(images[0]), "time_base": Fraction(1, 100)}
        for name, value in (settings | codec).items():
            setattr(get_codec_context(stream), name, value)
        for index, rgb in enumerate(images):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = round(100 * times[index]) if times else 10 * index
            frame.time_base = Fraction(1, 100)
            video.mux(stream.encode(frame))
            time.sleep(frame_delay_s)
        video.mux(stream.encode())
    return target


def make_uniform_images(count, size=(160, 120)):
    return [np.full((*size[::-1], 3), COLOUR, np.uint8)] * count


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.mov"])
def test_timestamps_date_and_colour_are_preserved(uwdr, tmp_path, name):
    times = [0, 0.1, 0.13, 0.5, 0.6, 12.6]
    date = "2024-05-01T10:00:00.000000Z"
    source = write_h264(tmp_path / "in.mp4", make_uniform_images(6), times, metadata={"creation_time": date})
    uwdr("run", source, "-o", tmp_path / name, "--strength", 0)
    frames = read_frames(tmp_path / name)
    assert [frame.stamp for frame in frames] == pytest.approx(times, abs=1e-3)
    assert np.abs(frames[-1].rgb.astype(int) - COLOUR).max() <= 4
    with av.open(str(tmp_path / name)) as video:
        codec = get_codec_context(video.streams.video[0])
        assert (codec.name, codec.pix_fmt, codec.colorspace, codec.color_primaries) == ("h264", "yuv420p", 1, 1)
        assert video.metadata["creation_time"] == date


@pytest.mark.parametrize("name", ["out.mp4", "out.avi"])
def test_audio_is_transcoded_to_aac_and_then_copied(uwdr, tmp_path, name):
    uwdr("run", write_video(tmp_path / "in.mkv", 20, audio_duration_s=2), "-o", tmp_path / "first.mp4")
    uwdr("run", tmp_path / "first.mp4", "-o", tmp_path / name)
    with av.open(str(tmp_path / name)) as video:
        assert get_codec_context(video.streams.audio[0]).name == "aac"
        assert sum(
            audio_frame.samples / audio_frame.sample_rate for audio_frame in video.decode(audio=0)
        ) == pytest.approx(2, abs=0.07)


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts", "a.h264", "a.flv"])
def test_stamps_start_at_zero_in_each_container(tmp_path, name):
    frames = read_frames(write_h264(tmp_path / name, [make_underwater_image()] * 5, time_base=Fraction(1, 10)))
    assert [frame.stamp for frame in frames] == pytest.approx(np.arange(5) / 10)


def test_anamorphic_10_bit_video_gives_square_pixels_and_uint16(tmp_path):
    source = write_h264(
        tmp_path / "a.mp4",
        make_uniform_images(2, (120, 120)),
        pix_fmt="yuv420p10le",
        sample_aspect_ratio=Fraction(4, 3),
    )
    rgb = read_frames(source)[0].rgb
    assert rgb.shape == (120, 160, 3) and rgb.dtype == np.uint16 and np.abs(rgb / 257 - COLOUR).max() < 3


def test_interlaced_video_is_deinterlaced(tmp_path):
    images = [np.zeros((120, 160, 3), np.uint8) for _ in range(6)]
    for index, rgb in enumerate(images):
        rgb[::2, 20 * index :][:, :20] = rgb[1::2, 20 * index + 10 :][:, :20] = 200
    frames = read_frames(write_h264(tmp_path / "a.ts", images, options={"x264-params": "tff=1"}))
    assert len(frames) == 6 and compute_mean_absolute_difference(
        frames[3].rgb[::2], frames[3].rgb[1::2]
    ) < 0.2 * compute_mean_absolute_difference(images[3][::2], images[3][1::2])


@pytest.mark.parametrize(("transfer", "signal"), [(HLG, 0.38), (PQ, 0.38)])
def test_hdr_grey_card_maps_to_expected_srgb_level(transfer, signal):
    # BT.2408 puts an 18 % card at 38 % in both, which is 26 of reference white's 203 nits.
    grey = to_srgb(np.full((1, 1, 3), 65535 * signal, np.uint16), transfer, BT2020)
    np.testing.assert_allclose(grey / 257, 100, atol=2)  # That fraction in sRGB.


@pytest.mark.parametrize("container", ["rtp", "mpegts"])
def test_loopback_stream_is_decoded(uwdr, tmp_path, monkeypatch, container):
    monkeypatch.setattr(opening, "READ_TIMEOUT_S", 0.7)
    port = find_free_udp_port()
    address = f"{'rtp' if container == 'rtp' else 'udp'}://127.0.0.1:{port}"
    options = {"tune": "zerolatency", "g": "5"}
    sender = threading.Thread(
        target=write_h264, args=(address, [make_underwater_image()] * 60, None, container, 0.04, options)
    )
    sender.start()
    uwdr("run", f"udp://127.0.0.1:{port}", "-o", tmp_path / "out.mp4", "--strength", 0)
    sender.join()
    frames = read_frames(tmp_path / "out.mp4")
    assert len(frames) > 20 and compute_mean_absolute_difference(frames[-1].rgb, make_underwater_image()) < 5
    assert np.median(np.diff([frame.stamp for frame in frames])) == pytest.approx(0.1, abs=1e-3)


def test_unreachable_stream_error_redacts_password(uwdr, tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        port = unlistening_socket.getsockname()[1]
        output = uwdr("run", f"rtsp://pilot:secret@127.0.0.1:{port}/video", "-o", tmp_path / "out.mp4", status=1)
    assert f"rtsp://127.0.0.1:{port}/video" in output and "secret" not in output


def test_h264_topic_is_decoded_with_message_stamps(uwdr, tmp_path):
    images = [np.roll(make_underwater_image(), 4 * index, axis=1) for index in range(8)]
    with (
        av.open(str(write_h264(tmp_path / "a.ts", images))) as video,
        closing(BagWriter(tmp_path / "in.mcap")) as bag,
    ):
        packets = [(float(packet.pts * packet.time_base), bytes(packet)) for packet in video.demux() if packet.size]
        for index, (stamp_s, data) in enumerate(packets):
            fields = {"header": make_test_header(stamp_s), "format": "h264", "data": np.frombuffer(data, np.uint8)}
            bag.write("cam/compressed", COMPRESSED, index + 1, fields)
    frames = read_frames(tmp_path / "in.mcap")
    assert np.diff([frame.stamp for frame in frames]) == pytest.approx([0.1] * 7)
    assert max(compute_mean_absolute_difference(frame.rgb, rgb) for frame, rgb in zip(frames, images, strict=True)) < 4
    with closing(BagWriter(tmp_path / "truncated.mcap")) as bag:
        bag.write("cam/compressed", COMPRESSED, 1, fields | {"data": np.frombuffer(packets[0][1][:2000], np.uint8)})
    assert "H.264" in uwdr("run", tmp_path / "truncated.mcap", "-o", tmp_path / "out", status=1)


@pytest.mark.parametrize(
    ("package", "name"), [("av", "a.mp4"), ("pillow_heif", "a.heic"), ("rawpy", "a.nef"), ("mcap", "a.mcap")]
)
def test_missing_optional_package_is_reported(uwdr, tmp_path, monkeypatch, package, name):
    for module in [
        module
        for module in sys.modules
        if "underwater_depth_restore.io." in module and "video" in module.replace("video_topics", "")
    ]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / name).write_text("any")
    output = uwdr("run", tmp_path / name, "-o", tmp_path / "out", status=1)
    assert f"needs the {package} package" in output and "[offline]" in output and "corrupt" not in output
