"""YOLOv5's head: a 1x1 convolution per level, and its loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.models.heads.anchors import COCO_ANCHORS
from supermarket.models.heads.base import BoxHead
from supermarket.registry import MODELS
from supermarket.runtime.decoders import Candidates
from supermarket.runtime.decoders.yolov5 import FIRST_CLASS, OBJECTNESS, YOLOv5Decoder, min_objectness_logit

# The weight of each level's objectness loss, by the number of levels.
_LEVEL_WEIGHTS = {3: (4.0, 1.0, 0.4), 4: (4.0, 1.0, 0.25, 0.06)}
_REFERENCE_STRIDE = 16


def decode_boxes(logits: Tensor, cell_xy: Tensor, anchor_wh: Tensor, stride: Tensor | int) -> Tensor:
    """Return ``(..., 4)`` boxes as ``x0, y0, x1, y1`` in pixels, as ``YOLOv5Decoder`` does, but differentiably.

    ``logits`` is ``(..., 4)``. Each row has its cell's column and row, and its anchor's size and stride in pixels.
    """
    doubled = logits.sigmoid() * 2
    centre = (doubled[..., :2] - 0.5 + cell_xy) * stride
    half_size = doubled[..., 2:].square() * anchor_wh / 2
    return torch.cat([centre - half_size, centre + half_size], dim=-1)


def _build_if_given(part: Mapping[str, Any] | None) -> Any:
    return MODELS.build(part) if part else None


@MODELS.register_module()
class YOLOv5Head(BoxHead):
    """Predicts a box, its objectness and its classes for each anchor in each cell of each feature map.

    ``anchors`` holds each level's ``(width, height)`` pairs, in pixels. ``level_weights`` weigh each level's mean
    objectness loss. The losses and the assigner are needed only for training. Each loss is a sum that is divided by
    the batch's number of positives, so no weight depends on the image size or the number of classes.
    """

    anchors: Tensor

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int | None,
        anchors: Sequence[Sequence[Sequence[float]]] | None = None,
        level_weights: Sequence[float] | None = None,
        assigner: Mapping[str, Any] | None = None,
        loss_bbox: Mapping[str, Any] | None = None,
        loss_obj: Mapping[str, Any] | None = None,
        loss_cls: Mapping[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if num_classes is None:
            raise UserError(
                "model.bbox_head.num_classes is not set. Set it, or let supermarket.engine.prepare_config(cfg) "
                "take it from the data."
            )
        self.num_classes = num_classes
        self.strides = tuple(strides)
        self.register_buffer("anchors", torch.tensor(anchors or COCO_ANCHORS, dtype=torch.float32), persistent=False)
        has_pairs_by_level = self.anchors.ndim == 3 and self.anchors.shape[2] == 2
        if not has_pairs_by_level or len(self.anchors) != len(strides) or not (self.anchors > 0).all():
            raise UserError(
                f"anchors needs a list of positive (width, height) pairs for each of {len(strides)} levels."
            )
        self.level_weights = level_weights or _LEVEL_WEIGHTS.get(len(strides), (1.0,) * len(strides))
        self.row_length = FIRST_CLASS + num_classes
        self.convs = nn.ModuleList(
            nn.Conv2d(width, self.anchors.shape[1] * self.row_length, 1) for width in in_channels
        )
        self.assigner = _build_if_given(assigner)
        self.loss_bbox = _build_if_given(loss_bbox)
        self.loss_obj = _build_if_given(loss_obj)
        self.loss_cls = _build_if_given(loss_cls)
        self._start_from_priors()

    @torch.no_grad()
    def _start_from_priors(self) -> None:
        """Bias towards few objects and even classes, so that early steps are not spent on the background."""
        for conv, stride in zip(self.convs, self.strides, strict=True):
            bias = conv.get_parameter("bias").view(-1, self.row_length)
            bias[:, :OBJECTNESS] = 0
            bias[:, OBJECTNESS] = math.log(0.005 * (stride / _REFERENCE_STRIDE) ** 2)
            bias[:, FIRST_CLASS:] = -math.log(max(self.num_classes - 1, 0.05))

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return each level's ``(batch, anchors * (5 + classes), height, width)`` logits, for its feature map."""
        return tuple(conv(features[level]) for level, conv in enumerate(self.convs))

    def _rows(self, logits: Tensor) -> Tensor:
        """Return a level's logits as ``(batch, rows, 5 + classes)``, ordered by cell row, cell column and anchor."""
        return logits.permute(0, 2, 3, 1).reshape(len(logits), -1, self.row_length)

    def _input_wh(self, outputs: Sequence[Tensor]) -> tuple[int, int]:
        return outputs[0].shape[3] * self.strides[0], outputs[0].shape[2] * self.strides[0]

    @override
    def loss(self, outputs: Sequence[Tensor], targets: Tensor) -> dict[str, Tensor]:
        box, level, anchor, cell_xy = self.assigner(targets[:, 2:], self.anchors, self.strides, self._input_wh(outputs))
        image = targets[box, 0].long()
        class_id = targets[box, 1].long()
        true_boxes = targets[box, 2:]

        # Find each positive among the rows of the whole batch.
        rows = torch.cat([self._rows(logits) for logits in outputs], dim=1)
        batch_size, rows_per_image = rows.shape[:2]
        level_sizes = level.new_tensor([logits[0].numel() // self.row_length for logits in outputs])
        level_starts = level_sizes.cumsum(0) - level_sizes
        columns = level.new_tensor([logits.shape[3] for logits in outputs])
        cell = cell_xy[:, 1] * columns[level] + cell_xy[:, 0]
        index = image * rows_per_image + level_starts[level] + cell * self.anchors.shape[1] + anchor
        rows = rows.flatten(0, 1)
        positives = rows.index_select(0, index).float()
        objectness = rows[:, OBJECTNESS].float()

        strides = targets.new_tensor(self.strides)
        boxes = decode_boxes(positives[:, :OBJECTNESS], cell_xy, self.anchors[level, anchor], strides[level, None])
        # A row's true objectness is its best IoU with a box assigned to it, or else 0.
        iou = bbox_overlaps(boxes.detach(), true_boxes, is_aligned=True)
        true_objectness = torch.zeros_like(objectness).scatter_reduce_(0, index, iou, "amax")
        true_classes = torch.zeros_like(positives[:, FIRST_CLASS:]).scatter_(1, class_id[:, None], 1)

        # A level's weight applies to its mean, and a level of twice the stride has a quarter of the cells.
        cell_weights = targets.new_tensor(self.level_weights) * (strides / _REFERENCE_STRIDE) ** 2
        row_weights = cell_weights.repeat_interleave(level_sizes).repeat(batch_size)
        avg_factor = max(len(index), batch_size)
        return {
            "loss_bbox": self.loss_bbox(boxes, true_boxes, avg_factor=avg_factor),
            "loss_obj": self.loss_obj(objectness, true_objectness, row_weights, avg_factor=avg_factor),
            "loss_cls": self.loss_cls(positives[:, FIRST_CLASS:], true_classes, avg_factor=avg_factor),
        }

    @override
    def box_decoder(self) -> YOLOv5Decoder:
        return YOLOv5Decoder(self.anchors.tolist(), self.strides)

    @override
    def candidates(self, outputs: Sequence[Tensor], min_score: float) -> list[Candidates]:
        # Only the rows whose objectness passes leave the device.
        rows = torch.cat([self._rows(logits.detach()) for logits in outputs], dim=1)
        is_passing = rows[..., OBJECTNESS].float() >= min_objectness_logit(min_score)
        image, row = is_passing.nonzero().cpu().numpy().T
        logits = rows[is_passing].float().cpu().numpy()
        ends = np.searchsorted(image, np.arange(1, len(rows)))
        decoder = self.box_decoder()
        return [
            decoder.decode_rows(image_logits, image_rows, self._input_wh(outputs))
            for image_logits, image_rows in zip(np.split(logits, ends), np.split(row, ends), strict=True)
        ]

    @override
    def decode_in_graph(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        boxes = []
        scores = []
        for level, anchors, stride in zip(outputs, self.anchors, self.strides, strict=True):
            batch, _, height, width = level.shape
            logits = level.permute(0, 2, 3, 1).reshape(batch, height, width, -1, self.row_length)
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            cells = torch.stack([columns, rows], dim=2)[:, :, None].float()
            level_scores = logits[..., OBJECTNESS:FIRST_CLASS].sigmoid() * logits[..., FIRST_CLASS:].sigmoid()
            boxes.append(decode_boxes(logits[..., :OBJECTNESS], cells, anchors, stride).reshape(batch, -1, 4))
            scores.append(level_scores.reshape(batch, -1, self.num_classes))
        return torch.cat(boxes, dim=1), torch.cat(scores, dim=1)

    @override
    def class_layers(self) -> dict[str, int]:
        return {"convs": FIRST_CLASS}

    @override
    def fitted_settings(self) -> dict[str, Any]:
        return {"anchors": self.anchors.tolist()}

    @override
    def load_fitted_settings(self, description: Mapping[str, Any]) -> None:
        self.anchors.copy_(torch.tensor(description["anchors"]))
