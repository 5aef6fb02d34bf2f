"""Telling the outside of sustained anomalies: once for each, and no sooner than its own cool-down allows."""

import json
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from supermarket.monitor import webhook
from supermarket.monitor.command import AlarmCommand
from supermarket.monitor.drift import ANOMALIES, LOW_SCORE, MODEL_DRIFTS
from supermarket.monitor.history import History
from supermarket.monitor.settings import AlarmSettings

logger = logging.getLogger(__name__)
_SECONDS_TO_RETRY, _MAX_WAITING_ALARMS = 300, 1000
# On closing, a command that only sends a message gets this long, so that its failure is still recorded.
_SECONDS_FOR_QUICK_COMMANDS = 2

Alarm = dict[str, Any]


class Alarms:
    """Fires alarms, and hands them to the webhook and the command, neither of which waits for the other.

    The command runs in ``folder``. What is fired or waiting is in the history, so a restart repeats and drops nothing.
    """

    def __init__(self, settings: AlarmSettings, history: History, folder: Path, state: Path) -> None:
        self._settings, self._history = settings, history
        self._command = AlarmCommand(settings.command, settings.timeout_minutes, folder, state)
        self._poster = ThreadPoolExecutor(1)
        self._posting: Future[str | None] | None = None
        self._next_post = 0.0
        stored = history.get("alarm", {})
        self._last_time: float | None = stored.get("time")
        # Anomalies are pairs of a source and a kind. These have been told of, and still go on.
        self._told = {(source, kind) for source, kind in stored.get("told", ())}
        # A history of release 0.4.0 has one time for all anomalies, and at most one alarm to post.
        fired = stored.get("fired", [(*anomaly, self._last_time) for anomaly in self._told])
        self._fired_at: dict[tuple[str, str], float] = {(source, kind): at for source, kind, at in fired}
        self._to_post: list[Alarm] = stored.get("to_post", [stored["undelivered"]] if stored.get("undelivered") else [])
        self._to_run: list[Alarm] = stored.get("to_run", [])

    def update(self, anomalies: Mapping[str, Collection[str]], context: Mapping[str, Any]) -> bool:
        """``anomalies`` has each source's, and ``context`` goes into an alarm. Returns whether one was fired."""
        going_on = {
            (source, kind) for source in anomalies for kind in anomalies[source] if kind in self._settings.anomalies
        }
        if self._told - going_on:
            self._told &= going_on
            self._save()
        new = sorted(filter(self._has_cooled_down, going_on - self._told))
        if new:
            self._fire(new, context)
        self._serve_webhook()
        self._serve_command()
        return bool(new)

    def close(self) -> None:
        """Waits for the webhook. A command that takes long goes on by itself."""
        deadline = time.monotonic() + _SECONDS_FOR_QUICK_COMMANDS
        while self._command.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)
            self._serve_command()
        self._serve_command()
        with self._poster:
            while self._posting:
                wait([self._posting])
                self._serve_webhook()

    def _has_cooled_down(self, anomaly: tuple[str, str]) -> bool:
        # A clock that was set back must not stretch the cool-down.
        return abs(time.time() - self._fired_at.get(anomaly, float("inf"))) >= 60 * self._settings.cooldown_minutes

    def _fire(self, anomalies: Sequence[tuple[str, str]], context: Mapping[str, Any]) -> None:
        alarm = {"time": time.time(), **_described(anomalies), **context}
        logger.warning("Alarm. %s.", alarm["text"])
        self._history.add_event("alarm", None, **alarm)
        self._last_time, self._next_post = alarm["time"], 0
        self._told.update(anomalies)
        self._fired_at |= dict.fromkeys(anomalies, alarm["time"])
        if self._settings.webhook:
            self._to_post = [*self._to_post, alarm][-_MAX_WAITING_ALARMS:]
        if self._settings.command:
            self._to_run = [*self._to_run, alarm][-_MAX_WAITING_ALARMS:]
        self._save()

    def _serve_webhook(self) -> None:
        """Alarms are posted one by one, oldest first."""
        if self._posting and self._posting.done():
            fault, self._posting = self._posting.result(), None
            if fault:
                self._failed(f"The webhook failed, and is tried again in {_SECONDS_TO_RETRY} s: {fault}.")
                self._next_post = time.monotonic() + _SECONDS_TO_RETRY
            else:
                del self._to_post[0]
                self._save()
        if self._to_post and self._settings.webhook and not self._posting and time.monotonic() >= self._next_post:
            self._posting = self._poster.submit(webhook.post, self._settings.webhook, self._to_post[0])

    def _serve_command(self) -> None:
        """The alarms that came while the command ran go to its next run together."""
        is_due = self._to_run and self._settings.command and not self._command.is_running()
        if failure := self._command.take_failure():
            self._failed(failure)
        if not is_due:
            return
        waiting, self._to_run = self._to_run, []
        self._save()
        model = self._history.get("model")
        # A retraining that has put a new model live has answered the alarms about the old one.
        anomalies = [
            (anomaly["source"], anomaly["kind"])
            for alarm in waiting
            for anomaly in alarm["anomalies"]
            if alarm["model"]["name"] == model["name"] or anomaly["kind"] not in (*MODEL_DRIFTS, LOW_SCORE)
        ]
        if anomalies:
            try:
                process_id = self._command.start(json.dumps(waiting[-1] | _described(anomalies)).encode())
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


def _described(anomalies: Sequence[tuple[str, str]]) -> Alarm:
    listed = [{"source": source, "kind": kind, "meaning": ANOMALIES[kind]} for source, kind in dict.fromkeys(anomalies)]
    return {"text": "; ".join("{source}: {meaning}".format(**anomaly) for anomaly in listed), "anomalies": listed}
