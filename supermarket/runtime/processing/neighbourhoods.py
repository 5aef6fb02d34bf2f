"""Splitting a crowded photo's boxes into groups that can be compared each on its own, so that work grows linearly."""

import cv2
import numpy as np

# Up to here, comparing all pairs is as quick.
_FEW_BOXES = 1500
_GROUP_BOXES, _CELLS_PER_BOX = 200, 25


def neighbourhoods(boxes_xyxy: np.ndarray, iou: float) -> list[np.ndarray]:
    """Groups of rising indices, such that any two boxes whose IoU reaches ``iou`` are in one group.

    The cores of two such boxes touch, so the groups are made of the connected areas in a coarse picture of all cores.
    """
    if len(boxes_xyxy) <= _FEW_BOXES or not np.isfinite(boxes_xyxy).all():
        return [np.arange(len(boxes_xyxy))]
    boxes, side = boxes_xyxy.astype(np.float64), int(np.sqrt(_CELLS_PER_BOX * len(boxes_xyxy)))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = np.abs(boxes[:, 2:] - boxes[:, :2]) / 2 * (1.001 - iou) / (1 + iou)
    origin = (centres - reach).min(axis=0)
    cell = np.maximum((centres + reach).max(axis=0) - origin, 1e-9) / side
    (x0, y0), (x1, y1) = (((centres + sign * reach - origin) / cell).astype(int).T for sign in (-1, 1))
    # Each core adds to its corners, and summing along both axes fills it in.
    corners = np.zeros((side + 2, side + 2), np.int32)
    for rows, columns, sign in ((y0, x0, 1), (y0, x1 + 1, -1), (y1 + 1, x0, -1), (y1 + 1, x1 + 1, 1)):
        np.add.at(corners, (rows, columns), np.int32(sign))
    covered = corners.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32) > 0
    areas = cv2.connectedComponents(covered.view(np.uint8), connectivity=4)[1][y0, x0]
    return members_of((np.bincount(areas).cumsum() // _GROUP_BOXES)[areas])


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """The rising indices that have each value."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
