"""One dataset of a detector's old products and its new ones, from photos in which only the new may be labelled."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset, read_split
from supermarket.formats.records import Record
from supermarket.runtime import DetectionPredictor, Detections
from supermarket.runtime.processing.nms import area, pairwise_intersection, to_xywh
from supermarket.support.files import replacing
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
# A box that shares this much of itself or of a labelled box is the old model's guess at that labelled product.
_SAME_PRODUCT_OVERLAP = 0.5
_ABOUT = "Written by supermarket. Boxes marked model_labelled are the old model's; crowd boxes mark unlabelled classes."


def combine(
    model: DetectionPredictor, new: str, replay: str | None, scored_on: str | None, parent: Path
) -> tuple[Path, int]:
    """Write COCO files that point to the photos. Returns their folder and the count of new photos, which lead.

    The folder is named by its contents, so a checkpoint's data never changes under it.
    """
    names = _all_names(model.class_names, Dataset(new))
    train, val = (read_split(new, split, names) for split in ("train", "val"))
    unlabelled = np.flatnonzero(train.boxes_per_class() + val.boxes_per_class() == 0)
    old_train, old_val = (
        read_split(path, split, names, model.trained_on.leave_out).records if path else ()
        for path, split in ((replay, "train"), (scored_on, "val"))
    )
    val_records = _joined(val.records, old_val, unlabelled)
    validated = {record.image.resolve() for record in val_records}
    records = [record for record in _joined(train.records, old_train) if record.image.resolve() not in validated]
    new_photos = {record.image for record in train.records}
    fresh = [record for record in records if record.image in new_photos]
    if not fresh:
        raise UserError(f"Every training photo of {new} is a validation photo of the old data. Give other photos.")
    found = track(model.map(record.image for record in fresh), "Finding old products", len(fresh))
    standing = [_beside_labels(boxes, record) for boxes, record in zip(found, fresh, strict=True)]
    logger.info("The old model labelled %d old products in the %d new photos.", sum(map(len, standing)), len(fresh))
    texts = {"train": _coco_text(records, names, standing), "val": _coco_text(val_records, names)}
    folder = parent / hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:12]
    for split, text in texts.items():
        with replacing(folder / f"{split}.json") as scratch:
            scratch.write_text(text)
    return folder, len(fresh)


def _all_names(old: Sequence[str], data: Dataset) -> tuple[str, ...]:
    """A name that the new data only lists, and has no box of, adds no class."""
    boxes = sum(split.boxes_per_class() for split in data.splits)
    added = [name for index, name in enumerate(data.class_names) if name not in old and np.take(boxes, index)]
    by_spelling = {_spelling(name): name for name in old}
    for name in added:
        if known := by_spelling.get(_spelling(name)):
            raise UserError(f"{data.path} has {name!r}, and the old model {known!r}. Spell one product one way.")
    logger.info("Adding %d products to %d: %s.", len(added), len(old), ", ".join(added) or "none is new")
    return (*old, *added)


def _spelling(name: str) -> str:
    return name.casefold().replace("_", "").replace(" ", "")


def _joined(new: Sequence[Record], old: Sequence[Record], unlabelled: Sequence[int] | np.ndarray = ()) -> list[Record]:
    """A photo in both gets both's boxes. In one that is only new, each ``unlabelled`` class gets a crowd region."""
    remaining, joined = {record.image.resolve(): record for record in old}, []
    for record in new:
        whole_photo = np.tile(np.array([0, 0, *record.size_wh], np.float32), (len(unlabelled), 1))
        regions = replace(
            record, boxes=whole_photo, labels=np.array(unlabelled, np.int64), crowd=np.ones(len(unlabelled), bool)
        )
        more = remaining.pop(record.image.resolve(), regions)
        columns = {
            key: np.concatenate([getattr(record, key), getattr(more, key)]) for key in ("boxes", "labels", "crowd")
        }
        joined.append(Record(record.image, record.size_wh, **columns))  # type: ignore[arg-type]
    return [*joined, *remaining.values()]


def _beside_labels(found: Detections, record: Record) -> Detections:
    smaller = np.minimum(area(found.boxes)[:, None], area(record.boxes))
    return found.select(
        ~(pairwise_intersection(found.boxes, record.boxes) > _SAME_PRODUCT_OVERLAP * smaller).any(axis=1)
    )


def _coco_text(records: Sequence[Record], names: Sequence[str], standing: Sequence[Detections] = ()) -> str:
    annotations: list[dict[str, Any]] = []

    def add(image: int, boxes: np.ndarray, labels: np.ndarray, crowd: np.ndarray, **mark: bool) -> None:
        rows = zip(to_xywh(boxes).astype(float).round(4).tolist(), labels.tolist(), crowd.tolist(), strict=True)
        for box, label, is_crowd in rows:
            annotation = {"id": len(annotations) + 1, "image_id": image, "category_id": label + 1, "bbox": box}
            annotations.append({**annotation, "area": round(box[2] * box[3], 2), "iscrowd": int(is_crowd), **mark})

    for image, record in enumerate(records, 1):
        add(image, record.boxes, record.labels, record.crowd)
    for image, found in enumerate(standing, 1):
        add(image, found.boxes, found.class_ids, np.zeros(len(found), bool), model_labelled=True)
    images = [
        {"id": image, "file_name": str(record.image), "width": record.size_wh[0], "height": record.size_wh[1]}
        for image, record in enumerate(records, 1)
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
    return json.dumps(
        {"info": {"description": _ABOUT}, "categories": categories, "images": images, "annotations": annotations}
    )
