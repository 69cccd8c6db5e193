import pytest

from underwater_depth_restore.nodes.frame_loss import IN_FLIGHT_FRAME_COUNT, WINDOW_FRAME_COUNT, FrameLossMonitor


@pytest.mark.parametrize(
    ("get_image_stamp", "expected_fraction"),
    [
        (lambda stamp: stamp, 0),
        (lambda stamp: None, 1),
        (lambda stamp: stamp if stamp % 30 == 0 else None, 2 / 3),
        (lambda stamp: stamp + 1, 0),  # camera_info is stamped independently of the images.
    ],
)
def test_lost_fraction_is_measured_against_camera_info_stamps(get_image_stamp, expected_fraction):
    monitor = FrameLossMonitor()
    lost_fractions = []
    for stamp in range(0, 10 * (WINDOW_FRAME_COUNT + IN_FLIGHT_FRAME_COUNT), 10):
        lost_fractions.append(monitor.add_camera_info(stamp))
        if get_image_stamp(stamp) is not None:
            monitor.add_image(get_image_stamp(stamp))
    assert max(lost_fractions) == pytest.approx(expected_fraction)


def test_stamps_1_ms_out_of_order_do_not_reset_the_window():
    monitor = FrameLossMonitor()
    stamps_ms = [100 * (index // 2) - index % 2 for index in range(WINDOW_FRAME_COUNT + IN_FLIGHT_FRAME_COUNT)]
    assert max(monitor.add_camera_info(stamp_ms * 10**6) for stamp_ms in stamps_ms) == 1
