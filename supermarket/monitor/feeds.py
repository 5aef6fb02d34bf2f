"""Where the monitor's frames come from: each new photo in a folder, or a camera's newest frame now and then."""

import logging
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import override

from supermarket.formats.images.reading import images_under
from supermarket.monitor.history.database import History
from supermarket.monitor.photo_time import time_taken
from supermarket.runtime.sources.finding import Stream
from supermarket.runtime.sources.frames import LiveFrames

logger = logging.getLogger(__name__)
_SECONDS_TO_FINISH_WRITING = 5
_MIN_SECONDS_BETWEEN_SCANS = 0.5
_MAX_SHARE_SPENT_SCANNING = 0.02
_MAX_SECONDS_TO_RECONNECT = 30
_SILENT_AFTER_S = 30


class Feed(ABC):
    """The frames of one source."""

    @abstractmethod
    def take(self) -> Path | np.ndarray | None:
        """The next frame, as a photo's path or as BGR pixels. ``None`` if none is waiting."""

    @abstractmethod
    def time_of_frame(self) -> datetime:
        """When the frame last given was taken, in this machine's time zone."""

    @abstractmethod
    def may_be_readable_later(self) -> bool:
        """Whether the frame last given, if it cannot be read now, deserves another try in place of an error."""

    @abstractmethod
    def mark_done(self) -> None:
        """Never give the frame last given again."""

    @abstractmethod
    def is_silent(self) -> bool:
        """Whether the source is away."""

    @abstractmethod
    def close(self) -> None:
        """Stop reading the source."""


class _ListedPhoto(NamedTuple):
    """A photo in a watched folder. ``key`` is its path within that folder, as the history's ``seen`` table has it."""

    modified_ns: int
    path: Path
    key: bytes


class FolderFeed(Feed):
    """Gives each photo once, oldest first, also across restarts and while the folder comes and goes."""

    def __init__(self, name: str, folder: Path, history: History) -> None:
        self._name = name
        self._folder = folder
        self._history = history
        self._seen = history.seen_in(name)
        self._waiting: deque[_ListedPhoto] = deque()
        self._next_scan = 0.0
        if self.is_silent():
            logger.error("The source %s, %s, is no folder now. It is taken up when it is there.", name, folder)

    @override
    def take(self) -> Path | None:
        if not self._waiting and time.monotonic() >= self._next_scan:
            self._scan()
        if not self._waiting:
            return None
        self._given = self._waiting.popleft()
        return self._given.path

    @override
    def time_of_frame(self) -> datetime:
        return time_taken(self._given.path) or datetime.fromtimestamp(self._given.modified_ns / 1e9)

    @override
    def may_be_readable_later(self) -> bool:
        # Its writer may not be done, or it may have gone away with its share.
        age_s = abs(time.time() - self._given.modified_ns / 1e9)
        return age_s < _SECONDS_TO_FINISH_WRITING or not os.path.exists(self._given.path)

    @override
    def mark_done(self) -> None:
        self._seen[self._given.key] = self._given.modified_ns
        self._history.mark_seen(self._name, self._given.key, self._given.modified_ns)

    @override
    def is_silent(self) -> bool:
        return not os.path.isdir(self._folder)

    @override
    def close(self) -> None:
        self._waiting.clear()

    def _scan(self) -> None:
        """Queue the new and the changed photos, and forget those that are gone."""
        started = time.monotonic()
        prefix_length = len(os.fsencode(self._folder))
        listed = []
        for path in images_under(self._folder):
            with suppress(OSError):  # Deleted since the listing.
                listed.append(_ListedPhoto(path.stat().st_mtime_ns, path, os.fsencode(path)[prefix_length:]))
        self._waiting.extend(sorted(photo for photo in listed if self._seen.get(photo.key) != photo.modified_ns))

        gone = self._seen.keys() - {photo.key for photo in listed}
        # A share that is away for a while lists nothing, and its photos must not count as new when it is back.
        if listed and gone:
            self._history.forget_seen(self._name, gone)
            for key in gone:
                del self._seen[key]
        seconds = time.monotonic() - started
        self._next_scan = started + max(_MIN_SECONDS_BETWEEN_SCANS, seconds / _MAX_SHARE_SPENT_SCANNING)


class CameraFeed(Feed):
    """Gives a stream's newest frame, at most once in ``every_seconds``.

    It reads the stream without pause, as its decoder needs, and opens it again whenever it fails or ends. One that
    ``was_silent`` when the monitor last ran stays so until its first frame.
    """

    def __init__(self, stream: Stream, every_seconds: float, was_silent: bool = False) -> None:
        self._stream = stream
        self._every_seconds = every_seconds
        self._newest: deque[np.ndarray] = deque(maxlen=1)
        self._next_due = 0.0
        self._last_frame_at = -math.inf if was_silent else time.monotonic()
        self._closed = threading.Event()
        self._live = LiveFrames([stream])
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @override
    def take(self) -> np.ndarray | None:
        if not self._newest or time.monotonic() < self._next_due:
            return None
        self._next_due = time.monotonic() + self._every_seconds
        return self._newest.pop()

    @override
    def time_of_frame(self) -> datetime:
        return datetime.now()

    @override
    def may_be_readable_later(self) -> bool:
        return False

    @override
    def mark_done(self) -> None:
        """A camera gives no frame twice, so there is nothing to remember."""

    @override
    def is_silent(self) -> bool:
        return time.monotonic() - self._last_frame_at > _SILENT_AFTER_S + 2 * self._every_seconds

    @override
    def close(self) -> None:
        self._closed.set()
        self._live.stop()
        self._reader.join()

    def _read(self) -> None:
        """The reading thread's work. It waits ever longer between tries that give no frame."""
        wait_s = 0.0
        while not self._closed.wait(wait_s):
            wait_s = min(2 * wait_s + 1, _MAX_SECONDS_TO_RECONNECT)
            for frame in self._live.frames():
                self._newest.append(np.asarray(frame.image))
                self._last_frame_at = time.monotonic()
                wait_s = self._every_seconds  # A snapshot's URL ends after each frame.
            self._live = LiveFrames([self._stream])
