"""What the objects that ``supermarket.load`` returns have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images import UnreadableImageError, read_header, read_image
from supermarket.parallel import map_in_threads
from supermarket.runtime.letterbox import Letterbox, decode_shrink, stack_rgb
from supermarket.runtime.training_data import TrainingData
from supermarket.runtime.views import View, tiles_of

Result = TypeVar("Result")
Kind = TypeVar("Kind", bound="Predictor[Any]")
Photo = str | os.PathLike[str] | np.ndarray
SMALLEST_IMG_SIZE, LARGEST_IMG_SIZE = 32, 8192
_PIXELS_PER_BATCH = 1_000_000


def check_img_size(img_size: int) -> int:
    if not isinstance(img_size, int) or not SMALLEST_IMG_SIZE <= img_size <= LARGEST_IMG_SIZE:
        raise UserError(f"The image size must be {SMALLEST_IMG_SIZE} to {LARGEST_IMG_SIZE} pixels, not {img_size!r}.")
    return img_size


@dataclass(frozen=True)
class Prepared:
    """A photo ready for the network: ``pixels`` gives an input for each of its ``views``."""

    size_wh: tuple[int, int]
    views: list[View]
    pixels: Iterable[np.ndarray]


class Lanes(NamedTuple):
    """A network on one thread, which so many ``threads`` may call at once.

    A photo for each core is faster than all cores on each photo, as no core waits for another.
    """

    threads: int
    network: Callable[..., Any]


@dataclass(kw_only=True)
class Predictor(ABC, Generic[Result]):
    """Call it with a path or a BGR array.

    With ``tile``, a photo is cut into overlapping windows of that many of its pixels, each seen at ``img_size``.
    ``input_wh`` is set for a network of one input size, and ``batch_size`` for one that takes only so many images.
    A network that ``rounds_pixels``, as INT8 does, gets any JPEG decoded at the least size that serves.
    """

    network: Callable[..., Any]
    class_names: tuple[str, ...]
    img_size: int
    stride: int
    runs_on: str = ""
    lanes: Lanes | None = None
    input_wh: tuple[int, int] | None = None
    batch_size: int | None = None
    rounds_pixels: bool = False
    tta: bool = False
    tile: int | None = None
    trained_on: TrainingData = field(default_factory=TrainingData)
    origin: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_img_size(self.img_size)
        if self.tile is not None and (not isinstance(self.tile, int) or self.tile < SMALLEST_IMG_SIZE):
            raise UserError(f"A tile must be at least {SMALLEST_IMG_SIZE} pixels, not {self.tile!r}.")

    def __call__(self, image: Photo) -> Result:
        return self.result_of(image)

    def result_of(self, image: Photo) -> Result:
        (result,) = self.run([self.prepare(image)])
        return result

    def map(self, images: Iterable[Photo]) -> Iterator[Result]:
        """Results for many photos, in order and faster than one call each."""
        for result in self.attempts(images):
            if isinstance(result, UnreadableImageError):
                raise result
            yield result

    def attempts(self, images: Iterable[Photo]) -> Iterator[Result | UnreadableImageError]:
        """As ``map``, but a photo that cannot be read gives its error, and the others go on."""
        if self.lanes and not self.tile:
            alone = replace(self, network=self.lanes.network)
            yield from map_in_threads(partial(_attempt, alone.result_of), images, self.lanes.threads)
            return
        ahead, behind = tee(map_in_threads(partial(_attempt, self.prepare), images))
        results = self.run(photo for photo in ahead if isinstance(photo, Prepared))
        for photo in behind:
            yield next(results) if isinstance(photo, Prepared) else photo

    def with_settings(self: "Kind", **settings: Any) -> "Kind":
        """A copy with the settings that are not ``None``."""
        given = {name: value for name, value in settings.items() if value is not None}
        foreign = sorted(given.keys() - {"img_size", "tta", "tile"})
        if foreign:
            raise UserError(f"{foreign[0]} is a detector's setting, and this model is a segmentor.")
        changed = replace(self, **given)
        if self.input_wh and (changed.img_size != self.img_size or changed.scales != (1,)):
            raise UserError(
                "This bundle takes only {}x{} inputs, so no other image size and no test-time scales. "
                "Deploy with shape=dynamic for those.".format(*self.input_wh)
            )
        return changed

    @property
    def scales(self) -> tuple[float, ...]:
        return (1,)

    @abstractmethod
    def infer(self, pixels: np.ndarray) -> Iterable[Any]:
        """The network's output for each image of ``(batch, height, width, 3)`` RGB bytes."""

    @abstractmethod
    def merge(self, size_wh: tuple[int, int], outputs: Iterator[tuple[View, Any]]) -> Result:
        """One photo's result from all of its views' outputs."""

    def prepare(self, image: Photo) -> Prepared:
        """Read and letterbox a photo. Safe to call from several threads."""
        if isinstance(image, str | os.PathLike):
            size_wh = read_header(Path(image)).upright_wh
            views = self._views(size_wh)
            image = read_image(Path(image), self._decode_shrink(size_wh, views))
        else:
            size_wh = _size_of_array(image)
            views = self._views(size_wh)
        # Many views are cut as they are needed, so that they never all lie in memory.
        pixels = (view.pixels(image, size_wh) for view in views)
        return Prepared(size_wh, views, list(pixels) if len(views) == 1 else pixels)

    def decodes_whole(self, photo: Path) -> bool:
        """Whether the photo's pixels give just the result that its path does."""
        size_wh = read_header(photo).upright_wh
        return self._decode_shrink(size_wh, self._views(size_wh)) < 2

    def _decode_shrink(self, size_wh: tuple[int, int], views: list[View]) -> float:
        zoom = max(max(view.letterbox.scaled_wh) / max(view.letterbox.original_wh) for view in views)
        return decode_shrink(size_wh, round(zoom * max(size_wh)), self.rounds_pixels)

    def _views(self, size_wh: tuple[int, int]) -> list[View]:
        return [
            View((x0, y0, x1, y1), self._letterbox((x1 - x0, y1 - y0), round(self.img_size * scale)), mirrored)
            for scale in self.scales
            for x0, y0, x1, y1 in tiles_of(size_wh, self.tile or max(size_wh))
            for mirrored in ((False, True) if self.tta else (False,))
        ]

    def _letterbox(self, size_wh: tuple[int, int], img_size: int) -> Letterbox:
        if self.input_wh:
            return Letterbox.fit_into(size_wh, img_size, self.input_wh)
        return Letterbox.fit(size_wh, img_size, self.stride)

    def run(self, photos: Iterable[Prepared]) -> Iterator[Result]:
        """A result for each photo in turn."""
        ahead, behind = tee(photos)
        batches = _batches(chain.from_iterable(photo.pixels for photo in ahead), self.batch_size)
        outputs = chain.from_iterable(self.infer(stack_rgb(batch)) for batch in batches)
        for photo in behind:
            yield self.merge(photo.size_wh, zip(photo.views, islice(outputs, len(photo.views)), strict=True))


def _attempt(work: Callable[[Photo], Result], image: Photo) -> Result | UnreadableImageError:
    try:
        return work(image)
    except UnreadableImageError as error:
        return error


def _batches(images: Iterable[np.ndarray], most: int | None) -> Iterator[list[np.ndarray]]:
    """Neighbours of one shape share a batch, so none gets extra padding."""
    batch: list[np.ndarray] = []
    for image in images:
        if batch and image.shape != batch[0].shape:
            yield batch
            batch = []
        batch.append(image)
        if len(batch) == most or (most is None and len(batch) * image[..., 0].size > _PIXELS_PER_BATCH):
            yield batch
            batch = []
    if batch:
        yield batch


def _size_of_array(image: object) -> tuple[int, int]:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        return image.shape[1], image.shape[0]
    found = f"a {image.dtype} array of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    raise UserError(f"Expected a path or a uint8 BGR array of shape (height, width, 3), not {found}.")
