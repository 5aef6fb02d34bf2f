import ast
import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as reference_rle
from pycocotools.coco import COCO
from support import BLOCK_COLOURS, NANO, encoded_png, labelme_json, shape, tiny_flags, voc_xml, write_photo, write_text

from supermarket.curation.check import COPIES, LEAKS, check
from supermarket.curation.convert import convert
from supermarket.curation.split import stratify
from supermarket.datasets.demo.scene import draw_scene
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.masks import read_mask
from supermarket.formats.images.reading import read_image, write_image
from supermarket.formats.readers.common.photo_labels import CLIPPED, EMPTY, REPEATED


@pytest.fixture
def source(blocks, tmp_path):
    return shutil.copytree(blocks.parent, tmp_path / "source")


def contents(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def assert_same_boxes(first, second):
    one, other = Dataset(first), Dataset(second)
    assert (one.class_names, one.split_names) == (other.class_names, other.split_names)
    for record, twin in zip(one.records, other.records, strict=True):
        assert (record.image.stem, record.labels.tolist()) == (twin.image.stem, twin.labels.tolist())
        np.testing.assert_allclose(record.boxes, twin.boxes, atol=0.01)


def round_trip(path, folder):
    for step, to in enumerate(("coco", "yolo", "coco")):
        previous = folder / str(step - 1) if step else path
        assert convert(Dataset(previous), to, folder / str(step), link=True) == {}
        assert_same_boxes(path, folder / str(step))


def test_boxes_survive_each_format_also_in_a_large_rotated_photo(source, tmp_path):
    write_photo(source / "images/train/1.png", orientation=6, pixels=np.zeros((3024, 4032, 3), np.uint8))
    round_trip(source, tmp_path)


@pytest.mark.parametrize("name", ["groceries/val/annotations", "snacks", "gaps"])
def test_real_boxes_survive_each_format(shared_data, tmp_path, name):
    round_trip(shared_data / name, tmp_path)


@pytest.fixture
def outlined(tmp_path):
    """A triangle, a ring of pixels, a two-piece object, a rectangle and an ignored corner, in an embedded photo."""
    ring = np.pad(np.zeros((10, 10), np.uint8), 5, constant_values=1)
    shapes = [
        shape("polygon", [[10, 10], [50, 10], [10, 50]]),
        shape("mask", [[100, 10], [119, 29]], "tea", mask=encoded_png(ring)),
        *(shape("rectangle", [[x, 70], [x + 10, 90]], group_id=3) for x in (10, 40)),
        shape("rectangle", [[150, 50], [180, 90]], "tea"),
        shape("rectangle", [[190, 0], [200, 10]], "__ignore__"),
    ]
    document = labelme_json(shapes, imageData=encoded_png(np.zeros((100, 200, 3), np.uint8)))
    return write_text(tmp_path / "labelme/val/a.json", document).parent


def test_coco_holds_outlines_as_pycocotools_reads_them(outlined, tmp_path):
    assert convert(Dataset(outlined), "coco", tmp_path / "out") == {"areas marked as ignored or erased": 1}
    coco = COCO(tmp_path / "out/annotations/val.json")
    triangle, ring, pieces, box = coco.loadAnns(coco.getAnnIds())
    assert (triangle["segmentation"], triangle["area"]) == ([[10, 10, 50, 10, 10, 50]], 800)
    assert (coco.annToMask(ring).sum(), ring["bbox"]) == (300, [100, 10, 20, 20])
    assert (coco.annToMask(pieces).sum(), pieces["bbox"]) == (400, [10, 70, 40, 20])
    assert (box["bbox"], coco.cats[box["category_id"]]["name"]) == ([150, 50, 30, 40], "tea")
    assert read_image(tmp_path / "out/images/val/a.png").shape == (100, 200, 3)


def test_yolo_keeps_every_box_and_counts_the_outlines_that_it_cannot_hold(outlined, tmp_path):
    lost = convert(Dataset(outlined), "yolo", tmp_path / "out")
    assert sorted(kind.split()[0] for kind in lost) == ["areas", "holes", "outlines"] and set(lost.values()) == {1}
    assert_same_boxes(outlined, tmp_path / "out")
    rows = (tmp_path / "out/labels/val/a.txt").read_text().splitlines()
    assert list(map(float, rows[0].split())) == [0, 0.05, 0.1, 0.25, 0.1, 0.05, 0.5]


def test_masks_keep_each_classs_pixels_there_and_back(outlined, tmp_path):
    convert(Dataset(outlined), "masks", tmp_path / "masks")
    masks = Dataset(tmp_path / "masks")
    mask = read_mask(masks.records[0], masks.mask_legend)
    assert masks.mask_legend.names == ("background", "milk", "tea")
    assert [(mask == value).sum() for value in (2, 255)] == [300 + 30 * 40, 100]
    assert convert(masks, "coco", tmp_path / "coco") == {"masks' ignored pixels": 100}
    convert(Dataset(tmp_path / "coco"), "masks", tmp_path / "again")
    again = cv2.imread(str(tmp_path / "again/masks/val/a.png"), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(again, np.where(mask == 255, 0, mask))


def test_crowd_regions_stay_in_coco_and_are_counted_for_yolo(tmp_path):
    write_photo(tmp_path / "in/a.jpg")
    crowd = {"iscrowd": 1, "segmentation": {"size": [100, 200], "counts": [1000, 2000, 17000]}}
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "milk"}],
        "annotations": [{"image_id": 1, "category_id": 1, **more} for more in (crowd, {"bbox": [1, 2, 3, 4]})],
    }
    path = write_text(tmp_path / "in/val.json", json.dumps(document))
    assert convert(Dataset(path), "yolo", tmp_path / "yolo") == {"crowd regions": 1}
    assert convert(Dataset(path), "coco", tmp_path / "coco") == {}
    kept = json.loads((tmp_path / "coco/annotations/val.json").read_text())["annotations"][0]
    assert (kept["iscrowd"], kept["bbox"], reference_rle.area(kept["segmentation"])) == (1, [10, 0, 20, 100], 2000)


