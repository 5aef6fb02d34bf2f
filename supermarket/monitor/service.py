"""The monitor's loop."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from supermarket.errors import UserError
from supermarket.evaluation.comparing import ModelScores
from supermarket.monitor.alarms import Alarms
from supermarket.monitor.channel import Channel
from supermarket.monitor.drift import ANOMALIES, LOW_SCORE, SILENT
from supermarket.monitor.endpoint import Endpoint
from supermarket.monitor.feeds import CameraFeed, FolderFeed
from supermarket.monitor.history import History, opened_history
from supermarket.monitor.model_slot import ModelSlot, read_bundle
from supermarket.monitor.repair import repair_history
from supermarket.monitor.review import ReviewFolder
from supermarket.monitor.settings import HISTORY, MODELS, REVIEW, Settings

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHORES, _SECONDS_BETWEEN_REVIEW_SCANS, _IDLE_S = 1, 30, 0.02
# While frames are waiting. A commit for each would cost a fiftieth of a small model's time.
_SECONDS_BETWEEN_COMMITS = 0.1


def monitor(
    settings: Settings, stop: threading.Event | None = None, once: bool = False, relearn: bool = False
) -> dict[str, Any]:
    """Watch until ``stop`` is set or, with ``once``, until the folders hold no new photo. Returns the summary."""
    sources, state = {name: settings.source(name) for name in settings.sources}, settings.path(settings.state)
    folders = {name: source for name, source in sources.items() if isinstance(source, Path)}
    if once and len(folders) < len(sources):
        raise UserError("--once is for folders: a camera never runs out of frames.")
    if not state.exists():  # There is no copy to fall back on, and a wrong path should leave no state folder behind.
        read_bundle(settings.path(settings.bundle))
    _check_state_is_apart(settings, folders)
    with _locked(state), opened_history(state / HISTORY, settings.history_frames) as history, ExitStack() as stack:
        for name, folder in folders.items():
            # A service must run on without a source. One pass can point out what is most likely a slip of the pen.
            if once and not os.path.isdir(folder) and history.get(f"usual {name}") is None:
                raise UserError(f"The source {name}, {folder}, is no folder, camera number or URL.")
        service = _Service(settings, history, stack)
        for name, source in sources.items():
            if relearn:
                history.set(f"usual {name}", None)
            if isinstance(source, Path):
                service.add(name, stack.enter_context(closing(FolderFeed(name, source, history))))
            else:
                was_silent = SILENT in history.get("anomalies", {}).get(name, ())
                service.add(name, stack.enter_context(closing(CameraFeed(source, settings.every_seconds, was_silent))))
        service.run(stop or threading.Event(), once)
        return history.summary()


def summary_of(settings: Settings) -> dict[str, Any]:
    """What the history says, whether or not the service is running."""
    with opened_history(_existing_history(settings), settings.history_frames) as history:
        return history.summary()


def repair(settings: Settings) -> None:
    """Rescue what can be read of a damaged history. The service must not be running."""
    path = _existing_history(settings)
    with _locked(path.parent):
        repair_history(path)


def _existing_history(settings: Settings) -> Path:
    path = settings.path(settings.state) / HISTORY
    if not path.exists():
        raise UserError(f"{path} does not exist: this monitor has not run yet.")
    return path


def _locked(state: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(state / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another monitor is using {state}. Stop it, or set another state.") from None


def _check_state_is_apart(settings: Settings, folders: Mapping[str, Path]) -> None:
    """Refuse to write in a watched folder or the bundle's, and to take input from the review folder."""
    state = settings.path(settings.state)
    inputs = {"the bundle": settings.bundle_folder} | {f"the source {name}": path for name, path in folders.items()}
    for role, folder in inputs.items():
        for written in (state, state / REVIEW, state / MODELS):
            if written.resolve().is_relative_to(folder.resolve()):
                raise UserError(
                    f"{written} lies in {role}, {folder}, and the monitor never writes among its inputs. "
                    "Set state to a folder outside it, and move an earlier state folder there."
                )
        if folder.resolve().is_relative_to((state / REVIEW).resolve()):
            raise UserError(f"{folder}, {role}, lies in the monitor's review folder. Set another state.")


