"""A picture of a training batch."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from supermarket.runtime.drawing import draw_boxes

_PHOTOS, _TILE = 9, 512


def batch_picture(batch: dict[str, Any], class_names: Sequence[str]) -> np.ndarray:
    images, targets = batch["inputs"][:_PHOTOS].cpu().numpy(), batch["data_samples"].cpu().numpy()
    columns = math.ceil(math.sqrt(len(images)))
    picture = np.zeros((math.ceil(len(images) / columns) * _TILE, columns * _TILE, 3), np.uint8)
    for index, image in enumerate(images):
        drawn = cv2.cvtColor(cv2.resize(image, (_TILE, _TILE)), cv2.COLOR_RGB2BGR)
        own = targets[targets[:, 0] == index]
        draw_boxes(drawn, own[:, 2:] * _TILE / (image.shape[1::-1] * 2), own[:, 1].astype(int), class_names)
        row, column = divmod(index, columns)
        picture[row * _TILE : (row + 1) * _TILE, column * _TILE : (column + 1) * _TILE] = drawn
    return picture
