"""Training augmentation, of photos with boxes or with a mask. ``PhotoDataset`` lists the keys of a sample.

mmdet has a counterpart of each transform. The docstrings compare CPU time for a sample of real shelves at 640 pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose

from supermarket.datasets.photo_dataset import Sample
from supermarket.errors import UserError
from supermarket.formats.shapes import IGNORE_VALUE
from supermarket.registry import TRANSFORMS
from supermarket.runtime.processing.letterbox import PAD_COLOUR, PAD_VALUE
from supermarket.runtime.processing.nms import area

_MIN_BOX_PX = 2
_MASK = "gt_seg_map"
# Whether each tile of a mosaic lies to the left of the meeting point, and whether above it.
_QUADRANTS = ((True, True), (False, True), (True, False), (False, False))
# Both parameters of the beta distribution of MixUp's shares, which puts most of them between 0.4 and 0.6.
_MIXUP_BETA = 32
# OpenCV's hue goes round the colour circle in this many steps.
_HUE_STEPS = 180


def _partners(sample: Sample, count: int) -> list[Sample]:
    """``count`` other photos with their labels, as samples with the same settings."""
    return [{**sample, **partner} for partner in sample["draw_partners"](count)]


def _with_boxes_of(sample: Sample, parts: Sequence[Sample], image: np.ndarray) -> Sample:
    """``sample`` with ``image`` for its photo, and the boxes of all ``parts``."""
    boxes = np.concatenate([part["gt_bboxes"] for part in parts])
    labels = np.concatenate([part["gt_bboxes_labels"] for part in parts])
    return {**sample, "img": image, "gt_bboxes": boxes, "gt_bboxes_labels": labels}


def _size_wh(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


@TRANSFORMS.register_module()
@dataclass
class Mosaic:
    """With probability ``prob``, lays the photo and three others around a random point of a larger canvas.

    No photo is cut or scaled, so ``RandomAffine`` must follow, which cuts the network's input out of the canvas.
    mmdet's ``Mosaic`` takes 1.5 ms to this one's 0.6, and does not take a segmentor's masks.
    """

    prob: float = 1.0

    def __call__(self, sample: Sample) -> Sample:
        """The sample with the canvas for its photo and the labels of all four, or unchanged."""
        if not sample["mixing"] or np.random.random() >= self.prob:
            return sample
        tiles = [sample, *_partners(sample, 3)]
        tiles = [tiles[index] for index in np.random.permutation(4)]
        sizes_wh = np.array([_size_wh(tile["img"]) for tile in tiles])
        shift_xy = (np.random.uniform(-0.5, 0.5, 2) * sizes_wh.mean(axis=0)).astype(int)
        centre_xy = sizes_wh.max(axis=0) + np.abs(shift_xy)
        meeting_xy = centre_xy + shift_xy
        canvas_width, canvas_height = 2 * centre_xy

        canvas = np.full((canvas_height, canvas_width, 3), PAD_VALUE, np.uint8)
        mask = np.full((canvas_height, canvas_width), IGNORE_VALUE, np.uint8) if _MASK in sample else None
        for tile, (width, height), (is_left, is_above) in zip(tiles, sizes_wh, _QUADRANTS, strict=True):
            x = meeting_xy[0] - width if is_left else meeting_xy[0]
            y = meeting_xy[1] - height if is_above else meeting_xy[1]
            canvas[y : y + height, x : x + width] = tile["img"]
            if mask is None:
                tile["gt_bboxes"] = tile["gt_bboxes"] + np.array([x, y, x, y], np.float32)
            else:
                mask[y : y + height, x : x + width] = tile[_MASK]
        if mask is None:
            return _with_boxes_of(sample, tiles, canvas)
        return {**sample, "img": canvas, _MASK: mask}


@TRANSFORMS.register_module()
@dataclass
class RandomAffine:
    """Zooms, turns, shears and shifts the photo about its centre, onto a canvas of the sample's ``input_size``.

    ``scale`` and ``translate`` are the largest fractions either way, and ``degrees`` and ``shear`` the largest angles
    in degrees. With no arguments it only centres and pads the photo. A box is dropped when less than ``min_visible`` of
    its area, or less than 2 pixels of a side, stays in view. Around a mask, pixels get the ignored value 255.

    mmdet's ``RandomAffine`` keeps every sliver of a box at the edge as a whole product, and does not move a mask.
    """

    scale: float = 0.0
    translate: float = 0.0
    degrees: float = 0.0
    shear: float = 0.0
    min_visible: float = 0.2

    def __call__(self, sample: Sample) -> Sample:
        """Move the sample's photo and its boxes or mask, and return the sample."""
        width, height = np.broadcast_to(sample["input_size"], 2).tolist()
        linear, offset = self._draw_transform(_size_wh(sample["img"]), (width, height))
        # Boxes measure from a pixel's corner and OpenCV from its centre.
        matrix = np.column_stack([linear, offset + linear.sum(axis=1) / 2 - 0.5])
        sample["img"] = cv2.warpAffine(sample["img"], matrix, (width, height), borderValue=PAD_COLOUR)
        if _MASK in sample:
            sample[_MASK] = cv2.warpAffine(
                sample[_MASK], matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=(IGNORE_VALUE,)
            )
            return sample

        corners = sample["gt_bboxes"][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        moved_corners = corners @ linear.T + offset
        whole_boxes = np.hstack([moved_corners.min(axis=1), moved_corners.max(axis=1)], dtype=np.float32)
        boxes = whole_boxes.clip(0, np.array([width, height, width, height], np.float32))
        is_large_enough = (boxes[:, 2:] - boxes[:, :2] >= _MIN_BOX_PX).all(axis=1)
        is_visible_enough = area(boxes) >= self.min_visible * area(whole_boxes)
        kept = is_large_enough & is_visible_enough
        sample["gt_bboxes"] = boxes[kept]
        sample["gt_bboxes_labels"] = sample["gt_bboxes_labels"][kept]
        return sample

    def _draw_transform(self, photo_wh: tuple[int, int], input_wh: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """A random ``(2, 2)`` matrix and ``(2,)`` offset, which move a point to ``linear @ point + offset``."""
        zoom = 1 + np.random.uniform(-1, 1) * self.scale
        degrees = np.random.uniform(-1, 1) * self.degrees
        shear_x, shear_y = np.tan(np.radians(np.random.uniform(-1, 1, 2) * self.shear))
        shift_xy = np.random.uniform(-1, 1, 2) * self.translate
        turn_and_zoom = cv2.getRotationMatrix2D((0, 0), degrees, zoom)[:, :2]
        linear = np.array([[1, shear_x], [shear_y, 1]]) @ turn_and_zoom
        new_centre = (0.5 + shift_xy) * input_wh
        offset = new_centre - linear @ np.array(photo_wh) / 2
        return linear, offset


@TRANSFORMS.register_module()
class MixUp:
    """With probability ``prob``, blends in a second photo about half and half (Zhang et al., 2018).

    ``pipeline`` is the transforms that bring the second photo to the size of the first. mmdet's ``MixUp`` takes 7.7 ms
    to this one's 0.6.
    """

    def __init__(self, pipeline: Sequence[Any], prob: float = 0.1) -> None:
        self.pipeline = Compose(pipeline)
        self.prob = prob

    def __call__(self, sample: Sample) -> Sample:
        """The blend with the boxes of both photos, or the sample unchanged. Raises ``UserError`` for a mask."""
        if _MASK in sample:
            raise UserError("MixUp cannot blend masks. Take it out of the segmentor's augmentation.")
        if not sample["mixing"] or np.random.random() >= self.prob:
            return sample
        other = self.pipeline(_partners(sample, 1)[0])
        share = np.random.beta(_MIXUP_BETA, _MIXUP_BETA)
        blend = cv2.addWeighted(sample["img"], share, other["img"], 1 - share, 0)
        return _with_boxes_of(sample, [sample, other], blend)


@TRANSFORMS.register_module()
@dataclass
class RandomHSV:
    """Turns the hue by up to ``hue`` of the colour circle, and scales saturation and value by up to these fractions.

    mmdet's ``YOLOXHSVRandomAug`` takes 2.5 ms to this one's 1.4.
    """

    hue: float = 0.0
    saturation: float = 0.0
    value: float = 0.0

    def __call__(self, sample: Sample) -> Sample:
        """Recolour the sample's photo, and return the sample."""
        hue, saturation, value = np.random.uniform(-1, 1, 3) * (self.hue, self.saturation, self.value)
        levels = np.arange(256)
        new_hues = (levels + round(hue * _HUE_STEPS)) % _HUE_STEPS
        table = np.dstack([new_hues, levels * (1 + saturation), levels * (1 + value)])
        table = table.round().clip(0, 255).astype(np.uint8)
        hsv = cv2.cvtColor(sample["img"], cv2.COLOR_BGR2HSV)
        sample["img"] = cv2.cvtColor(cv2.LUT(hsv, table), cv2.COLOR_HSV2BGR)
        return sample


@TRANSFORMS.register_module()
@dataclass
class RandomFlip:
    """Mirrors left to right with the probability ``horizontal``, and top to bottom with ``vertical``.

    mmdet's ``RandomFlip`` returns a reversed view of the photo. With the copy that OpenCV or torch then needs, it takes
    1.8 ms to this one's 0.1.
    """

    horizontal: float = 0.5
    vertical: float = 0.0

    def __call__(self, sample: Sample) -> Sample:
        """Mirror the sample's photo and its boxes or mask, and return the sample."""
        if np.random.random() < self.horizontal:
            _mirror(sample, horizontally=True)
        if np.random.random() < self.vertical:
            _mirror(sample, horizontally=False)
        return sample


def _mirror(sample: Sample, horizontally: bool) -> None:
    flip_code = 1 if horizontally else 0
    sample["img"] = cv2.flip(sample["img"], flip_code)
    if _MASK in sample:
        sample[_MASK] = cv2.flip(sample[_MASK], flip_code)
        return
    width, height = _size_wh(sample["img"])
    boxes = sample["gt_bboxes"].copy()
    if horizontally:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    else:
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
    sample["gt_bboxes"] = boxes
