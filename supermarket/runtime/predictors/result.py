"""What the results of all tasks have in common."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image
from typing_extensions import Self

from supermarket.errors import UserError
from supermarket.formats.images.reading import encode_image
from supermarket.runtime.predictors.photos import Photo, PhotoReference, pixels_of

logger = logging.getLogger(__name__)
# The folders that ``predict`` can write for detectors and segmentors.
PICTURES, MASKS, LABELS, CROPS = FOLDERS = ("pictures", "masks", "labels", "crops")


class ResultFile(NamedTuple):
    """A file that ``predict`` writes for a result. Its name is the photo's stem and ``ending``, such as ``.png``.

    With ``class_id``, it lies in a subfolder named after that class. With ``line_key``, the photo's line of
    ``predictions.jsonl`` gives the file's path under that key.
    """

    ending: str
    content: bytes
    class_id: int | None = None
    line_key: str | None = None


class Prediction(ABC):
    """A predictor's result for one photo. It shows as a picture when it is the last value of a notebook's cell.

    A task's result implements ``to_dict`` and ``drawn_on``. It may be any kind of class, a frozen dataclass included.
    """

    _photo: PhotoReference | None = None

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, for its photo's line of ``predictions.jsonl``."""

    @abstractmethod
    def drawn_on(self, image: np.ndarray, with_legend: bool = True) -> np.ndarray:
        """A new BGR picture, of any size, that shows the result on its photo's ``(height, width, 3)`` BGR pixels.

        Without a legend, photos of one size must give pictures of one size, as those are a video's frames.
        """

    @property
    def path(self) -> Path | None:
        """The absolute path of the photo, or ``None`` if it was not given as a file."""
        return self._photo.path if self._photo else None

    def plot(self, photo: Photo | None = None, with_legend: bool = True) -> Image.Image:
        """The result drawn on its photo, as an RGB PIL image that shows in a notebook and has ``save``.

        Raises ``UserError`` if the photo is gone or has changed since it was predicted. Give it as ``photo`` then.
        """
        picture = self.drawn_on(self._pixels_to_draw_on(photo), with_legend)
        return Image.fromarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))

    def _repr_jpeg_(self) -> bytes | None:
        """What Jupyter shows. With ``None``, it shows the result's text."""
        if self._photo is None:
            return None
        try:
            return encode_image(self.drawn_on(self._photo.pixels()), ".jpg")
        except UserError as error:
            logger.warning("%s", error)
            return None

    def _pixels_to_draw_on(self, photo: Photo | None) -> np.ndarray:
        if photo is None:
            if self._photo is None:
                raise UserError("This result does not come from a predictor, so give its photo to plot(photo).")
            return self._photo.pixels()
        pixels = pixels_of(photo)
        if self._photo and pixels.shape[1::-1] != self._photo.size_wh:
            width, height = self._photo.size_wh
            raise UserError(f"The result is of a {width}x{height} photo, not a {pixels.shape[1]}x{len(pixels)} one.")
        return pixels

    def with_photo(self, photo: PhotoReference | None) -> Self:
        """A copy of the result that knows which photo it is from."""
        result = copy.copy(self)
        object.__setattr__(result, "_photo", photo)  # A frozen dataclass refuses plain assignment.
        return result

    @property
    def object_count(self) -> int:
        """How many things were found. ``predict`` adds these up for ``Predictor.summary``."""
        return 0

    @property
    def warning(self) -> str | None:
        """What ``predict`` should warn of, in words that follow the photo's name."""
        return None

    def files_for(self, folder: str, image: Path | np.ndarray) -> Iterable[ResultFile]:
        """The result's files in one of its predictor's ``result_folders`` or ``optional_folders``.

        ``image`` is the photo's path, or its BGR pixels if they are at hand.
        """
        return ()
