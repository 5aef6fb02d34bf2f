"""The bundle that is running, and its replacement while the service goes on."""

import contextlib
import logging
from pathlib import Path

import numpy as np

from supermarket import load
from supermarket.errors import UserError
from supermarket.monitor.history import History
from supermarket.monitor.model_copies import ModelCopies, name_of
from supermarket.monitor.settings import MODELS, Settings
from supermarket.monitor.signals import MIN_SCORE
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.runtime.bundles.bundle import MANIFEST, Bundle

logger = logging.getLogger(__name__)
_TRIAL_PICTURE = np.full((480, 640, 3), 114, np.uint8)


def read_bundle(location: Path) -> Bundle:
    """The checked bundle that the setting ``bundle`` names."""
    if not location.exists():
        raise UserError(f"The bundle {location} does not exist.")
    if location.is_file() and location.name != MANIFEST:
        raise UserError(f"{location} is a file, and the monitor runs bundles. Deploy it first.")
    return Bundle.read(location)


class ModelSlot:
    """Runs a copy of the watched bundle, so that the last good one outlives a bad delivery and a restart."""

    predictor: DetectionPredictor | SegmentationPredictor
    # The bundle's own threshold. The predictor's may be lower.
    conf = 0.0

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._history = settings, history
        self._watched = settings.path(settings.bundle)
        self._copies = ModelCopies(settings.path(settings.state) / MODELS)
        self.name, self._tried = "", self._stamp()
        try:
            self._take(self._watched)
        except (UserError, OSError) as error:
            last_good = history.get("model")
            if last_good is None:
                raise
            self._take(self._copies.find(last_good["name"]))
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
        with contextlib.suppress(OSError):
            files = self._settings.bundle_folder.glob("[!.]*")
            return sorted((file.name, (state := file.stat()).st_ino, state.st_ctime_ns) for file in files)
        return []

    def _take(self, folder: Path) -> None:
        bundle = read_bundle(folder)
        if name_of(bundle) == self.name:
            return
        copy = self._copies.add(bundle)
        name = name_of(copy)
        try:
            predictor = load(copy.folder, device=self._settings.device, threads=self._settings.threads)
            predictor.result_of(_TRIAL_PICTURE)
            if self.name and type(predictor) is not type(self.predictor):
                raise UserError(f"{folder} and the running bundle differ: one is a detector and the other a segmentor.")
            if isinstance(predictor, DetectionPredictor):
                self.conf = predictor.box_filter.conf
                predictor = predictor.with_settings(conf=min(self.conf, MIN_SCORE))
            self.predictor, self.name = predictor, name
            model = {"name": name, "runs_on": predictor.runs_on, **predictor.origin}
            if model != self._history.get("model"):
                self._history.add_event("model", None, **model)
                self._history.set("model", model)
                self._history.commit()
            logger.info("Running bundle %s on %s.", name, predictor.runs_on)
        finally:
            if in_use := self._history.get("model"):
                self._copies.remove_all_but(in_use["name"], self._settings.bundle_folder)

    def _refuse(self, error: Exception) -> None:
        logger.error("Keeping bundle %s: %s", self.name, error)
        self._history.add_event("model_refused", None, error=str(error))
