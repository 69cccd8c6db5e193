import numpy as np
import pytest

from underwater_depth_restore.io.source_clock import SourceClock

MIN_DELAY_S = 0.02


def convert_stamps(source_times, arrival_times):
    return np.array(list(map(SourceClock().convert_stamp, source_times, arrival_times)))


@pytest.mark.parametrize("drift", [-1e-4, 0, 1e-4])
def test_jitter_is_removed_and_drift_is_followed(drift):
    send_times = 1.7e9 + np.arange(0, 300, 0.1)
    arrival_times = np.maximum.accumulate(send_times + MIN_DELAY_S + np.random.default_rng(0).exponential(0.03, 3000))
    stamps = convert_stamps((send_times - 1.7e9) * (1 + drift), arrival_times)
    assert np.abs(stamps - send_times - MIN_DELAY_S)[50:].max() < 0.006
    assert (np.diff(stamps) >= 0).all() and (stamps <= arrival_times + 1e-6).all()


def test_burst_after_a_stall_keeps_its_send_times():
    send_times = np.arange(0, 10, 0.1)
    arrival_times = np.where((send_times > 4) & (send_times < 6), 6, send_times)
    np.testing.assert_allclose(convert_stamps(send_times + 50, arrival_times), send_times, atol=1e-9)


@pytest.mark.parametrize("jump_s", [-1000, 1000])
def test_restarted_sender_is_converted_from_its_first_message(jump_s):
    times = np.arange(0, 4, 0.1)
    np.testing.assert_allclose(convert_stamps(times + jump_s * (times > 2), times), times, atol=1e-9)
