"""A dataset's photos and labels, written anew in a chosen format."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from supermarket.curation.output import new_dataset_folder, output_folder
from supermarket.formats.dataset import Dataset
from supermarket.formats.records import Record
from supermarket.formats.writers.base import DatasetWriter
from supermarket.formats.writers.coco import CocoWriter
from supermarket.formats.writers.masks import MaskWriter
from supermarket.formats.writers.yolo import YoloWriter

logger = logging.getLogger(__name__)
Splits = Mapping[str, Sequence[Record]]
WRITERS: dict[str, type[DatasetWriter]] = {"coco": CocoWriter, "yolo": YoloWriter, "masks": MaskWriter}


def convert(
    dataset: Dataset, to: str, out: str | Path, link: bool = False, resplit: Callable[[Dataset], Splits] | None = None
) -> dict[str, int]:
    """Write the dataset in the format ``to``, one of ``WRITERS``, into the new or empty folder ``out``.

    It keeps its own splits, unless ``resplit`` gives others. With ``link``, photos are linked and not copied. Returns
    a count of what the format cannot hold, by kind.
    """
    for split in dataset.splits:
        logger.info("Read %s", split.summary())
    out = output_folder(dataset, out, "convert")
    with new_dataset_folder(out) as scratch:
        splits = resplit(dataset) if resplit else {split.name: split.records for split in dataset.splits}
        writer = WRITERS[to](dataset, scratch, link)
        writer.write(splits)
    lost = {kind: count for kind, count in writer.lost.items() if count}
    sizes = ", ".join(f"{len(records)} {name}" for name, records in splits.items())
    logger.info("Wrote %s photos as %s to %s.", sizes, to, out)
    if lost:
        logger.info("That format cannot hold: %s.", "; ".join(f"{count} {kind}" for kind, count in lost.items()))
    return lost


def roomiest_format(dataset: Dataset) -> str:
    """The name, out of ``WRITERS``, of the format that loses least of this dataset."""
    if any(record.mask for record in dataset.records):
        return "yolo" if dataset.class_names else "masks"
    return "yolo" if dataset.format in ("YOLO", "labelImg XML") else "coco"
