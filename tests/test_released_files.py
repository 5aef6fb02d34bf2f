"""Files that release 0.4.0 wrote still open, and give the same results. Their README says how they were made."""

import csv
import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image
from support import NANO, REPOSITORY, read_lines, write_text

import supermarket

RELEASED = REPOSITORY / "tests/fixtures/released/0.4.0"
DETECTORS = {
    "detector": "detector/best.pth",
    "detector_onnxruntime": "detector_onnxruntime",
    "pruned_int8": "pruned_int8.pth",
    "pruned_int8_ncnn": "pruned_int8_ncnn",
}
SEGMENTORS = {"segmentor": "segmentor.pth", "segmentor_onnxruntime": "segmentor_onnxruntime"}
MODELS = DETECTORS | SEGMENTORS
PHOTOS = ("shelf_1", "shelf_2")
MONITOR_SETTINGS = "bundle: detector_onnxruntime\nsources: {aisle: camera}\nwindow: 16\nport: 0\nthreads: 1\n"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A copy of the released files, which a test may write to."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(RELEASED, tmp_path / "released")


def released_json(name):
    return json.loads((RELEASED / "results" / name).read_bytes())


def assert_same_boxes(model, results):
    """``results`` has a line of predictions.jsonl for each photo. Boxes of nearly equal scores may change places."""
    # On another CPU, the last bit of a sum can flip a rounding to INT8.
    max_pixels, max_score_change, min_share = (1, 0.03, 0.9) if "int8" in model else (0.02, 1e-4, 1)
    for then, now in zip(read_lines(RELEASED / f"results/{model}.jsonl"), results, strict=True):
        assert len(then["boxes"]) > 50
        is_same = (
            (np.abs(np.array(then["boxes"])[:, None] - np.array(now["boxes"])).max(axis=2) <= max_pixels)
            & (np.abs(np.subtract.outer(then["scores"], now["scores"])) <= max_score_change)
            & (np.array(then["labels"])[:, None] == np.array(now["labels"]))
        )
        assert is_same.any(axis=1).mean() >= min_share, "boxes were lost"
        assert is_same.any(axis=0).mean() >= min_share, "boxes were added"


def assert_same_masks(model, masks):
    for photo, now in zip(PHOTOS, masks, strict=True):
        then = np.array(Image.open(RELEASED / f"results/{model}/{photo}.png"))
        assert len(np.unique(then)) >= 3
        assert now.shape == then.shape and (now == then).mean() > 0.9999


@pytest.mark.parametrize("model", DETECTORS)
def test_a_detector_finds_the_same_boxes(cli, files, model):
    detector = supermarket.load(files / MODELS[model])
    assert_same_boxes(model, [detector(files / f"shop/images/val/{photo}.jpg").to_dict() for photo in PHOTOS])
    assert cli("predict", files / MODELS[model], files / "shop/images/val", "--out", files / "out")[0] == 0
    assert_same_boxes(model, read_lines(files / "out/predictions.jsonl"))


@pytest.mark.parametrize("model", SEGMENTORS)
def test_a_segmentor_gives_the_same_masks(cli, files, model):
    segmentor = supermarket.load(files / MODELS[model])
    assert segmentor.class_names == ("goods", "shelf", "gap", "hand")
    assert_same_masks(model, [segmentor(files / f"shop/images/val/{photo}.jpg").mask for photo in PHOTOS])
    assert cli("predict", files / MODELS[model], files / "shop/images/val", "--out", files / "out")[0] == 0
    assert_same_masks(model, [np.array(Image.open(files / f"out/masks/{photo}.png")) for photo in PHOTOS])


@pytest.mark.parametrize("model", MODELS)
def test_a_model_scores_the_same(cli, files, model):
    assert cli("test", files / MODELS[model], "--data", files / "shop", "--out", files / "scores.json")[0] == 0
    then, now = released_json("scores.json")[model], json.loads((files / "scores.json").read_bytes())
    assert {metric: now[metric] for metric in then} == pytest.approx(then, abs=0.01 if "int8" in model else 5e-4)


