"""Telling, without labels, that a source's latest frames are unlike its first."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from supermarket.monitor.signals import Signals

# A camera's faults, of which the first that holds explains the rest; the model's drift; and those found elsewhere.
CAMERA_FAULTS = {
    "dark": "the picture is much darker than it was",
    "blocked": "the picture has lost its contrast, as behind something that covers the lens",
    "frozen": "the picture has stopped changing",
    "blurred": "the picture is much less sharp than it was",
}
MODEL_DRIFTS = {
    "confidence": "the model is less sure than it was",
    "class_mix": "the model sees other classes than it did",
    "few_products": "the model finds far fewer products than it did",
}
SILENT, LOW_SCORE = "silent", "low_score"
ANOMALIES = {
    **CAMERA_FAULTS,
    **MODEL_DRIFTS,
    SILENT: "the source gives no frames that can be used",
    LOW_SCORE: "the model scores below review.least_score on corrected frames",
}
_MIN_USUAL_FRAMES, _MAX_USUAL_FRAMES = 20, 300
_MIN_BRIGHTNESS, _MIN_CONTRAST = 20, 0.04
# A change must be both large and unlikely: a fixed camera's frames are so alike that any change is unlikely.
_MIN_SHARE_OF_USUAL, _MIN_CONFIDENCE_DROP, _MIN_RISE_OF_DOUBT, _MIN_MIX_SHIFT = 0.55, 0.02, 0.25, 0.25
_STANDARD_ERRORS = 4.5
# An anomaly begins, or ends, once so many checks in a row agree.
_CHECKS_PER_WINDOW, _CHECKS_TO_BEGIN, _CHECKS_TO_END = 8, 2, 16


@dataclass
class Usual:
    """An even sample of a source's ``sound_frames``. A new model starts ``results`` afresh; ``pictures`` stay."""

    pictures: list[list[float]] = field(default_factory=list)
    results: list[list[float]] = field(default_factory=list)
    sound_frames: int = 0

    def add(self, signals: Signals) -> bool:
        """Whether the frame was sampled. Ever fewer are, so a slow drift does not become usual."""
        self.sound_frames += 1
        is_full = len(self.results) >= _MAX_USUAL_FRAMES
        # Steps of the golden ratio spread as evenly as chance would, and repeat from run to run.
        place = int(self.sound_frames * (self.sound_frames * 0.6180339887 % 1)) if is_full else len(self.results)
        if place >= _MAX_USUAL_FRAMES:
            return False
        self.pictures[place : place + 1] = [list(signals[:3])]
        self.results[place : place + 1] = [[signals.confidence, *signals.mix.tolist()]]
        return True


