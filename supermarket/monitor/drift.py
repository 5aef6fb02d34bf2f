"""Telling, without labels, that a source's latest frames are unlike its usual ones."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from supermarket.monitor.signals import PictureSignals, Signals

# Each kind of anomaly, with what it means.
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
# The service finds these two itself.
SILENT = "silent"
LOW_SCORE = "low_score"
ANOMALIES = {
    **CAMERA_FAULTS,
    **MODEL_DRIFTS,
    SILENT: "the source gives no frames that can be used",
    LOW_SCORE: "the model scores below review.least_score on corrected frames",
}

_MIN_BASELINE_FRAMES = 20
_MAX_BASELINE_FRAMES = 300
_GOLDEN_RATIO_STEP = 0.6180339887
# These limits need no baseline.
_MIN_PICTURE = PictureSignals(brightness=20, contrast=0.04, sharpness=0)
_MIN_FROZEN_SHARE = 0.9
_UNSURE_WITHOUT_BASELINE = 0.5
# A change must be large...
_MIN_SHARE_OF_USUAL = 0.55
_MIN_CONFIDENCE_DROP = 0.02
_MIN_RISE_OF_DOUBT = 0.25
_MIN_MIX_SHIFT = 0.25
# ...as well as unlikely, since a fixed camera's frames are so alike that any change is unlikely.
_STANDARD_ERRORS = 4.5
_CHECKS_PER_WINDOW = 8
# An anomaly begins, or ends, once so many checks in a row agree.
_CHECKS_TO_BEGIN = 2
_CHECKS_TO_END = 16


@dataclass
class Baseline:
    """What is usual for a source: an even sample of the frames that were sound, of which there were ``sound_frames``.

    A row of ``pictures`` is brightness, contrast and sharpness. A row of ``results`` is the confidence and then the
    mix of classes. The history stores these fields by name.
    """

    pictures: list[list[float]] = field(default_factory=list)
    results: list[list[float]] = field(default_factory=list)
    sound_frames: int = 0

    def add(self, signals: Signals) -> bool:
        """Offer a sound frame to the sample, and return whether it was taken.

        This is reservoir sampling: ever fewer frames are taken, so a slow drift does not become usual.
        """
        self.sound_frames += 1
        place = len(self.results)
        if place >= _MAX_BASELINE_FRAMES:
            # Steps of the golden ratio spread as evenly as chance would, and repeat from run to run.
            fraction = self.sound_frames * _GOLDEN_RATIO_STEP % 1
            place = int(self.sound_frames * fraction)
        if place >= _MAX_BASELINE_FRAMES:
            return False
        # Assigning to a slice replaces the row, or appends one at the list's end.
        self.pictures[place : place + 1] = [list(signals.picture)]
        self.results[place : place + 1] = [[signals.model.confidence, *signals.model.mix.tolist()]]
        return True


class DriftWatch:
    """Judges the model on a source's latest ``window`` frames, and the camera on the later half of them.

    ``suspected`` has the kinds of anomaly that the last check found, and ``anomalies`` those that have lasted. A
    frame joins the ``baseline`` only after its window has passed as sound.
    """

    def __init__(self, window: int, baseline: Baseline, anomalies: Sequence[str] = ()) -> None:
        self.baseline = baseline
        self.anomalies = set(anomalies)
        self.suspected = set(anomalies)
        self._window = window
        self._frames_per_check = window // _CHECKS_PER_WINDOW
        self._latest: deque[Signals] = deque(maxlen=window)
        self._frames_since_check = 0
        # For each kind, how many checks in a row have disagreed with `anomalies`.
        self._streaks = dict.fromkeys([*CAMERA_FAULTS, *MODEL_DRIFTS], 0)
        self._update_limits()

    def add(self, signals: Signals) -> None:
        """Take in the next frame. Eight times in each window, that updates ``suspected`` and ``anomalies``."""
        self._latest.append(signals)
        self._frames_since_check += 1
        if self._frames_since_check < self._frames_per_check or len(self._latest) < self._window / 2:
            return
        self._frames_since_check = 0
        latest = list(self._latest)
        later_half = latest[-math.ceil(self._window / 2) :]
        self.suspected = self._camera_fault(later_half) or self._model_drifts(latest)
        self._update_anomalies()
        if not self.suspected and not self.anomalies and len(latest) == self._window:
            self._learn_from(latest[: self._frames_per_check])

    def is_faulty(self, signals: Signals) -> bool:
        """Whether this one picture is too dark, flat or blurred."""
        return any(value < limit for value, limit in zip(signals.picture, self._min_picture, strict=True))

    def is_unsure(self, signals: Signals) -> bool:
        """Whether the model is unusually unsure of this one frame."""
        limit = self._model_limits.unsure_below if self._model_limits else _UNSURE_WITHOUT_BASELINE
        return signals.model.confidence < limit

    def _update_anomalies(self) -> None:
        for kind in self._streaks:
            is_going_on = kind in self.anomalies
            if is_going_on == (kind in self.suspected):
                self._streaks[kind] = 0
                continue
            self._streaks[kind] += 1
            if is_going_on and self._streaks[kind] >= _CHECKS_TO_END:
                self.anomalies.remove(kind)
                self._streaks[kind] = 0
            elif not is_going_on and self._streaks[kind] >= _CHECKS_TO_BEGIN:
                self.anomalies.add(kind)
                self._streaks[kind] = 0

    def _learn_from(self, sound_frames: Sequence[Signals]) -> None:
        """Offer frames to the baseline. The limits follow it once a fifth of it is new."""
        for signals in sound_frames:
            if self.baseline.add(signals):
                self._samples_since_update += 1
        if self._samples_since_update >= max(1, len(self.baseline.results) / 5):
            self._update_limits()

    def _update_limits(self) -> None:
        self._samples_since_update = 0
        self._min_picture = _MIN_PICTURE
        if len(self.baseline.pictures) >= _MIN_BASELINE_FRAMES:
            share_of_usual = _MIN_SHARE_OF_USUAL * np.median(self.baseline.pictures, axis=0)
            self._min_picture = PictureSignals(*np.maximum(_MIN_PICTURE, share_of_usual).tolist())
        self._model_limits: _ModelLimits | None = None
        if len(self.baseline.results) >= _MIN_BASELINE_FRAMES:
            self._model_limits = _ModelLimits(np.array(self.baseline.results), self._window)

    def _camera_fault(self, frames: Sequence[Signals]) -> set[str]:
        """At most one fault, since each explains those after it: a dark picture also lacks contrast."""
        pictures = [signals.picture for signals in frames]
        if median(picture.brightness for picture in pictures) < self._min_picture.brightness:
            return {"dark"}
        if median(picture.contrast for picture in pictures) < self._min_picture.contrast:
            return {"blocked"}
        # A live sensor's noise changes the signals in every frame.
        repeats = [later for earlier, later in pairwise(pictures) if earlier == later]
        if len(repeats) >= _MIN_FROZEN_SHARE * (len(pictures) - 1):
            return {"frozen"}
        if median(picture.sharpness for picture in pictures) < self._min_picture.sharpness:
            return {"blurred"}
        return set()

    def _model_drifts(self, frames: Sequence[Signals]) -> set[str]:
        if self._model_limits is None or len(frames) < self._window:
            return set()
        # Faulty pictures at a fault's start or end would pass for the model's drift.
        faulty = [signals for signals in frames if self.is_faulty(signals)]
        if len(faulty) > self._frames_per_check:
            return set()
        mean_confidence = fmean(signals.model.confidence for signals in frames)
        total_mix = np.array([signals.model.mix for signals in frames]).sum(axis=0)
        return self._model_limits.drifts(mean_confidence, total_mix)


class _ModelLimits:
    """How far the model's signals over ``window`` frames may lie from ``results``, the rows of a ``Baseline``."""

    def __init__(self, results: np.ndarray, window: int) -> None:
        # A frame's standard deviation times this is the standard error of a window's mean against the baseline's.
        # The second factor allows for a small baseline, which can understate the deviation.
        error_factor = math.sqrt(1 / window + 1 / len(results)) * (1 + 8 / len(results))

        confidences = results[:, 0]
        confidence = float(confidences.mean())
        deviation = float(confidences.std())
        large_drop = max(_MIN_CONFIDENCE_DROP, _MIN_RISE_OF_DOUBT * (1 - confidence))
        unlikely_drop = _STANDARD_ERRORS * error_factor * deviation
        self._min_confidence = confidence - max(large_drop, unlikely_drop)
        self.unsure_below = confidence - max(large_drop, 2 * deviation)

        mixes = results[:, 1:]
        counts = mixes.sum(axis=1)
        unlikely_count = counts.mean() - _STANDARD_ERRORS * error_factor * counts.std()
        self._min_count = window * min(_MIN_SHARE_OF_USUAL * counts.mean(), unlikely_count)

        self._shares = mixes.sum(axis=0) / max(counts.sum(), 1e-9)
        residuals = mixes - counts[:, None] * self._shares
        share_errors = error_factor * residuals.std(axis=0) / max(counts.mean(), 1e-9)
        # The shift is half a sum of half-normal deviations, each of mean 0.8 and spread 0.6 standard errors.
        shift_by_chance = 0.4 * share_errors.sum()
        shift_deviation = 0.3 * float(np.linalg.norm(share_errors))
        self._max_shift = max(_MIN_MIX_SHIFT, shift_by_chance + _STANDARD_ERRORS * shift_deviation)

    def drifts(self, mean_confidence: float, total_mix: np.ndarray) -> set[str]:
        """The kinds of drift that a window shows, given its mean confidence and the sum of its frames' mixes."""
        kinds = set()
        if mean_confidence < self._min_confidence:
            kinds.add("confidence")
        count = total_mix.sum()
        if count < self._min_count:
            kinds.add("few_products")
        if count > 0:
            # The total variation distance: the share of the products that would have to change class.
            shift = np.abs(total_mix / count - self._shares).sum() / 2
            if shift > self._max_shift:
                kinds.add("class_mix")
        return kinds
