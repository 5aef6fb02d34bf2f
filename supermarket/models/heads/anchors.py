"""Anchors: the defaults, how well they fit a dataset, and new ones for it."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from supermarket.models.heads.assigner import size_mismatch

# Width and height in pixels, by level: the COCO clusters of the YOLOv3 paper (Redmon and Farhadi, 2018).
COCO_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_MAX_CLUSTERED_BOXES = 20_000


def best_possible_recall(boxes_wh: np.ndarray, anchors_wh: ArrayLike, anchor_t: float) -> float:
    """Return the share of boxes that match an anchor within the factor ``anchor_t``. The others are never learnt.

    ``boxes_wh`` is ``(n, 2)`` and ``anchors_wh`` is ``(..., 2)``: widths and heights in the input's pixels.
    """
    mismatch = size_mismatch(torch.tensor(boxes_wh), torch.tensor(anchors_wh).reshape(-1, 2))
    return float((mismatch.amin(dim=1) < anchor_t).float().mean())


def cluster_anchors(boxes_wh: np.ndarray, levels: int, per_level: int) -> np.ndarray:
    """Return float32 ``(levels, per_level, 2)`` anchors, smallest first, for ``(n, 2)`` widths and heights in pixels.

    They are found by k-means on the logarithms of the sizes, since boxes are matched to anchors by ratio.
    """
    from scipy.cluster.vq import kmeans  # Slow to import, and every model imports this module.

    random = np.random.default_rng(0)
    count = levels * per_level
    # Each distinct size counts once, so that a rare shape is not outvoted by a thousand identical packs.
    sizes = np.unique(np.log(boxes_wh.astype(np.float64)).round(1), axis=0)
    sizes = random.permutation(sizes)[:_MAX_CLUSTERED_BOXES]
    centres = sizes
    if len(sizes) > count:
        centres, _ = kmeans(sizes, count, iter=10, seed=random)
    # With too few centres, some are repeated.
    anchors = np.exp(np.resize(centres, (count, 2))).round(1)
    by_area = anchors[np.argsort(anchors.prod(axis=1))]
    return by_area.reshape(levels, per_level, 2).astype(np.float32)
