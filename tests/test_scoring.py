"""``test`` scores what ``predict`` gives, on photos that the model has not learnt from."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import BLOCK_COLOURS, NANO, coco_truth, read_lines, tiny_flags, write_blocks, write_text, xywh

from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.formats.dataset import read_split


def counted_by_pycocotools(records, lines):
    """Precision and recall at IoU 0.5 of the lines of ``predictions.jsonl``."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    results = [
        {"image_id": image, "category_id": list(BLOCK_COLOURS).index(label), "bbox": xywh(box), "score": score}
        for image, line in enumerate(lines)
        for box, score, label in zip(line["boxes"], line["scores"], line["labels"], strict=True)
    ]
    truth = COCO()
    truth.dataset = {"info": {}, **coco_truth(records, len(BLOCK_COLOURS))}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [5000]
    evaluation.evaluate()
    hits = sum((photo["dtMatches"][0] > 0).sum() for photo in evaluation.evalImgs if photo)
    return hits / len(results), hits / len(truth.anns)


@pytest.mark.parametrize("thresholds", [{}, {"conf": 0.05, "iou": 0.9}, {"max_boxes": 2}])
def test_precision_and_recall_are_those_of_the_models_own_settings(cli, bundle_of, blocks, tmp_path, thresholds):
    bundle = shutil.copytree(bundle_of("detector", "onnxruntime"), tmp_path / "bundle")
    manifest = json.loads((bundle / "bundle.json").read_text())
    manifest["thresholds"].update(thresholds)
    write_text(bundle / "bundle.json", json.dumps(manifest))
    assert cli("test", bundle, "--out", "m.json")[0] == 0
    assert cli("predict", bundle, blocks.parent / "images/val", "--out", "out", "--no-images")[0] == 0
    metrics, lines = json.loads((tmp_path / "m.json").read_text()), read_lines(tmp_path / "out/predictions.jsonl")
    expected = counted_by_pycocotools(read_split(blocks, "val").records, lines)
    assert (metrics["precision"], metrics["recall"]) == pytest.approx(expected)
    assert metrics["conf"] == manifest["thresholds"]["conf"] and (metrics["F1"] < 0.75) == bool(thresholds)


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_training_photos_are_left_out_under_any_name(cli, task, request, tmp_path):
    model = request.getfixturevalue("trained" if task == "detection" else "trained_unet") / "best.pth"
    data = shutil.copytree(read_checkpoint(model).trained_on.path.removesuffix("data.yaml"), tmp_path / "moved")
    for kind, suffix in (("images", "png"), ("labels", "txt")):
        (data / kind / f"train/7.{suffix}").rename(data / kind / f"val/renamed.{suffix}")
    for split, left_out, scored in (("all", 24, 6), ("val", 1, 6), ("train", 0, 23)):
        code, said, _ = cli("test", model, "--data", data, "--split", split, "--out", "m.json")
        assert code == 0 and (f"{left_out} photos left out" in said) == bool(left_out)
        assert json.loads((tmp_path / "m.json").read_text())["photos"] == scored


def test_a_model_that_lists_no_photos_leaves_out_its_datas_training_split(cli, trained, tmp_path):
    checkpoint = read_checkpoint(trained / "best.pth")
    replace(checkpoint, trained_on=replace(checkpoint.trained_on, photo_digests="")).save(tmp_path / "model.pth")
    assert cli("test", "model.pth", "--split", "all", "--out", "m.json")[0] == 0
    assert json.loads((tmp_path / "m.json").read_text())["photos"] == 6
    other = write_blocks(tmp_path / "other", seed=5)
    assert cli("train", NANO, *tiny_flags(other, "run", 1), "--weights", "model.pth")[0] == 0
    assert (
        "24 photos left out" in cli("test", "run/best.pth", "--data", checkpoint.trained_on.path, "--split", "all")[1]
    )


def test_photos_that_the_starting_weights_learnt_from_give_no_score(cli, trained, blocks, tmp_path):
    data = shutil.copytree(blocks.parent, tmp_path / "swapped")
    write_text(data / "data.yaml", f"train: images/val\nval: images/train\n{blocks.read_text().splitlines()[-1]}")
    code, _, error = cli("train", NANO, *tiny_flags(data, "run", 1), "--weights", trained / "best.pth")
    assert code == 0 and "these scores flatter" in error
    code, _, error = cli("test", "run/best.pth")
    assert code == 1 and "all 24 photos were trained on" in error


def test_one_folder_named_for_both_splits_is_scored_whole_if_the_model_saw_none_of_it(cli, trained, blocks, tmp_path):
    data, names = shutil.copytree(blocks.parent, tmp_path / "data"), blocks.read_text().splitlines()[-1]
    write_text(data / "data.yaml", f"train: images/val\nval: images/val\n{names}")
    assert cli("test", trained / "best.pth", "--data", data, "--out", "m.json")[0] == 0
    metrics, expected = (json.loads(path.read_text()) for path in (tmp_path / "m.json", trained / "metrics.json"))
    assert metrics == expected and metrics["photos"] == 6
