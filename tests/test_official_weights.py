import json

import numpy as np
import pytest
import torch
from support import NANO, coco_reference, coco_truth, read_lines, tiny_flags, xywh
from test_models import build
from yolov5_lookalike import ANCHORS, write_yolov5_file

from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.checkpoints.transfer import transfer_weights
from supermarket.formats.dataset import Dataset, read_split


@pytest.mark.parametrize(("stem", "names"), [("Focus", ["tea", "red"]), ("Conv", {1: "red", 0: "tea"})])
def test_a_yolov5_file_computes_what_its_network_did(tmp_path, stem, names):
    reference, image = write_yolov5_file(tmp_path / "a.pt", stem, names), torch.rand(1, 3, 64, 96)
    checkpoint = read_checkpoint(tmp_path / "a.pt")
    assert (checkpoint.class_names, checkpoint.model["bbox_head"]["anchors"]) == (("tea", "red"), ANCHORS)
    torch.testing.assert_close(build_model(checkpoint, tmp_path)(image), reference(image), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("stem", ["Focus", "Conv"])
def test_fine_tuning_follows_another_layout_and_says_what_loaded(cli, blocks, tmp_path, stem):
    reference = write_yolov5_file(tmp_path / "a.pt", stem, ["tea", "red"])
    frozen = ["--cfg-options", "optim_wrapper.optimizer.lr=0.0"]
    code, out, _ = cli("train", NANO, *tiny_flags(blocks, "run", 1), "--weights", "a.pt", *frozen)
    assert code == 0 and "follows the file's" in out and "1 of 3 classes keep their rows" in out and "(not " not in out
    rows = read_checkpoint("run/best.pth").state_dict["bbox_head.convs.1.weight"].view(2, 8, -1)
    assert torch.equal(rows[:, :6], reference.model[-1].m[1].weight.view(2, 7, -1)[:, [0, 1, 2, 3, 4, 6]])


def test_weights_of_another_size_are_an_error(cli, blocks, tmp_path):
    write_yolov5_file(tmp_path / "a.pt", "Conv", ["tea"])
    code, _, error = cli("train", "configs/yolov5s_supermarket.py", *tiny_flags(blocks, "run"), "--weights", "a.pt")
    assert code == 1 and "a.pt is a detector of size n, but the config builds size s. Use configs/yolov5n" in error


def test_the_real_6x6_stem_loads_into_focus_with_class_rows_by_name(shared_data):
    source = read_checkpoint(shared_data / "weights/yolov5n.pt")
    model, image = build(**{"model.bbox_head.num_classes": 3}).eval(), torch.rand(1, 3, 96, 128)
    assert "348 of 348 tensors; 2 of 3 classes" in transfer_weights(model, ["bottle", "gum", "person"], source)
    for ours, theirs in zip(model(image), build_model(source, shared_data)(image), strict=True):
        ours, theirs = ours.unflatten(1, (3, -1))[:, :, [0, 1, 2, 3, 4, 5, 7]], theirs.unflatten(1, (3, -1))
        torch.testing.assert_close(ours, theirs[:, :, [0, 1, 2, 3, 4, 5 + 39, 5]], atol=1e-3, rtol=1e-3)


def test_real_weights_score_as_under_the_peer(cli, shared_data, tmp_path):
    weights, data = shared_data / "weights/yolov5n.pt", shared_data / "coco64"
    assert cli("test", weights, "--data", data, "--out", "metrics.json")[0] == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["mAP"] == pytest.approx(0.351, abs=0.01)

    assert (
        cli("predict", weights, data / "images", "--out", "out", "--conf", 0.001, "--iou", 0.6, "--no-images")[0] == 0
    )
    split = read_split(Dataset(data, as_stated=True), "val")
    results = [
        {"image_id": image, "category_id": split.class_names.index(label), "bbox": xywh(box), "score": score}
        for image, line in enumerate(read_lines(tmp_path / "out/predictions.jsonl"))
        for box, score, label in zip(line["boxes"], line["scores"], line["labels"], strict=True)
    ]
    assert np.nanmean(coco_reference(coco_truth(split.records, 80), results)) == pytest.approx(0.328, abs=0.01)
