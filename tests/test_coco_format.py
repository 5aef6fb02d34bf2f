import json

import pytest
from support import write_photo, write_text

from supermarket.errors import UserError
from supermarket.formats.dataset import read_split


def document(categories=((1, "milk"), (2, "tea")), image=None, annotation=None):
    return {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100, **(image or {})}],
        "categories": [{"id": number, "name": name} for number, name in categories],
        "annotations": [{"image_id": 7, "category_id": 2, "bbox": [10, 20, 30, 40], **(annotation or {})}],
    }


def dataset(folder, val=None, file="annotations/{}.json", images="{}", splits=("train", "val")):
    for split, content in zip(splits, (document(), val or document()), strict=True):
        write_text(folder / file.format(split), json.dumps(content))
        write_photo(folder / images.format(split) / "a.jpg")
    return folder


@pytest.mark.parametrize(
    ("file", "images", "val"),
    [
        ("annotations/{}.json", "{}", "val"),
        ("annotations/instances_{}2017.json", "{}2017", "val"),
        ("annotations/{}.json", "images/{}", "val"),
        ("{}/_annotations.coco.json", "{}", "valid"),
        ("{}.json", "{}/images", "val"),
    ],
)
def test_usual_layouts_from_the_folder_or_either_file(tmp_path, file, images, val):
    dataset(tmp_path, file=file, images=images, splits=("train", val))
    for path in (tmp_path, tmp_path / file.format("train"), tmp_path / file.format(val)):
        for split, name in (("train", "train"), ("val", val)):
            (record,) = read_split(path, split).records
            assert record.image == tmp_path / images.format(name) / "a.jpg"
            assert (record.boxes.tolist(), record.labels.tolist()) == ([[10, 20, 40, 60]], [1])


def test_another_datasets_file_next_door_is_not_taken(tmp_path):
    for shop in ("north", "south"):
        dataset(tmp_path / shop, file="{}.json")
    assert read_split(tmp_path / "north/train.json", "val").source == tmp_path / "north/val.json"


def test_a_file_that_names_no_split_is_never_both_train_and_val(tmp_path):
    write_photo(tmp_path / "a.jpg")
    path = write_text(tmp_path / "labels.json", json.dumps(document()))
    assert read_split(path, "all").box_count == read_split(tmp_path, "train").box_count == 1
    with pytest.raises(UserError, match="two different labelled photos"):
        read_split(path, "val")


def test_categories_are_matched_by_name(tmp_path):
    dataset(tmp_path, document([(9, "milk"), (2, "tea"), (0, "unused")]))
    assert read_split(tmp_path, "val").records[0].labels.tolist() == [1]
    assert read_split(tmp_path, "val", ["tea", "jam", "milk"]).records[0].labels.tolist() == [0]
    with pytest.raises(UserError, match=r"'tea', which is not one of.*Did you mean 'Teas'"):
        read_split(tmp_path, "val", ["milk", "Teas"])


@pytest.mark.parametrize(
    ("image", "annotation"),
    [
        ({"width": 0, "height": 0}, {}),
        ({"width": "200", "file_name": ".\\a.jpg"}, {"image_id": "7", "bbox": ["10", "20", "30", "40"]}),
        ({}, {"bbox": [40, 60, -30, -40]}),
        ({}, {"bbox": [], "segmentation": [[10, 20, 40, 20, 25, 60]]}),
    ],
)
def test_loose_but_clear_entries(tmp_path, image, annotation):
    dataset(tmp_path, document(image=image, annotation=annotation))
    assert read_split(tmp_path, "val").records[0].boxes.tolist() == [[10, 20, 40, 60]]


def test_boxes_drawn_before_exif_rotation_turn_with_the_photo(tmp_path):
    dataset(tmp_path)
    write_photo(tmp_path / "val/a.jpg", (200, 100), orientation=6)
    (record,) = read_split(tmp_path, "val").records
    assert (record.size_wh, record.boxes.tolist()) == ((100, 200), [[40, 10, 80, 40]])


@pytest.mark.parametrize(
    ("val", "cause"),
    [
        (document(image={"width": 100, "height": 200}), "is 100x200, but it is 200x100"),
        (document(image={"file_name": "b.jpg"}), "cannot find b.jpg"),
        (document(annotation={"image_id": 8}), r"annotations\[0\] refers to image 8"),
        (document(annotation={"category_id": 5}), "refers to category 5"),
        (document(annotation={"bbox": [1, 2, 3]}), "needs a bbox of four numbers"),
        (document(annotation={"bbox": [1, 2, float("nan"), 4]}), "finite number"),
        (document([(2, "a"), (2, "b")]), "share an id"),
        ([1], "not a COCO or labelme file"),
    ],
)
def test_bad_file(tmp_path, val, cause):
    with pytest.raises(UserError, match=rf"val\.json.*{cause}"):
        read_split(dataset(tmp_path, val), "val")


def test_real_export_has_fifteen_empty_boxes(shared_data):
    splits = [read_split(shared_data / "snacks", split) for split in ("train", "val")]
    assert [len(split.records) for split in splits] == [25, 12]
    assert sum(split.notes["boxes dropped for having no area"] for split in splits) == 15
