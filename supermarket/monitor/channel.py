"""One source's frames, from its feed to the history."""

import logging
import time
from pathlib import Path

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError
from supermarket.monitor.drift import CAMERA_FAULTS, DriftWatch, Usual
from supermarket.monitor.endpoint import Endpoint
from supermarket.monitor.feeds import CameraFeed, FolderFeed
from supermarket.monitor.history import History, storable
from supermarket.monitor.model_slot import ModelSlot
from supermarket.monitor.review import ReviewFolder
from supermarket.monitor.settings import Settings
from supermarket.monitor.signals import Signals, signals_of
from supermarket.runtime import Detections

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_SAVES = 30


class Channel:
    def __init__(
        self,
        name: str,
        feed: FolderFeed | CameraFeed,
        settings: Settings,
        slot: ModelSlot,
        history: History,
        review: ReviewFolder,
        endpoint: Endpoint,
    ) -> None:
        self.name, self.feed, self._settings, self._slot = name, feed, settings, slot
        self._history, self._review, self._endpoint = history, review, endpoint
        self._latency, self._errors_in_a_row = endpoint.latency.labels(name), 0
        self._latest: Signals | None = None
        self._known: set[str] = set()
        self._within_hours = True
        self.follow_model()

    def follow_model(self) -> None:
        """What was usual for another model says nothing of this one's confidence and classes."""
        stored = self._history.get(f"usual {self.name}") or {"usual": {"pictures": []}, "model": None, "anomalies": []}
        is_same = stored["model"] == self._slot.name
        anomalies = [kind for kind in stored["anomalies"] if is_same or kind in CAMERA_FAULTS]
        usual = Usual(**stored["usual"]) if is_same else Usual(stored["usual"]["pictures"])
        self._drift = DriftWatch(self._settings.window, usual, anomalies)
        self._model, self._next_save = self._slot.name, time.monotonic() + _SECONDS_BETWEEN_SAVES

    def save(self) -> None:
        state = {"usual": vars(self._drift.usual), "model": self._model, "anomalies": sorted(self._drift.anomalies)}
        self._history.set(f"usual {self.name}", state)
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def drift_anomalies(self) -> list[str]:
        return sorted(self._drift.anomalies)

    def is_silent(self) -> bool:
        return self.feed.is_silent() or self._errors_in_a_row >= self._settings.window

    def publish(self) -> None:
        if time.monotonic() >= self._next_save:
            self.save()
        if self._latest:
            for name, value in {**self._latest._asdict(), "mix": None, "objects": self._latest.mix.sum()}.items():
                if value is not None:
                    self._endpoint.signal.labels(self.name, name).set(value)

    def has_news(self) -> bool:
        """Whether the anomalies have changed since this was last asked."""
        known, self._known = self._known, set(self._drift.anomalies)
        if known != self._known:
            self._next_save = 0
        return known != self._known

    def step(self) -> bool:
        """Whether a frame was waiting."""
        frame = self.feed.take()
        if frame is None:
            return False
        photo = storable(frame.name) if isinstance(frame, Path) else None
        try:
            if self._is_within_hours():
                self._watch(frame, photo)
        except UserError as error:
            if (
                isinstance(self.feed, FolderFeed)
                and isinstance(error, UnreadableImageError)
                and (self.feed.may_be_unfinished() or self.feed.is_photo_gone())
            ):
                return True
            logger.error("%s: %s", self.name, error)
            self._errors_in_a_row += 1
            self._endpoint.errors.labels(self.name).inc()
            self._history.add_error(self.name, self._slot.name, photo, str(error))
        if isinstance(self.feed, FolderFeed):
            self.feed.mark_done()
        return True

    def _is_within_hours(self) -> bool:
        """Whether the latest frame was taken while the store was open, however late it has arrived."""
        if self._settings.hours is None:
            return True
        taken = self.feed.time_of_frame()
        was_within, self._within_hours = self._within_hours, self._settings.is_open(taken.time())
        if was_within and not self._within_hours:
            logger.info("%s: passing over frames taken outside the hours, from %s on.", self.name, f"{taken:%F %R}")
        return self._within_hours

    def _watch(self, frame: Path | np.ndarray, photo: str | None) -> None:
        started, predictor = time.perf_counter(), self._slot.predictor
        prepared = predictor.prepare(frame)
        (found,) = predictor.run([prepared])
        seconds = time.perf_counter() - started
        pixels, letterbox = next(iter(prepared.pixels)), prepared.views[0].letterbox
        self._latest = signals = signals_of(pixels, letterbox, found, self._slot.conf)
        self._errors_in_a_row = 0
        self._latency.observe(seconds)
        self._history.add_frame(self.name, self._slot.name, photo, 1000 * seconds, signals)
        self._drift.add(signals)
        if self._is_for_review(signals):
            found = found.select(found.scores >= self._slot.conf) if isinstance(found, Detections) else found
            try:
                self._endpoint.kept.labels(self.name).inc(self._review.keep(self.name, frame, found))
            except (OSError, UnreadableImageError) as error:  # Someone may be tidying a folder.
                logger.warning("%s: a frame could not be kept for review: %s", self.name, error)

    def _is_for_review(self, signals: Signals) -> bool:
        """Nobody can label what a faulty camera shows."""
        drift = self._drift
        is_wanted = self._review.wants(self.name, bool(drift.suspected) or drift.is_unsure(signals))
        return is_wanted and not drift.is_faulty(signals) and drift.suspected.isdisjoint(CAMERA_FAULTS)
