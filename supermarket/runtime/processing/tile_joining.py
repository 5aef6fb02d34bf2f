"""Joining the boxes of a photo's tiles, so that a product on a seam is counted once and whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.processing.nms import area, nms, pairwise_intersection, pairwise_iou
from supermarket.runtime.processing.selection import BoxFilter
from supermarket.runtime.processing.views import Window

# A box this near to an edge, as a share of the tile, may go on beyond it.
_NEAR_EDGE = 0.01
# Two tiles both keep a box if its distances from their seams differ by less than this share of a tile.
_SHARED_BAND = 0.03
_SAME_OBJECT_IOU = 0.5


def join_tiles(
    size_wh: tuple[int, int], windows: Sequence[Window], found: Sequence[Detections], box_filter: BoxFilter
) -> Detections:
    """The boxes of a photo of ``size_wh``, from those ``found`` in each of its ``windows``, in that window's pixels.

    Two tiles' boxes are one object if they agree where both tiles see. The object takes its best box that no seam
    cuts or, if every one is cut, their hull.
    """
    tiles = np.array(windows, np.float32)
    # The photo's own edges cut nothing.
    seams = np.where(tiles == (0, 0, *size_wh), np.inf * np.array([-1, -1, 1, 1]), tiles)
    found = [_best_seen_in(index, part, tiles, seams) for index, part in enumerate(found)]
    counts = [len(part) for part in found]
    tile_of = np.arange(len(tiles)).repeat(counts)
    boxes = np.concatenate([part.boxes for part in found]) + tiles[tile_of][:, [0, 1, 0, 1]]
    scores = np.concatenate([part.scores for part in found])
    class_ids = np.concatenate([part.class_ids for part in found])
    is_cut = _clearance(boxes, seams[tile_of]) < _NEAR_EDGE * _width(tiles)
    groups = class_ids if box_filter.by_class else np.zeros_like(class_ids)

    boxes_of_tile = np.split(np.arange(len(boxes)), np.cumsum(counts)[:-1])
    objects = _objects(boxes, groups, tiles, boxes_of_tile)
    boxes = np.where(is_cut[:, None], _hulls(boxes, objects), boxes)
    best = _best_of_each(objects, scores, is_cut)
    kept = best[nms(boxes[best], box_filter.iou, box_filter.max_boxes + 1, groups[best], box_filter.nms)]
    capped = len(kept) > box_filter.max_boxes or any(part.capped for part in found)
    kept = kept[: box_filter.max_boxes]
    return replace(found[0], boxes=boxes[kept], scores=scores[kept], class_ids=class_ids[kept], capped=capped)


def _hulls(boxes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """For each box, the one that encloses all the boxes of its object."""
    hulls = boxes.copy()
    np.minimum.at(hulls[:, :2], objects, boxes[:, :2])
    np.maximum.at(hulls[:, 2:], objects, boxes[:, 2:])
    return hulls[objects]


def _best_of_each(objects: np.ndarray, scores: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """The index of each object's best box, by falling score. Within an object, a whole box beats any that is cut."""
    ranked = np.lexsort((-scores, is_cut))
    _, firsts = np.unique(objects[ranked], return_index=True)
    best = ranked[firsts]
    return best[np.argsort(-scores[best], kind="stable")]


def _width(tiles: np.ndarray) -> float:
    return float(tiles[0, 2] - tiles[0, 0])


def _clearance(boxes: np.ndarray, seams: np.ndarray) -> np.ndarray:
    """How far inside a tile's nearest seam a box lies. It is negative for a box that crosses one."""
    return ((boxes - seams) * (1, 1, -1, -1)).min(axis=-1)


def _best_seen_in(index: int, found: Detections, tiles: np.ndarray, seams: np.ndarray) -> Detections:
    """A tile's boxes, less those that lie clearly farther inside another tile.

    Otherwise a doubtful box would get a chance in each tile, and the scrap of a product could pass for another.
    """
    boxes = found.boxes + np.tile(tiles[index, :2], 2)
    neighbours = seams[pairwise_intersection(tiles[[index]], tiles)[0] > 0]
    best = _clearance(boxes[:, None], neighbours).max(axis=1)
    return found.select(best <= _clearance(boxes, seams[index]) + _SHARED_BAND * _width(tiles))


def _objects(boxes: np.ndarray, groups: np.ndarray, tiles: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    """For each box, the lowest index among the boxes of its object."""
    links = [np.empty((2, 0), np.int64)]
    for first, second in np.argwhere(np.triu(pairwise_intersection(tiles, tiles) > 0, 1)):
        top_left = np.maximum(tiles[first, :2], tiles[second, :2])
        bottom_right = np.minimum(tiles[first, 2:], tiles[second, 2:])
        left, left_boxes = _clipped(boxes, members[first], top_left, bottom_right)
        right, right_boxes = _clipped(boxes, members[second], top_left, bottom_right)
        if len(left) and len(right):
            iou = pairwise_iou(left_boxes, right_boxes)
            iou[groups[left, None] != groups[right]] = 0
            is_mutual_best = (iou == iou.max(axis=0)) & (iou == iou.max(axis=1, keepdims=True))
            rows, columns = np.nonzero(is_mutual_best & (iou > _SAME_OBJECT_IOU))
            links.append(np.stack([left[rows], right[columns]]))
    pairs = np.hstack(links)
    objects = np.arange(len(boxes))
    # Linked boxes pass the lower index to each other, until all of an object's have the lowest.
    while (objects[pairs[0]] != objects[pairs[1]]).any():
        np.minimum.at(objects, pairs, objects[pairs[::-1]])
    return objects


def _clipped(
    boxes: np.ndarray, indices: np.ndarray, top_left: np.ndarray, bottom_right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of ``indices`` whose boxes reach into a rectangle, and their parts inside it."""
    parts = boxes[indices].clip(np.tile(top_left, 2), np.tile(bottom_right, 2))
    is_inside = area(parts) > 0
    return indices[is_inside], parts[is_inside]
