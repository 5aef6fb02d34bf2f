"""labelImg XML, labelme JSON and YOLO text in plain folders."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from scipy.ndimage import binary_dilation, binary_erosion
from support import encoded_png, labelme_json, shape, voc_xml, write_photo, write_text

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.reading import read_image
from supermarket.formats.shapes import Shape, rasterise

BOX = [10, 20, 40, 60]
RECTANGLE = shape("rectangle", [[10, 20], [40, 60]])


def only_record(path):
    (record,) = Dataset(path).split("all").records
    return record


def names_and_boxes(path):
    split = Dataset(path).split("all")
    return {
        record.image.stem: [
            (split.class_names[label], box)
            for label, box in zip(record.labels, record.boxes.round(2).tolist(), strict=True)
        ]
        for record in split.records
    }


@pytest.mark.parametrize(
    "xml",
    [
        voc_xml(),
        voc_xml(size=(0, 0)),
        voc_xml(filename="C:\\labelling\\renamed.png"),
        voc_xml([(" milk\n", ("10.0", 20, " 40 ", 60))]),
        voc_xml([("milk", (40, 60, 10, 20))]),
        "\ufeff" + voc_xml().replace("\n", "\r\n"),
        '\n<?xml version="1.0" encoding="utf-8"?>' + voc_xml(),
    ],
)
def test_labelimg_files_as_people_save_them(tmp_path, xml):
    write_photo(tmp_path / "a.JPG")
    write_text(tmp_path / "a.xml", xml)
    assert names_and_boxes(tmp_path) == {"a": [("milk", BOX)]}


@pytest.mark.parametrize(
    ("photos", "labels", "given"),
    [
        ("images", "annotations", "."),
        ("images", "annotations", "annotations"),
        ("images", "annotations", "images"),
        ("images", "annotations", "annotations/货架 1.xml"),
        ("JPEGImages", "Annotations", "."),
        ("my photos", "my boxes", "."),
        (".", "boxes", "boxes"),
        ("annotations", "annotations", "."),
    ],
)
def test_photos_and_label_files_pair_by_stem(tmp_path, photos, labels, given):
    write_photo(tmp_path / photos / "货架 1.png")
    write_text(tmp_path / labels / "货架 1.xml", voc_xml([("可乐", BOX)]))
    assert names_and_boxes(tmp_path / given) == {"货架 1": [("可乐", BOX)]}


def test_namesakes_keep_their_own_splits_labels(tmp_path):
    for split, name in (("train", "milk"), ("valid", "tea")):
        write_photo(tmp_path / split / "images/a.jpg")
        write_text(tmp_path / split / "annotations/a.xml", voc_xml([(name, BOX)]))
    write_photo(tmp_path / "preview.jpg")
    dataset = Dataset(tmp_path)
    assert [[record.labels.tolist() for record in split.records] for split in dataset.splits] == [[[0]], [[1]]]
    assert not dataset.holds_out and "1 unlabelled pictures outside" in dataset.splits[0].summary()


def test_voc_image_sets_give_the_splits(tmp_path):
    for stem in "abc":
        write_photo(tmp_path / f"JPEGImages/{stem}.jpg")
        write_text(tmp_path / f"Annotations/{stem}.xml", voc_xml())
    for name, text in (("train", "a\nc\n"), ("val", "b\r\n"), ("trainval", "a\nb\nc")):
        write_text(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert [[record.image.stem for record in split.records] for split in Dataset(tmp_path).splits] == [
        ["a", "c"],
        ["b"],
    ]


def test_names_that_look_the_same_are_one_class(tmp_path):
    for index, name in enumerate(["café noir", "cafe\u0301\xa0noir", " café\tnoir\u200b\0"]):
        write_photo(tmp_path / f"{index}.jpg")
        write_text(tmp_path / f"{index}.json", labelme_json([{**RECTANGLE, "label": name}]))
    assert Dataset(tmp_path).class_names == ("café noir",)


def test_one_folder_can_mix_formats(tmp_path):
    for stem in "abcd":
        write_photo(tmp_path / f"{stem}.jpg")
    write_text(tmp_path / "a.xml", voc_xml())
    write_text(tmp_path / "b.json", labelme_json([{**RECTANGLE, "label": "jam"}]))
    write_text(tmp_path / "c.txt", "0 0.125 0.4 0.15 0.4")
    write_text(tmp_path / "classes.txt", "tea\nmilk\n")
    write_text(tmp_path / "readme.txt", "Shelf 4")
    write_text(tmp_path / "gone.xml", voc_xml())
    write_photo(tmp_path / "work_dirs/run/plots/batch.jpg")
    assert names_and_boxes(tmp_path) == {"a": [("milk", BOX)], "b": [("jam", BOX)], "c": [("tea", BOX)]}
    summary = Dataset(tmp_path).split("all").summary()
    assert "3 boxes; 1 photos left out, as they have no label file yet; 1 label files passed over" in summary


def test_each_yolo_folder_follows_its_own_class_list(tmp_path):
    for folder, classes in (("monday", "tea\nmilk"), ("tuesday", "milk\ntea")):
        write_photo(tmp_path / folder / f"{folder}.jpg")
        write_text(tmp_path / folder / f"{folder}.txt", "0 0.125 0.4 0.15 0.4")
        write_text(tmp_path / folder / "classes.txt", classes)
    assert names_and_boxes(tmp_path) == {"monday": [("tea", BOX)], "tuesday": [("milk", BOX)]}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", voc_xml(size=(100, 200)), r"a\.xml says that .* is 100x200, but it is 200x100"),
        (
            "a.xml",
            voc_xml([("milk", BOX), ("tea", ("1,5", 2, 3, 4))]),
            r"a\.xml, line 5, object\[1\]: expected a bndbox",
        ),
        ("a.xml", voc_xml([("", BOX)]), "has no name"),
        ("a.xml", voc_xml()[:-20], r"a\.xml is not valid XML.*line"),
        ("a.xml", "<svg/>", "not a labelImg XML file"),
        ("a.json", labelme_json([RECTANGLE])[:-9], r"a\.json is not valid JSON"),
        ("a.json", labelme_json([shape("star", [[1, 2], [3, 4]])]), r"line 4, shapes\[0\].*'star' is unknown"),
        ("a.json", labelme_json([shape("polygon", [[1, 2], [3, "x"], [5, 6]])]), r"shapes\[0\]"),
        ("a.txt", "0 0.5 0.5 0.1 0.1", r"Add a classes\.txt"),
    ],
)
def test_bad_file(tmp_path, name, text, cause):
    write_photo(tmp_path / "a.jpg")
    write_text(tmp_path / name, text)
    with pytest.raises(UserError, match=cause):
        Dataset(tmp_path).split("all")


def test_a_label_file_that_fits_two_photos_is_an_error(tmp_path):
    for folder in ("north", "south"):
        write_photo(tmp_path / folder / "a.jpg")
    write_text(tmp_path / "a.xml", voc_xml())
    with pytest.raises(UserError, match="could belong to"):
        Dataset(tmp_path)


@pytest.mark.parametrize("stated", [(200, 100), (100, 200)])
def test_labels_and_pixels_agree_on_a_rotated_photo_in_either_convention(tmp_path, stated):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[20:60, 10:40] = 255
    path = write_photo(tmp_path / "a.jpg", orientation=6, pixels=pixels)
    x0, y0, x1, y1 = BOX if stated == (200, 100) else (40, 10, 80, 40)
    write_text(tmp_path / "a.json", labelme_json([shape("polygon", [[x0, y0], [x1, y0], [x1, y1], [x0, y1]])], stated))
    before, record = path.read_bytes(), only_record(tmp_path)
    assert record.boxes.tolist() == [[40, 10, 80, 40]]
    assert_within_a_pixel(rasterise(record.outlines, record.size_wh, {"milk": 1}) > 0, read_image(path)[..., 0] > 127)
    assert path.read_bytes() == before


def assert_within_a_pixel(drawn, expected):
    around = np.ones((3, 3), bool)
    assert (drawn <= binary_dilation(expected, around)).all() and (binary_erosion(expected, around) <= drawn).all()


def test_every_labelme_shape(tmp_path):
    patch = np.tri(10, 20, dtype=np.uint8)
    shapes = [
        shape("rectangle", [[40, 60], [10, 20]]),
        shape("circle", [[100, 50], [112, 66]]),
        shape("mask", [[150, 10], [169, 19]], mask=encoded_png(patch)),
        shape("polygon", [[150, 60], [190, 60], [170, 90]]),
        shape("line", [[0, 0], [9, 9]]),
        shape("linestrip", [[0, 0], [9, 9], [3, 1]]),
        shape("point", [[5, 5]]),
    ]
    write_photo(tmp_path / "a.jpg")
    split = Dataset(write_text(tmp_path / "a.json", labelme_json(shapes))).split("all")
    (record,) = split.records
    assert record.boxes == pytest.approx(np.array([BOX, [80, 30, 120, 70], [150, 10, 160, 20], [150, 60, 190, 90]]))
    assert "3 lines and points passed over" in split.summary()
    mask = rasterise(record.outlines, (200, 100), {"milk": 1})
    assert mask[:, :60].sum() == mask[20:60, 10:40].sum() == 30 * 40
    rows, columns = np.indices((100, 80))
    assert_within_a_pixel(mask[:, 60:140] > 0, np.hypot(columns - 40, rows - 50) <= 20)
    assert np.array_equal(mask[10:20, 150:170], patch)


def test_a_labelme_group_is_one_object_and_ignored_areas_are_none(tmp_path):
    shapes = [
        {**RECTANGLE, "group_id": 1},
        shape("polygon", [[60, 20], [80, 20], [80, 70]], group_id=1),
        shape("rectangle", [[0, 0], [20, 30]], label="__ignore__"),
    ]
    write_photo(tmp_path / "a.jpg")
    write_text(tmp_path / "a.json", labelme_json(shapes))
    assert names_and_boxes(tmp_path) == {"a": [("milk", [10, 20, 80, 70])]}
    assert rasterise(only_record(tmp_path).outlines, (200, 100), {"milk": 1})[25, [15, 30, 50, 78]].tolist() == [
        255,
        1,
        0,
        1,
    ]


def test_labelme_finds_its_photo_by_a_backslash_path_or_inside_itself(tmp_path):
    photo = write_photo(tmp_path / "shots/first.jpg")
    write_text(tmp_path / "one/a.json", labelme_json([RECTANGLE], imagePath="..\\shots\\first.jpg"))
    assert only_record(tmp_path / "one").image == photo
    pixels = np.random.default_rng(0).integers(0, 255, (100, 200, 3), np.uint8)
    write_text(tmp_path / "two/a.json", labelme_json([RECTANGLE], imageData=encoded_png(pixels)))
    assert np.array_equal(read_image(only_record(tmp_path / "two").image), pixels)


@given(st.integers(0, 2**16))
def test_polygons_rasterise_within_a_pixel_of_their_geometry(seed):
    random = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False) + random.uniform(0, 0.5, 8)
    points = 50 + random.uniform(25, 45, (8, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    drawn = rasterise([Shape("a", (0, 0, 0, 0), (points,))], (100, 100), {"a": 1}) > 0
    centres = np.indices((100, 100))[::-1].reshape(2, -1).T + 0.5
    inside = Polygon(points).contains_points(centres).reshape(100, 100)
    assert (binary_erosion(inside, iterations=2) <= drawn).all() and (
        drawn <= binary_dilation(inside, iterations=3)
    ).all()


def labelled_folder(folder, stems):
    for stem in stems:
        pixels = np.random.default_rng(list(stem.encode())).integers(0, 255, (4, 4, 3), np.uint8)
        write_photo(folder / f"{stem}.png", pixels=pixels)
        write_text(folder / f"{stem}.xml", voc_xml([("milk", (0, 0, 3, 3))], size=(4, 4)))
    return folder


def val_stems(folder):
    return {record.image.stem for record in Dataset(folder).split("val").records}


def test_a_folder_with_no_split_gets_a_reported_one_that_stays_when_photos_are_added(tmp_path):
    first = [f"IMG_{number}" for number in range(100)]
    before = val_stems(labelled_folder(tmp_path / "shop", first))
    dataset = Dataset(tmp_path / "shop")
    assert 10 <= len(before) <= 30 and len(dataset.split("train").records) == 100 - len(before)
    assert "held out by name (about 20%, seed 0)" in dataset.split("val").summary()
    after = val_stems(
        labelled_folder((tmp_path / "shop").rename(tmp_path / "moved"), [f"A_{number}" for number in range(50)])
    )
    assert after & set(first) == before and after > before


def test_a_held_out_split_keeps_copies_together_and_neither_side_empty(tmp_path):
    val = val_stems(
        labelled_folder(tmp_path / "many", [f"{number}_jpg.rf.{copy}" for number in range(40) for copy in "abc"])
    )
    assert val == {f"{stem[:-1]}{copy}" for stem in val for copy in "abc"} != set()
    for number in range(8):
        assert len(val_stems(labelled_folder(tmp_path / str(number), [f"a{number}", f"b{number}"]))) == 1


def test_real_groceries_as_xml_and_as_yolo(shared_data):
    yolo = Dataset(shared_data / "groceries")
    for split in yolo.splits:
        xml = Dataset(shared_data / "groceries" / split.name / "annotations").split("all")
        assert xml.class_names == yolo.class_names
        by_photo = {record.image: record for record in xml.records}
        assert len(by_photo) == len(split.records)
        for record in split.records:
            assert by_photo[record.image].labels.tolist() == record.labels.tolist()
            np.testing.assert_allclose(by_photo[record.image].boxes, record.boxes, atol=0.01)


def test_every_real_labelme_file(shared_data):
    files = sorted((shared_data / "labelme").glob("*/*.json"))
    assert len(files) == len(Dataset(shared_data / "labelme").split("all").records) == 8
    for file in files:
        document, record = json.loads(file.read_text()), only_record(file)
        with_area = [entry for entry in document["shapes"] if entry["shape_type"] not in ("line", "linestrip", "point")]
        assert len(record.labels) == sum(entry["label"] != "__ignore__" for entry in with_area)
        assert read_image(record.image).shape[:2] == (document["imageHeight"], document["imageWidth"])
