"""Which photos, classes and pixels a segmentor takes from each kind of dataset."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import labelme_json, mask_dataset, shape, stripes, voc_xml, write_photo, write_text

from supermarket.datasets import SupermarketDataset
from supermarket.errors import UserError
from supermarket.formats.images.surroundings import surroundings
from supermarket.registry import DATASETS

SQUARE = [[20, 10], [59, 10], [59, 49], [20, 49]]


def read(path, split="all", **settings):
    dataset = SupermarketDataset(str(path), split, 200, **settings)
    return dataset.metainfo["classes"], [dataset.mask(index) for index in range(len(dataset))]


def square_mask(value=1, around=0):
    mask = np.full((100, 200), around, np.uint8)
    mask[10:50, 20:60] = value
    return mask


def labelme_folder(folder, *sheets):
    for index, shapes in enumerate(sheets):
        write_photo(folder / f"{index}.jpg")
        if isinstance(shapes, str):
            write_text(folder / f"{index}.xml", shapes)
        elif shapes is not None:
            write_text(folder / f"{index}.json", labelme_json(shapes, imagePath=f"{index}.jpg"))
    return folder


def test_it_is_registered_with_the_shelf_classes_and_a_palette():
    metainfo = DATASETS.get("SupermarketDataset").METAINFO
    assert metainfo["classes"] == ("goods", "shelf", "gap", "hand")
    assert len(set(map(tuple, metainfo["palette"]))) == 4


@pytest.mark.parametrize("kind", ["labelme", "yolo", "coco"])
def test_outlines_of_any_format_learn_against_background(tmp_path, kind):
    write_photo(tmp_path / "images/0.jpg")
    if kind == "labelme":
        write_text(tmp_path / "images/0.json", labelme_json([shape("polygon", SQUARE, "gap")], imagePath="0.jpg"))
    elif kind == "yolo":
        write_text(tmp_path / "labels/0.txt", "1 " + " ".join(f"{x / 200 + 1e-4} {y / 100 + 1e-4}" for x, y in SQUARE))
        write_text(tmp_path / "data.yaml", "val: images\nnames: [never drawn, gap]")
    else:
        outline = {"id": 1, "image_id": 1, "category_id": 7, "bbox": [20, 10, 39, 39]}
        document = {
            "images": [{"id": 1, "file_name": "images/0.jpg", "width": 200, "height": 100}],
            "categories": [{"id": 7, "name": "gap"}],
            "annotations": [{**outline, "segmentation": [np.ravel(SQUARE).tolist()]}],
        }
        write_text(tmp_path / "val.json", json.dumps(document))
    np.testing.assert_equal(read(tmp_path), (("background", "gap"), [square_mask()]))


def test_the_floor_is_background_and_not_goods_unless_it_is_to_be_ignored(tmp_path):
    labelme_folder(tmp_path, [shape("polygon", SQUARE, "goods")], [shape("polygon", SQUARE, "shelf")])
    np.testing.assert_equal(read(tmp_path), (("background", "goods", "shelf"), [square_mask(1), square_mask(2)]))
    np.testing.assert_equal(
        read(tmp_path, unlabelled="ignore"), (("goods", "shelf"), [square_mask(0, 255), square_mask(1, 255)])
    )


def test_a_masks_255_is_ignored_unless_it_is_to_be_background(tmp_path):
    mask_dataset(tmp_path, stripes(0, 1, 3, 255))
    np.testing.assert_equal(read(tmp_path), (("goods", "shelf", "gap", "hand"), [stripes(0, 1, 3, 255)]))
    names, masks = read(tmp_path, unlabelled="background")
    np.testing.assert_equal((names, masks), (("background", "goods", "shelf", "gap", "hand"), [stripes(1, 2, 4, 0)]))


def aisle(floor=255, border=255):
    """A floor below a shelf. On the shelf are goods with a thin border that runs off the photo, and an ignored sign."""
    mask = np.full((100, 200), 1, np.uint8)
    mask[:43, 17:63] = border
    mask[:40, 20:60] = 0
    mask[20:50, 120:160] = 255
    mask[80:] = floor
    return mask


def test_a_floor_of_255_is_learnt_as_background_and_scored_as_ignored(tmp_path):
    shelf_classes = ("goods", "shelf", "gap", "hand")
    mask_dataset(tmp_path, aisle(), classes=shelf_classes)
    np.testing.assert_equal(read(tmp_path), ((*shelf_classes, "background"), [aisle(floor=4)]))
    np.testing.assert_equal(read(tmp_path, test_mode=True)[1], [aisle()])
    np.testing.assert_equal(read(tmp_path, unlabelled="ignore"), (shelf_classes, [aisle()]))
    np.testing.assert_equal(read(tmp_path, class_names=shelf_classes), (shelf_classes, [aisle()]))


def test_a_floor_joins_the_masks_own_background_unless_it_is_to_be_ignored(tmp_path):
    names = ("gap", "background", "goods")
    mask_dataset(tmp_path, aisle(), classes=names)
    np.testing.assert_equal(read(tmp_path), (names, [aisle(floor=1)]))
    np.testing.assert_equal(read(tmp_path, unlabelled="ignore"), (names, [aisle()]))


def test_labelmes_ignored_area_stays_ignored_at_the_edge_too(tmp_path):
    floor = shape("polygon", [[0, 70], [199, 70], [199, 99], [0, 99]], "__ignore__")
    expected = square_mask()
    expected[70:] = 255
    np.testing.assert_equal(read(labelme_folder(tmp_path, [shape("polygon", SQUARE, "gap"), floor]))[1], [expected])


@given(st.integers(200, 1500), st.integers(200, 1500), st.floats(0.05, 0.4), st.integers(0, 3))
def test_at_any_size_a_band_at_the_edge_is_surroundings_and_a_line_is_not(height, width, share, turns):
    mask, band, line = np.zeros((height, width), np.uint8), round(share * height), min(height, width) // 100
    mask[:band] = mask[:, width // 2 : width // 2 + line] = 255
    found = np.rot90(surroundings(np.rot90(mask, turns).copy()), -turns)
    assert found[: band - 3].all() and not found[band + 3 :].any()


def test_one_class_with_nothing_around_it_is_refused(tmp_path):
    with pytest.raises(UserError, match="needs two classes"):
        read(labelme_folder(tmp_path, [shape("polygon", SQUARE, "gap")]), unlabelled="ignore")


def test_palette_and_white_masks_reach_training_as_class_ids(tmp_path):
    palette = Image.fromarray(stripes(0, 1, 2))
    palette.putpalette([9, 9, 9, 200, 0, 0, 255, 255, 255])
    np.testing.assert_equal(read(mask_dataset(tmp_path / "palette", palette))[1], [stripes(0, 1, 2)])
    white = SupermarketDataset(str(mask_dataset(tmp_path / "white", stripes(0, 0, 0, 255))), "all", 200)
    assert white.pixels_per_class.tolist() == [15000, 5000]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.dstack([stripes(0, 1)] * 3), r"0\.png is in RGB"),
        (stripes(0, 9), r"0\.png has the value 9"),
        (stripes(255), "every pixel of the all masks is 255"),
    ],
)
def test_a_bad_mask_stops_training_before_it_starts(tmp_path, mask, cause):
    with pytest.raises(UserError, match=cause):
        read(mask_dataset(tmp_path, mask, classes=["a", "b", "c"]))


def test_only_the_frames_with_masks_are_used_and_both_sides_get_some(tmp_path):
    mask_dataset(tmp_path, stripes(0, 2), stripes(1, 2))
    for index in range(30):
        write_photo(tmp_path / f"images/{index}.jpg", pixels=np.full((100, 200, 3), 8 * index, np.uint8))
        write_text(tmp_path / f"labels/{index}.txt", "0 0.5 0.5 0.2 0.2")
    write_text(tmp_path / "data.yaml", "train: images\nnames: [milk]\nmask_names: [a, b, c]")
    (train,), (val,) = (read(tmp_path, split)[1] for split in ("train", "val"))
    assert {train[0, 0], val[0, 0]} == {0, 1}


def test_a_box_is_an_outline_only_in_a_class_that_is_outlined_elsewhere(tmp_path):
    rectangle = shape("rectangle", [[20, 10], [60, 50]], "gap")
    labelme_folder(tmp_path, [shape("polygon", SQUARE, "gap")], [rectangle], voc_xml(), [])
    np.testing.assert_equal(read(tmp_path), (("background", "gap"), [square_mask(), square_mask(), square_mask(0)]))


def test_where_everything_gets_outlined_a_photo_without_labels_is_not_background(tmp_path):
    everything = shape("polygon", [[0, 0], [180, 0], [180, 99], [0, 99]], "goods")
    assert len(read(labelme_folder(tmp_path, [everything], []))[1]) == 1


def test_classes_are_matched_by_name(tmp_path):
    mask_dataset(tmp_path, stripes(0, 1, 2), classes=["gap", "goods", "shelves", "unused"])
    np.testing.assert_equal(read(tmp_path, class_names=["shelves", "goods", "gap"])[1], [stripes(2, 1, 0)])
    masks = read(tmp_path, class_names=["background", "gap"], leave_out=["goods", "shelves"])[1]
    np.testing.assert_equal(masks, [stripes(1, 0, 0)])
    with pytest.raises(UserError, match=r"0\.png has pixels of 'shelves'.*'shelf'"):
        read(tmp_path, class_names=["goods", "shelf", "gap"])


def test_boxes_alone_are_refused(tmp_path):
    with pytest.raises(UserError, match="has boxes but no masks or outlines"):
        read(labelme_folder(tmp_path, voc_xml()))


def test_the_real_gaps_export_keeps_its_polygon_and_box_photos(shared_data):
    names, masks = read(shared_data / "gaps/data.yaml", "val")
    assert names == ("background", "empty_shelf") and len(masks) == 24 and all(mask.any() for mask in masks)
