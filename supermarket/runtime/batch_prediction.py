"""Predicting many photos into an output folder."""

import json
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.formats.images import UnreadableImageError, read_image, write_image
from supermarket.formats.masks import is_predicted_mask, write_predicted_mask
from supermarket.parallel import map_in_threads
from supermarket.progress import track
from supermarket.runtime.detections import Detections
from supermarket.runtime.drawing import annotated, overlaid
from supermarket.runtime.predictor import Predictor, Prepared
from supermarket.runtime.segmentation import Segmentation, SegmentationPredictor

logger = logging.getLogger(__name__)
PICTURE_FOLDER, MASK_FOLDER = "pictures", "masks"
PREDICTIONS_FILE = "predictions.jsonl"


@dataclass
class Outcome:
    photos: int = 0
    boxes: int = 0
    unreadable: list[Path] = field(default_factory=list)


def _output_paths(photos: Sequence[Path], folder: Path, suffix: str) -> dict[Path, Path]:
    """A file for each photo, under its path from their common folder, so that no two share a name."""
    common = Path(os.path.commonpath([photo.parent for photo in photos]))
    paths, taken = {}, set()
    for photo in photos:
        if photo.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{photo} lies in {folder}, where {folder.name} are written. Choose another --out.")
        path = folder / photo.relative_to(common).with_suffix(suffix)
        while str(path).casefold() in taken:
            path = path.with_stem(f"{path.stem}_{photo.suffix[1:]}")
        taken.add(str(path).casefold())
        paths[photo] = path
    return paths


def predict_photos(predictor: Predictor[Any], photos: Sequence[Path], out: Path, pictures: bool) -> Outcome:
    """Write ``predictions.jsonl``, any masks and the pictures. An unreadable photo is named and passed over."""
    picture_paths = _output_paths(photos, out / PICTURE_FOLDER, ".jpg") if pictures else {}
    mask_paths = (
        _output_paths(photos, out / MASK_FOLDER, ".png") if isinstance(predictor, SegmentationPredictor) else {}
    )
    for mask in mask_paths.values():
        if mask.exists() and not is_predicted_mask(mask):
            raise UserError(f"{mask} is not a predicted mask, and would be overwritten. Choose another --out.")
    outcome = Outcome()

    def write(result: tuple[Path, Detections | Segmentation]) -> dict[str, Any]:
        path, found = result
        if isinstance(found, Segmentation):
            write_predicted_mask(mask_paths[path], found.mask)
            if pictures:
                write_image(picture_paths[path], overlaid(read_image(path), found.mask, found.class_names))
            return {"image": str(path), "mask": str(mask_paths[path]), "classes": list(found.class_names)}
        if pictures:
            picture = annotated(read_image(path), found.boxes, found.class_ids, found.class_names, found.scores)
            write_image(picture_paths[path], picture)
        if found.capped:
            logger.warning("%s reached the cap of %d boxes; raise --max-boxes or --conf.", path, len(found))
        return {"image": str(path), **found.to_dict(), **({"capped": True} if found.capped else {})}

    results = _predict_readable(predictor, photos, outcome.unreadable)
    out.mkdir(parents=True, exist_ok=True)
    # backslashreplace writes a file name that is not UTF-8 as the JSON escapes that lead back to it.
    with (out / PREDICTIONS_FILE).open("w", encoding="utf-8", errors="backslashreplace") as lines:
        for line in map_in_threads(write, results):
            lines.write(json.dumps(line, ensure_ascii=False) + "\n")
            outcome.photos += 1
            outcome.boxes += len(line.get("boxes", ()))
    return outcome


def _predict_readable(
    predictor: Predictor[Any], photos: Sequence[Path], unreadable: list[Path]
) -> Iterator[tuple[Path, Any]]:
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

    return ((waiting.popleft(), found) for found in predictor.run(readable()))
