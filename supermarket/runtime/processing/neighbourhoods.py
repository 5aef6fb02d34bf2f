"""Splitting a crowded photo's boxes into groups that can be compared each on its own, so that work grows linearly."""

import cv2
import numpy as np

# Up to here, comparing all pairs is as quick.
_FEW_BOXES = 1500
_GROUP_BOXES, _CELLS_PER_BOX = 200, 25


def neighbourhoods(boxes_xyxy: np.ndarray, iou: float) -> list[np.ndarray]:
    """Split ``(n, 4)`` boxes into groups of rising indices, so that two whose IoU reaches ``iou`` share a group.

    A box's core is the box shrunk about its centre, by so much that the cores of two such boxes still touch. The groups
    are made of the connected areas in a coarse picture of all cores.
    """
    if len(boxes_xyxy) <= _FEW_BOXES or not np.isfinite(boxes_xyxy).all():
        return [np.arange(len(boxes_xyxy))]
    areas = _connected_areas(boxes_xyxy.astype(np.float64), iou)
    # Small areas are put together, as each group costs a call.
    group_of_area = np.bincount(areas).cumsum() // _GROUP_BOXES
    return members_of(group_of_area[areas])


def _connected_areas(boxes: np.ndarray, iou: float) -> np.ndarray:
    """For each box, the number of the connected area in which its core lies, on a coarse grid."""
    side = int(np.sqrt(_CELLS_PER_BOX * len(boxes)))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = np.abs(boxes[:, 2:] - boxes[:, :2]) / 2 * (1.001 - iou) / (1 + iou)
    top_left, bottom_right = centres - reach, centres + reach
    origin = top_left.min(axis=0)
    cell_wh = np.maximum(bottom_right.max(axis=0) - origin, 1e-9) / side
    x0, y0 = ((top_left - origin) / cell_wh).astype(int).T
    x1, y1 = ((bottom_right - origin) / cell_wh).astype(int).T
    # Each core adds to its corners, and summing along both axes fills it in.
    corners = np.zeros((side + 2, side + 2), np.int32)
    for rows, columns, sign in ((y0, x0, 1), (y0, x1 + 1, -1), (y1 + 1, x0, -1), (y1 + 1, x1 + 1, 1)):
        np.add.at(corners, (rows, columns), np.int32(sign))
    covered = corners.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32) > 0
    _, area_of_cell = cv2.connectedComponents(covered.view(np.uint8), connectivity=4)
    return area_of_cell[y0, x0]


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """For each distinct value in the ``(n,)`` array ``groups``, the rising indices at which it stands."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
