"""The few numbers that are kept of each frame."""

from operator import mul
from typing import NamedTuple

import cv2
import numpy as np

from supermarket.runtime import Detections, Segmentation
from supermarket.runtime.processing.letterbox import Letterbox

# Unfamiliar products show mostly in boxes too weak to be counted.
MIN_SCORE = 0.25
_MEASURED_ROWS = 32


class Signals(NamedTuple):
    """``contrast`` is relative to brightness and ``sharpness`` to contrast, so each fault moves one of them.

    ``mix`` has each class's boxes, or its share of the pixels. A detector's ``confidence`` is the mean of its
    scores from ``MIN_SCORE`` up, each weighted by itself.
    """

    brightness: float
    contrast: float
    sharpness: float
    confidence: float
    mix: np.ndarray


def signals_of(pixels: np.ndarray, letterbox: Letterbox, found: Detections | Segmentation, conf: float) -> Signals:
    """``pixels`` are the network's input, so that blur counts only as far as the model sees it.

    Boxes below ``conf`` count only towards the confidence.
    """
    (left, top), (width, height) = letterbox.offset_xy, letterbox.scaled_wh
    # Rows are skipped and not averaged, which keeps their fine detail and takes no time.
    green = cv2.extractChannel(
        pixels[top : top + height : -(-height // _MEASURED_ROWS), left : left + max(width, 3)], 1
    )
    mean, spread = (value.item() for value in cv2.meanStdDev(green))
    # The second derivative's energy, from steps over one pixel and over two. A filter takes longer to set up.
    near, far = (cv2.norm(green[:, step:], green[:, :-step], cv2.NORM_L2SQR) for step in (1, 2))
    detail = (max(4 * near - far, 0) / green.size) ** 0.5
    mix: np.ndarray
    if isinstance(found, Detections):
        scores = found.scores.tolist()
        confidence = sum(map(mul, scores, scores)) / sum(scores) if scores else MIN_SCORE
        mix = np.bincount(found.class_ids[found.scores >= conf], minlength=len(found.class_names))
    else:
        sample = found.mask[:: -(-len(found.mask) // _MEASURED_ROWS), ::8].ravel()
        confidence, mix = found.confidence or 0.0, np.bincount(sample, minlength=len(found.class_names)) / sample.size
    return Signals(mean, spread / max(mean, 1), detail / max(spread, 1), confidence, mix)
