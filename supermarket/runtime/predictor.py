"""The object that ``supermarket.load`` returns."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images import read_header, read_image
from supermarket.runtime.decoding import Candidates, Protocol, select
from supermarket.runtime.detections import Detections
from supermarket.runtime.letterbox import Letterbox, decode_shrink, stack_rgb

logger = logging.getLogger(__name__)
Network = Callable[[np.ndarray, Protocol], list[Candidates]]
"""Takes ``(batch, height, width, 3)`` RGB bytes; decodes each image's rows that could pass the protocol."""

SMALLEST_IMG_SIZE, LARGEST_IMG_SIZE = 32, 8192
_PIXELS_PER_BATCH = 1_000_000


def check_img_size(img_size: int) -> int:
    if not isinstance(img_size, int) or not SMALLEST_IMG_SIZE <= img_size <= LARGEST_IMG_SIZE:
        raise UserError(f"The image size must be {SMALLEST_IMG_SIZE} to {LARGEST_IMG_SIZE} pixels, not {img_size!r}.")
    return img_size


@dataclass(frozen=True)
class Prepared:
    """A letterboxed photo, ready for the network."""

    pixels: np.ndarray
    letterbox: Letterbox


@dataclass
class DetectionPredictor:
    """Finds products in a photo. With ``tta``, a mirrored pass adds its candidates to the plain one's."""

    network: Network
    class_names: tuple[str, ...]
    img_size: int
    stride: int
    protocol: Protocol
    tta: bool = False

    def __post_init__(self) -> None:
        check_img_size(self.img_size)

    def __call__(self, image: str | os.PathLike[str] | np.ndarray) -> Detections:
        (detections,) = self.detect([self.prepare(image)])
        if detections.capped:
            logger.warning("The cap of %d boxes was reached; raise max_boxes or conf.", self.protocol.max_boxes)
        return detections

    def prepare(self, image: str | os.PathLike[str] | np.ndarray) -> Prepared:
        """Read and letterbox a photo. Safe to call from several threads."""
        if isinstance(image, str | os.PathLike):
            size_wh = read_header(Path(image)).upright_wh
            letterbox = Letterbox.fit(size_wh, self.img_size, self.stride)
            return Prepared(letterbox.apply(read_image(Path(image), decode_shrink(size_wh, self.img_size))), letterbox)
        is_array = isinstance(image, np.ndarray)
        if not (is_array and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
            found = f"a {image.dtype} array of shape {image.shape}" if is_array else type(image).__name__
            raise UserError(f"Expected a path or a uint8 BGR array of shape (height, width, 3), not {found}.")
        letterbox = Letterbox.fit((image.shape[1], image.shape[0]), self.img_size, self.stride)
        return Prepared(letterbox.apply(image), letterbox)

    def detect(self, photos: Iterable[Prepared]) -> Iterator[Detections]:
        """Detections for each photo in turn. Neighbours of one shape share a batch, so none gets extra padding."""
        batch: list[Prepared] = []
        for photo in photos:
            height, width = photo.pixels.shape[:2]
            if batch and (
                photo.pixels.shape != batch[0].pixels.shape or len(batch) * height * width > _PIXELS_PER_BATCH
            ):
                yield from self._detect_batch(batch)
                batch = []
            batch.append(photo)
        if batch:
            yield from self._detect_batch(batch)

    def _detect_batch(self, photos: list[Prepared]) -> Iterator[Detections]:
        pixels = stack_rgb([photo.pixels for photo in photos])
        found = self.network(pixels, self.protocol)
        if self.tta:
            mirrored = self.network(np.ascontiguousarray(pixels[:, :, ::-1]), self.protocol)
            found = [_with_mirrored(*pair, pixels.shape[2]) for pair in zip(found, mirrored, strict=True)]
        for photo, candidates in zip(photos, found, strict=True):
            yield select(candidates, photo.letterbox, self.protocol, self.class_names)


def _with_mirrored(plain: Candidates, mirrored: Candidates, width: int) -> Candidates:
    boxes = mirrored.boxes.copy()
    boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    return Candidates(np.vstack([plain.boxes, boxes]), np.vstack([plain.scores, mirrored.scores]))
