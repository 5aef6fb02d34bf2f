import numpy as np
import pytest
from PIL import Image
from support import mask_dataset, stripes, write_photo, write_text

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset, read_split
from supermarket.formats.images.masks import read_mask


def masks_of(path):
    source = Dataset(path)
    records = sorted(source.records, key=lambda record: record.image)
    return source.mask_legend.names, [read_mask(record, source.mask_legend) for record in records]


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("images", "masks"),
        ("img_dir/train", "ann_dir/train"),
        ("JPEGImages", "SegmentationClass"),
        ("val/images", "val/labels"),
    ],
)
def test_usual_layouts_default_to_the_shelf_classes(tmp_path, photos, masks):
    names, (mask,) = masks_of(mask_dataset(tmp_path, stripes(0, 2, 3, 255), photos=photos, mask_folder=masks))
    assert names == ("goods", "shelf", "gap", "hand") and np.array_equal(mask, stripes(0, 2, 3, 255))


def test_a_palette_mask_gives_its_indices_not_its_colours(tmp_path):
    image = Image.fromarray(stripes(0, 1, 2))
    image.putpalette([9, 9, 9, 200, 0, 0, 255, 255, 255])
    names, (mask,) = masks_of(mask_dataset(tmp_path, image, classes=["floor", "货架", "gap"]))
    assert names == ("floor", "货架", "gap") and np.array_equal(mask, stripes(0, 1, 2))


@pytest.mark.parametrize("classes", [None, ["background", "gap"]])
@pytest.mark.parametrize("mask", [stripes(0, 255), stripes(0, 1), Image.fromarray(stripes(0, 1) > 0)])
def test_white_in_a_two_class_set_is_foreground(tmp_path, classes, mask):
    names, masks = masks_of(mask_dataset(tmp_path, mask, stripes(0), classes=classes))
    assert len(names) == 2
    np.testing.assert_equal(masks, [stripes(0, 1), stripes(0)])


def test_white_is_ignored_only_where_the_set_shows_or_says_so(tmp_path):
    np.testing.assert_equal(masks_of(mask_dataset(tmp_path / "shows", stripes(0, 1, 255)))[1], [stripes(0, 1, 255)])
    mixed = mask_dataset(tmp_path / "mixed", stripes(0, 1), stripes(0, 255))
    with pytest.raises(UserError, match=r"1\.png has 255 but no 1"):
        masks_of(mixed)
    write_text(mixed / "data.yaml", "train: images\nmask_names: [background, gap]\nignore_value: 255")
    np.testing.assert_equal(masks_of(mixed)[1], [stripes(0, 1), stripes(0, 255)])


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.dstack([stripes(0, 1)] * 3), "is in RGB"),
        (stripes(0, 7), "has the value 7"),
        (stripes(0, 1).astype(np.uint16) * 300, "has the value 300"),
        (stripes(0, 1)[:50], "is 200x50, but its photo"),
    ],
)
def test_bad_mask_is_named(tmp_path, mask, cause):
    with pytest.raises(UserError, match=rf"masks/0\.png {cause}"):
        masks_of(mask_dataset(tmp_path, mask, classes=["a", "b", "c"]))


def test_a_mask_of_the_stored_pixels_turns_with_its_photo(tmp_path):
    stored = np.random.default_rng(0).integers(0, 4, (100, 200), np.uint8)
    write_photo(mask_dataset(tmp_path, stored) / "images/0.jpg", orientation=6)
    assert np.array_equal(masks_of(tmp_path)[1][0], np.rot90(stored, -1))


def test_a_detector_is_told_that_masks_are_not_boxes(tmp_path):
    with pytest.raises(UserError, match="a detector needs boxes"):
        read_split(mask_dataset(tmp_path, stripes(0, 1)), "all")
