import pytest
from scenes import make_bag_message, make_test_header

from underwater_depth_restore.messages.header import get_stamp_s
from underwater_depth_restore.messages.pairing import LiveStampMatcher, StampMatcher


def test_depth_waits_for_a_nearer_image_not_yet_received():
    matcher = LiveStampMatcher()
    for stream_name, stamp in (("image", 1), ("image", 1.033), ("depth", 1.052)):
        matcher.add_message(stream_name, make_bag_message("Image", {"header": make_test_header(stamp)}))
    assert matcher.pop_next_match(0.02, with_sigma=False) is None
    matcher.add_message("image", make_bag_message("Image", {"header": make_test_header(1.066)}))
    assert get_stamp_s(matcher.pop_next_match(0.02, with_sigma=False).image) == 1.066


def test_newest_complete_match_is_returned_and_time_jump_resets_buffers():
    matcher = LiveStampMatcher()

    def add_messages(stream_name, *stamps):
        for stamp in stamps:
            matcher.add_message(stream_name, make_bag_message("Image", {"header": make_test_header(stamp)}))

    add_messages("image", 1, 2, 3)
    add_messages("depth", 1, 2)
    assert matcher.pop_next_match(0.01, with_sigma=True) is None
    add_messages("sigma", 1, 2)
    assert list(map(get_stamp_s, matcher.pop_next_match(0.01, True))) == [2, 2, 2]
    assert matcher.pop_next_match(0.01, True) is None
    add_messages("image", 1)
    add_messages("depth", 0.5)
    assert "never match" in matcher.describe_missing_match(0.01)
    add_messages("depth", 1.005)
    assert get_stamp_s(matcher.pop_next_match(0.01, False)[0]) == 1


def test_image_buffer_grows_with_depth_latency():
    matcher = LiveStampMatcher()
    is_matched = []
    for frame_index in range(200):  # A slow model: one depth per 40 images at 30 Hz, with that latency.
        matcher.add_message("image", make_bag_message("Image", {"header": make_test_header(frame_index / 30)}))
        if frame_index and frame_index % 40 == 0:
            matcher.add_message(
                "depth", make_bag_message("Image", {"header": make_test_header((frame_index - 39) / 30)})
            )
            is_matched.append(matcher.pop_next_match(0.01, with_sigma=False) is not None)
    assert is_matched[1:] == [True] * 3


def test_depth_matches_only_its_nearest_image():
    matcher = StampMatcher()
    images = [make_bag_message("Image", {"header": make_test_header(stamp)}) for stamp in (1, 1.016)]
    for image in images:
        matcher.add_message("image", image)
    matcher.add_message("depth", make_bag_message("Image", {"header": make_test_header(1.015)}))
    assert [matcher.match_depth(image, 0.02) is not None for image in images] == [False, True]


def test_stamp_1_ms_out_of_order_keeps_buffered_images():
    matcher = LiveStampMatcher()
    for stamp in (1, 1.05, 1.049):
        matcher.add_message("image", make_bag_message("Image", {"header": make_test_header(stamp)}))
    for stamp in (1, 1.05, 1.049):
        matcher.add_message("depth", make_bag_message("Image", {"header": make_test_header(stamp)}))
        assert get_stamp_s(matcher.pop_next_match(0.02, with_sigma=False).image) == stamp


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([1, 1.033, 1.066], [1, 1.033, 1.066]),
        ([1, 1.03, 1.06, 1.09], [1.09]),
        ([1, 1.016, 1.033, 1.05], [1.05]),
        ([1, 1.08], [1.08]),
    ],
)
def test_short_backlog_is_processed_in_order_and_a_long_one_is_skipped(stamps, expected):
    matcher = LiveStampMatcher()
    for stream_name in ("image", "depth"):
        for stamp in stamps:
            matcher.add_message(stream_name, make_bag_message("Image", {"header": make_test_header(stamp)}))
    matches = iter(lambda: matcher.pop_next_match(0.005, with_sigma=False), None)
    assert [get_stamp_s(match.image) for match in matches] == pytest.approx(expected)
