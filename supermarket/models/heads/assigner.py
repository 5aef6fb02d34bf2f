"""Which cells and anchors answer for each labelled box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from supermarket.errors import UserError
from supermarket.registry import MODELS


class Assignment(NamedTuple):
    """The positives: for each, the labelled box, and the level, anchor and cell that must find it.

    ``box``, ``level`` and ``anchor`` are ``(n,)`` indices. ``cell_xy`` is ``(n, 2)``: the cell's column and row.
    """

    box: Tensor
    level: Tensor
    anchor: Tensor
    cell_xy: Tensor


def size_mismatch(boxes_wh: Tensor, anchors_wh: Tensor) -> Tensor:
    """Return ``(n, m)`` factors for ``(n, 2)`` boxes and ``(m, 2)`` anchors, given as widths and heights.

    Each is the larger of the factors by which the two widths and the two heights differ, so 1 is a perfect fit.
    """
    ratio = boxes_wh[:, None] / anchors_wh
    return torch.maximum(ratio, 1 / ratio).amax(dim=2)


@MODELS.register_module()
class AnchorAssigner:
    """Assigns a box to each anchor within a factor ``anchor_t`` of its width and height.

    The anchor answers for it in the cell of the box's centre, and in the nearest horizontal and vertical neighbours.
    """

    def __init__(self, anchor_t: float = 4.0) -> None:
        if anchor_t <= 1:
            raise UserError(f"anchor_t must be above 1, not {anchor_t}: no box would match an anchor.")
        self.anchor_t = anchor_t

    def __call__(
        self, boxes_xyxy: Tensor, anchors_wh: Tensor, strides: Sequence[int], input_wh: Sequence[int]
    ) -> Assignment:
        """Return the positives for ``(n, 4)`` boxes and ``(levels, anchors, 2)`` anchors, in the input's pixels."""
        boxes_wh = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
        is_match = size_mismatch(boxes_wh, anchors_wh.flatten(0, 1)) < self.anchor_t
        box, level, anchor = is_match.view(-1, *anchors_wh.shape[:2]).nonzero(as_tuple=True)

        # From here on, positions are in cells of each match's level.
        stride = boxes_xyxy.new_tensor(strides)[level, None]
        centre = (boxes_xyxy[box, :2] + boxes_xyxy[box, 2:]) / 2 / stride
        own_cell = centre.floor()
        towards_neighbour = (centre - own_cell - 0.5).sign()
        # (3, matches, 2): the own cell, its horizontal neighbour and its vertical neighbour.
        cells = own_cell + centre.new_tensor([[0, 0], [1, 0], [0, 1]])[:, None] * towards_neighbour
        grid_wh = centre.new_tensor(input_wh) / stride
        is_usable = ((cells >= 0) & (cells < grid_wh)).all(dim=2)
        # A centre in the very middle of its cell is out of both neighbours' reach.
        is_usable[1:] &= (towards_neighbour != 0).T
        cell, match = is_usable.nonzero(as_tuple=True)
        return Assignment(box[match], level[match], anchor[match], cells[cell, match].long())
