"""Which cells and anchors answer for each labelled box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from supermarket.errors import UserError
from supermarket.registry import MODELS


class Assignment(NamedTuple):
    """One entry per positive: the box, and the level, anchor and ``x, y`` cell that must find it."""

    box: Tensor
    level: Tensor
    anchor: Tensor
    cell_xy: Tensor


def size_mismatch(boxes_wh: Tensor, anchors_wh: Tensor) -> Tensor:
    """For each box and anchor, the larger factor by which their widths or heights differ."""
    ratio = boxes_wh[:, None] / anchors_wh
    return torch.maximum(ratio, 1 / ratio).amax(dim=2)


@MODELS.register_module()
class AnchorAssigner:
    """A box goes to each anchor within a factor ``anchor_t`` of its width and height.

    It does so in its own cell and in the nearest horizontal and vertical neighbours.
    """

    def __init__(self, anchor_t: float = 4.0) -> None:
        if anchor_t <= 1:
            raise UserError(f"anchor_t must be above 1, not {anchor_t}: no box would match an anchor.")
        self.anchor_t = anchor_t

    def __call__(
        self, boxes_xyxy: Tensor, anchors_wh: Tensor, strides: Sequence[int], input_wh: Sequence[int]
    ) -> Assignment:
        """``anchors_wh`` is ``(levels, anchors, 2)``. Everything is in the input's pixels."""
        matched = size_mismatch(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], anchors_wh.flatten(0, 1)) < self.anchor_t
        box, level, anchor = matched.view(-1, *anchors_wh.shape[:2]).nonzero(as_tuple=True)
        stride = boxes_xyxy.new_tensor(strides)[level, None]
        centre = (boxes_xyxy[box, :2] + boxes_xyxy[box, 2:]) / 2 / stride
        own_cell = centre.floor()
        towards_neighbour = (centre - own_cell - 0.5).sign()
        steps = centre.new_tensor([[0, 0], [1, 0], [0, 1]])[:, None] * towards_neighbour
        cells = own_cell + steps
        usable = ((cells >= 0) & (cells < centre.new_tensor(input_wh) / stride)).all(dim=2)
        # A centre in the very middle of its cell is out of both neighbours' reach.
        usable[1:] &= (towards_neighbour != 0).T
        which, entry = usable.nonzero(as_tuple=True)
        return Assignment(box[entry], level[entry], anchor[entry], cells[which, entry].long())
