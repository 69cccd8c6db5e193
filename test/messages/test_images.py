import struct
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scenes import (
    compute_mean_absolute_difference,
    make_bag_message,
    make_depth_ramp,
    make_test_header,
    make_underwater_image,
)

from underwater_depth_restore import InputError
from underwater_depth_restore.messages.clouds import decode_cloud, encode_cloud
from underwater_depth_restore.messages.images import (
    ENCODINGS,
    decode_depth,
    decode_image,
    encode_compressed_depth,
    encode_image,
    encode_jpeg,
)

COLOUR = np.array([200, 120, 40])
Y, U, V = 130, 81, 168  # COLOUR in BT.601.
TILES = {
    "rgb": [[COLOUR]],
    "bgr": [[COLOUR[::-1]]],
    "rgba": [[[*COLOUR, 255]]],
    "bgra": [[[*COLOUR[::-1], 255]]],
    **{
        f"bayer_{order}": COLOUR[["rgb".index(c) for c in order]].reshape(2, 2, 1)
        for order in ("rggb", "bggr", "gbrg", "grbg")
    },
}


def make_raw_message(encoding, rows, size=(8, 6), padding=0, is_bigendian=False):
    data = np.ascontiguousarray(rows.byteswap() if is_bigendian else rows).reshape(len(rows), -1).view(np.uint8)
    data = np.pad(data, ((0, 0), (0, padding)))
    fields = {
        "width": size[0],
        "height": size[1],
        "step": data.shape[1],
        "is_bigendian": int(is_bigendian),
        "data": data.ravel(),
    }
    return make_bag_message("Image", {"encoding": encoding, **fields})


def make_compressed_message(image_format, data):
    return make_bag_message("CompressedImage", {"format": image_format, "data": np.frombuffer(data, np.uint8)})


def encode_png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


