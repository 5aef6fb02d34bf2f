"""Decoding and NMS inside an ONNX graph, in standard operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from supermarket.models.heads.yolov5 import FIRST_CLASS, decode_boxes
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.processing.selection import OBJECTNESS


class _NonMaxSuppression(torch.autograd.Function):
    """ONNX's operator, which gives rows of image, class and box index. Tracing needs only the output's type."""

    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor, conf: Tensor) -> Tensor:
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, *inputs: Any) -> Any:
        selected = graph.op("NonMaxSuppression", boxes, *inputs)
        return selected.setType(boxes.type().with_dtype(torch.int64).with_sizes([None, 3]))


class GraphNms(nn.Module):
    """Gives a row for each kept box: image index, ``x0, y0, x1, y1`` in the input's pixels, score and class."""

    anchors: Tensor

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        assert bundle.box_filter is not None
        self.box_filter, self.strides, self.class_count = bundle.box_filter, bundle.strides, len(bundle.class_names)
        self.register_buffer("anchors", torch.tensor(bundle.anchors, dtype=torch.float32))

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        decoded = [self._decode(*level) for level in zip(levels, self.anchors, self.strides, strict=True)]
        boxes, class_scores = (torch.cat(part, dim=1) for part in zip(*decoded, strict=True))
        scores, class_ids = class_scores.max(dim=2)
        competing = scores[:, None]
        if self.box_filter.class_aware:
            competing = torch.where(class_ids[:, None] == torch.arange(self.class_count)[:, None], competing, -1.0)
        # One box more than the cap tells the host that the cap cut something.
        settings = (self.box_filter.max_boxes + 1, float(self.box_filter.iou), float(self.box_filter.conf))
        kept = _NonMaxSuppression.apply(boxes, competing, *(torch.tensor([value]) for value in settings))
        rows = torch.cat([boxes, scores[..., None], class_ids[..., None].float()], dim=2)
        index = kept[:, 0] * rows.shape[1] + kept[:, 2]
        return torch.cat([kept[:, :1].float(), rows.reshape(-1, 6).index_select(0, index)], dim=1)

    def _decode(self, level: Tensor, anchors: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        batch, _, height, width = level.shape
        logits = level.permute(0, 2, 3, 1).reshape(batch, height, width, -1, FIRST_CLASS + self.class_count)
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        cells = torch.stack([columns, rows], dim=2)[:, :, None].float()
        boxes = decode_boxes(logits[..., :OBJECTNESS], cells, anchors, stride)
        scores = logits[..., OBJECTNESS:FIRST_CLASS].sigmoid() * logits[..., FIRST_CLASS:].sigmoid()
        return boxes.reshape(batch, -1, 4), scores.reshape(batch, -1, self.class_count)
