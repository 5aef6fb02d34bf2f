"""From a YOLOv5 head's logits to boxes.

A head gives one row per cell and anchor: ``x, y, width, height, objectness`` and a logit per class.
Rows are ordered by level, cell row, cell column and anchor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from typing_extensions import override

from supermarket.runtime.decoders.base import BoxDecoder
from supermarket.runtime.processing.selection import Candidates

OBJECTNESS = 4
FIRST_CLASS = OBJECTNESS + 1


def min_objectness_logit(min_score: float) -> float:
    """Return the objectness logit below which no row reaches ``min_score``: a score is at most its objectness."""
    probability = min(max(min_score, 1e-9), 1 - 1e-9)
    return math.log(probability / (1 - probability))


@dataclass(frozen=True)
class YOLOv5Decoder(BoxDecoder):
    """Takes ``(anchors * (5 + classes), height, width)`` logits for each level, the finest first.

    ``anchors`` has each level's ``(width, height)`` pairs, and ``strides`` each level's cell size, both in pixels.
    """

    name = "yolov5"
    faint_boxes_mean_tiny_products = True

    anchors: Sequence[Sequence[Sequence[float]]]
    strides: Sequence[int]

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return tuple(f"stride{stride}" for stride in self.strides)

    @override
    def decode(self, outputs: Sequence[np.ndarray], min_score: float) -> Candidates:
        anchor_count = self._anchors_wh.shape[1]
        logits, rows = [], []
        first_row = 0
        for level in outputs:
            cell_count = level.shape[1] * level.shape[2]
            by_anchor = level.reshape(anchor_count, -1, cell_count)
            passing = np.flatnonzero(min_objectness_logit(min_score) <= by_anchor[:, OBJECTNESS].T)
            cell, anchor = np.divmod(passing, anchor_count)
            logits.append(by_anchor[anchor, :, cell])
            rows.append(first_row + passing)
            first_row += anchor_count * cell_count
        input_wh = (outputs[0].shape[2] * self.strides[0], outputs[0].shape[1] * self.strides[0])
        return self.decode_rows(np.concatenate(logits), np.concatenate(rows), input_wh)

    def decode_rows(self, logits: np.ndarray, rows: np.ndarray, input_wh: tuple[int, int]) -> Candidates:
        """Decode ``(n, 5 + classes)`` logits, which are the rows numbered ``rows`` for an input of ``input_wh``."""
        strides = np.asarray(self.strides)
        anchor_count = self._anchors_wh.shape[1]
        columns = input_wh[0] // strides
        level_sizes = columns * (input_wh[1] // strides) * anchor_count
        level_ends = level_sizes.cumsum()
        level = np.searchsorted(level_ends, rows, side="right")
        cell, anchor = np.divmod(rows - (level_ends - level_sizes)[level], anchor_count)
        cell_y, cell_x = np.divmod(cell, columns[level])

        with np.errstate(over="ignore"):
            values = 1 / (1 + np.exp(-logits))
        centre = (values[:, :2] * 2 - 0.5 + np.stack([cell_x, cell_y], axis=1)) * strides[level, None]
        half_size = (values[:, 2:4] * 2) ** 2 * self._anchors_wh[level, anchor] / 2
        boxes = np.hstack([centre - half_size, centre + half_size])
        return Candidates(boxes, values[:, FIRST_CLASS:] * values[:, OBJECTNESS, None])

    @cached_property
    def _anchors_wh(self) -> np.ndarray:
        return np.array(self.anchors, np.float32)
