"""Auditing many photos, and writing the audit into a folder."""

import logging
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError, read_image
from supermarket.formats.paths import absolute
from supermarket.loading import load
from supermarket.output import claim
from supermarket.runtime import DetectionPredictor, Predictor, SegmentationPredictor
from supermarket.runtime.predictors.photos import find_photos
from supermarket.shelf.gaps import gap_classes
from supermarket.shelf.photo_quality import fault_of
from supermarket.shelf.pictures import picture_of, thumbnail_of
from supermarket.shelf.planogram import read_planogram
from supermarket.shelf.results import Audit, AuditedPhoto, UnjudgedPhoto
from supermarket.shelf.survey import survey
from supermarket.shelf.table import write_table
from supermarket.support.files import write_json
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
AnyPath = str | os.PathLike[str]
Kind = TypeVar("Kind", bound=Predictor[Any])
JSON, TABLE, PAGE = "audit.json", "audit.csv", "report.html"
# The page holds every picture.
MAX_PHOTOS = 2000


def audit(
    detector: DetectionPredictor | AnyPath,
    photos: AnyPath | Iterable[AnyPath],
    out: AnyPath | None = None,
    segmentor: SegmentationPredictor | AnyPath | None = None,
    planogram: AnyPath | None = None,
) -> Audit:
    """Find the rows, facings and gaps in photos of a shelf, and compare them with a planogram.

    A photo that cannot be read, or shows too little to be judged, is named in the log and in the result.

    Args:
        detector: A predictor from ``supermarket.load``, or the path of a checkpoint or a bundle.
        photos: A photo, a folder, a glob or a ``.txt`` list, or any iterable of photos' and folders' paths.
        out: The folder that gets ``audit.json``, ``audit.csv`` and ``report.html``. With ``None``, nothing is written.
        segmentor: A predictor or a model's path, to confirm gaps and find hands.
        planogram: A CSV file with the columns product, row and facings.
    """
    paths = _photo_paths(photos)
    if not 1 <= len(paths) <= MAX_PHOTOS:
        raise UserError(f"An audit takes 1 to {MAX_PHOTOS} photos, not {len(paths)}. Audit one aisle at a time.")
    auditor = _Auditor(detector, segmentor, Path(planogram).expanduser() if planogram else None)
    if out is None:
        return auditor.audit(paths)
    inputs = [absolute(planogram)] if planogram else []
    with (
        claim(out, "audit", [JSON, TABLE, PAGE], inputs=inputs, photos=map(absolute, paths)) as output,
        output.staged() as scratch,
    ):
        result = auditor.audit(paths)
        _write(scratch, result, paths)
    return result


def _photo_paths(photos: AnyPath | Iterable[AnyPath]) -> list[Path]:
    if isinstance(photos, str | os.PathLike):
        return find_photos([photos])
    paths = []
    for photo in photos if isinstance(photos, Iterable) else [photos]:
        if not isinstance(photo, str | os.PathLike):
            raise UserError("An audit takes the paths of photos, as its report names them. Save them as files first.")
        path = Path(photo).expanduser()
        paths += find_photos([path]) if os.path.isdir(path) else [path]
    return paths


def _predictor(model: Kind | AnyPath, kind: type[Kind], role: str) -> Kind:
    """The predictor that ``model`` is or names. Raises ``UserError`` if it does another task than its ``role``."""
    predictor = load(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(predictor, Predictor) and not isinstance(predictor, kind):
        raise UserError(
            f"The audit's {role} is a model for {predictor.task}. It takes a detector first, and then a segmentor "
            "(--segmentor) if there is one."
        )
    return cast(Kind, predictor)


class _Auditor:
    """The models and the planogram of one audit, opened and checked against each other."""

    def __init__(
        self,
        detector: DetectionPredictor | AnyPath,
        segmentor: SegmentationPredictor | AnyPath | None,
        planogram: Path | None,
    ) -> None:
        self._detector = _predictor(detector, DetectionPredictor, "detector")
        self._segmentor = _predictor(segmentor, SegmentationPredictor, "segmentor") if segmentor else None
        self._planogram = planogram
        self._planned = read_planogram(planogram, self._detector.class_names) if planogram else None
        if self._segmentor:
            gap_classes(self._segmentor.class_names)  # Raises if it has none.

    def audit(self, paths: Sequence[Path]) -> Audit:
        common_folder = os.path.commonpath([absolute(path).parent for path in paths])
        audited, not_judged, unreadable = [], [], []
        for path in track(paths, "Auditing", len(paths)):
            try:
                image = read_image(path)
            except UnreadableImageError as error:
                logger.error("%s", error)
                unreadable.append(path)
                continue
            name = str(absolute(path).relative_to(common_folder))
            if reason := fault_of(image):
                logger.error("%s cannot be judged: %s. Take it again.", path, reason)
                not_judged.append(UnjudgedPhoto(path, name, _size_wh(image), thumbnail_of(image), reason))
            else:
                audited.append(self._audit_photo(path, name, image))
        return Audit(
            written=datetime.now().astimezone().isoformat(" ", "minutes"),
            segmentor=self._segmentor is not None,
            planogram=self._planogram,
            unreadable=unreadable,
            not_judged=not_judged,
            photos=audited,
        )

    def _audit_photo(self, path: Path, name: str, image: np.ndarray) -> AuditedPhoto:
        found = self._detector(image)
        marked = self._segmentor(image) if self._segmentor else None
        surveyed = survey(found, _size_wh(image), marked, self._planned)
        return AuditedPhoto(path, name, _size_wh(image), picture_of(image, found, surveyed), **vars(surveyed))


def _size_wh(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _write(folder: Path, result: Audit, paths: Sequence[Path]) -> None:
    """Write the three files. The table lists judged and unjudged photos together, in the order of ``paths``."""
    write_json(folder / JSON, result.to_dict())
    photos: list[AuditedPhoto | UnjudgedPhoto] = [*result.photos, *result.not_judged]
    position = {path: index for index, path in enumerate(paths)}
    write_table(folder / TABLE, sorted(photos, key=lambda photo: position[photo.image]))
    with (folder / PAGE).open("w", encoding="utf-8", errors="backslashreplace") as page:
        page.writelines(result.html_parts())
