"""Pictures of a dataset: its labels on its photos, and its statistics."""

from collections.abc import Sequence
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
    """Draw the labels on up to ``count`` photos from across each split, into ``folder``. Returns how many in all."""
    drawn = 0
    for split in dataset.splits:
        evenly_spaced = np.linspace(0, len(split.records) - 1, min(count, len(split.records)))
        for index in np.unique(evenly_spaced.astype(int)):
            record = split.records[index]
            write_image(folder / split.name / f"{index:05d}_{record.image.stem}.jpg", _labelled(record, dataset))
            drawn += 1
    return drawn


def _labelled(record: Record, dataset: Dataset) -> np.ndarray:
    """The BGR photo with its boxes, and tinted by its mask or its outlines."""
    image = read_image(record.image)
    names = dataset.class_names
    if record.mask:
        mask = read_mask(record, dataset.mask_legend)
        mask_names = dataset.mask_legend.names
        image = tinted(image, mask, dict(enumerate(mask_colours(mask_names))))
        picture = annotated(image, record.boxes, record.labels, names, with_legend=bool(names))
        return np.vstack([picture, mask_legend_strip(picture.shape[1], mask, mask_names)])
    outlines = [shape for shape in record.outlines if shape.parts or shape.name in (IGNORE_NAME, BACKGROUND_NAME)]
    if outlines:
        present = np.unique(record.labels).tolist()
        # A mask has only so many values, so they go to the classes of this photo.
        values = {names[label]: 1 + position % (IGNORE_VALUE - 1) for position, label in enumerate(present)}
        colours = {values[names[label]]: class_colour(label) for label in present}
        image = tinted(image, rasterise(outlines, record.size_wh, values), colours)
    return annotated(image, record.boxes, record.labels, names)


def plot_statistics(dataset: Dataset, folder: Path) -> None:
    """Write ``classes.png`` and ``boxes.png`` into ``folder``, unless the dataset has no boxes."""
    if any(len(record.labels) for record in dataset.records):
        _plot_classes(dataset, folder / "classes.png")
        _plot_boxes(dataset.records, folder / "boxes.png")


def _plot_classes(dataset: Dataset, path: Path) -> None:
    """A bar for each class, with the splits' boxes stacked."""
    counts = {split.name: split.boxes_per_class() for split in dataset.splits}
    commonest_first = np.argsort(-sum(counts.values()), kind="stable")
    class_count = len(commonest_first)
    shows_names = class_count <= _MAX_NAMED_BARS
    width = max(6, 0.3 * class_count) if shows_names else 12
    with figure_at(path, width, 5) as figure:
        axes = figure.subplots()
        edges = np.arange(class_count + 1) - 0.5
        bottom = np.zeros(class_count)
        for split_name, boxes in counts.items():
            top = bottom + boxes[commonest_first]
            axes.stairs(top, edges, baseline=bottom, fill=True, label=split_name)
            bottom = top
        if shows_names:
            names = [dataset.class_names[index] for index in commonest_first]
            axes.set_xticks(range(class_count), names, rotation=90)
        axes.set(title="Boxes by class, commonest first", ylabel="boxes")
        axes.legend()


def _plot_boxes(records: Sequence[Record], path: Path) -> None:
    """Histograms of the boxes' sizes, of their places and of their number in a photo."""
    sizes = np.maximum(box_sizes(records), 1)
    centres = np.concatenate([(record.boxes[:, :2] + record.boxes[:, 2:]) / 2 / record.size_wh for record in records])
    per_photo = [len(record.labels) for record in records]
    with figure_at(path, 13, 4.2) as figure:
        by_size, by_place, by_photo = figure.subplots(1, 3)
        by_size.hist2d(sizes[:, 0], sizes[:, 1], bins=np.linspace(0, sizes.max() + 1, 50), cmin=1)
        by_size.set(title="Box sizes in pixels", xlabel="width", ylabel="height")
        by_place.hist2d(centres[:, 0], centres[:, 1], bins=np.linspace(0, 1, 41), cmin=1)
        by_place.set(title="Box centres in the photo", ylim=(1, 0))
        by_photo.hist(per_photo, bins=min(40, max(per_photo) + 1), range=(-0.5, max(per_photo) + 0.5))
        by_photo.set(title="Boxes in a photo", ylabel="photos")
