"""The folder of doubtful frames that people correct."""

import logging
import shutil
import time
from pathlib import Path

import cv2
import numpy as np

from supermarket.evaluation.comparing import ModelScores, standing_of
from supermarket.formats.dataset import ALL, Dataset
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import read_image
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME, Shape, extent
from supermarket.formats.writers.labelimg import write_for_labelimg
from supermarket.formats.writers.labelme import write_for_labelme
from supermarket.monitor.review_files import ReviewFiles, new_frame_name
from supermarket.monitor.settings import ReviewSettings
from supermarket.runtime import DetectionPredictor, Detections, Segmentation, SegmentationPredictor
from supermarket.support.files import replacing

logger = logging.getLogger(__name__)
# Someone may have a newer frame open.
_MIN_SECONDS_KEPT = 86_400
_SMALLEST_OUTLINE, _OUTLINE_TOLERANCE_PX = 1e-4, 1.0


class ReviewFolder:
    def __init__(self, folder: Path, settings: ReviewSettings) -> None:
        self.folder, self._settings = folder, settings
        self._files = ReviewFiles(folder)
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
        photo, encoded = self.folder / new_frame_name(source), cv2.imencode(".jpg", image)[1].tobytes()
        for_labelimg = isinstance(found, Detections) and self._settings.tool == "labelImg"
        write_labels = write_for_labelimg if for_labelimg else write_for_labelme
        shapes = _boxes(found) if isinstance(found, Detections) else _outlines(found)
        # Labels go first and leave last: a photo without them could be trained on as an empty shelf.
        write_labels(photo, encoded, (image.shape[1], image.shape[0]), shapes)
        with replacing(photo) as scratch:
            scratch.write_bytes(encoded)
        return True

    def corrected(self) -> list[tuple[Path, int]]:
        """The files that people have saved, in any format and subfolder, each with the time."""
        others = self._files.listing().others
        return sorted((file, changed) for file, changed in others.items() if not file.name.startswith("."))

    def score(self, predictor: DetectionPredictor | SegmentationPredictor) -> ModelScores:
        """The model's standing on the corrected frames that it was not trained on."""
        findings = Findings(collect=True)
        try:
            return standing_of(predictor, Dataset(self.folder, findings), ALL)
        finally:
            for error in findings.errors:
                logger.warning("Left out of the review score: %s", error)

    def _make_room(self) -> bool:
        """The oldest untouched frames go. People's work never does."""
        self.folder.mkdir(parents=True, exist_ok=True)
        excess = sum(file.lstat().st_size for file in self.folder.iterdir()) - self._settings.most_mb * 1e6
        if excess >= 0:
            for frame_files in self._files.untouched_frames(_MIN_SECONDS_KEPT):
                for file in frame_files:
                    excess -= file.stat().st_size
                    file.unlink()
                if excess < 0:
                    break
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
