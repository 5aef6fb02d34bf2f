"""One source's frames, from its feed to the history."""

import logging
import time
from pathlib import Path

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError
from supermarket.monitor.drift import CAMERA_FAULTS, Baseline, DriftWatch
from supermarket.monitor.endpoint import Endpoint
from supermarket.monitor.feeds import Feed
from supermarket.monitor.history.database import History, storable
from supermarket.monitor.models.slot import ModelSlot
from supermarket.monitor.review.folder import ReviewFolder
from supermarket.monitor.settings import Settings
from supermarket.monitor.signals import Signals, measure_picture

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_SAVES = 30


def baseline_key(source: str) -> str:
    """The name under which the history's ``state`` table holds what is usual for a source."""
    return f"usual {source}"


class Channel:
    """Runs the model on the frames of the source ``name``, records them, watches them for drift and keeps some."""

    def __init__(
        self,
        name: str,
        feed: Feed,
        settings: Settings,
        slot: ModelSlot,
        history: History,
        review: ReviewFolder,
        endpoint: Endpoint,
    ) -> None:
        self.name = name
        self._feed = feed
        self._settings = settings
        self._slot = slot
        self._history = history
        self._review = review
        self._endpoint = endpoint
        self._latency = endpoint.latency.labels(name)
        self._errors_in_a_row = 0
        self._latest: Signals | None = None
        self._known_anomalies: set[str] = set()
        self._within_hours = True
        self.follow_model()

    def follow_model(self) -> None:
        """Start watching for drift with the slot's model, from what the history says is usual for this source.

        What was usual for another model says nothing of this one's confidence and classes, so only the pictures'
        part is then kept.
        """
        stored = self._history.get(baseline_key(self.name))
        if not stored:
            baseline = Baseline()
            anomalies = []
        elif stored["model"] == self._slot.name:
            baseline = Baseline(**stored["usual"])
            anomalies = stored["anomalies"]
        else:
            baseline = Baseline(pictures=stored["usual"]["pictures"])
            anomalies = [kind for kind in stored["anomalies"] if kind in CAMERA_FAULTS]
        self._drift = DriftWatch(self._settings.window, baseline, anomalies)
        self._model_name = self._slot.name
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def save(self) -> None:
        """Put what is usual, and the anomalies that are going on, into the history."""
        state = {"usual": vars(self._drift.baseline), "model": self._model_name, "anomalies": self.drift_anomalies()}
        self._history.set(baseline_key(self.name), state)
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def drift_anomalies(self) -> list[str]:
        """The kinds of camera fault and model drift that are going on, in alphabetical order."""
        return sorted(self._drift.anomalies)

    def is_silent(self) -> bool:
        """Whether the source gives no frames, or a whole window of them has failed."""
        return self._feed.is_silent() or self._errors_in_a_row >= self._settings.window

    def publish(self) -> None:
        """Show the latest frame's signals in the metrics, and ``save`` if that is due."""
        if time.monotonic() >= self._next_save:
            self.save()
        if self._latest:
            picture, model = self._latest
            values = {**picture._asdict(), "confidence": model.confidence, "objects": model.objects}
            for name, value in values.items():
                self._endpoint.signal.labels(self.name, name).set(value)

    def has_news(self) -> bool:
        """Whether the anomalies have changed since this was last asked."""
        if self._known_anomalies == self._drift.anomalies:
            return False
        self._known_anomalies = set(self._drift.anomalies)
        self._next_save = 0
        return True

    def step(self) -> bool:
        """Deal with the next frame, and return whether one was waiting."""
        frame = self._feed.take()
        if frame is None:
            return False
        photo = storable(frame.name) if isinstance(frame, Path) else None
        try:
            if self._is_within_hours():
                self._watch(frame, photo)
        except UserError as error:
            if isinstance(error, UnreadableImageError) and self._feed.may_be_readable_later():
                return True
            logger.error("%s: %s", self.name, error)
            self._errors_in_a_row += 1
            self._endpoint.errors.labels(self.name).inc()
            self._history.add_error(self.name, self._slot.name, photo, str(error))
        self._feed.mark_done()
        return True

    def _is_within_hours(self) -> bool:
        """Whether the latest frame was taken while the store was open, however late it has arrived."""
        if self._settings.hours is None:
            return True
        taken = self._feed.time_of_frame()
        was_within = self._within_hours
        self._within_hours = self._settings.is_open(taken.time())
        if was_within and not self._within_hours:
            logger.info("%s: passing over frames taken outside the hours, from %s on.", self.name, f"{taken:%F %R}")
        return self._within_hours

    def _watch(self, frame: Path | np.ndarray, photo: str | None) -> None:
        model = self._slot.model
        started = time.perf_counter()
        prepared = model.predictor.prepare(frame)
        (result,) = model.predictor.run([prepared])
        seconds = time.perf_counter() - started

        network_input = next(iter(prepared.pixels))
        signals = Signals(measure_picture(network_input, prepared.views[0].letterbox), model.measure(result))
        self._latest = signals
        self._errors_in_a_row = 0
        self._latency.observe(seconds)
        self._history.add_frame(self.name, self._slot.name, photo, 1000 * seconds, signals)
        self._drift.add(signals)

        if self._is_for_review(signals):
            try:
                if self._review.keep(self.name, frame, model, result):
                    self._endpoint.kept.labels(self.name).inc()
            except (OSError, UnreadableImageError) as error:  # Someone may be tidying a folder.
                logger.warning("%s: a frame could not be kept for review: %s", self.name, error)

    def _is_for_review(self, signals: Signals) -> bool:
        drift = self._drift
        is_doubtful = bool(drift.suspected) or drift.is_unsure(signals)
        if not self._review.wants(self.name, is_doubtful):
            return False
        # Nobody can label what a faulty camera shows.
        return not drift.is_faulty(signals) and drift.suspected.isdisjoint(CAMERA_FAULTS)
