"""The folder of doubtful frames that people correct."""

import logging
import math
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.evaluation.comparing import model_scores
from supermarket.evaluation.evaluators import ModelScores
from supermarket.formats.dataset import ALL, Dataset
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import encode_image, read_image
from supermarket.formats.writers.labelimg import write_for_labelimg
from supermarket.formats.writers.labelme import write_for_labelme
from supermarket.monitor.review.files import ReviewFiles, new_frame_name
from supermarket.monitor.settings import ReviewSettings
from supermarket.monitor.tasks import WatchedModel
from supermarket.runtime.predictors.base import Result
from supermarket.support.files import replacing

logger = logging.getLogger(__name__)
# Someone may have a newer frame open.
_MIN_SECONDS_KEPT = 86_400
_MIN_FREE_DISK_BYTES = 200e6


class ReviewFolder:
    """Keeps frames with the model's pre-labels in ``folder``, and scores the model on those that were corrected."""

    def __init__(self, folder: Path, settings: ReviewSettings) -> None:
        self.folder = folder
        self._settings = settings
        self._files = ReviewFiles(folder)
        self._last_kept: dict[str, float] = {}

    def wants(self, source: str, is_doubtful: bool) -> bool:
        """Whether it is time to keep another frame of ``source``.

        Now and then one is kept that is not doubtful, since a model can be sure and wrong.
        """
        min_seconds = self._settings.every_seconds if is_doubtful else 3600 * self._settings.spot_check_hours
        return time.monotonic() - self._last_kept.get(source, -math.inf) >= min_seconds

    def keep(self, source: str, frame: Path | np.ndarray, model: WatchedModel[Result], result: Result) -> bool:
        """Store ``frame``, a photo's path or BGR pixels, with the model's ``result`` as its pre-labels.

        Returns ``False`` if there is no room, because the folder is full of what must stay or the disk is full.
        """
        self._last_kept[source] = time.monotonic()
        if not self._make_room():
            return False
        # Written anew, it is upright for every tool, and without the place and owner that a phone records.
        image = read_image(frame) if isinstance(frame, Path) else frame
        encoded = encode_image(image, ".jpg")
        photo = self.folder / new_frame_name(source)
        height, width = image.shape[:2]
        for_labelimg = self._settings.tool == "labelImg" and not model.draws_outlines
        write_labels = write_for_labelimg if for_labelimg else write_for_labelme
        # Labels go first and leave last: a photo without them could be trained on as an empty shelf.
        write_labels(photo, encoded, (width, height), model.prelabels(result))
        with replacing(photo) as scratch:
            scratch.write_bytes(encoded)
        return True

    def corrected(self) -> dict[Path, int]:
        """The files that people have saved, in any format and subfolder, each with its time in nanoseconds."""
        others = self._files.listing().others
        return {file: changed for file, changed in others.items() if not file.name.startswith(".")}

    def score(self, model: WatchedModel[Any]) -> ModelScores:
        """The model's scores on the corrected frames that it was not trained on. Raises ``UserError`` without any."""
        findings = Findings(collect=True)
        try:
            return model_scores(model.predictor, Dataset(self.folder, findings), ALL)
        finally:
            for error in findings.errors:
                logger.warning("Left out of the review score: %s", error)

    def _make_room(self) -> bool:
        """Delete the oldest untouched frames until the folder is under its limit. Returns whether there is room."""
        self.folder.mkdir(parents=True, exist_ok=True)
        used_bytes = sum(file.lstat().st_size for file in self.folder.iterdir())
        max_bytes = self._settings.most_mb * 1e6
        if used_bytes >= max_bytes:
            for frame_files in self._files.untouched_frames(_MIN_SECONDS_KEPT):
                for file in frame_files:
                    used_bytes -= file.stat().st_size
                    file.unlink()
                if used_bytes < max_bytes:
                    break
        return used_bytes < max_bytes and shutil.disk_usage(self.folder).free > _MIN_FREE_DISK_BYTES
