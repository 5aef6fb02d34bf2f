"""The monitor's history: one SQLite file that a kill leaves whole."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from supermarket.errors import UserError
from supermarket.monitor.signals import Signals

FORMAT_VERSION = 1
_MAX_EVENTS = 100_000
_SUMMARISED_FRAMES = 1000
_LATENCY_PERCENTILES = (50, 95, 99)
# How those of SQLite's operational errors start that mean damage.
_GARBLED = ("Could not decode", "no such table", "no such column", "unsupported file format")
_TABLES = f"""
BEGIN;
CREATE TABLE frames (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, source TEXT NOT NULL, model TEXT NOT NULL, photo TEXT, error TEXT,
    milliseconds REAL, brightness REAL, contrast REAL, sharpness REAL, confidence REAL, objects REAL
);
CREATE TABLE events (id INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, source TEXT, details TEXT);
CREATE TABLE seen (source TEXT, file BLOB, modified INTEGER, PRIMARY KEY (source, file)) WITHOUT ROWID;
CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class ReviewScore(TypedDict):
    """The ``score``, in the ``metric`` mAP or mIoU, of the bundle named ``model`` on so many corrected ``photos``."""

    model: str
    metric: str
    score: float
    photos: int


class LatestFrames(TypedDict):
    """Figures of the last 1,000 frames. ``latency_ms`` has ``p50``, ``p95`` and ``p99``, unless none has run."""

    frames: int
    errors: int
    frames_per_second: float | None
    latency_ms: dict[str, float]


class Summary(TypedDict):
    """Where a monitor stands, as ``--status`` and ``/health`` show it.

    ``model`` has the bundle's ``name``, ``runs_on`` and origin. ``frames`` counts all that there have been,
    ``anomalies`` has each source's kinds, and ``last_alarm`` is in Unix seconds.
    """

    model: dict[str, str] | None
    frames: int
    latest: LatestFrames
    anomalies: dict[str, list[str]]
    last_alarm: float | None
    review: ReviewScore | None


