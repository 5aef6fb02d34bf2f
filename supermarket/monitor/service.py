"""The monitor's loop, and the other things that the ``monitor`` command does."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from supermarket.errors import UserError
from supermarket.monitor.alarms.raising import Alarms
from supermarket.monitor.channel import Channel, baseline_key
from supermarket.monitor.drift import ANOMALIES, LOW_SCORE, SILENT
from supermarket.monitor.endpoint import Endpoint
from supermarket.monitor.feeds import CameraFeed, Feed, FolderFeed
from supermarket.monitor.history.database import History, Summary, opened_history
from supermarket.monitor.history.repair import repair_history
from supermarket.monitor.models.slot import ModelSlot, read_bundle
from supermarket.monitor.review.folder import ReviewFolder
from supermarket.monitor.review.scorer import ReviewScorer
from supermarket.monitor.settings import HISTORY, MODELS, REVIEW, Settings
from supermarket.runtime.sources.finding import Source

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHORES = 1
_IDLE_SECONDS = 0.02
# While frames are waiting. A commit for each would cost a fiftieth of a small model's time.
_SECONDS_BETWEEN_COMMITS = 0.1


def monitor(
    settings: Settings, stop: threading.Event | None = None, once: bool = False, relearn: bool = False
) -> Summary:
    """Watch the sources until ``stop`` is set, and return the history's summary.

    With ``once``, it ends when the folders hold no new photo. With ``relearn``, it first forgets what was usual.
    """
    sources = {name: settings.source(name) for name in settings.sources}
    folders = {name: source for name, source in sources.items() if isinstance(source, Path)}
    if once and len(folders) < len(sources):
        raise UserError("--once is for folders: a camera never runs out of frames.")
    state = settings.state_folder
    if not state.exists():  # There is no copy to fall back on, and a wrong path should leave no state folder behind.
        read_bundle(settings.path(settings.bundle))
    _check_state_is_apart(settings, folders)
    with _locked(state), opened_history(state / HISTORY, settings.history_frames) as history, ExitStack() as stack:
        if once:
            _check_folders_are_known(folders, history)
        service = _Service(settings, history, stack)
        for name, source in sources.items():
            if relearn:
                history.set(baseline_key(name), None)
            service.add_source(name, source)
        service.run(stop or threading.Event(), once)
        return history.summary()


def summary_of(settings: Settings) -> Summary:
    """The summary of the monitor's history, whether or not the service is running."""
    with opened_history(_existing_history(settings), settings.history_frames) as history:
        return history.summary()


def repair(settings: Settings) -> None:
    """Rescue what can be read of a damaged history. Raises ``UserError`` while the service is running."""
    path = _existing_history(settings)
    with _locked(path.parent):
        repair_history(path)


def _existing_history(settings: Settings) -> Path:
    path = settings.state_folder / HISTORY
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
    state = settings.state_folder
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


def _check_folders_are_known(folders: Mapping[str, Path], history: History) -> None:
    """Refuse a folder that is absent and was never watched, which is most likely misspelt.

    Only a single pass does this. A service must run on without a source.
    """
    for name, folder in folders.items():
        if not os.path.isdir(folder) and history.get(baseline_key(name)) is None:
            raise UserError(f"The source {name}, {folder}, is no folder, camera number or URL.")