@pytest.mark.parametrize(
    ("bits", "padding", "is_bigendian"), [(8, 0, False), (8, 3, False), (16, 0, False), (16, 5, True)]
)
@pytest.mark.parametrize("layout", TILES)
def test_colour_layouts_decode_to_rgb(layout, bits, padding, is_bigendian):
    tile = np.array(TILES[layout])
    scale = 1 if bits == 8 else 250
    rows = (np.tile(tile, (6 // len(tile), 8 // len(tile), 1)) * scale).astype(f"u{bits // 8}")
    assert (
        decode_image(make_raw_message(f"{layout}{bits}", rows, padding=padding, is_bigendian=is_bigendian))
        == COLOUR * scale
    ).all()


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("yuv422", [[U, Y, V, Y] * 4] * 6),
        ("yuv422_yuy2", [[Y, U, Y, V] * 4] * 6),
        ("nv12", [[Y] * 8] * 6 + [[U, V] * 4] * 3),
        ("nv21", [[Y] * 8] * 6 + [[V, U] * 4] * 3),
    ],
)
def test_yuv_encodings_decode_to_rgb(encoding, rows):
    rgb = decode_image(make_raw_message(encoding, np.array(rows, np.uint8), padding=4))
    assert rgb.shape == (6, 8, 3)
    assert compute_mean_absolute_difference(rgb, COLOUR) < 3


@pytest.mark.parametrize("encoding", ["bgr8", "rgba8", "mono8", "bayer_rggb8"])
def test_decoding_matches_cv_bridge(encoding):
    bridge = pytest.importorskip("cv_bridge", reason="cv_bridge is not installed", exc_type=ImportError)
    image = make_raw_message(
        encoding, np.random.default_rng(0).integers(0, 255, (6, 8, ENCODINGS[encoding][1]), np.uint8)
    )
    assert np.array_equal(decode_image(image), bridge.CvBridge().imgmsg_to_cv2(image, "rgb8"))


def test_images_and_clouds_round_trip():
    rgb = make_underwater_image()
    depth_map = make_depth_ramp()
    assert np.array_equal(decode_image(make_bag_message("Image", encode_image(make_test_header(0), rgb))), rgb)
    assert np.array_equal(
        decode_depth(make_bag_message("Image", encode_image(make_test_header(0), depth_map))), depth_map
    )
    assert np.array_equal(decode_image(make_compressed_message("png", encode_png(rgb[..., ::-1]))), rgb)
    assert (
        compute_mean_absolute_difference(
            decode_image(make_bag_message("CompressedImage", encode_jpeg(make_test_header(0), rgb))), rgb
        )
        < 5
    )
    points = np.random.default_rng(0).random((9, 3), np.float32)
    cloud = make_bag_message("PointCloud2", encode_cloud(make_test_header(0), points, np.tile(COLOUR, (9, 1))))
    assert np.array_equal(decode_cloud(cloud), points)
    assert cloud.data[12:16].view("<u4")[0] == 0xC87828


def test_depth_encodings_decode_to_metres():
    stored = np.full((6, 8), 1500, np.uint16)
    assert decode_depth(make_raw_message("16UC1", stored, is_bigendian=True)) == pytest.approx(1.5)
    assert decode_depth(
        make_compressed_message("16UC1; compressedDepth", bytes(12) + encode_png(stored))
    ) == pytest.approx(1.5)
    inverse = struct.pack("<iff", 0, 5000, -1000) + encode_png(stored)
    assert decode_depth(make_compressed_message("32FC1; compressedDepth png", inverse)) == pytest.approx(2)
    # One zero, then three values that differ by +5, -1 and 0.
    rvl_data = bytes(12) + struct.pack("<III", 2, 2, 0x13A11000)
    np.testing.assert_allclose(
        1000 * decode_depth(make_compressed_message("16UC1; compressedDepth rvl", rvl_data)), [[0, 5], [4, 4]], 1e-6
    )


def test_oversized_images_are_rejected_before_decoding():
    with pytest.raises(InputError, match="megapixels"):
        decode_image(make_raw_message("mono8", np.zeros((1, 1), np.uint8), (10_000, 7_000)))
    with pytest.raises(InputError, match="megapixels"):
        decode_image(make_compressed_message("png", encode_png(np.zeros((8100, 8100), np.uint8))))


def test_corrupt_messages_raise_only_input_error():
    rng = np.random.default_rng(0)
    decoded = 0
    small = make_underwater_image()[:16, :16]
    depth = np.full((6, 8), 1500, np.uint16)
    payloads = [
        ("jpeg", bytes(encode_jpeg({}, small)["data"])),
        ("bayer_rggb8; png compressed", encode_png(small[..., 0])),
        ("32FC1; compressedDepth", bytes(12) + encode_png(depth)),
        ("16UC1; compressedDepth rvl", bytes(12) + struct.pack("<III", 2, 2, 0x13A11000)),
    ]
    for _ in range(1500):
        width, height, step, size = rng.choice([0, 1, 2, 3, 8, 24, 64, 500], 4).tolist()
        noise = rng.integers(0, 256, 8 * size, np.uint8)
        encoding = str(rng.choice([*ENCODINGS, "32FC1", "16UC1", "", "h264"]))
        image = make_bag_message(
            "Image", {"encoding": encoding, "width": width, "height": height, "step": step, "data": noise}
        )
        image_format, data = payloads[rng.integers(len(payloads))]
        data = np.frombuffer(data, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        corrupted = make_compressed_message(image_format, data[: rng.integers(2 * len(data))].tobytes())
        cloud = make_bag_message("PointCloud2", encode_cloud(make_test_header(0), np.ones((2, 3))))
        cloud = replace(cloud, width=width, height=height, point_step=step, row_step=size, data=noise)
        for decode, message in [
            (decode_cloud, cloud),
            *(
                (decoder, image_message)
                for decoder in (decode_image, decode_depth)
                for image_message in (image, corrupted)
            ),
        ]:
            with suppress(InputError), np.errstate(all="ignore"):
                decoded += decode(message).ndim in (2, 3)
    assert decoded > 300


def test_compressed_depth_preserves_infinite_and_unknown_depth():
    depth_map = np.array([[np.inf, np.nan, 0, -1], [0.1, 1, 3, 10]], np.float32)
    decoded = decode_depth(make_bag_message("CompressedImage", encode_compressed_depth(make_test_header(0), depth_map)))
    np.testing.assert_allclose(decoded, [[np.inf, np.nan, np.nan, np.nan], depth_map[1]], rtol=2e-3)


def test_nv24_with_padded_rows_decodes_to_rgb():
    luma = np.full((2, 6), 81, np.uint8)  # BT.601's pure red.
    chroma = np.tile(np.uint8([90, 240]), (2, 6))
    fields = {"width": 4, "height": 2, "step": 6, "encoding": "nv24", "is_bigendian": 0}
    rgb = decode_image(SimpleNamespace(**fields, data=luma.tobytes() + chroma.tobytes()))
    assert rgb.shape == (2, 4, 3) and np.abs(rgb.astype(int) - (255, 0, 0)).max() <= 1
