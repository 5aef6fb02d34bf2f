import json
import shutil

import numpy as np
import pytest
from support import BLOCK_COLOURS, CHAIN, write_blocks, write_text

import supermarket
from supermarket.datasets.samplers import ReplaySampler
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.formats.dataset import read_split

INCREMENTAL = "configs/yolov5_incremental.py"
YELLOW = {"yellow": (30, 220, 230)}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Old and yellow blocks side by side: with all labels, and with only the yellow ones."""
    whole = write_blocks(tmp_path_factory.mktemp("whole"), colours=BLOCK_COLOURS | YELLOW, seed=1)
    partly = shutil.copytree(whole.parent, tmp_path_factory.mktemp("partly") / "new")
    for file in partly.glob("labels/*/*.txt"):
        file.write_text("\n".join(f"0{row[1:]}" for row in file.read_text().splitlines() if row[0] == "3"))
    return whole, write_text(partly / "data.yaml", "train: images/train\nval: images/val\nnames: [yellow]\n")


def test_old_products_that_stand_unlabelled_are_kept(cli, trained, mixed, tmp_path):
    whole, partly = mixed
    flags = ["--epochs", 20, "--batch-size", 4, "--work-dir", "run", "--cfg-options", "train_cfg.val_interval=20"]
    code, out, _ = cli("train", INCREMENTAL, "--weights", trained / "best.pth", "--data", partly, *flags)
    assert code == 0 and "Old products, 3 of 3" in out
    result = read_checkpoint(tmp_path / "run/best.pth")
    assert result.class_names == (*BLOCK_COLOURS, "yellow") and result.img_size == 96

    # What the old model labelled is what nobody had.
    combined, truth = (read_split(data, "train").boxes_per_class() for data in (result.trained_on.path, whole))
    np.testing.assert_allclose(combined, truth, rtol=0.1)
    assert cli("test", "run/best.pth", "--data", whole, "--out", "whole.json")[0] == 0
    scores = json.loads((tmp_path / "whole.json").read_text())["per_class"]
    assert min(scores[name]["AP50"] for name in result.class_names) > 0.8

    report = json.loads((tmp_path / "run/new_products.json").read_text())
    assert report["new"]["before"] == 0 and report["new"]["after"] > 0.4 and report["new"]["recall"] > 0.5
    assert report["old"]["before"] == pytest.approx(json.loads((trained / "metrics.json").read_text())["mAP"])
    assert report["old"]["after"] > 0.8 * report["old"]["before"]


def test_a_pruned_and_quantized_model_learns_with_replay_and_resumes(cli, compressed, blocks, mixed, tmp_path):
    command = ["train", INCREMENTAL, "--work-dir", "run"]
    cli(*command, "--weights", compressed / "best.pth", "--data", mixed[1], "--replay", blocks, "--epochs", 1)
    _, out, _ = cli(*command, "--resume", "--epochs", 2)
    assert "New products, 1 of 1" in out and "after epoch 1 of 2" in out and "train: 48 photos" in out
    result = read_checkpoint(tmp_path / "run/best.pth")
    assert result.model["pruned_widths"] == read_checkpoint(compressed / "best.pth").model["pruned_widths"]
    assert supermarket.load(tmp_path / "run/best.pth").class_names[-1] == "yellow"


def test_photos_without_old_products_get_the_careful_recipe_and_cannot_be_compressed_on(cli, trained, tmp_path):
    data = write_blocks(tmp_path / "yellow", colours=YELLOW)
    code, _, error = cli(
        "train", INCREMENTAL, "--weights", trained / "best.pth", "--data", data, "--epochs", 1, "--work-dir", "run"
    )
    assert "of the 3 old products" in error
    # One epoch teaches it nothing, and the run must not close as if it had.
    assert code == 1 and "predict finds no new product" in error
    found = supermarket.load(tmp_path / "run/best.pth").map(data.parent.glob("images/val/*.png"))
    assert not any("yellow" in boxes.labels for boxes in found)
    assert "loss_weight=10.0" in (tmp_path / "run/resolved_config.py").read_text()
    code, _, error = cli("compress", CHAIN, "run/best.pth", "--work-dir", "small")
    assert code == 1 and "would forget them" in error


def test_a_product_labelled_in_the_old_models_own_photos_is_still_scored(cli, trained, blocks, tmp_path):
    data = shutil.copytree(blocks.parent, tmp_path / "relabelled")
    for file in data.glob("labels/train/*.txt"):
        file.write_text("0 0.5 0.5 0.2 0.2")
    write_text(data / "data.yaml", "train: images/train\nnames: [price_tag]\n")
    cli("train", INCREMENTAL, "--weights", trained / "best.pth", "--data", data, "--epochs", 1, "--work-dir", "run")
    assert list(json.loads((tmp_path / "run/new_products.json").read_text())["new"]["per_class"]) == ["price_tag"]


def test_mistakes_are_named(cli, trained, trained_unet, blocks, tmp_path):
    misspelt = write_blocks(tmp_path / "misspelt", colours={"Red": (30, 30, 220)})
    for flags, cause in (
        (["--data", blocks], "the old model as --weights"),
        (["--data", misspelt, "--weights", trained / "best.pth"], "Spell one product one way"),
        (["--data", blocks, "--weights", trained_unet / "best.pth"], "is a segmentor"),
    ):
        code, _, error = cli("train", INCREMENTAL, *flags)
        assert code == 1 and cause in error


def test_an_epoch_has_two_old_photos_for_each_new_one_and_others_each_time():
    sampler = ReplaySampler(range(110), new_photos=10, old_per_new=2)
    first = [sample_key.photo for sample_key in sampler]
    sampler.set_epoch(1)
    assert len(first) == 30 and sum(photo < 10 for photo in first) in range(7, 14)
    assert {sample_key.photo for sample_key in sampler} != set(first)