class _Service:
    """Takes a frame from each source in turn, and does its chores once a second. ``stack`` closes its parts."""

    def __init__(self, settings: Settings, history: History, stack: ExitStack) -> None:
        state = settings.state_folder
        self._settings = settings
        self._history = history
        self._stack = stack
        self._slot = ModelSlot(settings, history)
        self._endpoint = stack.enter_context(closing(Endpoint(settings.host, settings.port, settings.sources)))
        self._alarms = stack.enter_context(closing(Alarms(settings.alarm, history, settings.folder, state)))
        self._review = ReviewFolder(state / REVIEW, settings.review)
        self._scorer = stack.enter_context(closing(ReviewScorer(self._review, self._slot, history)))
        self._channels: list[Channel] = []
        self._anomalies: dict[str, list[str]] = history.get("anomalies", {})
        self._next_chores = 0.0

    def add_source(self, name: str, source: Source) -> None:
        """Start reading a folder or a stream."""
        feed: Feed
        if isinstance(source, Path):
            feed = FolderFeed(name, source, self._history)
        else:
            was_silent = SILENT in self._anomalies.get(name, ())
            feed = CameraFeed(source, self._settings.every_seconds, was_silent)
        self._stack.callback(feed.close)
        channel = Channel(name, feed, self._settings, self._slot, self._history, self._review, self._endpoint)
        self._channels.append(channel)

    def run(self, stop: threading.Event, once: bool) -> None:
        """Loop until ``stop`` is set or, with ``once``, until no frame is waiting."""
        logger.info("Watching %s. See %s/metrics and /health.", ", ".join(self._settings.sources), self._endpoint.url)
        is_open = True
        next_commit = 0.0
        while not stop.is_set():
            if time.monotonic() >= self._next_chores:
                is_open = once or self._settings.is_open(datetime.now().time())
                self._do_chores(is_open)
            is_idle = True
            for channel in self._channels:
                if channel.step():
                    is_idle = False
                if channel.has_news():
                    self._next_chores = 0
            if is_idle or time.monotonic() >= next_commit:
                self._history.commit()
                next_commit = time.monotonic() + _SECONDS_BETWEEN_COMMITS
            if is_idle and once:
                break
            if is_idle:
                stop.wait(_IDLE_SECONDS)
        self._scorer.update(wait=True)
        for channel in self._channels:
            channel.save()
        self._do_chores(is_open)

    def _do_chores(self, is_open: bool) -> None:
        """Take up a new bundle, score the corrected frames, fire alarms and publish the metrics."""
        self._next_chores = time.monotonic() + _SECONDS_BETWEEN_CHORES
        if not self._scorer.is_busy() and self._slot.refresh():  # Scoring still needs the old bundle's files.
            self._scorer.scan_soon()
            for channel in self._channels:
                channel.save()
                channel.follow_model()
        self._scorer.update()
        self._record_anomalies(self._current_anomalies(is_open))
        if self._alarms.update(self._anomalies):
            self._endpoint.alarms.inc()
        for channel in self._channels:
            channel.publish()
        self._history.commit()
        self._endpoint.publish(self._history.summary())

    def _current_anomalies(self, is_open: bool) -> dict[str, list[str]]:
        """The kinds of anomaly of each source that has any. A low score counts as one of the source "review"."""
        anomalies = {}
        for channel in self._channels:
            kinds = channel.drift_anomalies()
            # A source may be switched off for the night, so none falls silent then.
            may_be_silent = is_open or SILENT in self._anomalies.get(channel.name, ())
            if may_be_silent and channel.is_silent():
                kinds.append(SILENT)
            if kinds:
                anomalies[channel.name] = kinds
        review = self._history.get("review")
        min_score = self._settings.review.least_score
        if review and min_score and review["model"] == self._slot.name and review["score"] < min_score:
            anomalies.setdefault(REVIEW, []).append(LOW_SCORE)
        return anomalies

    def _record_anomalies(self, anomalies: dict[str, list[str]]) -> None:
        """Log those that have begun or ended since the last call, and add them to the history."""
        if anomalies == self._anomalies:
            return
        for source in anomalies.keys() | self._anomalies.keys():
            before = set(self._anomalies.get(source, ()))
            now = set(anomalies.get(source, ()))
            for kind in sorted(before - now):
                logger.warning("%s: %s is over.", source, kind)
                self._history.add_event("anomaly_ended", source, anomaly=kind)
            for kind in sorted(now - before):
                logger.warning("%s: %s.", source, ANOMALIES[kind])
                self._history.add_event("anomaly_began", source, anomaly=kind)
        self._anomalies = anomalies
        self._history.set("anomalies", anomalies)
