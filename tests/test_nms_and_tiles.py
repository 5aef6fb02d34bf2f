"""The kinds of NMS against torchvision, and tiles against a detector that is never wrong."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from supermarket.runtime import DetectionPredictor
from supermarket.runtime.decoding import Candidates, Protocol
from supermarket.runtime.nms import nms, pairwise_iou


def crowd(seed, count):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 150, (count, 2))
    return np.hstack([corners, corners + random.uniform(10, 60, (count, 2))]), random.integers(3, size=count)


@given(st.integers(0, 2**16), st.integers(0, 700), st.booleans())
def test_cluster_nms_keeps_what_torchvision_does(seed, count, by_class):
    boxes, classes = crowd(seed, count)
    ranks = torch.arange(count, 0, -1).double()
    expected = ops.batched_nms(torch.tensor(boxes), ranks, torch.tensor(classes * by_class), 0.4)
    assert nms(boxes, 0.4, 1000, classes if by_class else None, "cluster").tolist() == expected.tolist()


@given(st.integers(0, 2**16), st.integers(1, 400))
def test_diou_nms_is_the_greedy_loop_on_torchvisions_diou(seed, count):
    boxes, _ = crowd(seed, count)
    overlap, expected = ops.distance_box_iou(torch.tensor(boxes), torch.tensor(boxes)).numpy(), []
    for index in range(count):
        if not (overlap[expected, index] > 0.4).any():
            expected.append(index)
    assert nms(boxes, 0.4, 1000, method="diou").tolist() == expected


def white_patches(pixels, protocol):
    found = []
    for image in pixels:
        x, y, width, height = cv2.connectedComponentsWithStats((image[..., 0] > 200).view(np.uint8))[2][1:, :4].T
        found.append(Candidates(np.column_stack([x, y, x + width, y + height]) * 1.0, np.full((len(x), 1), 0.9)))
    return found


@given(st.integers(0, 2**16), st.integers(96, 300), st.booleans())
def test_tiles_count_each_product_once_and_whole(seed, tile, tta):
    """Some products are wider than a tile."""
    random, photo, truth = np.random.default_rng(seed), np.zeros((400, 700, 3), np.uint8), []
    for top in range(2, 350, 66):
        left = int(random.integers(5))
        while left + (width := int(random.choice([15, 40, 70, 330], p=[0.4, 0.3, 0.2, 0.1]))) <= 700:
            truth.append((left, top, left + width, top + 60))
            photo[top : top + 60, left : left + width] = 255
            left += width + 3
    settings = {"class_names": ("pack",), "img_size": tile, "stride": 32, "tile": tile, "tta": tta}
    found = DetectionPredictor(network=white_patches, protocol=Protocol(), **settings)(photo)
    assert len(found) == len(truth)
    assert pairwise_iou(np.array(truth), found.boxes).max(axis=1) == pytest.approx(1)