def test_namesakes_do_not_overwrite_each_other(tmp_path):
    for folder, name in (("north", "milk"), ("south", "tea")):
        write_photo(tmp_path / "val" / folder / "a.jpg")
        write_text(tmp_path / "val" / folder / "a.xml", voc_xml([(name, (1, 2, 3, 4))]))
    convert(Dataset(tmp_path / "val"), "yolo", tmp_path / "out")
    assert [(record.image.name, *record.labels) for record in Dataset(tmp_path / "out").records] == [
        ("a.jpg", 0),
        ("a_2.jpg", 1),
    ]


def test_check_lists_every_problem_by_file_and_line(cli, source, tmp_path):
    write_text(source / "labels/train/0.txt", "0 .5 .5 .2 .2\n9 .5 .5 .2 .2\n\n0 50 50 20 20\n0 .5 .5 .2 .2\n")
    write_text(source / "labels/val/1.txt", "0 .5 .5 0 .2\n1 1 .5 .2 .2\n")
    write_text(source / "labels/val/gone.txt", "")
    (source / "images/train/2.png").write_bytes((source / "images/train/2.png").read_bytes()[:-60])
    (source / "images/val/2.png").write_bytes(b"")
    code, out, _ = cli("data", "check", source, "--out", "report")
    report = json.loads((tmp_path / "report/report.json").read_text())
    places = ["train/0.txt, line 2: class 9", "train/0.txt, line 4: 50 looks like pixels", "val/2.png", "train/2.png"]
    assert code == 1 and len(report["errors"]) == 4
    assert all(place in error and place in out for place, error in zip(places, report["errors"], strict=True))
    for kind, place in (
        (REPEATED, "train/0.txt, line 5"),
        (EMPTY, "val/1.txt, line 1"),
        (CLIPPED, "val/1.txt, line 2"),
    ):
        assert report["warnings"][kind] == [f"{source}/labels/{place}"]
    assert "gone.txt" in out
    assert sum(row["boxes"]["train"] for row in report["classes"].values()) == 23 * 4 + 1
    assert 28 <= report["box_sizes"]["height"]["50"] <= 50
    assert {path.name for path in tmp_path.glob("report/[!.]*")} == {"report.json", "classes.png", "boxes.png"}


@pytest.fixture
def copied(tmp_path):
    """Twelve shelves for training; validation has two new ones, and copies of the first five."""
    shelves = [draw_scene(np.random.default_rng(seed)).image for seed in range(14)]
    val = {
        "new_0": shelves[12],
        "new_1": shelves[13],
        "identical": shelves[0],
        "mirrored": shelves[1][:, ::-1],
        "turned_and_dark": np.rot90(shelves[2]) // 2,
        "small": cv2.resize(shelves[3], (320, 240), interpolation=cv2.INTER_AREA),
        "shelf4_jpg.rf.3fa9": shelves[4][100:, 200:],
    }
    for split, photos in (("train", {f"shelf{index}": shelves[index] for index in range(12)}), ("val", val)):
        for stem, pixels in photos.items():
            write_image(tmp_path / "copied" / split / f"{stem}.jpg", np.ascontiguousarray(pixels))
            write_text(tmp_path / "copied" / split / f"{stem}.xml", voc_xml(size=(0, 0)))
    return tmp_path / "copied"


def test_check_reports_copies_across_splits_and_split_keeps_them_together(cli, copied, tmp_path):
    leaks = check(str(copied))[1]["warnings"][LEAKS]
    assert [leak.partition(".jpg")[0][-1] for leak in leaks] == list("01234") and "new_" not in str(leaks)
    for seed in range(3):
        assert cli("data", "split", copied, "--out", seed, "--val", 0.4, "--seed", seed)[0] == 0
        dataset, report = check(str(tmp_path / str(seed)))
        assert LEAKS not in report["warnings"] and len(report["warnings"][COPIES]) == 5
        assert len(dataset.records) == 19 and 7 <= len(dataset.split("val").records) <= 9


