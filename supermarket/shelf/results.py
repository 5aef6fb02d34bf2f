"""What ``audit`` returns, and how it shows as a page or in a notebook."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from PIL import Image

from supermarket.runtime.processing.views import MAX_ORDINARY_ASPECT
from supermarket.shelf.json_record import JsonRecord
from supermarket.shelf.survey import Survey

# A notebook's file holds every picture that it shows.
_MAX_INLINE_PHOTOS = 10


@dataclass(frozen=True)
class ShelfPhoto(JsonRecord):
    """A photo of an audit. It shows as its picture when it is the last value of a notebook's cell.

    ``image`` is its path, ``name`` that path below the photos' common folder, and ``size_wh`` its upright size in
    pixels. ``jpeg`` is the picture that the report shows of it.
    """

    image: Path
    name: str
    size_wh: tuple[int, int]
    jpeg: bytes = field(repr=False)

    def plot(self) -> Image.Image:
        """The report's picture of the photo, as an RGB PIL image that shows in a notebook and has ``save``."""
        return Image.open(io.BytesIO(self.jpeg)).convert("RGB")

    def _repr_jpeg_(self) -> bytes:
        return self.jpeg


@dataclass(frozen=True)
class AuditedPhoto(Survey, ShelfPhoto):
    """A photo with what it shows. Its picture marks the products, the row numbers and the gaps."""


@dataclass(frozen=True)
class UnjudgedPhoto(ShelfPhoto):
    """A photo that shows too little to be judged, with the ``reason``, such as ``it is too dark``."""

    reason: str


@dataclass(frozen=True)
class Audit(JsonRecord):
    """The audit of some photos. ``to_dict()`` gives what ``audit.json`` holds, and a notebook shows the report.

    Attributes:
        written: The local date and time, to the minute.
        segmentor: Whether a segmentor confirmed the gaps.
        planogram: The planogram's file, if there was one.
        unreadable: The photos that could not be read.
        not_judged: The photos that show too little.
        photos: All the others, in the order given.
    """

    written: str
    segmentor: bool
    planogram: Path | None
    unreadable: list[Path]
    not_judged: list[UnjudgedPhoto]
    photos: list[AuditedPhoto]

    def html_parts(self, inline: bool = False) -> Iterator[str]:
        """The text of ``report.html``, piece by piece. ``inline`` gives a part of a page, with the first pictures."""
        source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
        return jinja2.Template(source, autoescape=True).generate(
            vars(self),
            inline=inline,
            shown=self.photos[:_MAX_INLINE_PHOTOS] if inline else self.photos,
            base64=lambda jpeg: base64.b64encode(jpeg).decode(),
            max_ordinary_aspect=MAX_ORDINARY_ASPECT,
        )

    def _repr_html_(self) -> str:
        return "".join(self.html_parts(inline=True))
