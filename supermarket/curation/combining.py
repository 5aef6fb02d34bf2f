"""One dataset of a detector's old products and its new ones, from photos in which only the new may be labelled."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset, read_split
from supermarket.formats.records import Record
from supermarket.formats.shapes import Shape
from supermarket.formats.writers.coco import CocoFile
from supermarket.runtime import DetectionPredictor, Detections
from supermarket.runtime.processing.nms import area, pairwise_intersection
from supermarket.support.files import replacing
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
# A box that shares this much of itself or of a labelled box is the old model's guess at that labelled product.
_SAME_PRODUCT_OVERLAP = 0.5
_ABOUT = "Written by supermarket. Boxes marked model_labelled are the old model's; crowd boxes mark unlabelled classes."


class CombinedData(NamedTuple):
    """The ``folder`` with ``train.json`` and ``val.json``, and how many of the first training photos are new."""

    folder: Path
    new_photos: int


def combine(
    model: DetectionPredictor, new: str, replay: str | None, scored_on: str | None, parent: Path
) -> CombinedData:
    """Write COCO files that point to the photos of up to three datasets, into a new folder in ``parent``.

    They have both splits of ``new``, the training split of ``replay`` and the validation split of ``scored_on``. The
    old ``model`` labels its own products in the new training photos. The folder is named by its contents, so a
    checkpoint's data never changes under it.
    """
    names = _all_names(model.class_names, Dataset(new))
    new_train = read_split(new, "train", names)
    new_val = read_split(new, "val", names)
    old_train = read_split(replay, "train", names, model.trained_on.leave_out).records if replay else ()
    old_val = read_split(scored_on, "val", names, model.trained_on.leave_out).records if scored_on else ()

    unlabelled = np.flatnonzero(new_train.boxes_per_class() + new_val.boxes_per_class() == 0).tolist()
    val = _joined(new_val.records, old_val, unlabelled)
    val_photos = {record.image.resolve() for record in val}
    train = [record for record in _joined(new_train.records, old_train) if record.image.resolve() not in val_photos]
    new_photos = {record.image for record in new_train.records}
    new_records = [record for record in train if record.image in new_photos]
    if not new_records:
        raise UserError(f"Every training photo of {new} is a validation photo of the old data. Give other photos.")

    found = track(model.map(record.image for record in new_records), "Finding old products", len(new_records))
    old_products = [_beside_labels(boxes, record) for boxes, record in zip(found, new_records, strict=True)]
    box_count = sum(len(boxes) for boxes in old_products)
    logger.info("The old model labelled %d old products in the %d new photos.", box_count, len(new_records))

    texts = {"train": _coco_text(train, names, old_products), "val": _coco_text(val, names)}
    folder = parent / hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:12]
    for split, text in texts.items():
        with replacing(folder / f"{split}.json") as scratch:
            scratch.write_text(text)
    return CombinedData(folder, len(new_records))


def _all_names(old: Sequence[str], data: Dataset) -> tuple[str, ...]:
    """The old classes, and then the others that ``data`` has boxes of. A name that it only lists adds no class."""
    box_counts = np.sum([split.boxes_per_class() for split in data.splits], axis=0)
    added = [name for index, name in enumerate(data.class_names) if name not in old and box_counts[index]]
    by_spelling = {_spelling(name): name for name in old}
    for name in added:
        if known := by_spelling.get(_spelling(name)):
            raise UserError(f"{data.path} has {name!r}, and the old model {known!r}. Spell one product one way.")
    logger.info("Adding %d products to %d: %s.", len(added), len(old), ", ".join(added) or "none is new")
    return (*old, *added)


def _spelling(name: str) -> str:
    return name.casefold().replace("_", "").replace(" ", "")


def _joined(new: Sequence[Record], old: Sequence[Record], unlabelled: Sequence[int] = ()) -> list[Record]:
    """The new photos and then the other old ones. A photo in both gets the boxes of both.

    In one that is only new, each ``unlabelled`` class gets a crowd region over the whole photo, and is not scored.
    """
    remaining = {record.image.resolve(): record for record in old}
    joined = []
    for record in new:
        more = remaining.pop(record.image.resolve(), None) or _crowd_regions(record, unlabelled)
        boxes = np.concatenate([record.boxes, more.boxes])
        labels = np.concatenate([record.labels, more.labels])
        crowd = np.concatenate([record.crowd, more.crowd])
        joined.append(Record(record.image, record.size_wh, boxes, labels, crowd))
    return [*joined, *remaining.values()]


def _crowd_regions(record: Record, labels: Sequence[int]) -> Record:
    """The same photo, with nothing but a crowd region over all of it for each of ``labels``."""
    whole_photo = np.array([0, 0, *record.size_wh], np.float32)
    boxes = np.tile(whole_photo, (len(labels), 1))
    return Record(record.image, record.size_wh, boxes, np.array(labels, np.int64), crowd=np.ones(len(labels), bool))


def _beside_labels(found: Detections, record: Record) -> Detections:
    """The found boxes, without those that are a product which the record labels already."""
    smaller_areas = np.minimum(area(found.boxes)[:, None], area(record.boxes))
    is_same_product = pairwise_intersection(found.boxes, record.boxes) > _SAME_PRODUCT_OVERLAP * smaller_areas
    return found.select(~is_same_product.any(axis=1))


def _coco_text(records: Sequence[Record], names: Sequence[str], old_products: Sequence[Detections] = ()) -> str:
    """The records' boxes, without outlines. ``old_products`` has the model's boxes for the first of the records."""
    file = CocoFile(names, _ABOUT)
    for index, record in enumerate(records):
        image_id = file.add_photo(str(record.image), record.size_wh)
        file.add_shapes(image_id, replace(record, outlines=()).shapes(names))
        if index < len(old_products):
            found = old_products[index]
            shapes = [Shape(name, tuple(box)) for name, box in zip(found.labels, found.boxes.tolist(), strict=True)]
            file.add_shapes(image_id, shapes, model_labelled=True)
    return file.to_json()
