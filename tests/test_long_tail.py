import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REPOSITORY, tiny_options, write_photo, write_text
from test_evaluation import found, record, squares

from supermarket.datasets import DetectionDataset, Mosaic, SeededSampler
from supermarket.datasets.rarity import repeat_factors, resample
from supermarket.datasets.samplers import SampleKey
from supermarket.engine import load_config, prepare_config
from supermarket.evaluation.detection import DetectionReport


def test_repeat_factors_by_hand():
    labels = [np.array(classes, int) for classes in ([0], [0, 1], [1, 2], [])]
    photos_per_class = np.array([95, 9, 4, 0])  # Those with photos have a mean of 36.
    assert repeat_factors(labels, photos_per_class, 0.5).tolist() == [1, 2, 3, 1]
    assert repeat_factors(labels, photos_per_class, 0).tolist() == [1, 1, 1, 1]
    assert repeat_factors(labels, np.array([2998, 1, 1]), 1).tolist() == [1, 16, 16, 1]


@given(st.lists(st.floats(1, 30), min_size=1, max_size=50), st.integers(1, 200), st.integers(0, 2**16))
def test_each_photo_comes_as_often_as_it_deserves_give_or_take_one(weights, count, seed):
    drawn = np.bincount(resample(np.array(weights), count, np.random.default_rng(seed)), minlength=len(weights))
    assert drawn.sum() == count and np.abs(drawn - np.array(weights) * count / sum(weights)).max() < 1 + 1e-9


def two_rare_in_forty(tmp_path):
    for index in range(40):
        write_photo(tmp_path / f"images/{index:02d}.png", (32, 32))
        write_text(tmp_path / f"labels/{index:02d}.txt", f"{int(index < 2)} 0.5 0.5 0.5 0.5")
    return str(write_text(tmp_path / "data.yaml", "train: images\nval: images\nnames: [cola, saffron]"))


@pytest.mark.parametrize("processes", [1, 2, 4])
def test_processes_together_draw_the_same_resampled_epoch(tmp_path, processes):
    dataset, shares = DetectionDataset(two_rare_in_forty(tmp_path), "train", 32, rarity_power=1), []
    for rank in range(processes):
        sampler = SeededSampler(dataset, seed=3)
        sampler.rank, sampler.world_size = rank, processes
        shares.append(list(sampler))
    assert [sample_key for step in zip(*shares, strict=True) for sample_key in step] == list(
        SeededSampler(dataset, seed=3)
    )
    # Two photos of weight 10 among 38 of weight 1: each is due 6.9 of the 40 draws.
    assert 12 <= sum(sample_key.photo < 2 for share in shares for sample_key in share) <= 14


def test_mosaic_partners_follow_the_weights_too(tmp_path):
    dataset = DetectionDataset(two_rare_in_forty(tmp_path), "train", 32, rarity_power=1, pipeline=[Mosaic()])
    labels = np.concatenate([dataset[SampleKey(39, seed, True)]["gt_bboxes_labels"] for seed in range(500)])
    assert labels.sum() / (3 * 500) == pytest.approx(20 / 58, abs=0.04)


def test_ap_by_rarity():
    truth = record(squares(0, 1, 2, 3), [0, 1, 2, 3])
    report = DetectionReport.of([truth], [found(squares(0, 2), [0.9, 0.8], [0, 2])], "abcde")
    metrics = report.to_dict([101, 100, 10, 1, 3])
    assert [metrics[f"mAP_{rarity}"] for rarity in ("frequent", "common", "rare")] == pytest.approx([1, 0, 0.5])
    assert metrics["per_class"]["b"]["rarity"] == "common"
    assert report.to_dict([5] * 5)["mAP_frequent"] is None and "mAP_rare" not in report.to_dict()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", ("CIoULoss", "BCELoss", 4, 0)),
        ("eiou", ("EIoULoss", "BCELoss", 4, 0)),
        ("focal", ("CIoULoss", "FocalLoss", 4, 0)),
        ("anchor_t6", ("CIoULoss", "BCELoss", 6, 0)),
        ("resample_sqrt", ("CIoULoss", "BCELoss", 4, 0.5)),
        ("resample_full", ("CIoULoss", "BCELoss", 4, 1)),
    ],
)
def test_each_ablation_changes_what_it_says(blocks, tmp_path, name, expected):
    config = load_config(REPOSITORY / f"configs/ablations/{name}.py")
    config.merge_from_dict(tiny_options(str(blocks), str(tmp_path)))
    config = prepare_config(config)
    head, dataset = config.model.bbox_head, config.train_dataloader.dataset
    assert (head.loss_bbox.type, head.loss_cls.type, head.assigner.anchor_t, dataset.rarity_power) == expected
