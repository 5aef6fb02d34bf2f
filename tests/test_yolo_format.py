import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_photo, write_text

from supermarket.errors import UserError
from supermarket.formats.dataset import read_split
from supermarket.formats.images import headers
from supermarket.formats.readers.common.yolo_labels import parse_row

CLEAN = "0 0.25 0.5 0.1 0.2\n1 0.75 0.25 0.2 0.1\n"
BOXES = [[40, 40, 60, 60], [130, 20, 170, 30]]
YAML = "train: images/train\nval: images/val\nnames: [milk, tea]\n"


def dataset(folder, labels=CLEAN, yaml=YAML, images="images/train", label_folder="labels/train"):
    write_photo(folder / images / "a.jpg")
    write_text(folder / label_folder / "a.txt", labels)
    return write_text(folder / "data.yaml", yaml)


@pytest.mark.parametrize(
    "labels",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n1 ", "\n1.0 ").strip(),
        "0 0.2 0.4 0.3 0.4 0.25 0.6\n1 0.75 0.25 0.2 0.1",
    ],
)
def test_label_files_as_people_save_them(tmp_path, labels):
    (record,) = read_split(dataset(tmp_path, labels), "train").records
    assert record.boxes == pytest.approx(np.array(BOXES))
    assert record.labels.tolist() == [0, 1]


def test_faulty_boxes_are_repaired_and_counted(tmp_path):
    split = read_split(dataset(tmp_path, CLEAN * 2 + "0 0.5 0.5 0 0.1\n1 1.002 0.5 0.204 0.2\n"), "train")
    assert split.records[0].boxes == pytest.approx(np.array([*BOXES, [180, 40, 200, 60]]))
    assert split.summary() == (
        "train: 1 photos (0 background), 3 boxes; "
        "2 duplicate boxes dropped; 1 boxes dropped for having no area; 1 boxes clipped to the image"
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 50 50 20 20", "looks like pixels"),
        ("2 0.5 0.5 0.1 0.1", "class 2 is not in the list"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0.5 0.5 0.5 0.1 0.1", "class 0.5"),
        ("0 0,5 0,5 0,1 0,1", "decimal points"),
        ("0 0.5 0.5 0.1", "found 4 values"),
        ("0 0.5 0.5 0.1 0.1 7.5", "found 6 values"),
        ("0 nan 0.5 0.1 0.1", "finite"),
    ],
)
def test_bad_row_names_file_and_line(tmp_path, row, cause):
    with pytest.raises(UserError, match=rf"a\.txt, line 4: .*{cause}"):
        read_split(dataset(tmp_path, f"{CLEAN}\n{row}"), "train")


def test_photos_without_labels_are_background_but_a_set_needs_boxes(tmp_path):
    path = dataset(tmp_path)
    write_photo(tmp_path / "images/train/b.jpg")
    write_photo(tmp_path / "images/train/c.jpg")
    write_text(tmp_path / "labels/train/c.txt", "")
    assert "3 photos (2 background), 2 boxes" in read_split(path, "train").summary()
    write_text(tmp_path / "labels/train/a.txt", "")
    with pytest.raises(UserError, match="none of the 3 train photos has a box"):
        read_split(path, "train")


@pytest.mark.parametrize(
    ("yaml", "images", "labels"),
    [
        ("val: images/val\nnames:\n  1: tea\n  0: milk", "images/val", "labels/val"),
        ("\ufeffval: val/images\r\nnc: 2\r\nnames: [milk, tea]", "val/images", "val/labels"),
        ("val: ../valid/images\nnames: [milk, tea]", "valid/images", "valid/labels"),
        ("valid: valid/images\nnames: [milk, tea]", "valid/images", "valid/labels"),
        ("val: val/images\nnames: [milk, tea]", "valid/images", "valid/labels"),
        ("path: 货架 1\nval: [images\\val]\nnames: [milk, tea]", "货架 1/images/val", "货架 1/labels/val"),
        ("path: /moved/away\nval: images/val\nnames: [milk, tea]", "images/val", "labels/val"),
        ("val: list.txt\nnames: [milk, tea]", "images/val", "labels/val"),
        ("val: images/a/images\nnames: [milk, tea]", "images/a/images", "images/a/labels"),
        ("val: photos\nnames: [milk, tea]", "photos", "photos"),
    ],
)
def test_forms_of_data_yaml(tmp_path, yaml, images, labels):
    dataset(tmp_path, yaml=yaml, images=images, label_folder=labels)
    write_text(tmp_path / "list.txt", "./images/val/a.jpg\r\n")
    split = read_split(tmp_path, "val")
    assert split.class_names == ("milk", "tea")
    assert split.records[0].boxes == pytest.approx(np.array(BOXES))


