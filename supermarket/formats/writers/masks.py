"""Writing a dataset of PNG masks."""

from pathlib import Path

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.records import Record
from supermarket.formats.shapes import BACKGROUND, IGNORE_VALUE, rasterise
from supermarket.formats.writers.base import DatasetWriter


class MaskWriter(DatasetWriter):
    """Writes ``data.yaml``, and a PNG of class ids for each photo in ``masks/SPLIT``.

    It keeps a dataset's own masks. Without any, it paints each class as its id plus one over a background of 0.
    Raises ``UserError`` for more classes than a PNG holds.
    """

    def __init__(self, dataset: Dataset, folder: Path, link: bool = False) -> None:
        super().__init__(dataset, folder, link)
        if self.has_masks:
            self._mask_names = list(dataset.mask_legend.names)
        else:
            self._mask_names = [BACKGROUND, *(name for name in self.class_names if name != BACKGROUND)]
        self._pixel_values = {name: value for value, name in enumerate(self._mask_names)}
        if len(self._pixel_values) > IGNORE_VALUE:
            raise UserError(
                f"A PNG mask holds {IGNORE_VALUE - 1} classes, and {dataset.path} has {len(self.class_names)}."
            )

    @override
    def add(self, split: str, photo: Path, record: Record) -> None:
        if self.has_masks:
            self.copy_mask(split, photo, record)
            self.lost["boxes beside the masks"] += len(record.labels)
        else:
            mask = rasterise(record.shapes(self.class_names), record.size_wh, self._pixel_values)
            self.write_mask(split, photo, mask)
            self.lost["objects' own boxes (their pixels are kept, by class)"] += len(record.labels)

    @override
    def finish(self, splits: list[str]) -> None:
        self.write_yaml(splits, mask_names=self._mask_names, ignore_value=IGNORE_VALUE)