class _Service:
    def __init__(self, settings: Settings, history: History, stack: ExitStack) -> None:
        self._settings, self._history, self._slot = settings, history, ModelSlot(settings, history)
        self._endpoint = stack.enter_context(closing(Endpoint(settings.host, settings.port, settings.sources)))
        state = settings.path(settings.state)
        self._alarms = stack.enter_context(closing(Alarms(settings.alarm, history, settings.folder, state)))
        self._review = ReviewFolder(state / REVIEW, settings.review)
        self._scorer = stack.enter_context(ThreadPoolExecutor(1))
        self._scoring: tuple[str, Future[ModelScores]] | None = None
        self._scored: object = None
        self._channels: list[Channel] = []
        self._anomalies: dict[str, list[str]] = history.get("anomalies", {})
        self._next_chores = self._next_review_scan = 0.0

    def add(self, name: str, feed: FolderFeed | CameraFeed) -> None:
        parts = (self._slot, self._history, self._review, self._endpoint)
        self._channels.append(Channel(name, feed, self._settings, *parts))

    def run(self, stop: threading.Event, once: bool) -> None:
        logger.info("Watching %s. See %s/metrics and /health.", ", ".join(self._settings.sources), self._endpoint.url)
        is_open, next_commit = True, 0.0
        while not stop.is_set():
            if time.monotonic() >= self._next_chores:
                is_open = once or self._settings.is_open(datetime.now().time())
                self._do_chores(is_open)
            worked = False
            for channel in self._channels:
                worked |= channel.step()
                if channel.has_news():
                    self._next_chores = 0
            if not worked or time.monotonic() >= next_commit:
                self._history.commit()
                next_commit = time.monotonic() + _SECONDS_BETWEEN_COMMITS
            if once and not worked:
                break
            if not worked:
                stop.wait(_IDLE_S)
        self._follow_review(wait=True)
        for channel in self._channels:
            channel.save()
        self._do_chores(is_open)

    def _do_chores(self, is_open: bool) -> None:
        self._next_chores = time.monotonic() + _SECONDS_BETWEEN_CHORES
        if not self._scoring and self._slot.refresh():  # Scoring still needs the old bundle's files.
            self._next_review_scan = 0
            for channel in self._channels:
                channel.save()
                channel.follow_model()
        self._follow_review()
        self._note_anomalies(is_open)
        context = {"model": self._history.get("model"), "review_folder": str(self._review.folder)}
        self._endpoint.alarms.inc(self._alarms.update(self._anomalies, context))
        for channel in self._channels:
            channel.publish()
        self._history.commit()
        self._endpoint.publish(self._history.summary())

    def _anomalies_of(self, channel: Channel, is_open: bool) -> list[str]:
        """A source may be switched off for the night, so none falls silent then."""
        may_be_silent = is_open or SILENT in self._anomalies.get(channel.name, ())
        return [*channel.drift_anomalies(), *([SILENT] if may_be_silent and channel.is_silent() else [])]

    def _note_anomalies(self, is_open: bool) -> None:
        now = {channel.name: kinds for channel in self._channels if (kinds := self._anomalies_of(channel, is_open))}
        review, least = self._history.get("review"), self._settings.review.least_score
        if review and least and review["model"] == self._slot.name and review["score"] < least:
            now.setdefault(REVIEW, []).append(LOW_SCORE)
        for source in {*now, *self._anomalies}:
            for kind in sorted({*now.get(source, ())} ^ {*self._anomalies.get(source, ())}):
                began = kind in now.get(source, ())
                logger.warning("%s: %s.", source, ANOMALIES[kind] if began else f"{kind} is over")
                self._history.add_event("anomaly_began" if began else "anomaly_ended", source, anomaly=kind)
        if now != self._anomalies:
            self._anomalies = now
            self._history.set("anomalies", now)

    def _follow_review(self, wait: bool = False) -> None:
        """Score the corrected frames, beside the loop, whenever they or the model have changed."""
        if not self._scoring and time.monotonic() >= self._next_review_scan:
            self._next_review_scan = time.monotonic() + _SECONDS_BETWEEN_REVIEW_SCANS
            corrected = self._review.corrected()
            if not corrected:
                self._history.set("review", None)
            elif (self._slot.name, corrected) != self._scored:
                self._scoring = self._slot.name, self._scorer.submit(self._review.score, self._slot.predictor)
            self._scored = (self._slot.name, corrected)
        if self._scoring and (wait or self._scoring[1].done()):
            (model, scoring), self._scoring = self._scoring, None
            try:
                standing = scoring.result()
            except (UserError, OSError) as error:
                logger.error("The corrected frames cannot be scored: %s", error)
                self._history.set("review", None)
                return
            review = {"model": model, "metric": standing.metric, "score": standing.score, "photos": standing.photos}
            logger.info("%(metric)s is %(score).3f on %(photos)d corrected frames.", review)
            if standing.trained_photos:
                logger.info("%d more are left out, since the model was trained on them.", standing.trained_photos)
            self._history.add_event("score", None, **review, per_class=standing.by_class)
            self._history.set("review", review)
