"""Fitting a photo to the network's input and taking boxes back. Training, validation and prediction share it."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from supermarket.errors import UserError

PAD_VALUE = 114
PAD_COLOUR = (PAD_VALUE,) * 3


def scaled_size(size_wh: tuple[int, int], img_size: int) -> tuple[int, int]:
    """The size of a photo whose longer side is scaled to ``img_size``."""
    scale = img_size / max(size_wh)
    return max(1, round(size_wh[0] * scale)), max(1, round(size_wh[1] * scale))


def resize(image: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    # Bilinear sampling skips pixels beyond a factor of two, which turns print on packs into noise.
    # Halving first averages them all, several times as fast as INTER_AREA.
    while image.shape[1] >= 2 * size_wh[0] and image.shape[0] >= 2 * size_wh[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[1::-1] == size_wh else cv2.resize(image, size_wh)


def resize_mask(mask: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    # Plain INTER_NEAREST shifts a mask by half a pixel against its photo.
    return cv2.resize(mask, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)


@dataclass(frozen=True)
class Letterbox:
    """A photo scaled to ``scaled_wh`` and centred on the smallest canvas that the network's stride divides."""

    original_wh: tuple[int, int]
    scaled_wh: tuple[int, int]
    padded_wh: tuple[int, int]

    @classmethod
    def fit(cls, size_wh: tuple[int, int], img_size: int, stride: int) -> "Letterbox":
        width, height = scaled_size(size_wh, img_size)
        return cls(size_wh, (width, height), (width + -width % stride, height + -height % stride))

    @classmethod
    def fit_into(cls, size_wh: tuple[int, int], img_size: int, input_wh: tuple[int, int]) -> "Letterbox":
        """For a network whose input has a fixed size."""
        longest = min(img_size, *(room * max(size_wh) // side for room, side in zip(input_wh, size_wh, strict=True)))
        return cls(size_wh, scaled_size(size_wh, longest), input_wh)

    @property
    def offset_xy(self) -> tuple[int, int]:
        return (self.padded_wh[0] - self.scaled_wh[0]) // 2, (self.padded_wh[1] - self.scaled_wh[1]) // 2

    def apply(self, image: np.ndarray) -> np.ndarray:
        left, top = self.offset_xy
        right, bottom = self.padded_wh[0] - self.scaled_wh[0] - left, self.padded_wh[1] - self.scaled_wh[1] - top
        scaled = resize(image, self.scaled_wh)
        return cv2.copyMakeBorder(scaled, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PAD_COLOUR)

    def without_padding(self, padded: np.ndarray) -> np.ndarray:
        """The part of an array of ``padded_wh`` that shows the photo."""
        (left, top), (width, height) = self.offset_xy, self.scaled_wh
        return padded[top : top + height, left : left + width]

    def boxes_to_original(self, boxes_xyxy: np.ndarray) -> np.ndarray:
        scale = np.divide(self.original_wh * 2, self.scaled_wh * 2)
        return ((boxes_xyxy - self.offset_xy * 2) * scale).clip(0, self.original_wh * 2).astype(np.float32)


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
