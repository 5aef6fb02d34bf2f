"""Where the monitor's frames come from: each new photo in a folder, or a camera's newest frame now and then."""

import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np

from supermarket.formats.images.reading import images_under
from supermarket.monitor.history import History
from supermarket.monitor.photo_time import time_taken
from supermarket.runtime.sources.finding import Stream
from supermarket.runtime.sources.frames import LiveFrames

logger = logging.getLogger(__name__)
_SECONDS_TO_FINISH_WRITING = 5
_MIN_SECONDS_BETWEEN_SCANS, _MAX_SHARE_SPENT_SCANNING = 0.5, 0.02
_LONGEST_WAIT_S, _SILENT_AFTER_S = 30, 30


class FolderFeed:
    """Gives each photo once, oldest first, also across restarts and while the folder comes and goes."""

    def __init__(self, name: str, folder: Path, history: History) -> None:
        self._name, self._folder, self._history = name, folder, history
        self._seen = history.seen_in(name)
        self._waiting: deque[tuple[int, Path, bytes]] = deque()
        self._next_scan = 0.0
        if self.is_silent():
            logger.error("The source %s, %s, is no folder now. It is taken up when it is there.", name, folder)

    def take(self) -> Path | None:
        if not self._waiting and time.monotonic() >= self._next_scan:
            self._scan()
        if not self._waiting:
            return None
        self._modified, self._photo, self._file = self._waiting.popleft()
        return self._photo

    def time_of_frame(self) -> datetime:
        """When the photo last given was taken."""
        return time_taken(self._photo) or datetime.fromtimestamp(self._modified / 1e9)

    def may_be_unfinished(self) -> bool:
        """Whether the photo last taken is so new that its writer may not be done."""
        return abs(time.time() - self._modified / 1e9) < _SECONDS_TO_FINISH_WRITING

    def mark_done(self) -> None:
        self._seen[self._file] = self._modified
        self._history.mark_seen(self._name, self._file, self._modified)

    def is_silent(self) -> bool:
        return not os.path.isdir(self._folder)

    def is_photo_gone(self) -> bool:
        """Whether the photo last given has been deleted since the listing, or has gone away with its share."""
        return not os.path.exists(self._photo)

    def _scan(self) -> None:
        started, found = time.monotonic(), {}
        start = len(os.fsencode(self._folder))
        for photo in images_under(self._folder):
            with suppress(OSError):  # Deleted since the listing.
                found[os.fsencode(photo)[start:]] = (photo.stat().st_mtime_ns, photo)
        self._waiting.extend(
            sorted((*entry, file) for file, entry in found.items() if self._seen.get(file) != entry[0])
        )
        # A share that is away for a while lists nothing, and its photos must not count as new when it is back.
        if found and (gone := [file for file in self._seen if file not in found]):
            self._history.forget_seen(self._name, gone)
            self._seen = {file: modified for file, modified in self._seen.items() if file in found}
        took = time.monotonic() - started
        self._next_scan = started + max(_MIN_SECONDS_BETWEEN_SCANS, took / _MAX_SHARE_SPENT_SCANNING)

    def close(self) -> None:
        self._waiting.clear()


class CameraFeed:
    """Reads a stream without pause, as its decoder needs, and opens it again whenever it fails or ends.

    One that ``was_silent`` when the monitor last ran stays so until its first frame.
    """

    def __init__(self, stream: Stream, every_seconds: float, was_silent: bool = False) -> None:
        self._stream, self._every_seconds = stream, every_seconds
        self._newest: deque[np.ndarray] = deque(maxlen=1)
        self._due, self._closed = 0.0, threading.Event()
        self._last_frame = -np.inf if was_silent else time.monotonic()
        self._live = LiveFrames([stream])
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def take(self) -> np.ndarray | None:
        if not self._newest or time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + self._every_seconds
        return self._newest.pop()

    def time_of_frame(self) -> datetime:
        """When the frame last given was taken."""
        return datetime.now()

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
