"""From a photo to a class for each pixel."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from typing_extensions import override

from supermarket.formats.images.masks import count_values
from supermarket.formats.images.reading import encode_image
from supermarket.runtime.outputs.drawing import overlaid
from supermarket.runtime.predictors.base import Predictor, PreparedPhoto
from supermarket.runtime.predictors.photos import pixels_of
from supermarket.runtime.predictors.result import MASKS, Prediction, ResultFile
from supermarket.runtime.processing.letterbox import Letterbox, scaled_size
from supermarket.runtime.processing.views import Tiling, View, scaled_window

TTA_SCALES = (0.5, 1, 1.5)
_SAMPLED_SIDE = 32


@dataclass(frozen=True, eq=False)
class Segmentation(Prediction):
    """The class of each pixel of one photo.

    ``mask`` is ``(height, width)`` uint8 at the upright photo's size, and its values index ``class_names``.
    ``confidence`` is the chosen class's mean probability, over a sample of the pixels of each pass.
    """

    mask: np.ndarray
    class_names: tuple[str, ...]
    confidence: float | None = None

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {share:.1%}" for name, share in self.shares().items())
        return f"Segmentation({self.mask.shape[1]}x{self.mask.shape[0]}: {shares})"

    @override
    def drawn_on(self, image: np.ndarray, with_legend: bool = True) -> np.ndarray:
        return overlaid(image, self.mask, self.class_names, with_legend)

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"classes": list(self.class_names)}

    @override
    def files_for(self, folder: str, image: Path | np.ndarray) -> Iterable[ResultFile]:
        return [ResultFile(".png", encode_image(self.mask, ".png"), line_key="mask")]

    def shares(self) -> dict[str, float]:
        """The fraction of the photo that each class covers."""
        return dict(zip(self.class_names, (count_values(self.mask) / self.mask.size).tolist(), strict=False))


def mask_of_logits(logits: np.ndarray, letterbox: Letterbox) -> np.ndarray:
    """A photo's ``(height, width)`` uint8 mask, from ``(classes, rows, columns)`` logits of its letterboxed input.

    The logits may have any stride.
    """
    return _best_class(_on_photo(logits[1:] - logits[0], letterbox), letterbox.original_wh)


def _on_photo(planes: Iterable[np.ndarray], letterbox: Letterbox) -> Iterator[np.ndarray]:
    return (letterbox.without_padding(cv2.resize(plane, letterbox.padded_wh)) for plane in planes)


def _best_class(leads: Iterable[np.ndarray], size_wh: tuple[int, int]) -> np.ndarray:
    """A mask of ``size_wh``, from a plane for each class but the first that says by how much it beats the first.

    The planes are taken one at a time, so that memory does not grow with the classes.
    """
    mask = np.zeros(size_wh[::-1], np.uint8)
    best = np.zeros(size_wh[::-1], np.float32)
    for class_id, lead in enumerate(leads, start=1):
        if lead.max() > 0:
            lead = cv2.resize(lead, size_wh)
            wins = (lead > best).view(np.uint8)
            # As ids rise, this sets the mask where the class wins, and is faster than assigning by index.
            np.maximum(mask, wins * np.uint8(class_id), out=mask)
            np.maximum(best, lead, out=best)
    return mask


@dataclass(kw_only=True)
class SegmentationPredictor(Predictor[Segmentation]):
    """Marks each pixel of a photo. With ``tta``, it averages plain and mirrored passes at ``TTA_SCALES``.

    ``network`` takes a batch of RGB bytes, and gives ``(batch, classes, height, width)`` logits at any stride.
    """

    task = "segmentation"
    result_folders = (MASKS,)

    network: Callable[[np.ndarray], np.ndarray]

    @property
    @override
    def scales(self) -> tuple[float, ...]:
        return TTA_SCALES if self.tta else (1,)

    @override
    def infer(self, pixels: np.ndarray) -> np.ndarray:
        return self.network(pixels)

    @override
    def merge(self, size_wh: tuple[int, int], outputs: Iterator[tuple[View, np.ndarray]]) -> Segmentation:
        first = next(outputs)
        view, logits = first
        is_whole = view.window == (0, 0, *size_wh)
        if is_whole and not self.tta:
            return Segmentation(mask_of_logits(logits, view.letterbox), self.class_names, _confidence(logits))
        # Votes are gathered at the finest scale that the network saw, or the photo's own if that is coarser.
        zoom = min(1, self.img_size * max(self.scales) / max(view.letterbox.original_wh))
        canvas_wh = scaled_size(size_wh, round(max(size_wh) * zoom))
        votes = np.zeros((len(logits), *canvas_wh[::-1]), np.float32)
        confidences = []
        for view, logits in chain([first], outputs):
            confidences.append(_confidence(logits))
            rows, columns = scaled_window(view.window, size_wh, canvas_wh)
            window = votes[:, rows, columns]
            _, height, width = window.shape
            weights = 1 if is_whole else np.outer(_fading_to_the_edges(height), _fading_to_the_edges(width))
            if view.mirrored:
                logits = logits[:, :, ::-1]
            odds = np.exp(logits - logits.max(axis=0))
            for plane, chances in zip(window, _on_photo(odds / odds.sum(axis=0), view.letterbox), strict=True):
                plane += weights * cv2.resize(chances, plane.shape[::-1])
        mask = _best_class((plane - votes[0] for plane in votes[1:]), size_wh)
        return Segmentation(mask, self.class_names, float(np.mean(confidences)))

    def tile_if_needed(
        self, photo: PreparedPhoto, tiling: Tiling, outputs: list[tuple[View, np.ndarray]]
    ) -> Segmentation:
        """The mask from tiles if the photo is a panorama, and else from its ``outputs`` as a whole.

        Only the shape decides, as a mask does not tell whether products were too small.
        """
        if not tiling.is_panorama:
            return self.merge(photo.size_wh, iter(outputs))
        windows = tiling.windows(max(tiling.spanning, tiling.smallest))
        return self.merge(photo.size_wh, self.outputs_of(pixels_of(photo.source), windows))

    @override
    def summary(self, frames: int, objects: int) -> str:
        return f"Marked {frames} photos or frames"


def _confidence(logits: np.ndarray) -> float:
    """The best class's mean probability over a grid of pixels."""
    row_step = math.ceil(logits.shape[1] / _SAMPLED_SIDE)
    column_step = math.ceil(logits.shape[2] / _SAMPLED_SIDE)
    sample = logits[:, ::row_step, ::column_step]
    return float((1 / np.exp(sample - sample.max(axis=0)).sum(axis=0)).mean())


def _fading_to_the_edges(length: int) -> np.ndarray:
    """Weights along a tile that fall towards its edges, so that its neighbours take over there without a seam."""
    steps = np.arange(1, length + 1, dtype=np.float32)
    return np.minimum(steps, steps[::-1]) / length