class DamagedHistoryError(UserError):
    """Part of the history at ``path`` cannot be read."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"The history {path} is damaged ({cause}), as by a failing disk. Run the monitor with --repair, which "
            "keeps this file and puts what can be read of it into a new one."
        )


class History:
    """The history file at ``path``, which is made if it is absent. docs/store.md describes its tables.

    Changes last once ``commit`` is called, all or none. Only the last ``max_frames`` frames are kept, and freed pages
    are reused, so the file stops growing. Raises ``UserError`` for a newer format or another program's database.
    """

    def __init__(self, path: Path, max_frames: int) -> None:
        self._path = path
        self._max_frames = max_frames
        # Rows that wait for the next commit.
        self._frames: list[tuple[object, ...]] = []
        self._seen: list[tuple[object, ...]] = []
        self._database = sqlite3.connect(path)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self._path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade supermarket."
            )
        if not version and self._database.execute("SELECT name FROM sqlite_master").fetchall():
            raise UserError(f"{self._path} is not a monitor's history. Move it away, or set another state.")
        # A power cut can then cost the latest frames, but never the file.
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if not version:
            self._database.executescript(_TABLES)

    def check(self) -> None:
        """Raise if any page is damaged, also one that the monitor would come to only weeks later."""
        if self._database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise DamagedHistoryError(self._path, "it fails SQLite's check")
        # SQLite checks a page's structure, and not the text in it.
        for (name,) in self._database.execute("SELECT name FROM state").fetchall():
            self.get(name)

    def add_frame(self, source: str, model: str, photo: str | None, milliseconds: float, signals: Signals) -> None:
        """Record a frame that the bundle named ``model`` has run on. ``photo`` is its file's name, if it has one."""
        measured = (milliseconds, *signals.picture, signals.model.confidence, signals.model.objects)
        self._frames.append((time.time(), source, model, photo, None, *measured))

    def add_error(self, source: str, model: str, photo: str | None, error: str) -> None:
        """Record a frame that could not be read or run, with the ``error``'s message."""
        nothing_measured = (None, None, None, None, None, None)
        self._frames.append((time.time(), source, model, photo, storable(error), *nothing_measured))

    def add_event(self, kind: str, source: str | None, **details: Any) -> None:
        """Record an event at the present time. ``details`` are stored as JSON."""
        row = (time.time(), kind, source, json.dumps(details))
        added = self._database.execute("INSERT INTO events VALUES (NULL,?,?,?,?)", row)
        self._database.execute("DELETE FROM events WHERE id <= ?", [(added.lastrowid or 0) - _MAX_EVENTS])

    def seen_in(self, source: str) -> dict[bytes, int]:
        """The photos of a folder that are done: each path within it, with the file's time in nanoseconds."""
        return dict(self._database.execute("SELECT file, modified FROM seen WHERE source = ?", [source]))

    def mark_seen(self, source: str, file: bytes, modified: int) -> None:
        """Note that a photo is done, in the form that ``seen_in`` gives."""
        self._seen.append((source, file, modified))

    def forget_seen(self, source: str, files: Iterable[bytes]) -> None:
        """Take these photos out of ``seen_in``."""
        self._database.executemany("DELETE FROM seen WHERE source = ? AND file = ?", [(source, file) for file in files])

    def get(self, name: str, default: Any = None) -> Any:
        """The value that ``set`` stored under ``name``, or else ``default``."""
        row = self._database.execute("SELECT CAST(value AS BLOB) FROM state WHERE name = ?", [name]).fetchone()
        try:
            return default if row is None else json.loads(row[0])
        except (ValueError, TypeError):
            raise DamagedHistoryError(self._path, f"its {name!r} is not JSON") from None

    def set(self, name: str, value: Any) -> None:
        """Store a value that a restart needs under ``name``, as JSON."""
        self._database.execute("REPLACE INTO state VALUES (?,?)", (name, json.dumps(value)))

    def commit(self) -> None:
        """Write all changes to the file, and delete the frames that are over the limit."""
        if self._frames or self._seen:
            self._database.executemany("INSERT INTO frames VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?)", self._frames)
            self._database.executemany("REPLACE INTO seen VALUES (?,?,?)", self._seen)
            self._database.execute(
                "DELETE FROM frames WHERE id <= (SELECT max(id) FROM frames) - ?", [self._max_frames]
            )
            self._frames.clear()
            self._seen.clear()
        self._database.commit()

    def close(self) -> None:
        """Close the file. Changes since the last ``commit`` are lost."""
        self._database.close()

    def summary(self) -> Summary:
        """Where the service stands, with the latency, throughput and errors of the latest frames."""
        (last_id,) = self._database.execute("SELECT max(id) FROM frames").fetchone()
        return Summary(
            model=self.get("model"),
            frames=last_id or 0,
            latest=self._latest_frames(),
            anomalies=self.get("anomalies", {}),
            last_alarm=self.get("alarm", {}).get("time"),
            review=self.get("review"),
        )

    def _latest_frames(self) -> LatestFrames:
        query = "SELECT time, milliseconds FROM frames ORDER BY id DESC LIMIT ?"
        rows = self._database.execute(query, [_SUMMARISED_FRAMES]).fetchall()
        times = [at for at, _ in rows]
        latencies = [milliseconds for _, milliseconds in rows if isinstance(milliseconds, float)]
        seconds = times[0] - times[-1] if times else 0
        percentiles = {}
        if latencies:
            percentiles = {f"p{rank}": round(float(np.percentile(latencies, rank)), 2) for rank in _LATENCY_PERCENTILES}
        return LatestFrames(
            frames=len(rows),
            errors=len(rows) - len(latencies),
            frames_per_second=round((len(rows) - 1) / seconds, 2) if seconds > 0 else None,
            latency_ms=percentiles,
        )


@contextmanager
def opened_history(path: Path, max_frames: int) -> Iterator[History]:
    """Open and check the history at ``path``, and close it after the block.

    Whatever SQLite raises within the block becomes a ``UserError`` that names the way out.
    """
    try:
        with closing(History(path, max_frames)) as history:
            history.check()
            yield history
    except sqlite3.DatabaseError as error:
        # Python raises this class for a full disk or a locked file too.
        if isinstance(error, sqlite3.OperationalError) and not str(error).startswith(_GARBLED):
            raise UserError(f"Cannot use the history {path}: {error}. Check the disk and the file's owner.") from error
        raise DamagedHistoryError(path, str(error).partition(" with text")[0]) from error
    except UnicodeDecodeError as error:  # SQLite's own message quotes the garbled bytes.
        if not error.object.startswith(b"malformed database schema"):
            raise
        raise DamagedHistoryError(path, "malformed database schema") from error


def storable(text: str) -> str:
    """``text`` with backslash escapes for a file name's undecodable bytes, which SQLite would refuse."""
    return text.encode(errors="backslashreplace").decode()
