"""NMS inside an ONNX graph, in standard operators."""

from typing import Any

import torch
from torch import Tensor

from supermarket.runtime.processing.selection import BoxFilter


class _NonMaxSuppression(torch.autograd.Function):
    """ONNX's operator, which gives rows of image, class and box index. Tracing needs only the output's type.

    With mmdeploy's ``ONNXNMSop`` in its place, a current PyTorch's export fails with ``unordered_map::at``.
    """

    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor, conf: Tensor) -> Tensor:
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, *inputs: Any) -> Any:
        selected = graph.op("NonMaxSuppression", boxes, *inputs)
        return selected.setType(boxes.type().with_dtype(torch.int64).with_sizes([None, 3]))


def graph_nms(boxes: Tensor, class_scores: Tensor, box_filter: BoxFilter, class_count: int) -> Tensor:
    """Trace NMS over ``(batch, n, 4)`` boxes and their ``(batch, n, classes)`` scores.

    The graph gives a row for each kept box: image index, ``x0, y0, x1, y1`` in the input's pixels, score and class.
    """
    scores, class_ids = class_scores.max(dim=2)
    competing = scores[:, None]
    if box_filter.class_aware:  # (batch, classes, n), in which a box has a score only under its own class.
        competing = torch.where(class_ids[:, None] == torch.arange(class_count)[:, None], competing, -1.0)
    # One box more than the cap tells the host that the cap cut something.
    limit = torch.tensor([box_filter.max_boxes + 1])
    iou = torch.tensor([float(box_filter.iou)])
    conf = torch.tensor([float(box_filter.conf)])
    kept = _NonMaxSuppression.apply(boxes, competing, limit, iou, conf)
    rows = torch.cat([boxes, scores[..., None], class_ids[..., None].float()], dim=2)
    index = kept[:, 0] * rows.shape[1] + kept[:, 2]
    return torch.cat([kept[:, :1].float(), rows.reshape(-1, 6).index_select(0, index)], dim=1)
