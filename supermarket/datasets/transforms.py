"""Training augmentation, of photos with boxes or with a mask. ``PhotoDataset`` lists the keys of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose

from supermarket.errors import UserError
from supermarket.formats.shapes import IGNORE_VALUE
from supermarket.registry import TRANSFORMS
from supermarket.runtime.processing.letterbox import PAD_COLOUR, PAD_VALUE
from supermarket.runtime.processing.nms import area

Sample = dict[str, Any]
_SMALLEST_BOX_PX = 2
_MASK = "gt_seg_map"


def _others(sample: Sample, count: int) -> list[Sample]:
    return [{**sample, **partner} for partner in sample["draw_partners"](count)]


def _with_boxes_of(sample: Sample, parts: Sequence[Sample], image: np.ndarray) -> Sample:
    merged = {key: np.concatenate([part[key] for part in parts]) for key in ("gt_bboxes", "gt_bboxes_labels")}
    return {**sample, **merged, "img": image}


@TRANSFORMS.register_module()
@dataclass
class Mosaic:
    """Four photos that meet at a point off the centre of a larger canvas. ``RandomAffine`` then cuts out its middle."""

    prob: float = 1.0

    def __call__(self, sample: Sample) -> Sample:
        if not sample["mixing"] or np.random.random() >= self.prob:
            return sample
        tiles = [sample, *_others(sample, 3)]
        tiles = [tiles[index] for index in np.random.permutation(4)]
        sizes_wh = np.array([tile["img"].shape[1::-1] for tile in tiles])
        shift = (np.random.uniform(-0.5, 0.5, 2) * sizes_wh.mean(axis=0)).astype(int)
        half = sizes_wh.max(axis=0) + np.abs(shift)
        canvas = np.full((2 * half[1], 2 * half[0], 3), PAD_VALUE, np.uint8)
        mask = np.full(canvas.shape[:2], IGNORE_VALUE, np.uint8) if _MASK in sample else None
        for tile, size, side in zip(tiles, sizes_wh, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
            x, y = half + shift - size * side
            place = np.s_[y : y + size[1], x : x + size[0]]
            canvas[place] = tile["img"]
            if mask is None:
                tile["gt_bboxes"] = tile["gt_bboxes"] + np.array([x, y, x, y], np.float32)
            else:
                mask[place] = tile[_MASK]
        return _with_boxes_of(sample, tiles, canvas) if mask is None else {**sample, "img": canvas, _MASK: mask}


@TRANSFORMS.register_module()
@dataclass
class RandomAffine:
    """Zoom, turn, shear and shift about the centre, onto the input. With no arguments it is a letterbox.

    ``scale`` and ``translate`` are fractions either way, ``degrees`` and ``shear`` angles either way.
    A box is dropped when less than ``min_visible`` of it stays in view. What lies outside a mask is ignored.
    """

    scale: float = 0.0
    translate: float = 0.0
    degrees: float = 0.0
    shear: float = 0.0
    min_visible: float = 0.2

    def __call__(self, sample: Sample) -> Sample:
        size = np.broadcast_to(sample["input_size"], 2).tolist()
        zoom, angle, shear_x, shear_y, *shift = np.random.uniform(-1, 1, 6)
        shear_x, shear_y = np.tan(np.radians([shear_x * self.shear, shear_y * self.shear]))
        turn = cv2.getRotationMatrix2D((0, 0), angle * self.degrees, 1 + zoom * self.scale)[:, :2]
        linear = np.array([[1, shear_x], [shear_y, 1]]) @ turn
        offset = (0.5 + np.array(shift) * self.translate) * size - linear @ np.array(sample["img"].shape[1::-1]) / 2
        # Boxes measure from a pixel's corner and OpenCV from its centre.
        matrix = np.column_stack([linear, offset + linear.sum(axis=1) / 2 - 0.5])
        sample["img"] = cv2.warpAffine(sample["img"], matrix, size, borderValue=PAD_COLOUR)
        if _MASK in sample:
            outside = (IGNORE_VALUE,)
            sample[_MASK] = cv2.warpAffine(sample[_MASK], matrix, size, flags=cv2.INTER_NEAREST, borderValue=outside)
            return sample

        corners = sample["gt_bboxes"][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ linear.T + offset
        whole = np.hstack([corners.min(axis=1), corners.max(axis=1)], dtype=np.float32)
        boxes = whole.clip(0, np.array(size * 2, np.float32))
        kept = (boxes[:, 2:] - boxes[:, :2] >= _SMALLEST_BOX_PX).all(axis=1) & (
            area(boxes) >= self.min_visible * area(whole)
        )
        sample["gt_bboxes"], sample["gt_bboxes_labels"] = boxes[kept], sample["gt_bboxes_labels"][kept]
        return sample


@TRANSFORMS.register_module()
class MixUp:
    """Blends in a second sample, made by ``pipeline``, about half and half (Zhang et al., 2018)."""

    def __init__(self, pipeline: Sequence[Any], prob: float = 0.1) -> None:
        self.pipeline, self.prob = Compose(pipeline), prob

    def __call__(self, sample: Sample) -> Sample:
        if _MASK in sample:
            raise UserError("MixUp cannot blend masks. Take it out of the segmentor's augmentation.")
        if not sample["mixing"] or np.random.random() >= self.prob:
            return sample
        other = self.pipeline(_others(sample, 1)[0])
        share = np.random.beta(32, 32)
        return _with_boxes_of(
            sample, [sample, other], cv2.addWeighted(sample["img"], share, other["img"], 1 - share, 0)
        )


@TRANSFORMS.register_module()
@dataclass
class RandomHSV:
    """Turns the hue by up to ``hue`` of the colour circle; scales saturation and value by up to these fractions."""

    hue: float = 0.0
    saturation: float = 0.0
    value: float = 0.0

    def __call__(self, sample: Sample) -> Sample:
        hue, saturation, value = np.random.uniform(-1, 1, 3) * (self.hue, self.saturation, self.value)
        levels = np.arange(256)
        table = np.dstack([(levels + round(hue * 180)) % 180, levels * (1 + saturation), levels * (1 + value)])
        hsv = cv2.LUT(cv2.cvtColor(sample["img"], cv2.COLOR_BGR2HSV), table.round().clip(0, 255).astype(np.uint8))
        sample["img"] = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
        return sample


@TRANSFORMS.register_module()
@dataclass
class RandomFlip:
    """Mirrors left to right and top to bottom, each with its own probability."""

    horizontal: float = 0.5
    vertical: float = 0.0

    def __call__(self, sample: Sample) -> Sample:
        for axis, prob in enumerate((self.horizontal, self.vertical)):
            if np.random.random() < prob:
                sample["img"] = cv2.flip(sample["img"], 1 - axis)
                if _MASK in sample:
                    sample[_MASK] = cv2.flip(sample[_MASK], 1 - axis)
                    continue
                boxes = sample["gt_bboxes"].copy()
                boxes[:, [axis, axis + 2]] = sample["img"].shape[1 - axis] - boxes[:, [axis + 2, axis]]
                sample["gt_bboxes"] = boxes
        return sample
