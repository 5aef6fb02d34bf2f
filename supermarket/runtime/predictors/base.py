"""What the objects that ``supermarket.load`` returns have in common."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError, read_image
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.processing.letterbox import Letterbox, stack_rgb
from supermarket.runtime.processing.views import Tiling, View, Window, tiles_of
from supermarket.support.parallel import map_in_threads

Item = TypeVar("Item")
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
class PreparedPhoto:
    """A photo ready for the network: ``pixels`` gives an input for each of its ``views``.

    Automatic tiles are cut later from ``source``, which is read again then, so that waiting photos take little memory.
    """

    source: Photo
    size_wh: tuple[int, int]
    views: list[View]
    pixels: Iterable[np.ndarray]


class ThreadedNetwork(NamedTuple):
    """A network on one thread, which so many ``threads`` may call at once.

    A photo for each core is faster than all cores on each photo, as no core waits for another.
    """

    threads: int
    network: Callable[..., Any]


@dataclass(kw_only=True)
class Predictor(ABC, Generic[Result]):
    """Call it with a path or a BGR array.

    A photo is cut into overlapping windows of ``tile`` of its pixels, each seen at ``img_size``. With ``None`` that is
    done where a photo needs it, and with 0 never.
    ``input_wh`` is set for a network of one input size, and ``batch_size`` for one that takes only so many images.
    """

    # The name of the task, as ``supermarket.tasks.TASKS`` lists it.
    task: ClassVar[str]

    network: Callable[..., Any]
    class_names: tuple[str, ...]
    img_size: int
    stride: int
    runs_on: str = ""
    threaded: ThreadedNetwork | None = None
    input_wh: tuple[int, int] | None = None
    batch_size: int | None = None
    tta: bool = False
    tile: int | None = None
    trained_on: TrainingData = field(default_factory=TrainingData)
    origin: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_img_size(self.img_size)
        if self.tile not in (None, 0) and (not isinstance(self.tile, int) or self.tile < SMALLEST_IMG_SIZE):
            raise UserError(f"A tile must be at least {SMALLEST_IMG_SIZE} pixels, or 0 for none, not {self.tile!r}.")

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
        if self.threaded and not self.tile:
            alone = replace(self, network=self.threaded.network)
            yield from map_in_threads(partial(_attempt, alone.result_of), images, self.threaded.threads)
            return
        # Not itertools.tee, which keeps dozens of finished photos in memory.
        waiting = deque[PreparedPhoto | UnreadableImageError]()

        def readable() -> Iterator[PreparedPhoto]:
            for photo in map_in_threads(partial(_attempt, self.prepare), images):
                waiting.append(photo)
                if isinstance(photo, PreparedPhoto):
                    yield photo

        for photo, outputs in self._first_passes(readable()):
            while isinstance(earlier := waiting.popleft(), UnreadableImageError):
                yield earlier
            yield _attempt(partial(self.finish, outputs=outputs), photo)
        yield from (error for error in waiting if isinstance(error, UnreadableImageError))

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

    @abstractmethod
    def tile_if_needed(self, photo: PreparedPhoto, tiling: Tiling, outputs: list[tuple[View, Any]]) -> Result:
        """The result of a photo that tiles could show more of, from its ``outputs`` as a whole or else from tiles."""

    def prepare(self, image: Photo) -> PreparedPhoto:
        """Read and letterbox a photo. Safe to call from several threads."""
        decoded = pixels_of(image)
        size_wh = (decoded.shape[1], decoded.shape[0])
        views = self._views(tiles_of(size_wh, self.tile) if self.tile else [(0, 0, *size_wh)])
        # Many views are cut as they are needed, so that they never all lie in memory.
        pixels = (view.pixels(decoded) for view in views)
        return PreparedPhoto(image, size_wh, views, pixels if self.tile and len(views) > 1 else list(pixels))

    def outputs_of(self, image: np.ndarray, windows: Sequence[Window]) -> Iterator[tuple[View, Any]]:
        """Run the network on windows of a BGR photo."""
        views = self._views(windows)
        return zip(views, self._infer_all(view.pixels(image) for view in views), strict=True)

    def _views(self, windows: Sequence[Window]) -> list[View]:
        return [
            View((x0, y0, x1, y1), self._letterbox((x1 - x0, y1 - y0), round(self.img_size * scale)), mirrored)
            for scale in self.scales
            for x0, y0, x1, y1 in windows
            for mirrored in ((False, True) if self.tta else (False,))
        ]

    def _letterbox(self, size_wh: tuple[int, int], img_size: int) -> Letterbox:
        if self.input_wh:
            return Letterbox.fit_into(size_wh, img_size, self.input_wh)
        return Letterbox.fit(size_wh, img_size, self.stride)

    def run(self, photos: Iterable[PreparedPhoto]) -> Iterator[Result]:
        """A result for each photo in turn."""
        for photo, outputs in self._first_passes(photos):
            yield self.finish(photo, outputs)

    def _first_passes(
        self, photos: Iterable[PreparedPhoto]
    ) -> Iterator[tuple[PreparedPhoto, Iterator[tuple[View, Any]]]]:
        """Each photo with its views' outputs, which must be used up before the next. Photos share batches."""
        waiting = deque[PreparedPhoto]()

        def inputs() -> Iterator[np.ndarray]:
            for photo in photos:
                waiting.append(photo)
                yield from photo.pixels

        outputs = self._infer_all(inputs())
        for first in outputs:
            photo = waiting.popleft()
            yield photo, zip(photo.views, chain([first], islice(outputs, len(photo.views) - 1)), strict=True)

    def _infer_all(self, images: Iterable[np.ndarray]) -> Iterator[Any]:
        return chain.from_iterable(self.infer(stack_rgb(batch)) for batch in _batches(images, self.batch_size))

    def finish(self, photo: PreparedPhoto, outputs: Iterator[tuple[View, Any]]) -> Result:
        """A photo's result from its views' outputs, and from automatic tiles if it needs them."""
        if tiling := self.automatic_tiling(photo):
            return self.tile_if_needed(photo, tiling, list(outputs))
        return self.merge(photo.size_wh, outputs)

    def automatic_tiling(self, photo: PreparedPhoto) -> Tiling | None:
        """The ways to cut a photo, if tiles are left to the predictor and could show more of it."""
        width, height = (min(side, self.img_size) for side in self.input_wh or (self.img_size, self.img_size))
        tiling = Tiling(photo.size_wh, (width, height))
        return tiling if self.tile is None and tiling.has_more_to_show else None


def _attempt(work: Callable[[Item], Result], image: Item) -> Result | UnreadableImageError:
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


def pixels_of(image: Photo) -> np.ndarray:
    """A photo's BGR pixels. A file is decoded at its full size, so that it gives just what its array gives."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        return image
    found = f"a {image.dtype} array of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    raise UserError(f"Expected a path or a uint8 BGR array of shape (height, width, 3), not {found}.")
