"""What the objects that ``supermarket.load`` returns have in common."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from typing_extensions import Self

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError
from supermarket.runtime.predictors.photos import Photo, PhotoReference, each_photo, pixels_of
from supermarket.runtime.predictors.result import Prediction
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.processing.letterbox import Letterbox, stack_rgb
from supermarket.runtime.processing.views import Tiling, View, Window, tiles_of
from supermarket.support.parallel import map_in_threads

Item = TypeVar("Item")
Value = TypeVar("Value")
Result = TypeVar("Result", bound=Prediction)
MIN_IMG_SIZE, MAX_IMG_SIZE = 32, 8192
_PIXELS_PER_BATCH = 1_000_000


def check_img_size(img_size: int) -> int:
    """Give back ``img_size``, or raise ``UserError`` unless it is a whole number of pixels within the limits."""
    if not isinstance(img_size, int) or not MIN_IMG_SIZE <= img_size <= MAX_IMG_SIZE:
        raise UserError(f"The image size must be {MIN_IMG_SIZE} to {MAX_IMG_SIZE} pixels, not {img_size!r}.")
    return img_size


@dataclass(frozen=True)
class PreparedPhoto:
    """A photo of ``size_wh`` that is ready for the network: ``pixels`` has a BGR input for each of its ``views``.

    ``source`` is the photo as it was given. Automatic tiles are cut from it later, and a file is read again then, so
    that waiting photos take little memory. ``reference`` is what the photo's result keeps of it.
    """

    source: Photo
    reference: PhotoReference
    size_wh: tuple[int, int]
    views: list[View]
    pixels: Iterable[np.ndarray]


class ThreadedNetwork(NamedTuple):
    """A ``network`` that uses one thread for each call, and the number of ``threads`` that may call it at once.

    A photo for each core is faster than all cores on each photo, as no core waits for another.
    """

    threads: int
    network: Callable[..., Any]


@dataclass(kw_only=True)
class Predictor(ABC, Generic[Result]):
    """Runs a model on photos: call it with one, or ``map`` it over many. A task implements ``infer`` and ``merge``.

    Attributes:
        network: What ``infer`` calls. Its arguments and outputs are the task's own.
        class_names: The model's classes, in the order of their ids.
        img_size: The pixels to which a photo's longer side is scaled.
        stride: An input's width and height are padded to multiples of this.
        runs_on: The back end, precision and device, in words.
        threaded: The same network for several photos side by side, where that is faster.
        input_wh: The size of a network that takes only one.
        batch_size: The most images in a batch, for a network that has such a limit.
        tta: Whether each photo is also seen mirrored, and at all ``scales``.
        tile: A photo is cut into overlapping windows of so many of its pixels, each seen at ``img_size``. With
            ``None`` that is done where a photo needs it, and with 0 never.
        trained_on: The data that the model learnt from.
        origin: What the model's file says of the run that made it.
    """

    # The name of the task, as ``supermarket.tasks.TASKS`` lists it.
    task: ClassVar[str]
    # The folders that ``predict`` fills from ``Prediction.files_for``: always, and only when it is asked to.
    result_folders: ClassVar[tuple[str, ...]] = ()
    optional_folders: ClassVar[tuple[str, ...]] = ()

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
        if self.tile not in (None, 0) and (not isinstance(self.tile, int) or self.tile < MIN_IMG_SIZE):
            raise UserError(f"A tile must be at least {MIN_IMG_SIZE} pixels, or 0 for none, not {self.tile!r}.")

    def __call__(self, image: Photo) -> Result:
        """The result for one photo: a path, encoded bytes, a PIL image or a ``(height, width, 3)`` uint8 BGR array."""
        return self.result_of(image)

    def result_of(self, image: Photo) -> Result:
        """The result for one photo, as a call gives it, but with no warning logged."""
        (result,) = self.run([self.prepare(image)])
        return result

    def map(self, images: Photo | Iterable[Photo]) -> Iterator[Result]:
        """The results for many photos, in order and faster than one call each.

        ``images`` is any iterable of photos, or a folder, a glob or a ``.txt`` list, which is searched as ``predict``
        does. Each result's ``path`` names its file. A photo that cannot be read raises ``UnreadableImageError``.
        """
        return (_result_or_raise(attempt) for attempt in self.attempts(images))

    def attempts(self, images: Photo | Iterable[Photo], copy: bool = True) -> Iterator[Result | UnreadableImageError]:
        """As ``map``, but a photo that cannot be read gives its error in place of a result, and the others go on.

        Photos are read ahead on other threads, so a generator's arrays are copied. ``copy=False`` saves that for a
        generator that never changes an array that it has given.
        """
        return self._attempts(each_photo(images, copy))

    def _attempts(self, images: Iterable[Photo]) -> Iterator[Result | UnreadableImageError]:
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

    def with_settings(self, **settings: Any) -> Self:
        """A copy with the settings that are not ``None``. Raises ``UserError`` for one that the model cannot take."""
        given = {name: value for name, value in settings.items() if value is not None}
        foreign = sorted(given.keys() - {"img_size", "tta", "tile"})
        if foreign:
            raise UserError(f"{foreign[0]} is a detector's setting, and this model is not a detector.")
        changed = replace(self, **given)
        if self.input_wh and (changed.img_size != self.img_size or changed.scales != (1,)):
            width, height = self.input_wh
            raise UserError(
                f"This bundle takes only {width}x{height} inputs, so no other image size and no test-time scales. "
                "Deploy with shape=dynamic for those."
            )
        return changed

    @property
    def scales(self) -> tuple[float, ...]:
        """The multiples of ``img_size`` at which each photo is seen."""
        return (1,)

    @abstractmethod
    def infer(self, pixels: np.ndarray) -> Iterable[Any]:
        """The network's output for each image of a ``(batch, height, width, 3)`` uint8 RGB array."""

    @abstractmethod
    def merge(self, size_wh: tuple[int, int], outputs: Iterator[tuple[View, Any]]) -> Result:
        """The result for a photo of ``size_wh``, from each of its views with what ``infer`` gave for it. Take all."""

    def tile_if_needed(self, photo: PreparedPhoto, tiling: Tiling, outputs: list[tuple[View, Any]]) -> Result:
        """The result for a photo that tiles could show more of, given its ``outputs`` as a whole.

        By default those outputs stand. A task that gains from tiles cuts them here, in one of ``tiling``'s ways.
        """
        return self.merge(photo.size_wh, iter(outputs))

    def summary(self, frames: int, objects: int) -> str:
        """The start of ``predict``'s closing message, for so many photos or frames and the objects found in them."""
        return f"Predicted {frames} photos or frames"

    def prepare(self, image: Photo) -> PreparedPhoto:
        """Read a photo, and letterbox each of its views. Safe to call from several threads."""
        decoded = pixels_of(image)
        size_wh = (decoded.shape[1], decoded.shape[0])
        views = self._views(tiles_of(size_wh, self.tile) if self.tile else [(0, 0, *size_wh)])
        pixels: Iterable[np.ndarray] = (view.pixels(decoded) for view in views)
        # Tiles are cut only as they are needed, so that they never all lie in memory.
        if not self.tile or len(views) == 1:
            pixels = list(pixels)
        return PreparedPhoto(image, PhotoReference(image, decoded), size_wh, views, pixels)

    def outputs_of(self, image: np.ndarray, windows: Sequence[Window]) -> Iterator[tuple[View, Any]]:
        """Run the network on ``windows`` of a BGR photo, and give each view with its output."""
        views = self._views(windows)
        return zip(views, self._infer_all(view.pixels(image) for view in views), strict=True)

    def _views(self, windows: Sequence[Window]) -> list[View]:
        mirrorings = (False, True) if self.tta else (False,)
        return [
            View((x0, y0, x1, y1), self._letterbox((x1 - x0, y1 - y0), round(self.img_size * scale)), mirrored)
            for scale in self.scales
            for x0, y0, x1, y1 in windows
            for mirrored in mirrorings
        ]

    def _letterbox(self, size_wh: tuple[int, int], img_size: int) -> Letterbox:
        if self.input_wh:
            return Letterbox.fit_into(size_wh, img_size, self.input_wh)
        return Letterbox.fit(size_wh, img_size, self.stride)

    def run(self, photos: Iterable[PreparedPhoto]) -> Iterator[Result]:
        """The result for each prepared photo in turn. Photos of one shape share batches."""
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
            own_outputs = chain([first], islice(outputs, len(photo.views) - 1))
            yield photo, zip(photo.views, own_outputs, strict=True)

    def _infer_all(self, images: Iterable[np.ndarray]) -> Iterator[Any]:
        return chain.from_iterable(self.infer(stack_rgb(batch)) for batch in _batches(images, self.batch_size))

    def finish(self, photo: PreparedPhoto, outputs: Iterator[tuple[View, Any]]) -> Result:
        """A photo's result from its views' outputs, and from automatic tiles if it needs them."""
        if tiling := self.automatic_tiling(photo):
            result = self.tile_if_needed(photo, tiling, list(outputs))
        else:
            result = self.merge(photo.size_wh, outputs)
        return result.with_photo(photo.reference)

    def automatic_tiling(self, photo: PreparedPhoto) -> Tiling | None:
        """The ways to cut a photo, if tiles are left to the predictor and could show more of it."""
        width, height = self.input_wh or (self.img_size, self.img_size)
        tiling = Tiling(photo.size_wh, (min(width, self.img_size), min(height, self.img_size)))
        return tiling if self.tile is None and tiling.has_more_to_show else None


def _attempt(work: Callable[[Item], Value], image: Item) -> Value | UnreadableImageError:
    try:
        return work(image)
    except UnreadableImageError as error:
        return error


def _result_or_raise(attempt: Value | UnreadableImageError) -> Value:
    if isinstance(attempt, UnreadableImageError):
        raise attempt
    return attempt


def _batches(images: Iterable[np.ndarray], max_size: int | None) -> Iterator[list[np.ndarray]]:
    """Group neighbouring images of one shape into batches, so that none gets extra padding."""
    batch: list[np.ndarray] = []
    for image in images:
        if batch and image.shape != batch[0].shape:
            yield batch
            batch = []
        batch.append(image)
        if max_size is None:
            is_full = len(batch) * image.shape[0] * image.shape[1] > _PIXELS_PER_BATCH
        else:
            is_full = len(batch) == max_size
        if is_full:
            yield batch
            batch = []
    if batch:
        yield batch
