"""An audit for people: a page that needs no other file, and a table for a spreadsheet."""

import base64
import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from supermarket.runtime import Detections
from supermarket.runtime.outputs.drawing import draw_boxes, picture_size
from supermarket.runtime.processing.letterbox import resize, scaled_size
from supermarket.runtime.processing.views import MAX_ORDINARY_ASPECT
from supermarket.shelf.gaps import EMPTY, NOT_SEEN, SUSPECTED
from supermarket.support.files import replacing

_PICTURE_SIZE, _THUMBNAIL_SIZE = 1000, 240
# BGR. The page's key has the same colours.
_GAP_COLOURS = {EMPTY: (40, 40, 220), NOT_SEEN: (220, 120, 40), SUSPECTED: (0, 160, 240)}
_CSV_COLUMNS = ("photo", "row", "kind", "product", "facings", "planned", "left_neighbour", "right_neighbour")


def picture_of(image: np.ndarray, found: Detections, photo: Mapping[str, Any]) -> str:
    """The photo with its products, row numbers and gaps, as a JPEG in base64."""
    picture = resize(image, picture_size(image, _PICTURE_SIZE, _PICTURE_SIZE)).copy()
    zoom = max(picture.shape[:2]) / max(photo["size_wh"])
    tinted, outlines = picture.copy(), [(np.array(gap["corners"]) * zoom).astype(np.int32) for gap in photo["gaps"]]
    for gap, outline in zip(photo["gaps"], outlines, strict=True):
        cv2.fillPoly(tinted, [outline], _GAP_COLOURS[gap["status"]])
    picture = cv2.addWeighted(picture, 0.5, tinted, 0.5, 0)
    draw_boxes(picture, found.boxes * zoom, found.class_ids, found.class_names)
    for row in photo["rows"]:
        if row["corners"]:
            right, left = (np.array(row["corners"][2:]) * zoom).astype(int).tolist()
            centre = np.clip(left, 16, np.array(picture.shape[1::-1]) - 16).tolist()
            cv2.line(picture, left, right, (255, 255, 255), 3, cv2.LINE_AA)
            cv2.circle(picture, centre, 15, (0, 0, 0), cv2.FILLED, cv2.LINE_AA)
            start = (centre[0] - 6 * len(str(row["row"])), centre[1] + 6)
            cv2.putText(picture, str(row["row"]), start, cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2, cv2.LINE_AA)
    return _encoded(picture)


def thumbnail_of(image: np.ndarray) -> str:
    """The photo small and unmarked, as a JPEG in base64."""
    return _encoded(resize(image, scaled_size((image.shape[1], image.shape[0]), _THUMBNAIL_SIZE)))


def _encoded(picture: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()).decode()


def write_page(path: Path, audit: Mapping[str, Any], pictures: Mapping[str, str]) -> None:
    """``audit`` is what ``audit.json`` holds, and ``pictures`` has a JPEG in base64 for each photo's ``image``."""
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.stream(audit, pictures=pictures, max_ordinary_aspect=MAX_ORDINARY_ASPECT)
    with replacing(path) as scratch:
        page.dump(str(scratch), "utf-8", "backslashreplace")


def write_table(path: Path, photos: Sequence[Mapping[str, Any]]) -> None:
    # Excel takes a file for UTF-8 only if it starts with the mark.
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, _CSV_COLUMNS, extrasaction="ignore")
        writer.writeheader()
        for photo in photos:
            for line in _lines(photo):
                writer.writerow({key: _as_text(value) for key, value in {"photo": photo["image"], **line}.items()})


def _lines(photo: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if "reason" in photo:
        yield {"kind": f"cannot be judged: {photo['reason']}"}
        return
    for row in photo["rows"]:
        for product, count in row["facings"].items():
            yield {"row": row["row"], "kind": "on shelf", "product": product, "facings": count}
    for gap in photo["gaps"]:
        yield {**gap, "kind": f"gap, {gap['status']}", "facings": gap["width_in_facings"]}
    for finding in photo["planogram"] or ():
        yield {**finding, "facings": finding["found"]}


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
