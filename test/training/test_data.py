import numpy as np
import pytest
from scenes import make_underwater_image
from toys import torch, write_in_air_dataset

from underwater_depth_restore.common.errors import InputError
from underwater_depth_restore.io.images import write_depth, write_image
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.networks.umdepth import UMdepth, UMdepthConfig
from underwater_depth_restore.training.data import BatchLoader
from underwater_depth_restore.training.frames import find_frames, split_by_scene
from underwater_depth_restore.training.losses import compute_fusion_loss, fuse_priors
from underwater_depth_restore.training.recipes import Recipe


def load_batch(frames, **recipe_options):
    network = UMdepth(UMdepthConfig((128, 96), embedding=8))
    return next(BatchLoader(frames, Recipe(**recipe_options), network, torch.device("cpu")).iterate_batches([0]))


def test_batch_without_priors_has_zero_prior_maps_and_no_fusion_correction(tmp_path):
    batch = load_batch(find_frames([write_in_air_dataset(tmp_path)], []), priors="none", batch=2)
    assert not batch.prior_maps.any()
    prediction = torch.zeros(2, network_io.CHANNEL_COUNT, 4, 4)
    prediction[:, network_io.LOG_DEPTH] = 1
    fused_log_depth, _ = fuse_priors(prediction, batch.priors, batch.queries)
    assert fused_log_depth.numpy() == pytest.approx(1, abs=1e-3)


@pytest.fixture
def object_dataset(tmp_path):
    """Eight frames of an object at 1 m in front of a wall at 1.5 m, which is visible in any synthetic water."""
    depth = np.full((120, 160), 1.5, np.float32)
    depth[30:90, 40:120] = 1
    for index in range(8):
        write_image(tmp_path / f"rgb/{index}.png", make_underwater_image())
        write_depth(tmp_path / f"depth/{index}.png", depth)
    return tmp_path


@pytest.mark.parametrize("augment", ["all", "geometry"])
def test_only_augment_all_pastes_objects(object_dataset, augment):
    batch = load_batch(find_frames([object_dataset], []), augment=augment, priors="none", batch=64)
    has_new_depth = (~torch.isin(batch.depth, torch.tensor([0, 1, 1.5]))).any((1, 2))
    assert has_new_depth.any() == (augment == "all")


@pytest.mark.parametrize("augment", ["all", "geometry"])
def test_only_augment_all_isolates_objects_in_open_water(object_dataset, augment):
    batch = load_batch(find_frames([], [object_dataset]), augment=augment, priors="none", batch=64)
    assert (batch.open_water == 1).any() == (augment == "all")


def make_labelled_frames(directory):
    return [frame._replace(is_ground_truth=False) for frame in find_frames([directory], [])]


def test_labels_give_only_open_water_without_label_depth(object_dataset):
    batch = load_batch(make_labelled_frames(object_dataset), label_depth=False, augment="none", batch=2)
    assert not batch.depth.any() and not batch.queries[..., 2].any() and (batch.open_water == 0).all()
    prediction = torch.full((2, network_io.CHANNEL_COUNT, *batch.depth.shape[1:]), 0.1, requires_grad=True)
    compute_fusion_loss(prediction, batch).backward()
    assert prediction.grad.any((0, 2, 3)).nonzero().tolist() == [[network_io.OPEN_WATER]]


def test_labels_are_not_held_out_without_label_depth(object_dataset, tmp_path_factory):
    labelled_frames = make_labelled_frames(object_dataset)
    frames = labelled_frames + find_frames([], [write_in_air_dataset(tmp_path_factory.mktemp("air"))])
    assert {frame.in_air for frame in split_by_scene(frames, 0.3, label_depth=True)[1]} == {False}
    assert {frame.in_air for frame in split_by_scene(frames, 0.3, label_depth=False)[1]} == {True}
    with pytest.raises(InputError, match="expected some ground-truth depth"):
        split_by_scene(labelled_frames, 0.3, label_depth=False)


def test_cached_examples_are_reshuffled_and_unchanged_by_adding_underwater_frames(object_dataset, tmp_path_factory):
    def load_images(frames, cached_batches, batch_indices):
        recipe = Recipe(network="depth-anything", frozen=1, batch=4, cached_batches=cached_batches)
        loader = BatchLoader(frames, recipe, UMdepth(UMdepthConfig((128, 96), embedding=8)), torch.device("cpu"))
        return [image.numpy().tobytes() for batch in loader.iterate_batches(batch_indices) for image in batch.image]

    in_air_frames = find_frames([], [write_in_air_dataset(tmp_path_factory.mktemp("air"))])
    images = load_images(in_air_frames, 2, range(4))
    assert len(set(images)) == 8 and set(images[:8]) == set(images[8:]) and set(images[:4]) != set(images[8:12])
    assert set(images) < set(load_images(find_frames([object_dataset], []) + in_air_frames, 4, range(4)))
