"""Pictures of a dataset: its labels on its photos, and its statistics."""

from pathlib import Path

import numpy as np

from supermarket.curation.check import box_sizes
from supermarket.evaluation.plots import figure_at
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.masks import read_mask
from supermarket.formats.images.reading import read_image, write_image
from supermarket.formats.records import Record
from supermarket.formats.shapes import BACKGROUND_NAME, IGNORE_NAME, IGNORE_VALUE, rasterise
from supermarket.runtime.outputs.drawing import annotated, class_colour, mask_colours, mask_legend_strip, tinted

_MAX_NAMED_BARS = 50


def draw_labels(dataset: Dataset, count: int, folder: Path) -> int:
    """Draw up to ``count`` photos from across each split, and return how many pictures that made."""
    drawn = 0
    for split in dataset.splits:
        for index in np.unique(np.linspace(0, len(split.records) - 1, min(count, len(split.records))).astype(int)):
            record = split.records[index]
            write_image(folder / split.name / f"{index:05d}_{record.image.stem}.jpg", _labelled(record, dataset))
            drawn += 1
    return drawn


def _labelled(record: Record, dataset: Dataset) -> np.ndarray:
    image, names = read_image(record.image), dataset.class_names
    if record.mask:
        mask, mask_names = read_mask(record, dataset.mask_legend), dataset.mask_legend.names
        image = tinted(image, mask, dict(enumerate(mask_colours(mask_names))))
        picture = annotated(image, record.boxes, record.labels, names, with_legend=bool(names))
        return np.vstack([picture, mask_legend_strip(picture.shape[1], mask, mask_names)])
    outlines = [shape for shape in record.outlines if shape.parts or shape.name in (IGNORE_NAME, BACKGROUND_NAME)]
    if outlines:
        present = np.unique(record.labels).tolist()
        values = {names[label]: 1 + position % (IGNORE_VALUE - 1) for position, label in enumerate(present)}
        colours = {values[names[label]]: class_colour(label) for label in present}
        image = tinted(image, rasterise(outlines, record.size_wh, values), colours)
    return annotated(image, record.boxes, record.labels, names)


def plot_statistics(dataset: Dataset, folder: Path) -> None:
    sizes = np.maximum(box_sizes(dataset.records), 1)
    if not len(sizes):
        return
    counts = {split.name: split.boxes_per_class() for split in dataset.splits}
    order = np.argsort(-sum(counts.values()), kind="stable")
    named = len(order) <= _MAX_NAMED_BARS
    with figure_at(folder / "classes.png", max(6, 0.3 * len(order)) if named else 12, 5) as figure:
        axes, below = figure.subplots(), np.zeros(len(order))
        for name, boxes in counts.items():
            axes.stairs(below + boxes[order], np.arange(len(order) + 1) - 0.5, baseline=below, fill=True, label=name)
            below = below + boxes[order]
        if named:
            axes.set_xticks(range(len(order)), [dataset.class_names[index] for index in order], rotation=90)
        axes.set(title="Boxes by class, commonest first", ylabel="boxes")
        axes.legend()
    with figure_at(folder / "boxes.png", 13, 4.2) as figure:
        by_size, by_place, by_photo = figure.subplots(1, 3)
        edges = np.linspace(0, sizes.max() + 1, 50)
        by_size.hist2d(*sizes.T, bins=edges, cmin=1)
        by_size.set(title="Box sizes in pixels", xlabel="width", ylabel="height")
        centres = np.concatenate(
            [(record.boxes[:, :2] + record.boxes[:, 2:]) / 2 / record.size_wh for record in dataset.records]
        )
        by_place.hist2d(*centres.T, bins=np.linspace(0, 1, 41), cmin=1)
        by_place.set(title="Box centres in the photo", ylim=(1, 0))
        per_photo = [len(record.labels) for record in dataset.records]
        by_photo.hist(per_photo, bins=min(40, max(per_photo) + 1), range=(-0.5, max(per_photo) + 0.5))
        by_photo.set(title="Boxes in a photo", ylabel="photos")
