"""Box overlap and non-maximum suppression (NMS). Boxes are ``(n, 4)`` arrays of ``x0, y0, x1, y1``."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from supermarket.runtime.processing.neighbourhoods import members_of, neighbourhoods

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]
_BLOCK = 256


def pairwise_iou(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """The ``(n, m)`` IoU of each of the ``n`` first boxes with each of the ``m`` second ones."""
    shared = pairwise_intersection(first_xyxy, second_xyxy)
    return shared / np.maximum(area(first_xyxy)[:, None] + area(second_xyxy) - shared, 1e-9)


def pairwise_intersection(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """The ``(n, m)`` areas that each of the ``n`` first boxes shares with each of the ``m`` second ones."""
    first, second = first_xyxy.T[:, :, None], second_xyxy.T
    width = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def area(boxes_xyxy: np.ndarray) -> np.ndarray:
    """The ``(n,)`` areas of boxes, in square pixels."""
    return (boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) * (boxes_xyxy[:, 3] - boxes_xyxy[:, 1])


def to_xywh(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Boxes as ``(n, 4)`` float64 ``x0, y0, width, height``, as COCO has them."""
    return np.hstack([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]], dtype=np.float64)


def pairwise_diou(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """IoU less the centres' squared distance over the enclosing box's squared diagonal (Zheng et al., 2020)."""
    first, second = first_xyxy.T[:, :, None], second_xyxy.T[:, None]
    distance = ((first[:2] + first[2:] - second[:2] - second[2:]) ** 2).sum(axis=0) / 4
    diagonal = ((np.maximum(first[2:], second[2:]) - np.minimum(first[:2], second[:2])) ** 2).sum(axis=0)
    return pairwise_iou(first_xyxy, second_xyxy) - distance / np.maximum(diagonal, 1e-9)


def _one_by_one(boxes_xyxy: np.ndarray, threshold: float) -> np.ndarray:
    """The indices that greedy NMS keeps of boxes that come best first."""
    rank = np.arange(len(boxes_xyxy), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(to_xywh(boxes_xyxy), rank, 0.0, threshold), np.int64)  # type: ignore[arg-type]


def _by_matrix(overlap: Overlap, boxes_xyxy: np.ndarray, threshold: float) -> np.ndarray:
    """Cluster-NMS (Zheng et al., 2021), which keeps what the greedy loop does. In blocks, to bound its memory."""
    kept = np.empty(0, np.int64)
    for start in range(0, len(boxes_xyxy), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes_xyxy)))
        block = block[~(overlap(boxes_xyxy[kept], boxes_xyxy[block]) > threshold).any(axis=0)]
        beats = np.triu(overlap(boxes_xyxy[block], boxes_xyxy[block]) > threshold, 1)
        alive: np.ndarray = np.ones(len(block), bool)
        while True:
            survivors = np.logical_not(beats[alive].any(axis=0))
            if np.array_equal(survivors, alive):
                break
            alive = survivors
        kept = np.concatenate([kept, block[alive]])
    return kept


METHODS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "standard": _one_by_one,
    "diou": partial(_by_matrix, pairwise_diou),
    "cluster": partial(_by_matrix, pairwise_iou),
}


def nms(
    boxes_xyxy: np.ndarray, iou: float, limit: int, groups: np.ndarray | None = None, method: str = "standard"
) -> np.ndarray:
    """The rising indices of the first ``limit`` boxes that NMS keeps. The boxes must come best first.

    A box goes if its overlap with a better one that is kept exceeds ``iou``. With ``(n,)`` ``groups``, such as class
    ids, boxes compete only within their group. ``method`` is a key of ``METHODS``.
    """
    # Whether a box survives depends only on better ones, so the weak tail is read only if the limit is not yet met.
    count = 4 * limit
    while True:
        members = [np.arange(len(boxes_xyxy[:count]))] if groups is None else members_of(groups[:count])
        survivors = []
        for group in members:
            for near in neighbourhoods(boxes_xyxy[group], iou):
                rivals = group[near]
                survivors.append(rivals[METHODS[method](boxes_xyxy[rivals], iou)])
        kept = np.sort(np.concatenate(survivors))
        if len(kept) >= limit or count >= len(boxes_xyxy):
            return kept[:limit]
        count *= 3
