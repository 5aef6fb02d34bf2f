"""Telling the results of our own commands from a user's photos and labels."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

# The hidden file in which a command lists what it wrote. That of a result in a single file has a prefix.
LEDGER = ".supermarket.jsonl"
PREDICTED_LABELS = {"labels", "masks", "classes.txt"}
_RUN_FOLDERS = {"plots", "earlier_runs", "demo_store", "stages", "combined_data"}
_RUN_FILES = {"metrics.json", "options.json", "run.json", "new_products.json", "history.csv", "report.json"}


class LedgerEntry(TypedDict):
    """A line of a ledger: which ``command`` wrote the file at ``path``, which is relative to the ledger's folder.

    ``sha256`` is ``None`` for a file that is not finished yet.
    """

    command: str
    path: str
    sha256: str | None


def ledger_entries(ledger: Path) -> list[LedgerEntry]:
    """The lines of a ledger, or none if it cannot be read.

    A damaged line is passed over, which only makes its file count as the user's.
    """
    if not os.access(ledger, os.R_OK):
        return []
    entries = []
    for line in ledger.read_bytes().splitlines():
        with suppress(ValueError, LookupError, TypeError):
            entry = json.loads(line)
            entries.append(LedgerEntry(command=entry["command"], path=str(entry["path"]), sha256=entry["sha256"]))
    return entries


def results_in(folder: Path, file_names: Collection[str]) -> set[str]:
    """The names of the files and subfolders that commands wrote into ``folder``, whose files are ``file_names``."""
    results = set()
    for name in file_names:
        if name.endswith(LEDGER):
            results |= {entry["path"].partition("/")[0] for entry in ledger_entries(folder / name)} | {"earlier_runs"}
    if "resolved_config.py" in file_names:
        results |= _RUN_FOLDERS | _RUN_FILES
    if "predictions.jsonl" in file_names and LEDGER not in file_names:  # Copied without its hidden files, or older.
        results |= {"predictions.jsonl", "pictures", "crops", *PREDICTED_LABELS}
    return results
