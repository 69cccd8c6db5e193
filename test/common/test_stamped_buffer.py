import math
import random

import pytest

from underwater_depth_restore.common.stamped_buffer import StampedBuffer


def make_buffer(stamps, **options):
    buffer = StampedBuffer(**options)
    for index, stamp in enumerate(stamps):
        buffer.append(stamp, index)
    return buffer


def test_backward_stamp_resets_the_buffer():
    assert list(make_buffer([5, 6, 1, 2])) == [2, 3]


@pytest.mark.parametrize(("reset_on_repeat", "expected"), [(False, [0, 1, 2]), (True, [2])])
def test_repeated_stamp_resets_only_with_reset_on_repeat(reset_on_repeat, expected):
    assert list(make_buffer([1, 2, 2], reset_on_repeat=reset_on_repeat)) == expected


def test_infinite_max_backward_step_preserves_arrival_order():
    assert make_buffer([5, 1, 1, 3], max_backward_step=math.inf).stamps == [5, 1, 1, 3]


def test_integer_nanosecond_stamps_are_compared_exactly():
    stamp_ns = 1_800_000_000 * 10**9
    assert list(make_buffer([stamp_ns, stamp_ns + 1], reset_on_repeat=True)) == [0, 1]
    assert list(make_buffer([stamp_ns + 1, stamp_ns])) == [1]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("method_name", "max_backward_step"), [("append", 0), ("insert", 0), ("insert", 3)])
def test_random_operations_match_a_reference_list_and_keep_stamps_sorted(seed, method_name, max_backward_step):
    rng = random.Random(seed)
    max_length = rng.choice([None, 1, 4, 20])
    reset_on_repeat = rng.choice([False, True])
    buffer = StampedBuffer(max_length, max_backward_step, reset_on_repeat)
    expected = []
    stamp = 0  # An integer, so that ties are frequent.
    for value in range(500):
        stamp += rng.choice([-40, -4, -3, -1, 0, *[1, 2, 3] * 8])
        getattr(buffer, method_name)(stamp, value)
        if expected and (expected[-1][0] - stamp > max_backward_step or (reset_on_repeat and expected[-1][0] == stamp)):
            expected = []
        if method_name == "insert":
            expected = [entry for entry in expected if entry[0] != stamp]
        expected = sorted([*expected, (stamp, value)])[-(max_length or 500) :]

        limit = stamp - rng.randrange(12)
        match rng.randrange(20):
            case 0:
                assert buffer.popleft() == expected.pop(0)[1]
            case 1:
                assert buffer.pop_until(limit) == [entry for entry in expected if entry[0] <= limit]
                expected = [entry for entry in expected if entry[0] > limit]
            case 2:
                buffer.drop_before(limit)
                expected = [entry for entry in expected if entry[0] >= limit]
            case 3:
                buffer.retain_by_age(limit, -1, 8)
                expected = [entry for entry in expected if limit - 8 < entry[0] <= limit]
        assert list(zip(buffer.stamps, buffer, strict=True)) == expected
        assert list(reversed(buffer)) == [buffer[-1 - index] for index in range(len(expected))]
