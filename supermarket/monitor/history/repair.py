"""Rescuing what can be read of a damaged history."""

import json
import logging
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.monitor.history.database import DamagedHistoryError, History, opened_history
from supermarket.support.files import replacing

logger = logging.getLogger(__name__)
_PRIMARY_KEYS = {"frames": ["id"], "events": ["id"], "seen": ["source", "file"], "state": ["name"]}


def repair_history(path: Path) -> None:
    """Put a new history with the readable rows in place of a damaged one, which is kept beside it."""
    with suppress(DamagedHistoryError), opened_history(path, max_frames=0):
        logger.info("%s is whole, and needs no repair.", path)
        return
    numbered = (path.with_stem(f"{path.stem}.damaged.{number}") for number in count(1))
    kept = next(file for file in numbered if not file.exists())
    # SQLite's own files beside a history hold its latest changes, and would spoil a new one.
    companions = [suffix for suffix in ("-wal", "-shm") if Path(f"{path}{suffix}").exists()]
    for suffix in ("", *companions):
        shutil.copyfile(f"{path}{suffix}", f"{kept}{suffix}")
    try:
        with replacing(path) as scratch:
            scratch.unlink(missing_ok=True)
            counts = _copy_readable_rows(path, scratch)
            for suffix in companions:
                Path(f"{path}{suffix}").unlink(missing_ok=True)
    except sqlite3.Error as error:
        raise UserError(f"Cannot repair the history {path}: {error}.") from error
    rescued = ", ".join(f"{rows} of {table}" for table, rows in counts.items())
    logger.info("Rows rescued into %s: %s. The damaged file is kept as %s.", path, rescued, kept)


def _copy_readable_rows(damaged: Path, new: Path) -> dict[str, int]:
    """Make the history ``new`` out of ``damaged``, and return how many rows each table got."""
    History(new, max_frames=0).close()
    counts = {}
    with closing(sqlite3.connect(damaged)) as source, closing(sqlite3.connect(new)) as target:
        source.text_factory = lambda text: text.decode(errors="replace")
        # With this, SQLite also opens a file that is shorter than its header says.
        source.execute("PRAGMA writable_schema = ON")
        for table in _PRIMARY_KEYS:
            for row in _readable_rows(source, table):
                with suppress(sqlite3.IntegrityError, ValueError, TypeError):
                    if table == "state":
                        json.loads(row[1])  # Raises for a garbled value, which is then left out.
                    placeholders = ",".join("?" for _ in row)
                    target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({placeholders})", row)
            (counts[table],) = target.execute(f"SELECT count(*) FROM {table}").fetchone()
        target.commit()
    return counts


def _readable_rows(database: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """A table's rows from its start up to the damage, and then from its end back to the damage."""
    for direction in ("ASC", "DESC"):
        order = ", ".join(f"{column} {direction}" for column in _PRIMARY_KEYS[table])
        with suppress(sqlite3.DatabaseError):
            yield from database.execute(f"SELECT * FROM {table} ORDER BY {order}")
            return
