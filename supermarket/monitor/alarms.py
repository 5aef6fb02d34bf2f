"""Telling the outside of sustained anomalies: once for each, and no sooner than the cool-down allows."""

import http.client
import json
import logging
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from supermarket.monitor.drift import ANOMALIES
from supermarket.monitor.history import History
from supermarket.monitor.settings import AlarmSettings

logger = logging.getLogger(__name__)
_WEBHOOK_WAITS_S, _WEBHOOK_TIMEOUT_S, _SECONDS_TO_RETRY = (0, 1, 4), 10, 300


class Alarms:
    """The command runs in ``folder``. What is fired is in the history first, so a restart repeats nothing."""

    def __init__(self, settings: AlarmSettings, history: History, folder: Path) -> None:
        self._settings, self._history, self._folder = settings, history, folder
        self._state = history.get("alarm", {"time": None, "told": [], "undelivered": None})
        self._command: subprocess.Popen[bytes] | None = None
        self._poster = ThreadPoolExecutor(1)
        self._posting: Future[str | None] | None = None
        self._next_post = 0.0

    def update(self, anomalies: Mapping[str, Collection[str]], context: Mapping[str, Any]) -> bool:
        """``anomalies`` has each source's. Returns whether an alarm was fired."""
        self._collect()
        going_on = [
            [source, kind] for source in anomalies for kind in anomalies[source] if kind in self._settings.anomalies
        ]
        told = [anomaly for anomaly in self._state["told"] if anomaly in going_on]
        # A clock that was set back must not stretch the cool-down.
        rested = (
            self._state["time"] is None
            or abs(time.time() - self._state["time"]) >= 60 * self._settings.cooldown_minutes
        )
        fires = len(told) < len(going_on) and rested and self._command is None
        if fires:
            self._fire(going_on, context)
        elif told != self._state["told"]:
            self._save(told=told)
        if (
            self._state["undelivered"]
            and self._settings.webhook
            and not self._posting
            and time.monotonic() >= self._next_post
        ):
            self._posting = self._poster.submit(_post, self._settings.webhook, self._state["undelivered"])
        return fires

    def close(self) -> None:
        """Waits for the webhook. The command goes on by itself."""
        self._poster.shutdown()
        self._collect()

    def _save(self, **changes: Any) -> None:
        self._state |= changes
        self._history.set("alarm", self._state)
        self._history.commit()

    def _fire(self, anomalies: list[list[str]], context: Mapping[str, Any]) -> None:
        listed = [{"source": source, "kind": kind, "meaning": ANOMALIES[kind]} for source, kind in anomalies]
        text = "; ".join("{source}: {meaning}".format(**anomaly) for anomaly in listed)
        alarm = {"time": time.time(), "text": text, "anomalies": listed, **context}
        logger.warning("Alarm. %s.", text)
        self._history.add_event("alarm", None, **alarm)
        self._save(time=alarm["time"], told=anomalies, undelivered=alarm if self._settings.webhook else None)
        self._next_post = 0
        if self._settings.command:
            with tempfile.TemporaryFile() as details:
                details.write(json.dumps(alarm).encode())
                details.seek(0)
                try:
                    self._command = subprocess.Popen(self._settings.command, stdin=details, cwd=self._folder)
                except OSError as error:
                    self._failed(f"The alarm's command could not start: {error.strerror}.")

    def _collect(self) -> None:
        if self._command and self._command.poll() is not None:
            if self._command.returncode:
                self._failed(f"The alarm's command ended with status {self._command.returncode}.")
            self._command = None
        if self._posting and self._posting.done():
            if fault := self._posting.result():
                self._failed(f"The webhook failed, and is tried again in {_SECONDS_TO_RETRY} s: {fault}.")
                self._next_post = time.monotonic() + _SECONDS_TO_RETRY
            else:
                self._save(undelivered=None)
            self._posting = None

    def _failed(self, message: str) -> None:
        logger.error("%s", message)
        self._history.add_event("alarm_failed", None, error=message)
        self._history.commit()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """urllib would follow with a GET, which drops the alarm and looks like success."""


def _post(url: str, alarm: Mapping[str, Any]) -> str | None:
    """Why it failed, in words that leave out the URL: that is often the secret."""
    fault = None
    for wait in _WEBHOOK_WAITS_S:
        time.sleep(wait)
        try:
            request = urllib.request.Request(url, json.dumps(alarm).encode(), {"Content-Type": "application/json"})
            urllib.request.build_opener(_NoRedirects).open(request, timeout=_WEBHOOK_TIMEOUT_S).close()
        except OSError as error:
            fault = str(error)
        except (http.client.HTTPException, ValueError) as error:
            fault = type(error).__name__
        else:
            return None
    return fault
