"""Auditing many photos into a folder."""

import logging
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.files import write_json
from supermarket.formats.images import UnreadableImageError, read_image
from supermarket.progress import track
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.shelf.gaps import gap_classes
from supermarket.shelf.photo_quality import fault_of
from supermarket.shelf.planogram import read_planogram
from supermarket.shelf.report import picture_of, thumbnail_of, write_page, write_table
from supermarket.shelf.survey import survey

logger = logging.getLogger(__name__)
JSON, TABLE, PAGE = "audit.json", "audit.csv", "report.html"
# The page holds every picture.
MOST_PHOTOS = 2000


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
    if not 1 <= len(photos) <= MOST_PHOTOS:
        raise UserError(f"An audit takes 1 to {MOST_PHOTOS} photos, not {len(photos)}. Audit one aisle at a time.")
    if planogram and planogram.resolve() == (out / TABLE).resolve():
        raise UserError(f"The audit's table would replace the planogram {planogram}. Choose another --out.")
    planned = read_planogram(planogram, detector.class_names) if planogram else None
    if segmentor:
        gap_classes(segmentor.class_names)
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
    result = {
        "written": datetime.now().astimezone().isoformat(" ", "minutes"),
        "segmentor": segmentor is not None,
        "planogram": planogram and str(planogram),
        "unreadable": unreadable,
        "not_judged": [photo for photo in surveys if "reason" in photo],
        "photos": [photo for photo in surveys if "reason" not in photo],
    }
    write_json(out / JSON, result)
    write_table(out / TABLE, surveys)
    write_page(out / PAGE, result, pictures)
    return result
