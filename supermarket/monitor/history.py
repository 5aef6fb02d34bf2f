"""The monitor's history: one SQLite file that a kill leaves whole."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.errors import UserError
from supermarket.monitor.signals import Signals

FORMAT_VERSION = 1
_MAX_EVENTS, _SUMMARISED_FRAMES = 100_000, 1000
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


class DamagedHistoryError(UserError):
    """Part of the history at ``path`` cannot be read."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"The history {path} is damaged ({cause}), as by a failing disk. Run the monitor with --repair, which "
            "keeps this file and puts what can be read of it into a new one."
        )


class History:
    """Changes last once ``commit`` is called, all or none. Freed pages are reused, so the file stops growing."""

    def __init__(self, path: Path, most_frames: int) -> None:
        self._path, self.most_frames = path, most_frames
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
        self._add_frame(source, model, photo, None, milliseconds, *signals[:4], sum(signals.mix.tolist()))

    def add_error(self, source: str, model: str, photo: str | None, error: str) -> None:
        self._add_frame(source, model, photo, storable(error), *[None] * 6)

    def _add_frame(self, *row: object) -> None:
        self._frames.append((time.time(), *row))

    def add_event(self, kind: str, source: str | None, **details: Any) -> None:
        row = (time.time(), kind, source, json.dumps(details))
        added = self._database.execute("INSERT INTO events VALUES (NULL,?,?,?,?)", row)
        self._database.execute("DELETE FROM events WHERE id <= ?", [(added.lastrowid or 0) - _MAX_EVENTS])

    def seen_in(self, source: str) -> dict[bytes, int]:
        return dict(self._database.execute("SELECT file, modified FROM seen WHERE source = ?", [source]))

    def mark_seen(self, source: str, file: bytes, modified: int) -> None:
        self._seen.append((source, file, modified))

    def forget_seen(self, source: str, files: Sequence[bytes]) -> None:
        self._database.executemany("DELETE FROM seen WHERE source = ? AND file = ?", [(source, file) for file in files])

    def get(self, name: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT CAST(value AS BLOB) FROM state WHERE name = ?", [name]).fetchone()
        try:
            return default if row is None else json.loads(row[0])
        except (ValueError, TypeError):
            raise DamagedHistoryError(self._path, f"its {name!r} is not JSON") from None

    def set(self, name: str, value: Any) -> None:
        self._database.execute("REPLACE INTO state VALUES (?,?)", (name, json.dumps(value)))

    def commit(self) -> None:
        if self._frames or self._seen:
            self._database.executemany("INSERT INTO frames VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?)", self._frames)
            self._database.executemany("REPLACE INTO seen VALUES (?,?,?)", self._seen)
            self._database.execute(
                "DELETE FROM frames WHERE id <= (SELECT max(id) FROM frames) - ?", [self.most_frames]
            )
            self._frames, self._seen = [], []
        self._database.commit()

    def close(self) -> None:
        self._database.close()

    def summary(self) -> dict[str, Any]:
        """Latency, throughput and errors of the latest frames, and where the service stands."""
        query = "SELECT id, time, milliseconds FROM frames ORDER BY id DESC LIMIT ?"
        rows = self._database.execute(query, [_SUMMARISED_FRAMES]).fetchall()
        times = [milliseconds for _, _, milliseconds in rows if isinstance(milliseconds, float)]
        seconds = rows[0][1] - rows[-1][1] if rows else 0
        return {
            "model": self.get("model"),
            "frames": rows[0][0] if rows else 0,
            "latest": {
                "frames": len(rows),
                "errors": len(rows) - len(times),
                "frames_per_second": round((len(rows) - 1) / seconds, 2) if seconds > 0 else None,
                "latency_ms": {
                    f"p{rank}": round(float(np.percentile(times, rank)), 2) for rank in (50, 95, 99) if times
                },
            },
            "anomalies": self.get("anomalies", {}),
            "last_alarm": self.get("alarm", {}).get("time"),
            "review": self.get("review"),
        }


@contextmanager
def opened_history(path: Path, most_frames: int) -> Iterator[History]:
    """The checked history at ``path``. Whatever SQLite raises within the block becomes a message with the way out."""
    try:
        with closing(History(path, most_frames)) as history:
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
    """SQLite refuses the stand-ins that Python reads a file name's stray bytes as."""
    return text.encode(errors="backslashreplace").decode()
