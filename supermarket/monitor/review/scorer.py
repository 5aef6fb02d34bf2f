"""Scoring the running model on the corrected frames, beside the monitor's loop."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from supermarket.errors import UserError
from supermarket.evaluation.evaluators import ModelScores
from supermarket.monitor.history.database import History, ReviewScore
from supermarket.monitor.models.slot import ModelSlot
from supermarket.monitor.review.folder import ReviewFolder

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_SCANS = 30


class ReviewScorer:
    """Keeps the history's ``review`` score up to date: it scores again whenever the frames or the model change."""

    def __init__(self, review: ReviewFolder, slot: ModelSlot, history: History) -> None:
        self._review = review
        self._slot = slot
        self._history = history
        self._thread = ThreadPoolExecutor(1)
        self._scoring: Future[ModelScores] | None = None
        # What the last scan found.
        self._model_name = ""
        self._corrected: dict[Path, int] = {}
        self._next_scan = 0.0

    def is_busy(self) -> bool:
        """Whether a scoring has started and is not yet in the history."""
        return self._scoring is not None

    def scan_soon(self) -> None:
        """Have the next ``update`` look for changes, however recently one did."""
        self._next_scan = 0

    def update(self, wait: bool = False) -> None:
        """Start a scoring if one is due, and record one that has ended. With ``wait``, let it end first."""
        if self._scoring is None and time.monotonic() >= self._next_scan:
            self._scan()
        if self._scoring is not None and (wait or self._scoring.done()):
            self._record(self._scoring)
            self._scoring = None

    def close(self) -> None:
        """Wait for a scoring that is running, and end its thread."""
        self._thread.shutdown()

    def _scan(self) -> None:
        self._next_scan = time.monotonic() + _SECONDS_BETWEEN_SCANS
        corrected = self._review.corrected()
        if not corrected:
            self._history.set("review", None)
        elif corrected != self._corrected or self._slot.name != self._model_name:
            self._scoring = self._thread.submit(self._review.score, self._slot.model)
        self._corrected = corrected
        self._model_name = self._slot.name

    def _record(self, scoring: Future[ModelScores]) -> None:
        try:
            scores = scoring.result()
        except (UserError, OSError) as error:
            logger.error("The corrected frames cannot be scored: %s", error)
            self._history.set("review", None)
            return
        logger.info("%s is %.3f on %d corrected frames.", scores.metric, scores.score, scores.photos)
        if scores.trained_photos:
            logger.info("%d more are left out, since the model was trained on them.", scores.trained_photos)
        review = ReviewScore(model=self._model_name, metric=scores.metric, score=scores.score, photos=scores.photos)
        self._history.add_event("score", None, **review, per_class=scores.by_class)
        self._history.set("review", review)
