"""The bundle that is running, and its replacement while the service goes on."""

import contextlib
import logging
import shutil
from pathlib import Path

import numpy as np

from supermarket import load
from supermarket.errors import UserError
from supermarket.files import sha256_of
from supermarket.monitor.history import History
from supermarket.monitor.settings import Settings
from supermarket.monitor.signals import LEAST_SCORE
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.runtime.bundle import MANIFEST, Bundle

logger = logging.getLogger(__name__)
_TRIAL_PICTURE = np.full((480, 640, 3), 114, np.uint8)


class ModelSlot:
    """Runs a copy of the watched bundle, so that the last good one outlives a bad delivery and a restart."""

    predictor: DetectionPredictor | SegmentationPredictor
    # The bundle's own threshold. The predictor's may be lower.
    conf = 0.0

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._history = settings, history
        self._watched, self._copies = settings.path(settings.bundle), settings.path(settings.state) / "models"
        self.name, self._tried = "", self._stamp()
        try:
            self._take(self._watched)
        except (UserError, OSError) as error:
            last_good = history.get("model")
            if last_good is None:
                raise
            self._take(self._copies / last_good["name"])
            self._refuse(error)

    def refresh(self) -> bool:
        """Whether a new bundle has taken over. One that failed is tried again whenever a file of it changes."""
        stamp, before = self._stamp(), self.name
        if stamp != self._tried:
            self._tried = stamp
            try:
                self._take(self._watched)
            except (UserError, OSError) as error:
                self._refuse(error)
        return self.name != before

    def _stamp(self) -> list[tuple[str, int, int]]:
        folder = self._watched.parent if self._watched.name == MANIFEST else self._watched
        with contextlib.suppress(OSError):
            return sorted(
                (file.name, (state := file.stat()).st_ino, state.st_ctime_ns) for file in folder.glob("[!.]*")
            )
        return []

    def _take(self, folder: Path) -> None:
        if not folder.exists():
            raise UserError(f"The bundle {folder} does not exist.")
        if folder.is_file() and folder.name != MANIFEST:
            raise UserError(f"{folder} is a file, and the monitor runs bundles. Deploy it first.")
        bundle = Bundle.read(folder)
        name = sha256_of(bundle.folder / MANIFEST)[:12]
        if name == self.name:
            return
        copy = self._copies / name
        try:
            if bundle.folder != copy:
                bundle.copied_to(copy)
            predictor = load(copy, device=self._settings.device, threads=self._settings.threads)
            predictor.result_of(_TRIAL_PICTURE)
            if self.name and type(predictor) is not type(self.predictor):
                raise UserError(f"{folder} and the running bundle differ: one is a detector and the other a segmentor.")
            if isinstance(predictor, DetectionPredictor):
                self.conf = predictor.protocol.conf
                predictor = predictor.with_settings(conf=min(self.conf, LEAST_SCORE))
            self.predictor, self.name = predictor, name
            model = {"name": name, "runs_on": predictor.runs_on, **predictor.origin}
            if model != self._history.get("model"):
                self._history.add_event("model", None, **model)
                self._history.set("model", model)
                self._history.commit()
            logger.info("Running bundle %s on %s.", name, predictor.runs_on)
        finally:
            in_use = self._history.get("model", {}).get("name")
            for stale in self._copies.glob("*"):
                if stale.name != in_use:
                    shutil.rmtree(stale, ignore_errors=True)

    def _refuse(self, error: Exception) -> None:
        logger.error("Keeping bundle %s: %s", self.name, error)
        self._history.add_event("model_refused", None, error=str(error))
