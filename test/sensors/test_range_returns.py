import numpy as np

from underwater_depth_restore.sensors.range_returns import RangeReturnCache, RangeReturns


def make_cache(*returns):
    cache = RangeReturnCache()
    for sensor, stamp, x in returns:
        cache.store_returns(RangeReturns(sensor, stamp, np.array([[x, 0, 0]])))
    return cache


def test_minimum_spacing_applies_per_sensor():
    cache = make_cache(("dvl", 1, 0), ("dvl", 2, 0.1), ("sonar", 3, 0.1), ("dvl", 4, 0.2))
    points, ages = cache.get_points(5, 0)
    assert (points[:, 0].tolist(), ages.tolist()) == ([0, 0.1, 0.2], [4, 2, 1])


def test_recent_returns_are_withheld_and_expired_or_future_returns_are_evicted():
    cache = make_cache(("dvl", 1, 1), ("dvl", 10, 2), ("dvl", 22, 3), ("dvl", 30, 4))
    assert cache.get_points(22.1, 0.5)[0][:, 0].tolist() == [2]
    assert cache.get_points(29, 0.5)[0][:, 0].tolist() == [2, 3]
    assert cache.get_points(31, 0.5)[0][:, 0].tolist() == [3]


def test_frame_out_of_order_evicts_nothing():
    cache = make_cache(("dvl", 10, 1))
    cache.get_points(9.95, 0.5)
    assert cache.get_points(11, 0.5)[0][:, 0].tolist() == [1]
