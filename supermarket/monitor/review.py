"""The folder of doubtful frames that people correct."""

import logging
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.evaluation.comparing import Standing, standing_of
from supermarket.formats.dataset import ALL, Dataset
from supermarket.formats.findings import Findings
from supermarket.formats.images import is_image_name, read_image, write_image
from supermarket.formats.prelabels import write_for_labelimg, write_for_labelme
from supermarket.formats.readers.labelme import read_labelme_file
from supermarket.formats.readers.voc import read_voc_sheet
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME, Shape, extent
from supermarket.monitor.settings import ReviewSettings
from supermarket.runtime import DetectionPredictor, Detections, Segmentation, SegmentationPredictor

logger = logging.getLogger(__name__)
# Someone may have a newer frame open.
_LEAST_SECONDS_KEPT = 86_400
_SMALLEST_OUTLINE, _OUTLINE_TOLERANCE_PX = 1e-4, 1.0


class ReviewFolder:
    def __init__(self, folder: Path, settings: ReviewSettings) -> None:
        self.folder, self._settings = folder, settings
        self._unreviewed: dict[Path, tuple[int, bool]] = {}
        self._last_kept: dict[str, float] = {}

    def wants(self, source: str, is_doubtful: bool) -> bool:
        """Now and then a frame is kept that looks fine, since a model can be sure and wrong."""
        wait = self._settings.every_seconds if is_doubtful else 3600 * self._settings.spot_check_hours
        return time.monotonic() - self._last_kept.get(source, -np.inf) >= wait

    def keep(self, source: str, frame: Path | np.ndarray, found: Detections | Segmentation) -> bool:
        """Store the frame with the model's labels, unless the folder is full of what must stay."""
        self._last_kept[source] = time.monotonic()
        if not self._make_room():
            return False
        # Written anew, it is upright for every tool, and without the place and owner that a phone records.
        image = read_image(frame) if isinstance(frame, Path) else frame
        # A service's locale may allow no other file names.
        name = re.sub(r"\W+", "_", source, flags=re.ASCII).strip("_")[:40] or "frame"
        photo = self.folder / f"{name}_{time.strftime('%Y%m%d_%H%M%S')}_{time.time_ns() % 10**9:09d}.jpg"
        for_labelimg = isinstance(found, Detections) and self._settings.tool == "labelImg"
        shapes = _boxes(found) if isinstance(found, Detections) else _outlines(found)
        # Labels go first and leave last: a photo without them would be trained on as an empty shelf.
        (write_for_labelimg if for_labelimg else write_for_labelme)(photo, (image.shape[1], image.shape[0]), shapes)
        write_image(scratch := photo.with_name(f".{photo.name}"), image)
        scratch.replace(photo)
        return True

    def corrected(self) -> list[tuple[str, int]]:
        """The label files that someone has saved, each with the time."""
        states = {file: self._state_of(file) for file in self._label_files()}
        self._unreviewed = states
        return sorted((file.name, modified) for file, (modified, unreviewed) in states.items() if not unreviewed)

    def score(self, predictor: DetectionPredictor | SegmentationPredictor) -> Standing:
        return standing_of(predictor, Dataset(self.folder, Findings(collect=True)), ALL)

    def _label_files(self) -> list[Path]:
        return [
            file
            for file in self.folder.glob("[!.]*")
            if file.suffix in (".xml", ".json", ".txt") and file.stem != "classes"
        ]

    def _state_of(self, file: Path) -> tuple[int, bool]:
        modified = 0
        with suppress(UserError, OSError):
            modified = file.stat().st_mtime_ns
            if self._unreviewed.get(file, (None,))[0] == modified:
                return self._unreviewed[file]
            if file.suffix == ".xml" and (sheet := read_voc_sheet(file, Findings())):
                return modified, sheet.unreviewed
            if file.suffix == ".json" and (labelme := read_labelme_file(file, Findings())):
                return modified, labelme.sheet.unreviewed
        return modified, False

    def _make_room(self) -> bool:
        """The oldest untouched frames go. People's work never does."""
        self.folder.mkdir(parents=True, exist_ok=True)
        files = list(self.folder.iterdir())
        excess = sum(file.stat().st_size for file in files) - self._settings.most_mb * 1e6
        if excess >= 0:
            worked_on = {Path(name).stem for name, _ in self.corrected()}
            photos = {file.stem: file for file in files if is_image_name(file.name)}
            for file, (modified, _) in sorted(self._unreviewed.items(), key=lambda entry: entry[1]):
                if excess >= 0 and file.stem not in worked_on and time.time() - modified / 1e9 > _LEAST_SECONDS_KEPT:
                    for stale in filter(None, (photos.get(file.stem), file)):
                        excess -= stale.stat().st_size
                        stale.unlink()
        return excess < 0 and shutil.disk_usage(self.folder).free > 200e6


def _boxes(found: Detections) -> list[Shape]:
    return [Shape(name, tuple(box)) for name, box in zip(found.labels, found.boxes.round().tolist(), strict=True)]


def _outlines(found: Segmentation) -> list[Shape]:
    """Larger ones first, so that what lies within a hole is drawn over it."""
    shapes = []
    for value, name in enumerate(found.class_names):
        contours, hierarchy = cv2.findContours(
            (found.mask == value).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
        )
        for index, contour in enumerate(contours):
            size = cv2.contourArea(contour)
            points = cv2.approxPolyDP(contour, _OUTLINE_TOLERANCE_PX, closed=True).reshape(-1, 2).astype(float)
            if hierarchy[0, index, 3] < 0 and size >= _SMALLEST_OUTLINE * found.mask.size and len(points) > 2:
                shapes.append(
                    (size, Shape(BACKGROUND_NAME if name == BACKGROUND else name, extent([points]), (points,)))
                )
    return [shape for _, shape in sorted(shapes, key=lambda entry: -entry[0])]
