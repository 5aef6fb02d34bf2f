"""Fitting a photo to the network's input and taking boxes back. Training, validation and prediction share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from supermarket.errors import UserError

PAD_VALUE = 114
PAD_COLOUR = (PAD_VALUE,) * 3


def scaled_size(size_wh: tuple[int, int], img_size: int) -> tuple[int, int]:
    """The width and height of a photo of ``size_wh`` once its longer side is scaled to ``img_size``."""
    scale = img_size / max(size_wh)
    return max(1, round(size_wh[0] * scale)), max(1, round(size_wh[1] * scale))


def resize(image: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """An image scaled to ``size_wh`` without aliasing. If it has that size already, it is given back, not copied."""
    # Bilinear sampling skips pixels beyond a factor of two, which turns print on packs into noise.
    # Halving first averages them all, several times as fast as INTER_AREA.
    while image.shape[1] >= 2 * size_wh[0] and image.shape[0] >= 2 * size_wh[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[1::-1] == size_wh else cv2.resize(image, size_wh)


def resize_mask(mask: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """A ``(height, width)`` mask of class ids scaled to ``size_wh``, with no ids blended."""
    # Plain INTER_NEAREST shifts a mask by half a pixel against its photo.
    return cv2.resize(mask, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)


@dataclass(frozen=True)
class Letterbox:
    """How a photo of ``original_wh`` becomes an input: scaled to ``scaled_wh``, and centred in ``padded_wh``."""

    original_wh: tuple[int, int]
    scaled_wh: tuple[int, int]
    padded_wh: tuple[int, int]

    @classmethod
    def fit(cls, size_wh: tuple[int, int], img_size: int, stride: int) -> "Letterbox":
        """Scale the longer side to ``img_size``, and pad both sides to the next multiples of ``stride``."""
        width, height = scaled_size(size_wh, img_size)
        padded_wh = (math.ceil(width / stride) * stride, math.ceil(height / stride) * stride)
        return cls(size_wh, (width, height), padded_wh)

    @classmethod
    def fit_into(cls, size_wh: tuple[int, int], img_size: int, input_wh: tuple[int, int]) -> "Letterbox":
        """Scale the longer side to at most ``img_size``, and pad to a network's fixed ``input_wh``."""
        # The photo's longer side, when it just fills the input's width or its height.
        by_width = input_wh[0] * max(size_wh) // size_wh[0]
        by_height = input_wh[1] * max(size_wh) // size_wh[1]
        return cls(size_wh, scaled_size(size_wh, min(img_size, by_width, by_height)), input_wh)

    @property
    def offset_xy(self) -> tuple[int, int]:
        """The pixels of padding to the left of the photo and above it."""
        return (self.padded_wh[0] - self.scaled_wh[0]) // 2, (self.padded_wh[1] - self.scaled_wh[1]) // 2

    def apply(self, image: np.ndarray) -> np.ndarray:
        """A scaled and padded copy of a ``(height, width, 3)`` image."""
        left, top = self.offset_xy
        right = self.padded_wh[0] - self.scaled_wh[0] - left
        bottom = self.padded_wh[1] - self.scaled_wh[1] - top
        scaled = resize(image, self.scaled_wh)
        return cv2.copyMakeBorder(scaled, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PAD_COLOUR)

    def without_padding(self, padded: np.ndarray) -> np.ndarray:
        """The part of an array of ``padded_wh`` that shows the photo."""
        left, top = self.offset_xy
        width, height = self.scaled_wh
        return padded[top : top + height, left : left + width]

    def boxes_to_original(self, boxes_xyxy: np.ndarray) -> np.ndarray:
        """``(n, 4)`` boxes in the input's pixels as float32 boxes in the photo's, clipped to it."""
        left, top = self.offset_xy
        width, height = self.original_wh
        scale_x, scale_y = width / self.scaled_wh[0], height / self.scaled_wh[1]
        boxes = (boxes_xyxy - (left, top, left, top)) * (scale_x, scale_y, scale_x, scale_y)
        return boxes.clip(0, (width, height, width, height)).astype(np.float32)


def stack_rgb(images: Sequence[np.ndarray]) -> np.ndarray:
    """BGR images of one shape as the ``(batch, height, width, 3)`` RGB bytes that a network takes."""
    batch = np.empty((len(images), *images[0].shape[:2], 3), np.uint8)
    for image, slot in zip(images, batch, strict=True):
        # OpenCV leaves a destination that does not fit unwritten, and raises nothing.
        if image.shape != slot.shape or image.dtype != slot.dtype:
            raise UserError(
                f"The images of a batch must all be uint8 of shape {slot.shape}, and one is {image.dtype} of shape "
                f"{image.shape}. A pipeline must bring its photos to one size."
            )
        cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=slot)
    return batch
