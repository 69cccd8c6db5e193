import pytest
from toys import torch, write_in_air_dataset

from underwater_depth_restore import InputError
from underwater_depth_restore.training.frames import find_frames
from underwater_depth_restore.training.view_cache import ViewCache

BATCHES = [[0, 1, 1], [5, 0, 4], [3, 2, 5], [4, 1, 0]]
VIEW_BYTES = 32 * 24 * 6 + 8 * 6 * 8


def make_cache(frames, view_count):
    return ViewCache(frames, (32, 24), 3, view_count * VIEW_BYTES, torch.device("cpu"))


@pytest.mark.parametrize("view_count", [0, 3, 100])
def test_views_do_not_depend_on_the_capacity(tmp_path, view_count):
    frames = find_frames([write_in_air_dataset(tmp_path)], [])
    expected_views = list(make_cache(frames, 0).iterate_views([[index] for index in range(6)], 0))
    cache = make_cache(frames, view_count)
    for _ in range(2):
        for indices, views in zip(BATCHES, cache.iterate_views(BATCHES, 0), strict=True):
            for row, index in enumerate(indices):
                torch.testing.assert_close(views.select(slice(row, row + 1)), expected_views[index])


def test_cached_views_are_read_once_and_error_names_corrupt_file(tmp_path):
    frames = find_frames([write_in_air_dataset(tmp_path)], [])
    cache = make_cache(frames, 100)
    list(cache.iterate_views([[0, 1]], 0))
    for frame in frames:
        frame.sample.image_path.write_text("not an image")
    assert len(next(cache.iterate_views([[1, 0]], 0)).rgb) == 2
    with pytest.raises(InputError, match=frames[2].sample.image_path.name):
        next(cache.iterate_views([[2]], 0))
