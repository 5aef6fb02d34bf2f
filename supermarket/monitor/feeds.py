"""Where the monitor's frames come from: each new photo in a folder, or a camera's newest frame now and then."""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from supermarket.formats.images import images_under
from supermarket.monitor.history import History
from supermarket.runtime.frames import LiveFrames
from supermarket.runtime.sources import Stream

_SECONDS_TO_FINISH_WRITING = 5
_LEAST_SECONDS_BETWEEN_SCANS, _MOST_SHARE_SPENT_SCANNING = 0.5, 0.02
_LONGEST_WAIT_S, _SILENT_AFTER_S = 30, 30


class FolderFeed:
    """Gives each photo once, oldest first, also across restarts. It passes over ``own_folder``."""

    def __init__(self, name: str, folder: Path, history: History, own_folder: Path) -> None:
        self._name, self._folder, self._history, self._own_folder = name, folder, history, own_folder
        self._seen = history.seen_in(name)
        self._waiting: deque[tuple[int, Path, bytes]] = deque()
        self._next_scan = 0.0

    def take(self) -> Path | None:
        if not self._waiting and time.monotonic() >= self._next_scan:
            self._scan()
        if not self._waiting:
            return None
        self._modified, photo, self._file = self._waiting.popleft()
        return photo

    def may_be_unfinished(self) -> bool:
        """Whether the photo last taken is so new that its writer may not be done."""
        return abs(time.time() - self._modified / 1e9) < _SECONDS_TO_FINISH_WRITING

    def mark_done(self) -> None:
        self._seen[self._file] = self._modified
        self._history.mark_seen(self._name, self._file, self._modified)

    def is_silent(self) -> bool:
        return not self._folder.is_dir()

    def _scan(self) -> None:
        started, found = time.monotonic(), {}
        start, own = len(os.fsencode(self._folder)), os.fsencode(self._own_folder / "_")[:-1]
        for photo in images_under(self._folder):
            if not (path := os.fsencode(photo)).startswith(own):
                with suppress(OSError):  # Deleted since the listing.
                    found[path[start:]] = (photo.stat().st_mtime_ns, photo)
        self._waiting.extend(
            sorted((*entry, file) for file, entry in found.items() if self._seen.get(file) != entry[0])
        )
        # A share that is away for a while lists nothing, and its photos must not count as new when it is back.
        if found and (gone := [file for file in self._seen if file not in found]):
            self._history.forget_seen(self._name, gone)
            self._seen = {file: modified for file, modified in self._seen.items() if file in found}
        took = time.monotonic() - started
        self._next_scan = started + max(_LEAST_SECONDS_BETWEEN_SCANS, took / _MOST_SHARE_SPENT_SCANNING)

    def close(self) -> None:
        self._waiting.clear()


class CameraFeed:
    """Reads a stream without pause, as its decoder needs, and opens it again whenever it fails or ends."""

    def __init__(self, stream: Stream, every_seconds: float) -> None:
        self._stream, self._every_seconds = stream, every_seconds
        self._newest: deque[np.ndarray] = deque(maxlen=1)
        self._due, self._last_frame, self._closed = 0.0, time.monotonic(), threading.Event()
        self._live = LiveFrames([stream])
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def take(self) -> np.ndarray | None:
        if not self._newest or time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + self._every_seconds
        return self._newest.pop()

    def is_silent(self) -> bool:
        return time.monotonic() - self._last_frame > _SILENT_AFTER_S + 2 * self._every_seconds

    def _read(self) -> None:
        wait = 0.0
        while not self._closed.wait(wait):
            wait = min(2 * wait + 1, _LONGEST_WAIT_S)
            for frame in self._live.frames():
                self._newest.append(np.asarray(frame.image))
                self._last_frame, wait = time.monotonic(), self._every_seconds  # A snapshot's URL ends here.
            self._live = LiveFrames([self._stream])

    def close(self) -> None:
        self._closed.set()
        self._live.stop()
        self._reader.join()
