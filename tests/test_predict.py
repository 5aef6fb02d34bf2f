import shutil

import cv2
import numpy as np
import pytest
from support import BLOCK_COLOURS, read_lines, write_photo

import supermarket
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.formats.dataset import read_split
from supermarket.runtime.processing.nms import pairwise_iou


@pytest.fixture
def photos(blocks, tmp_path):
    return shutil.copytree(blocks.parent / "images/val", tmp_path / "货架 [1]")


def test_command_path_and_array_agree_and_find_the_labelled_boxes(cli, trained, blocks, tmp_path):
    split, predictor = read_split(blocks, "val"), supermarket.load(trained / "best.pth")
    assert predictor.box_filter.conf == read_checkpoint(trained / "best.pth").conf != 0.25
    assert cli("predict", trained / "best.pth", blocks.parent / "images/val", "--out", "out")[0] == 0
    right = 0
    for record, line in zip(split.records, read_lines(tmp_path / "out/predictions.jsonl"), strict=True):
        assert line["image"] == str(record.image)
        assert (tmp_path / "out/pictures" / f"{record.image.stem}.jpg").exists()
        for found in (predictor(record.image), predictor(str(record.image)), predictor(cv2.imread(str(record.image)))):
            np.testing.assert_allclose(found.boxes, np.reshape(line["boxes"], (-1, 4)), atol=0.02)
            assert found.labels == line["labels"]
        same_class = record.labels[:, None] == [list(BLOCK_COLOURS).index(label) for label in line["labels"]]
        right += ((pairwise_iou(record.boxes, found.boxes) > 0.5) & same_class).any(axis=1).sum()
    assert right >= 0.85 * split.box_count


def test_a_rotated_phone_photo_gives_upright_boxes(trained, photos):
    upright = cv2.imread(str(photos / "1.png"))
    turned = write_photo(photos / "turned.png", orientation=6, pixels=np.rot90(upright[..., ::-1]))
    predictor = supermarket.load(trained / "best.pth")
    assert len(predictor(upright)) and predictor(turned).to_dict() == predictor(upright).to_dict()


@pytest.mark.parametrize(("source", "count"), [("货架 [1]/2.png", 1), ("货架 [1]", 6), ("**/[0-2].*", 3)])
def test_file_folder_and_glob(cli, trained, photos, tmp_path, source, count):
    (photos / "0.txt").touch()
    (photos / "._0.png").touch()
    assert cli("predict", trained / "best.pth", source, "--out", "out", "--no-images")[0] == 0
    assert len(read_lines(tmp_path / "out/predictions.jsonl")) == count
    assert not (tmp_path / "out/pictures").exists()


def test_a_truncated_photo_is_named_and_the_rest_go_on(cli, trained, photos, tmp_path):
    (photos / "2.png").write_bytes((photos / "2.png").read_bytes()[:-100])
    code, _, error = cli("predict", trained / "best.pth", photos, "--out", "out")
    assert code == 1 and "2.png: it is truncated" in error
    assert [line["image"][-5] for line in read_lines(tmp_path / "out/predictions.jsonl")] == list("01345")


def test_no_picture_overwrites_another(cli, trained, photos, tmp_path):
    for name in ("0.jpg", "sub/0.jpg"):
        write_photo(photos / name)
    assert cli("predict", trained / "best.pth", photos, "--out", "out")[0] == 0
    assert len(list((tmp_path / "out/pictures").rglob("*.jpg"))) == 8
    assert len(read_lines(tmp_path / "out/predictions.jsonl")) == 8


def test_a_cap_that_is_reached_is_reported(cli, trained, photos, tmp_path):
    _, _, error = cli("predict", trained / "best.pth", photos / "1.png", "--out", "out", "--max-boxes", 2)
    (line,) = read_lines(tmp_path / "out/predictions.jsonl")
    assert "reached the cap on boxes" in error and line["capped"] and len(line["boxes"]) == 2
