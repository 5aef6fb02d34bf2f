"""The bundle that is running, and its replacement while the service goes on."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.errors import UserError
from supermarket.loading import load
from supermarket.monitor.history.database import History
from supermarket.monitor.models.copies import ModelCopies, name_of
from supermarket.monitor.settings import MODELS, Settings
from supermarket.monitor.tasks import WatchedModel, watched_model
from supermarket.runtime.bundles.bundle import MANIFEST, Bundle

logger = logging.getLogger(__name__)
_TRIAL_PICTURE = np.full((480, 640, 3), 114, np.uint8)


def read_bundle(location: Path) -> Bundle:
    """The bundle that the setting ``bundle`` names. Raises ``UserError`` if it is absent, damaged or a checkpoint."""
    if not location.exists():
        raise UserError(f"The bundle {location} does not exist.")
    if location.is_file() and location.name != MANIFEST:
        raise UserError(f"{location} is a file, and the monitor runs bundles. Deploy it first.")
    return Bundle.read(location)


class ModelSlot:
    """Holds the running ``model`` and the ``name`` of its bundle.

    It runs a copy of the watched bundle, so that the last good one outlives a bad delivery and a restart. If the
    watched bundle is bad at the start and there has been no good one, it raises ``UserError``.
    """

    model: WatchedModel[Any]

    def __init__(self, settings: Settings, history: History) -> None:
        self.name = ""
        self._settings = settings
        self._history = history
        self._watched = settings.path(settings.bundle)
        self._copies = ModelCopies(settings.state_folder / MODELS)
        self._files_tried = self._watched_files()
        try:
            self._switch_to(self._watched)
        except (UserError, OSError) as error:
            last_good = history.get("model")
            if last_good is None:
                raise
            self._switch_to(self._copies.find(last_good["name"]))
            self._record_refusal(error)

    def refresh(self) -> bool:
        """Take up a new bundle in the watched folder, and return whether one has taken over.

        One that failed is tried again whenever a file of it changes.
        """
        files = self._watched_files()
        if files == self._files_tried:
            return False
        self._files_tried = files
        earlier_name = self.name
        try:
            self._switch_to(self._watched)
        except (UserError, OSError) as error:
            self._record_refusal(error)
        return self.name != earlier_name

    def _watched_files(self) -> dict[str, tuple[int, int]]:
        """The inode and the time of the last change of each file in the watched folder, by name."""
        try:
            stats = {file.name: file.stat() for file in self._settings.bundle_folder.glob("[!.]*")}
        except OSError:
            return {}
        return {name: (stat.st_ino, stat.st_ctime_ns) for name, stat in stats.items()}

    def _switch_to(self, folder: Path) -> None:
        bundle = read_bundle(folder)
        if name_of(bundle) == self.name:
            return
        copy = self._copies.add(bundle)
        name = name_of(copy)
        try:
            predictor = load(copy.folder, device=self._settings.device, threads=self._settings.threads)
            model = watched_model(predictor, folder)
            if self.name and model.kind != self.model.kind:
                raise UserError(f"{folder} is a {model.kind}, and the running bundle is a {self.model.kind}.")
            model.predictor.result_of(_TRIAL_PICTURE)
            self.model = model
            self.name = name
            self._record_model()
        finally:
            if in_use := self._history.get("model"):
                self._copies.remove_all_but(in_use["name"], self._settings.bundle_folder)

    def _record_model(self) -> None:
        predictor = self.model.predictor
        details = {"name": self.name, "runs_on": predictor.runs_on, **predictor.origin}
        if details != self._history.get("model"):
            self._history.add_event("model", None, **details)
            self._history.set("model", details)
            self._history.commit()
        logger.info("Running bundle %s on %s.", self.name, predictor.runs_on)

    def _record_refusal(self, error: Exception) -> None:
        logger.error("Keeping bundle %s: %s", self.name, error)
        self._history.add_event("model_refused", None, error=str(error))
