"""Box overlap and non-maximum suppression, bounded by count and never by a clock."""

import cv2
import numpy as np


def pairwise_iou(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """IoU of every box of ``first`` (rows) with every box of ``second`` (columns)."""
    shared = pairwise_intersection(first_xyxy, second_xyxy)
    return shared / np.maximum(area(first_xyxy)[:, None] + area(second_xyxy) - shared, 1e-9)


def pairwise_intersection(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    first, second = first_xyxy.T[:, :, None], second_xyxy.T
    width = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def area(boxes_xyxy: np.ndarray) -> np.ndarray:
    return (boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) * (boxes_xyxy[:, 3] - boxes_xyxy[:, 1])


def to_xywh(boxes_xyxy: np.ndarray) -> np.ndarray:
    return np.hstack([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]], dtype=np.float64)


def nms(boxes_xyxy: np.ndarray, iou: float, limit: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Indices of the first ``limit`` boxes that greedy NMS keeps. Boxes come best first and compete within a group."""
    # Whether a box survives depends only on better ones, so the weak tail is read only if the limit is not yet met.
    count = 4 * limit
    while True:
        kept = _suppress(to_xywh(boxes_xyxy[:count]), iou, None if groups is None else groups[:count])
        if len(kept) >= limit or count >= len(boxes_xyxy):
            return kept[:limit]
        count *= 3


def _suppress(boxes_xywh: np.ndarray, iou: float, groups: np.ndarray | None) -> np.ndarray:
    if groups is None or not len(groups):
        rank = np.arange(len(boxes_xywh), 0, -1, dtype=np.float32)
        return np.asarray(cv2.dnn.NMSBoxes(boxes_xywh, rank, 0.0, iou), np.int64)  # type: ignore[arg-type]
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return np.sort(np.concatenate([group[_suppress(boxes_xywh[group], iou, None)] for group in members]))
