"""Telling the outside of sustained anomalies: once for each, and no sooner than its own cool-down allows."""

import json
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from supermarket.monitor.alarms import webhook
from supermarket.monitor.alarms.command import AlarmCommand
from supermarket.monitor.drift import ANOMALIES, LOW_SCORE, MODEL_DRIFTS
from supermarket.monitor.history.database import History
from supermarket.monitor.settings import REVIEW, AlarmSettings

logger = logging.getLogger(__name__)
_SECONDS_TO_RETRY = 300
_MAX_WAITING_ALARMS = 1000
# On closing, a command that only sends a message gets this long, so that its failure is still recorded.
_SECONDS_FOR_QUICK_COMMANDS = 2


class Anomaly(NamedTuple):
    """One ``kind`` of anomaly, out of ``ANOMALIES``, of one ``source``."""

    source: str
    kind: str


class Alarm(TypedDict):
    """The JSON that the command and the webhook get.

    ``time`` is in Unix seconds. Each of ``anomalies`` has a ``source``, a ``kind`` and its ``meaning``, and ``text``
    joins them into one line. ``model`` is the running bundle, as in the history's summary.
    """

    time: float
    text: str
    anomalies: list[dict[str, str]]
    model: dict[str, str]
    review_folder: str


class Alarms:
    """Fires alarms, and hands them to the webhook and the command, neither of which waits for the other.

    The command runs in ``folder``. What is fired or waiting is in the history, so a restart repeats and drops nothing.
    """

    def __init__(self, settings: AlarmSettings, history: History, folder: Path, state: Path) -> None:
        self._settings = settings
        self._history = history
        self._command = AlarmCommand(settings.command, settings.timeout_minutes, folder, state)
        self._review_folder = state / REVIEW
        self._poster = ThreadPoolExecutor(1)
        self._posting: Future[str | None] | None = None
        self._next_post = 0.0
        self._restore(history.get("alarm", {}))

    def _restore(self, stored: Mapping[str, Any]) -> None:
        """Carry on from what ``_save`` stored."""
        self._last_time: float | None = stored.get("time")
        # The anomalies that have been told of, and still go on.
        self._told = {Anomaly(source, kind) for source, kind in stored.get("told", ())}
        self._fired_at = {Anomaly(source, kind): at for source, kind, at in stored.get("fired", ())}
        self._to_post: list[Alarm] = stored.get("to_post", [])
        self._to_run: list[Alarm] = stored.get("to_run", [])
        # A history of release 0.4.0 has one time for all anomalies, and at most one alarm to post.
        if "fired" not in stored:
            self._fired_at = dict.fromkeys(self._told, self._last_time)
        if stored.get("undelivered"):
            self._to_post = [stored["undelivered"]]

    def update(self, anomalies: Mapping[str, Collection[str]]) -> bool:
        """Take in the kinds of anomaly that each source has now, and return whether an alarm was fired.

        Call it often: it also hands waiting alarms to the webhook and the command.
        """
        going_on = {
            Anomaly(source, kind)
            for source, kinds in anomalies.items()
            for kind in kinds
            if kind in self._settings.anomalies
        }
        if self._told - going_on:
            self._told &= going_on
            self._save()
        new = sorted(filter(self._has_cooled_down, going_on - self._told))
        if new:
            self._fire(new)
        self._serve_webhook()
        self._serve_command()
        return bool(new)

    def close(self) -> None:
        """Wait for the webhook, and briefly for the command. A command that takes long goes on by itself."""
        deadline = time.monotonic() + _SECONDS_FOR_QUICK_COMMANDS
        while self._command.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)
            self._serve_command()
        self._serve_command()
        with self._poster:
            while self._posting:
                wait([self._posting])
                self._serve_webhook()

    def _has_cooled_down(self, anomaly: Anomaly) -> bool:
        if anomaly not in self._fired_at:
            return True
        # A clock that was set back must not stretch the cool-down.
        return abs(time.time() - self._fired_at[anomaly]) >= 60 * self._settings.cooldown_minutes

    def _new_alarm(self, anomalies: Sequence[Anomaly], at: float, model: dict[str, str]) -> Alarm:
        """An alarm of the time ``at`` that lists each of the anomalies once."""
        listed = [
            {"source": source, "kind": kind, "meaning": ANOMALIES[kind]} for source, kind in dict.fromkeys(anomalies)
        ]
        text = "; ".join(f"{anomaly['source']}: {anomaly['meaning']}" for anomaly in listed)
        return Alarm(time=at, text=text, anomalies=listed, model=model, review_folder=str(self._review_folder))

    def _fire(self, anomalies: Sequence[Anomaly]) -> None:
        alarm = self._new_alarm(anomalies, time.time(), self._history.get("model"))
        logger.warning("Alarm. %s.", alarm["text"])
        self._history.add_event("alarm", None, **alarm)
        self._last_time = alarm["time"]
        self._next_post = 0
        self._told.update(anomalies)
        self._fired_at |= dict.fromkeys(anomalies, alarm["time"])
        if self._settings.webhook:
            self._to_post = [*self._to_post, alarm][-_MAX_WAITING_ALARMS:]
        if self._settings.command:
            self._to_run = [*self._to_run, alarm][-_MAX_WAITING_ALARMS:]
        self._save()

    def _serve_webhook(self) -> None:
        """Collect the outcome of a post that has ended, and start the next. Alarms go one by one, oldest first."""
        if self._posting and self._posting.done():
            fault = self._posting.result()
            self._posting = None
            if fault:
                self._failed(f"The webhook failed, and is tried again in {_SECONDS_TO_RETRY} s: {fault}.")
                self._next_post = time.monotonic() + _SECONDS_TO_RETRY
            else:
                del self._to_post[0]
                self._save()
        if self._to_post and self._settings.webhook and not self._posting and time.monotonic() >= self._next_post:
            self._posting = self._poster.submit(webhook.post, self._settings.webhook, self._to_post[0])

    def _serve_command(self) -> None:
        """Record a failure of the command, and start it, as one alarm, for all that came while it ran."""
        is_due = self._to_run and self._settings.command and not self._command.is_running()
        if failure := self._command.take_failure():
            self._failed(failure)
        if not is_due:
            return
        waiting = self._to_run
        self._to_run = []
        self._save()
        anomalies = _unanswered(waiting, self._history.get("model")["name"])
        if not anomalies:
            return
        alarm = self._new_alarm(anomalies, waiting[-1]["time"], waiting[-1]["model"])
        try:
            process_id = self._command.start(json.dumps(alarm).encode())
        except (OSError, ValueError) as error:  # A service's locale may not allow its characters.
            self._failed(f"The alarm's command could not start: {error}.")
        else:
            logger.info("The alarm's command runs under process %d.", process_id)

    def _save(self) -> None:
        state = {
            "time": self._last_time,
            "told": sorted(self._told),
            "fired": [(*anomaly, at) for anomaly, at in self._fired_at.items()],
            "to_post": self._to_post,
            "to_run": self._to_run,
        }
        self._history.set("alarm", state)
        self._history.commit()

    def _failed(self, message: str) -> None:
        logger.error("%s", message)
        self._history.add_event("alarm_failed", None, error=message)
        self._history.commit()


def _unanswered(alarms: Sequence[Alarm], model_name: str) -> list[Anomaly]:
    """The anomalies of these alarms, less those of a model that the one named ``model_name`` has since replaced."""
    anomalies = []
    for alarm in alarms:
        is_replaced = alarm["model"]["name"] != model_name
        for entry in alarm["anomalies"]:
            is_about_the_model = entry["kind"] in MODEL_DRIFTS or entry["kind"] == LOW_SCORE
            if not (is_replaced and is_about_the_model):
                anomalies.append(Anomaly(entry["source"], entry["kind"]))
    return anomalies
