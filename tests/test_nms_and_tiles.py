"""The kinds of NMS against torchvision, and tiles against a detector that is never wrong."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support import coco_reference, coco_truth, xywh
from torchvision import ops

from supermarket.evaluation.counting import match, one_per_object
from supermarket.evaluation.detection import DetectionReport
from supermarket.formats.records import Record
from supermarket.runtime import DetectionPredictor, Detections
from supermarket.runtime.processing.neighbourhoods import neighbourhoods
from supermarket.runtime.processing.nms import nms, pairwise_iou
from supermarket.runtime.processing.selection import BoxFilter, Candidates
from supermarket.runtime.processing.tile_joining import join_tiles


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


def white_patches(pixels, box_filter):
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
    found = DetectionPredictor(network=white_patches, box_filter=BoxFilter(), **settings)(photo)
    assert len(found) == len(truth)
    assert pairwise_iou(np.array(truth), found.boxes).max(axis=1) == pytest.approx(1)


def test_a_scrap_at_a_seam_is_left_to_the_tile_that_sees_more():
    def found(*boxes):
        return Detections(np.array(boxes, np.float32), np.full(len(boxes), 0.9), np.zeros(len(boxes), int), ("pack",))

    # The first tile takes the corner of a pack, which only the second sees whole, for a pack of its own.
    parts = [found((10, 10, 40, 90), (85, 10, 100, 30)), found((15, 10, 60, 90))]
    joined = join_tiles((170, 100), [(0, 0, 100, 100), (70, 0, 170, 100)], parts, BoxFilter())
    assert joined.boxes.tolist() == [[10, 10, 40, 90], [85, 10, 130, 90]]


def crowded_shelf(random, products, copies):
    """Packs of mixed sizes that touch, each found several times, among a few large strays."""
    corners = random.uniform(0, 30 * products**0.5, (products, 2))
    packs = np.hstack([corners, corners + random.uniform(8, 60, (products, 2))])
    packs[:5, 2:] += 300
    return packs.astype(np.float32), random.permutation(
        packs.repeat(copies, 0) + random.normal(0, 1.5, (products * copies, 4))
    ).astype(np.float32)


@pytest.mark.parametrize("iou", [0.05, 0.5, 0.6, 0.95])
def test_nms_by_neighbourhood_equals_torchvisions_on_all_boxes(iou):
    _, boxes = crowded_shelf(np.random.default_rng(0), 800, 4)
    expected = torchvision.ops.nms(torch.from_numpy(boxes), torch.arange(len(boxes), 0.0, -1), iou)
    assert nms(boxes, iou, 5000).tolist() == expected.tolist()
    assert iou < 0.5 or max(map(len, neighbourhoods(boxes, iou))) < 1000


def test_a_crowded_photo_scores_in_pieces_as_pycocotools_does_whole():
    random = np.random.default_rng(1)
    packs, boxes = crowded_shelf(random, 600, 2)
    record = Record(Path("a.jpg"), (900, 900), packs, random.integers(2, size=600), np.arange(600) < 3)
    found = Detections(boxes, np.sort(random.random(1200))[::-1], random.integers(2, size=1200), ("a", "b"))
    results = [
        {"image_id": 0, "category_id": int(label), "bbox": xywh(box), "score": score}
        for box, score, label in zip(found.boxes, found.scores, found.class_ids, strict=True)
    ]
    report = DetectionReport.of([record], [found], found.class_names)
    np.testing.assert_allclose(report.precision, coco_reference(coco_truth([record], 2), results, 1200), atol=1e-9)
    np.testing.assert_array_equal(
        report.matches.confusion(0.1), match([record], [one_per_object(found)], 2).confusion(0.1)
    )
