import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import DefaultScope
from support import BLOCK_COLOURS, NANO

from supermarket.datasets import (
    DetectionDataset,
    EvenBatchSampler,
    MixUp,
    RandomAffine,
    RandomHSV,
    SeededSampler,
    SupermarketDataset,
)
from supermarket.datasets.demo import write_demo_store
from supermarket.datasets.demo.scene import GOODS, draw_scene
from supermarket.datasets.samplers import SampleKey
from supermarket.engine import load_config
from supermarket.formats.dataset import Dataset, read_split
from supermarket.formats.sample_photos import sample_photos


def dataset(path, pipeline=(), **arguments):
    with DefaultScope.overwrite_default_scope("supermarket"):
        return DetectionDataset(str(path), "train", 192, pipeline=pipeline, **arguments)


@pytest.fixture(scope="module")
def moved(blocks):
    affine = dict(type="RandomAffine", scale=0.4, translate=0.2, min_visible=0.4)
    return dataset(blocks, [dict(type="Mosaic", prob=0.7), affine, dict(type="RandomFlip", vertical=0.5)])


@given(st.integers(0, 2**32 - 1))
def test_boxes_follow_their_pixels_through_mosaic_affine_and_flips(moved, seed):
    sample = moved[SampleKey(seed % len(moved), seed, True)]
    assert sample["img"].shape == (192, 192, 3)
    for box, label in zip(sample["gt_bboxes"], sample["gt_bboxes_labels"], strict=True):
        painted = np.abs(sample["img"] - np.array(list(BLOCK_COLOURS.values())[label])).max(axis=2) < 60
        _, parts, statistics, _ = cv2.connectedComponentsWithStats(painted.astype(np.uint8))
        x, y, width, height, _ = statistics[parts[int(box[1] + box[3]) // 2, int(box[0] + box[2]) // 2]]
        assert box == pytest.approx([x, y, x + width, y + height], abs=1)


@given(st.integers(0, 2**16))
def test_a_turned_box_encloses_its_pixels(seed):
    image = np.zeros((128, 128, 3), np.uint8)
    image[50:80, 40:90] = 255
    sample = {"img": image, "gt_bboxes": np.array([[40.0, 50, 90, 80]]), "gt_bboxes_labels": np.zeros(1)}
    np.random.seed(seed)
    sample = RandomAffine(degrees=30, shear=5)({**sample, "input_size": 128})
    x, y, width, height = cv2.boundingRect((sample["img"][..., 0] > 127).astype(np.uint8))
    assert sample["gt_bboxes"][0] == pytest.approx([x, y, x + width, y + height], abs=1.5)


def test_mixup_blends_pixels_and_keeps_both_sets_of_boxes(blocks):
    photos, mixup = dataset(blocks), MixUp([RandomAffine()], prob=1)
    setting = {"input_size": 192, "mixing": True, "draw_partners": lambda count: [photos.plain_sample(1)]}
    sample = RandomAffine()({**photos.plain_sample(0), **setting})
    np.random.seed(0)
    mixed = mixup(dict(sample))
    assert len(mixed["gt_bboxes"]) == 8 and np.array_equal(mixed["gt_bboxes"][:4], sample["gt_bboxes"])
    assert 0 < np.abs(mixed["img"].astype(int) - sample["img"]).max() < 170
    assert len(mixup({**sample, "mixing": False})["gt_bboxes"]) == 4


def test_hsv_stays_within_its_limits():
    image = np.full((2, 2, 3), (40, 80, 160), np.uint8)
    np.random.seed(0)
    changed = np.vstack([RandomHSV(0.02, 0.2, 0.5)({"img": image})["img"] for _ in range(200)])
    hsv = cv2.cvtColor(changed, cv2.COLOR_BGR2HSV).reshape(-1, 3).astype(int)
    assert hsv.min(axis=0) == pytest.approx([10 - 4, 191 * 0.8, 80], abs=3)
    assert hsv.max(axis=0) == pytest.approx([10 + 4, 191 * 1.2, 240], abs=3)


@pytest.mark.parametrize("preset", ["low", "medium", "high"])
def test_a_sample_key_decides_the_sample_with_or_without_the_cache(blocks, preset):
    pipeline = load_config(NANO).augmentations[preset]
    cached, uncached = dataset(blocks, pipeline), dataset(blocks, pipeline, cache="none")
    assert cached.photos.cached and not uncached.photos.cached
    for seed in range(10):
        np.testing.assert_equal(cached[SampleKey(3, seed, True)], uncached[SampleKey(3, seed, True)])
    assert not np.array_equal(cached[SampleKey(3, 0, True)]["img"], cached[SampleKey(3, 1, True)]["img"])


def test_processes_share_an_epoch_evenly():
    seen = []
    for rank in range(2):
        sampler = SeededSampler(range(49), seed=1)
        sampler.rank, sampler.world_size = rank, 2
        batches = list(EvenBatchSampler(sampler, 8))
        assert [len(batch) for batch in batches] == [7, 6, 6, 6]
        seen += [sample_key.photo for batch in batches for sample_key in batch]
    assert set(seen) == set(range(49))
    first_epoch = list(sampler)
    sampler.set_epoch(1)
    assert list(sampler) != first_epoch


def test_the_demo_store_is_crowded_long_tailed_and_seeded(tmp_path):
    path = write_demo_store(tmp_path / "store", train_photos=60, val_photos=3)
    train, val = read_split(path, "train"), read_split(path, "val")
    counts = np.bincount(np.concatenate([record.labels for record in train.records]))
    sizes = np.concatenate([record.boxes[:, 2:] - record.boxes[:, :2] for record in train.records])
    assert len(counts) >= 20 and counts.max() >= 20 * counts.min() > 0
    assert min(len(record.labels) for record in train.records) >= 30
    assert sizes.max(axis=1).min() < 20 and (sizes[:, 0] / sizes[:, 1]).max() > 4.5
    assert not train.notes
    masks = [cv2.imread(str(mask), cv2.IMREAD_UNCHANGED) for mask in path.parent.glob("masks/train/*.png")]
    assert np.unique(masks).tolist() == [0, 1, 2, 3] and np.shape(masks) == (60, 480, 640)

    again = read_split(write_demo_store(tmp_path / "again", train_photos=3, val_photos=1), "train")
    photos = [[record.image.read_bytes() for record in split.records] for split in (train, val, again)]
    assert photos[2] == photos[0][:3] and not set(photos[0]) & set(photos[1])
    assert len(read_split(write_demo_store(tmp_path / "store", 2, 1), "train").records) == 2


@pytest.mark.parametrize("path_type", [str, Path])
def test_a_path_is_text_or_a_path(tmp_path, path_type):
    store = path_type(write_demo_store(path_type(tmp_path / "store"), train_photos=2, val_photos=1))
    photos = sorted((tmp_path / "store/images/train").iterdir())
    assert [record.image for record in Dataset(store).split("train").records] == photos
    assert [record.image for record in read_split(store, "train").records] == photos
    assert len(DetectionDataset(store, "train", 64)) == len(SupermarketDataset(store, "train", 64)) == 2

    unlabelled = shutil.copytree(photos[0].parent, tmp_path / "plain" / "shots")
    assert sample_photos(path_type(unlabelled), 5) == sorted(unlabelled.iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_demo_boxes_are_tight_on_the_goods_mask(seed):
    scene = draw_scene(np.random.default_rng(seed))
    unboxed = scene.mask == GOODS
    for x0, y0, x1, y1 in scene.boxes.astype(int):
        goods = scene.mask[y0:y1, x0:x1] == GOODS
        assert goods[0].any() and goods[-1].any() and goods[:, 0].any() and goods[:, -1].any()
        unboxed[y0:y1, x0:x1] = False
    # Only slivers beside a hand have no box.
    assert unboxed.mean() < 0.01
