"""A picture of a training batch."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from supermarket.runtime.outputs.drawing import draw_boxes, mask_colours, tinted
from supermarket.runtime.processing.letterbox import scaled_size

_PHOTOS, _TILE = 9, 512


def batch_picture(batch: dict[str, Any], class_names: Sequence[str]) -> np.ndarray:
    images, targets = batch["inputs"][:_PHOTOS].cpu().numpy(), batch["data_samples"].cpu().numpy()
    columns = math.ceil(math.sqrt(len(images)))
    width, height = scaled_size((images.shape[2], images.shape[1]), _TILE)
    picture = np.zeros((math.ceil(len(images) / columns) * height, columns * width, 3), np.uint8)
    for index, image in enumerate(images):
        drawn = cv2.cvtColor(cv2.resize(image, (width, height)), cv2.COLOR_RGB2BGR)
        if targets.ndim == 3:
            drawn = tinted(drawn, targets[index], dict(enumerate(mask_colours(class_names))))
        else:
            own = targets[targets[:, 0] == index]
            draw_boxes(drawn, own[:, 2:] * width / image.shape[1], own[:, 1].astype(int), class_names)
        row, column = divmod(index, columns)
        picture[row * height : (row + 1) * height, column * width : (column + 1) * width] = drawn
    return picture
