"""Predicting many photos into an output folder."""

import json
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.images import UnreadableImageError, read_image, write_image
from supermarket.parallel import map_in_threads
from supermarket.progress import track
from supermarket.runtime.detections import Detections
from supermarket.runtime.drawing import annotated
from supermarket.runtime.predictor import DetectionPredictor, Prepared

logger = logging.getLogger(__name__)
PICTURE_FOLDER = "pictures"
PREDICTIONS_FILE = "predictions.jsonl"


@dataclass
class Outcome:
    photos: int = 0
    boxes: int = 0
    unreadable: list[Path] = field(default_factory=list)


def _picture_paths(photos: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """A picture for each photo, under its path from their common folder, so that no two share a name."""
    common = Path(os.path.commonpath([photo.parent for photo in photos]))
    paths, taken = {}, set()
    for photo in photos:
        if photo.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{photo} lies in {folder}, where pictures are written. Choose another --out.")
        picture = folder / photo.relative_to(common).with_suffix(".jpg")
        while str(picture).casefold() in taken:
            picture = picture.with_stem(f"{picture.stem}_{photo.suffix[1:]}")
        taken.add(str(picture).casefold())
        paths[photo] = picture
    return paths


def predict_photos(predictor: DetectionPredictor, photos: Sequence[Path], out: Path, pictures: bool) -> Outcome:
    """Write ``predictions.jsonl`` and the pictures. An unreadable photo is named and passed over."""
    picture_paths = _picture_paths(photos, out / PICTURE_FOLDER) if pictures else {}
    outcome = Outcome()

    def draw(result: tuple[Path, Detections]) -> tuple[Path, Detections]:
        path, found = result
        picture = annotated(read_image(path), found.boxes, found.class_ids, found.class_names, found.scores)
        write_image(picture_paths[path], picture)
        return result

    results = _detect_readable(predictor, photos, outcome.unreadable)
    out.mkdir(parents=True, exist_ok=True)
    # backslashreplace writes a file name that is not UTF-8 as the JSON escapes that lead back to it.
    with (out / PREDICTIONS_FILE).open("w", encoding="utf-8", errors="backslashreplace") as lines:
        for path, found in map_in_threads(draw, results) if pictures else results:
            line = {"image": str(path), **found.to_dict()}
            if found.capped:
                line["capped"] = True
                cap = predictor.protocol.max_boxes
                logger.warning("%s reached the cap of %d boxes; raise --max-boxes or --conf.", path, cap)
            lines.write(json.dumps(line, ensure_ascii=False) + "\n")
            outcome.photos += 1
            outcome.boxes += len(found)
    return outcome


def _detect_readable(
    predictor: DetectionPredictor, photos: Sequence[Path], unreadable: list[Path]
) -> Iterator[tuple[Path, Detections]]:
    waiting: deque[Path] = deque()

    def prepare(path: Path) -> Prepared | None:
        try:
            return predictor.prepare(path)
        except UnreadableImageError as error:
            logger.error("%s", error)
            return None

    def readable() -> Iterator[Prepared]:
        for path, prepared in zip(
            photos, track(map_in_threads(prepare, photos), "Predicting", len(photos)), strict=True
        ):
            (waiting if prepared else unreadable).append(path)
            if prepared:
                yield prepared

    return ((waiting.popleft(), found) for found in predictor.detect(readable()))
