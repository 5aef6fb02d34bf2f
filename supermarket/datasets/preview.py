"""A picture of a training batch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from supermarket.runtime.outputs.drawing import draw_boxes, mask_colours, tinted
from supermarket.runtime.processing.letterbox import scaled_size

_MAX_PHOTOS = 9
_TILE_PX = 512


def batch_picture(batch: Mapping[str, Any], class_names: Sequence[str]) -> np.ndarray:
    """A BGR grid of a training batch's first nine photos, with their boxes or masks drawn on them.

    ``batch`` is as ``collate_detection`` or ``collate_segmentation`` makes it.
    """
    images = batch["inputs"][:_MAX_PHOTOS].cpu().numpy()
    targets = batch["data_samples"].cpu().numpy()
    has_masks = targets.ndim == 3
    columns = math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    width, height = scaled_size((images.shape[2], images.shape[1]), _TILE_PX)
    picture = np.zeros((rows * height, columns * width, 3), np.uint8)
    for index, image in enumerate(images):
        drawn = cv2.cvtColor(cv2.resize(image, (width, height)), cv2.COLOR_RGB2BGR)
        if has_masks:
            drawn = tinted(drawn, targets[index], dict(enumerate(mask_colours(class_names))))
        else:
            own_targets = targets[targets[:, 0] == index]
            boxes = own_targets[:, 2:] * width / image.shape[1]
            labels = own_targets[:, 1].astype(int)
            draw_boxes(drawn, boxes, labels, class_names)
        row, column = divmod(index, columns)
        picture[row * height : (row + 1) * height, column * width : (column + 1) * width] = drawn
    return picture