@pytest.mark.parametrize("model", ["detector", "pruned_int8", "segmentor"])
def test_a_checkpoint_is_exported_with_the_same_results(cli, files, model):
    config = "ncnn_int8" if "int8" in model else "onnxruntime"
    arguments = ["--data", files / "shop", "--work-dir", files / "bundle"]
    assert cli("deploy", REPOSITORY / f"configs/deploy/{config}.py", files / MODELS[model], *arguments)[0] == 0
    results = list(supermarket.load(files / "bundle").map(files / f"shop/images/val/{photo}.jpg" for photo in PHOTOS))
    if model in SEGMENTORS:
        assert_same_masks(model, [result.mask for result in results])
    else:
        assert_same_boxes(model, [result.to_dict() for result in results])


def test_a_run_is_resumed_where_it_stopped(cli, files):
    def history(folder):
        with (folder / "detector/history.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    arguments = ["--resume", "--work-dir", files / "detector", "--data", files / "shop", "--epochs", 41]
    assert cli("train", REPOSITORY / NANO, *arguments)[0] == 0
    *earlier, added = history(files)
    assert earlier == history(RELEASED)
    assert added["epoch"] == "41"
    # As when 0.4.0 itself resumes it.
    assert float(added["mAP"]) == pytest.approx(0.664, abs=0.02)
    assert float(added["loss_bbox"]) == pytest.approx(0.885, rel=0.1)

    then, now = (torch.load(folder / "detector/last.pth", weights_only=True) for folder in (RELEASED, files))
    steps_then, steps_now = (
        max(state["step"] for state in last["training"]["optimizer"]["state"].values()) for last in (then, now)
    )
    assert (steps_then, steps_now) == (480, 481), "the optimizer's state carries on"


def rows_of(files, table):
    with closing(sqlite3.connect(files / "monitor_state/history.sqlite")) as history:
        history.row_factory = sqlite3.Row
        return [dict(row) for row in history.execute(f"SELECT * FROM {table} ORDER BY id")]


def summary_after_one_pass(cli, files):
    settings = write_text(files / "monitor.yaml", MONITOR_SETTINGS)
    assert cli("monitor", settings, "--once")[0] == 0
    return json.loads(cli("monitor", settings, "--status")[1])


def test_a_monitor_carries_on_with_its_history(cli, files):
    settings = write_text(files / "monitor.yaml", MONITOR_SETTINGS)
    frames, events = rows_of(files, "frames"), rows_of(files, "events")
    assert json.loads(cli("monitor", settings, "--status")[1]) == released_json("monitor_status.json")

    camera = shutil.copytree(files / "shop/images/val", files / "camera")
    for photo in PHOTOS:
        os.utime(camera / f"{photo}.jpg", (0, 1_700_000_000))  # As the history has seen it.
        shutil.copy(camera / f"{photo}.jpg", camera / f"{photo}_again.jpg")
    summary = summary_after_one_pass(cli, files)
    assert summary["anomalies"] == {"aisle": ["dark"]}
    assert summary["last_alarm"] == released_json("monitor_status.json")["last_alarm"], "it is not told again"
    assert summary["review"] is None, "the pre-label is still no truth"
    assert rows_of(files, "events")[: len(events)] == events
    assert rows_of(files, "frames")[: len(frames)] == frames

    added = rows_of(files, "frames")[len(frames) :]
    assert [row["photo"] for row in added] == [f"{photo}_again.jpg" for photo in PHOTOS]
    for then, now in zip(frames, added, strict=False):
        assert (now["source"], now["model"]) == (then["source"], then["model"])
        for column in ("brightness", "contrast", "sharpness", "confidence", "objects"):
            assert now[column] == pytest.approx(then[column], rel=1e-4), column


def test_a_frame_that_was_kept_for_review_is_scored_once_it_is_verified(cli, files):
    (prelabel,) = files.glob("monitor_state/review/*.xml")
    prelabel.write_text(prelabel.read_text().replace("<annotation>", '<annotation verified="yes">'))
    (files / "camera").mkdir()
    review = summary_after_one_pass(cli, files)["review"]
    assert review["photos"] == 1 and review["score"] > 0.85, "its labels are the model's own, in whole pixels"