def test_a_roboflow_export_is_not_confused_with_its_neighbour(tmp_path):
    write_photo(tmp_path / "train/images/other.jpg")
    yaml = "train: ../train/images\nnames: [milk, tea]\nroboflow: {version: 1}"
    path = dataset(tmp_path / "export", yaml=yaml, images="train/images", label_folder="train/labels")
    assert [record.image.name for record in read_split(path, "train").records] == ["a.jpg"]


def test_names_that_yaml_would_convert_stay_as_typed(tmp_path):
    path = dataset(tmp_path, yaml="train: images/train\nnames: [007, no, 1.10, 可乐]")
    assert read_split(path, "train").class_names == ("007", "no", "1.10", "可乐")


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("", "not a YOLO data file"),
        ("train: [", "not valid YAML"),
        ("train: images/train", "needs 'names'"),
        (YAML + "nc: 3", "nc is 3 but 'names' lists 2"),
        ("train: images/train\nnames: {1: a, 2: b}", "must be 0 to 1"),
        ("train: images/train\nnames: [a, a]", "'a' 2 times"),
        ("train: nowhere\nnames: [a, b]", "nowhere does not exist"),
        ("val: images/train\nnames: [a, b]", "has no train split"),
    ],
)
def test_bad_data_yaml(tmp_path, yaml, cause):
    with pytest.raises(UserError, match=cause):
        read_split(dataset(tmp_path, yaml=yaml), "train")


def test_processes_read_a_large_sets_headers_in_order_and_name_a_bad_photo(tmp_path, monkeypatch):
    monkeypatch.setattr(headers, "_MIN_FOR_PROCESSES", 1)
    monkeypatch.setattr(headers, "_CHUNK", 2)
    path = dataset(tmp_path)
    for width in range(11, 20):
        write_photo(tmp_path / f"images/train/{width}.png", (width, 5))
    assert [record.size_wh[0] for record in read_split(path, "train").records] == [*range(11, 20), 200]
    write_text(tmp_path / "images/train/15.png", "not a photo")
    with pytest.raises(UserError, match=r"15\.png: it is truncated"):
        read_split(path, "train")


def test_labels_follow_the_upright_photo(tmp_path):
    path = dataset(tmp_path)
    write_photo(tmp_path / "images/train/a.jpg", (100, 200), orientation=6)
    assert read_split(path, "train").records[0].boxes == pytest.approx(np.array(BOXES))


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_a_box_and_its_polygon_agree(values):
    (x0, x1), (y0, y1) = sorted(values[:2]), sorted(values[2:])
    box = parse_row(f"3 {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}", "abcd").box
    assert box == pytest.approx((x0, y0, x1, y1), abs=1e-9)
    assert parse_row(f"3 {x1} {y0} {x0} {y0} {x0} {y1} {x1} {y1}", "abcd").box == pytest.approx(box, abs=1e-9)


@given(st.lists(st.sampled_from(["0", "1", "0.5", "-0.1", "1e999", "nan", "x", "7", "0,5"]), min_size=1, max_size=9))
def test_any_row_is_sound_or_refused(words):
    try:
        name, corners, *_ = parse_row(" ".join(words), "ab")
    except ValueError as error:
        assert str(error).startswith(("expected", "class", "a coordinate")) or "pixels" in str(error)
    else:
        assert name in "ab" and np.abs(corners).max() < 3


def test_real_exports(shared_data):
    assert read_split(shared_data / "groceries", "val").box_count == 1409
    assert len(read_split(shared_data / "gaps/data.yaml", "val").records) == 24
