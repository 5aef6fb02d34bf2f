"""The few numbers that are kept of each frame."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from supermarket.runtime.processing.letterbox import Letterbox

_MEASURED_ROWS = 32


class PictureSignals(NamedTuple):
    """How a frame looks. Each fault of a camera moves one of these.

    ``brightness`` is the mean of the green channel, from 0 to 255. ``contrast`` is its standard deviation divided by
    the brightness, and ``sharpness`` is the strength of fine detail divided by that standard deviation.
    """

    brightness: float
    contrast: float
    sharpness: float


class ModelSignals(NamedTuple):
    """What the model made of a frame.

    ``confidence`` is from 0 to 1. ``mix`` is ``(classes,)``: each class's count of boxes, or its share of the pixels.
    """

    confidence: float
    mix: np.ndarray

    @property
    def objects(self) -> float:
        """The number of boxes. For a segmentor it is 1."""
        return sum(self.mix.tolist())


class Signals(NamedTuple):
    """All that is measured of one frame."""

    picture: PictureSignals
    model: ModelSignals


def sampled_rows(image: np.ndarray) -> np.ndarray:
    """A view of at most 32 evenly spaced rows. Skipping rows keeps their fine detail, and takes no time."""
    return image[:: math.ceil(len(image) / _MEASURED_ROWS)]


def measure_picture(pixels: np.ndarray, letterbox: Letterbox) -> PictureSignals:
    """Measure the photo within ``pixels``, the network's ``(height, width, 3)`` uint8 input that ``letterbox`` made.

    At that size, blur counts only as far as the model sees it.
    """
    left, top = letterbox.offset_xy
    width, height = letterbox.scaled_wh
    photo = pixels[top : top + height, left : left + max(width, 3)]
    green = cv2.extractChannel(sampled_rows(photo), 1)
    mean, deviation = (value.item() for value in cv2.meanStdDev(green))
    # The second derivative's energy, from steps over one pixel and over two. A filter takes longer to set up.
    over_one = cv2.norm(green[:, 1:], green[:, :-1], cv2.NORM_L2SQR)
    over_two = cv2.norm(green[:, 2:], green[:, :-2], cv2.NORM_L2SQR)
    detail = math.sqrt(max(4 * over_one - over_two, 0) / green.size)
    return PictureSignals(brightness=mean, contrast=deviation / max(mean, 1), sharpness=detail / max(deviation, 1))
