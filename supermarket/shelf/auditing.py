"""Auditing many photos into a folder."""

import logging
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError, read_image
from supermarket.output import claim
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.shelf.gaps import gap_classes
from supermarket.shelf.photo_quality import fault_of
from supermarket.shelf.planogram import Facings, read_planogram
from supermarket.shelf.report import picture_of, thumbnail_of, write_page, write_table
from supermarket.shelf.survey import survey
from supermarket.support.files import write_json
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
JSON, TABLE, PAGE = "audit.json", "audit.csv", "report.html"
# The page holds every picture.
MAX_PHOTOS = 2000


def audit(
    detector: DetectionPredictor,
    photos: Sequence[Path],
    out: Path,
    segmentor: SegmentationPredictor | None = None,
    planogram: Path | None = None,
) -> dict[str, Any]:
    """Write the three files, and return what ``audit.json`` holds.

    A photo that cannot be read, or shows too little to be judged, is named and passed over.
    """
    if not 1 <= len(photos) <= MAX_PHOTOS:
        raise UserError(f"An audit takes 1 to {MAX_PHOTOS} photos, not {len(photos)}. Audit one aisle at a time.")
    planned = read_planogram(planogram, detector.class_names) if planogram else None
    if segmentor:
        gap_classes(segmentor.class_names)
    inputs = [planogram] if planogram else []
    with claim(out, "audit", [JSON, TABLE, PAGE], inputs=inputs, photos=photos) as output, output.staged() as scratch:
        surveys, pictures, unreadable = _survey_all(detector, photos, segmentor, planned)
        result = {
            "written": datetime.now().astimezone().isoformat(" ", "minutes"),
            "segmentor": segmentor is not None,
            "planogram": planogram and str(planogram),
            "unreadable": unreadable,
            "not_judged": [photo for photo in surveys if "reason" in photo],
            "photos": [photo for photo in surveys if "reason" not in photo],
        }
        write_json(scratch / JSON, result)
        write_table(scratch / TABLE, surveys)
        write_page(scratch / PAGE, result, pictures)
    return result


def _survey_all(
    detector: DetectionPredictor,
    photos: Sequence[Path],
    segmentor: SegmentationPredictor | None,
    planned: Facings | None,
) -> tuple[list[dict[str, Any]], dict[str, str], list[str]]:
    """Each photo's entry of ``audit.json``, its picture by its path, and the paths that could not be read."""
    surveys: list[dict[str, Any]] = []
    pictures, unreadable = {}, []
    shared = os.path.commonpath([photo.parent for photo in photos])
    for path in track(photos, "Auditing", len(photos)):
        try:
            image = read_image(path)
        except UnreadableImageError as error:
            logger.error("%s", error)
            unreadable.append(str(path))
            continue
        size_wh = (image.shape[1], image.shape[0])
        photo = {"image": str(path), "name": str(path.relative_to(shared)), "size_wh": size_wh}
        if reason := fault_of(image):
            logger.error("%s cannot be judged: %s. Take it again.", path, reason)
            surveys.append(photo | {"reason": reason})
            pictures[str(path)] = thumbnail_of(image)
            continue
        found = detector(image)
        surveys.append(photo | survey(found, size_wh, segmentor(image) if segmentor else None, planned))
        pictures[str(path)] = picture_of(image, found, surveys[-1])
    return surveys, pictures, unreadable