@given(st.integers(0, 2**16), st.sampled_from([{"train": 0.8, "val": 0.2}, {"train": 0.7, "val": 0.2, "test": 0.1}]))
def test_rare_products_reach_every_side_and_shares_hold(seed, shares):
    random = np.random.default_rng(seed)
    contents = [{"cola", *map(str, random.integers(5, size=2))} for _ in range(300)]
    for rare in range(8):
        for group in random.choice(300, len(shares), replace=False):
            contents[group].add(f"rare{rare}")
    contents[0].add("single")
    sides = stratify(contents, [1] * 300, shares, seed)
    for side, share in shares.items():
        present = set().union(*(classes for classes, chosen in zip(contents, sides, strict=True) if chosen == side))
        assert {f"rare{rare}" for rare in range(8)} <= present and ("single" in present) == (side == "train")
        assert sides.count(side) / 300 == pytest.approx(share, abs=0.04)


def test_real_checks(shared_data):
    assert len(check(str(shared_data / "snacks"))[1]["warnings"][EMPTY]) == 15
    report = check(str(shared_data / "gaps"))[1]
    assert not report["errors"]
    assert (
        sum(group.count("(train)") for kind in (COPIES, LEAKS) for group in report["warnings"].get(kind, ())) == 84 * 3
    )


@pytest.mark.parametrize("command", [["check"], ["browse", "--img-size", 96], ["convert", "--to", "coco"], ["split"]])
def test_no_command_changes_or_writes_into_the_source(cli, source, command):
    before = contents(source)
    assert cli("data", command[0], source, *command[1:], "--out", "out")[0] == 0
    for given_path in (source, source / "data.yaml"):
        code, _, error = cli("data", command[0], given_path, *command[1:], "--out", source / "new")
        assert code == 1 and "lies in the source data" in error
    assert contents(source) == before


def test_a_check_run_from_inside_the_source_writes_elsewhere(cli, source, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(source)
    before = contents(source)
    assert cli("data", "check", ".")[0] == 0
    assert contents(source) == before and len(list(tmp_path.glob("data_check_*/report.json"))) == 1


def test_a_conversion_never_replaces_files_or_leaves_half_a_set(cli, source, tmp_path):
    write_text(tmp_path / "taken/notes.txt", "mine")
    assert "not empty" in cli("data", "convert", source, "--to", "yolo", "--out", "taken")[2]
    (source / "images/val/5.png").write_bytes((source / "images/val/5.png").read_bytes()[:-60])
    assert "5.png: it is truncated" in cli("data", "convert", source, "--to", "yolo", "--out", "out")[2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["source", "taken"]


def test_browse_draws_outlines_masks_and_batches(cli, outlined, tmp_path):
    assert cli("data", "browse", outlined, "--out", "outlines")[0] == 0
    picture = read_image(next((tmp_path / "outlines/val").iterdir()))
    # The photo is black and drawn at 3.2 times its size: the triangle is tinted, the rest of its box is not.
    assert picture[80, 64].max() > 80 > picture[140, 140].max()
    assert cli("data", "demo", "--out", "store", "--train-photos", 3, "--val-photos", 1)[0] == 0
    assert Dataset(tmp_path / "store").mask_legend.names == ("goods", "shelf", "gap", "hand")
    assert "4 labelled photos and 1 augmented batches" in cli("data", "browse", "store", "--out", "seen")[1]


def test_anchors_reports_recall_for_the_given_anchor_t(cli, tmp_path):
    write_photo(tmp_path / "images/a.png", (640, 640))
    write_text(tmp_path / "labels/a.txt", f"0 .5 .5 {10 / 640} {13 / 640}\n0 .5 .5 {300 / 640} {10 / 640}\n")
    path = write_text(tmp_path / "data.yaml", "train: images\nval: images\nnames: [a]")
    # The thin box is nearest to the default anchor 62x45, by a factor of 300 / 62 = 4.8.
    assert "1.0000 with the default" in cli("data", "anchors", path, "--anchor-t", 5)[1]
    out = cli("data", "anchors", path)[1]
    assert "0.5000 with the default" in out and "1.0000 with the clustered" in out
    assert ast.literal_eval(out.partition("anchors=")[2].partition(", assigner")[0])[2][2] == pytest.approx(
        [300, 10], rel=0.05
    )


def test_a_labelimg_folder_with_no_split_trains_and_tests(cli, blocks, tmp_path):
    for record in Dataset(blocks).split("train").records:
        objects = [(list(BLOCK_COLOURS)[label], box) for label, box in zip(record.labels, record.boxes, strict=True)]
        write_text(tmp_path / "shop" / f"{record.image.stem}.xml", voc_xml(objects, record.size_wh))
        shutil.copy(record.image, tmp_path / "shop")
    before = contents(tmp_path / "shop")
    code, out, _ = cli("train", NANO, *tiny_flags("shop", "run", 1))
    assert code == 0 and "held out by name" in out and "by rarity in training: common" in out
    assert cli("test", "run/best.pth", "--split", "all", "--out", "all.json")[0] == 0
    assert json.loads((tmp_path / "all.json").read_text())["photos"] == len(Dataset("shop").split("val").records)
    assert contents(tmp_path / "shop") == before