class DriftWatch:
    """Judges the model on ``window`` frames, and the camera on the later half of them.

    A frame joins ``usual`` only after its window has passed as sound.
    """

    def __init__(self, window: int, usual: Usual, anomalies: Sequence[str] = ()) -> None:
        self.usual, self.anomalies, self.suspected = usual, set(anomalies), set(anomalies)
        self._window, self._step = window, window // _CHECKS_PER_WINDOW
        self._latest: deque[Signals] = deque(maxlen=window)
        self._unjudged = self._unsummarised = 0
        self._streaks = dict.fromkeys([*CAMERA_FAULTS, *MODEL_DRIFTS], 0)
        self._summarise()

    def add(self, signals: Signals) -> None:
        self._latest.append(signals)
        self._unjudged += 1
        if self._unjudged < self._step or 2 * len(self._latest) < self._window:
            return
        self._unjudged, latest = 0, list(self._latest)
        self.suspected = self._camera_fault(latest[-self._window // 2 :]) or self._model_drifts(latest)
        for kind in self._streaks:
            self._streaks[kind] = (self._streaks[kind] + 1) * ((kind in self.suspected) != (kind in self.anomalies))
            if self._streaks[kind] >= (_CHECKS_TO_END if kind in self.anomalies else _CHECKS_TO_BEGIN):
                self._streaks[kind] = 0
                self.anomalies ^= {kind}
        if not (self.suspected or self.anomalies) and len(latest) == self._window:
            self._unsummarised += sum(self.usual.add(signals) for signals in latest[: self._step])
            if self._unsummarised >= max(1, len(self.usual.results) / 5):
                self._summarise()

    def is_faulty(self, signals: Signals) -> bool:
        """Whether this one picture is too dark, flat or blurred."""
        return any(value < limit for value, limit in zip(signals[:3], self._limits, strict=True))

    def is_unsure(self, signals: Signals) -> bool:
        """Whether the model is unusually unsure of this one frame."""
        return signals.confidence < (self._results.doubtful_below if self._results else 0.5)

    def _summarise(self) -> None:
        self._unsummarised, self._limits = 0, [_MIN_BRIGHTNESS, _MIN_CONTRAST, 0]
        if len(self.usual.pictures) >= _MIN_USUAL_FRAMES:
            relative = _MIN_SHARE_OF_USUAL * np.median(self.usual.pictures, axis=0)
            self._limits = np.maximum(self._limits, relative).tolist()
        results = np.array(self.usual.results)
        self._results = _Results(results, self._window) if len(results) >= _MIN_USUAL_FRAMES else None

    def _camera_fault(self, latest: Sequence[Signals]) -> set[str]:
        pictures = [signals[:3] for signals in latest]
        columns = zip(*pictures, strict=True)
        dark, blocked, blurred = (median(values) < limit for values, limit in zip(columns, self._limits, strict=True))
        # A live sensor's noise changes these in every frame.
        frozen = sum(earlier == later for earlier, later in pairwise(pictures)) >= 0.9 * (len(pictures) - 1)
        faults = [kind for kind, holds in zip(CAMERA_FAULTS, (dark, blocked, frozen, blurred), strict=True) if holds]
        return set(faults[:1])

    def _model_drifts(self, latest: Sequence[Signals]) -> set[str]:
        # Faulty pictures at a fault's start or end would pass for the model's drift.
        if self._results is None or len(latest) < self._window or sum(map(self.is_faulty, latest)) > self._step:
            return set()
        holds = self._results.compared_with(
            fmean(signals.confidence for signals in latest), np.array([signals.mix for signals in latest]).sum(axis=0)
        )
        return {kind for kind, drifted in zip(MODEL_DRIFTS, holds, strict=True) if drifted}


class _Results:
    """What a window of usual frames looks like, and how far chance moves it."""

    def __init__(self, results: np.ndarray, window: int) -> None:
        confidences, mixes = results[:, 0], results[:, 1:]
        # The usual mean is a sample too, and few frames can understate the spread.
        chance = (1 / window + 1 / len(results)) ** 0.5 * (1 + 8 / len(results))
        confidence, spread = float(confidences.mean()), float(confidences.std())
        large = max(_MIN_CONFIDENCE_DROP, _MIN_RISE_OF_DOUBT * (1 - confidence))
        self.least_confidence = confidence - max(large, _STANDARD_ERRORS * chance * spread)
        self.doubtful_below = confidence - max(large, 2 * spread)
        counts = mixes.sum(axis=1)
        unlikely_count = counts.mean() - _STANDARD_ERRORS * chance * counts.std()
        self.least_count = window * min(_MIN_SHARE_OF_USUAL * counts.mean(), unlikely_count)
        self.shares = mixes.sum(axis=0) / max(counts.sum(), 1e-9)
        errors = chance * (mixes - counts[:, None] * self.shares).std(axis=0) / max(counts.mean(), 1e-9)
        # The mean and the spread of a sum of half-normal deviations, halved as the distance is.
        self.mix_shift = max(
            _MIN_MIX_SHIFT, 0.4 * errors.sum() + _STANDARD_ERRORS * 0.3 * float(np.linalg.norm(errors))
        )

    def compared_with(self, confidence: float, mix: np.ndarray) -> tuple[bool, bool, bool]:
        count = mix.sum()
        # The total variation distance: the share of the products that would have to change class.
        shifted = count > 0 and np.abs(mix / count - self.shares).sum() / 2 > self.mix_shift
        return confidence < self.least_confidence, bool(shifted), bool(count < self.least_count)
