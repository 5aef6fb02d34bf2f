"""Telling the results of our own commands from a user's photos and labels."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

# The hidden file in which a command lists what it wrote. That of a result in a single file has a prefix.
LEDGER = ".supermarket.jsonl"
PREDICTED_LABELS = {"labels", "masks", "classes.txt"}
_RUN_FOLDERS = {"plots", "earlier_runs", "demo_store", "stages", "combined_data"}
_RUN_FILES = {"metrics.json", "options.json", "run.json", "new_products.json", "history.csv", "report.json"}


def ledger_entries(ledger: Path) -> list[dict[str, str]]:
    """Each line's ``command``, ``path`` and ``sha256``. A damaged line only makes its file count as the user's."""
    entries = []
    for line in ledger.read_bytes().splitlines() if os.access(ledger, os.R_OK) else ():
        with suppress(ValueError, LookupError, TypeError):
            entry = json.loads(line)
            entries.append({"command": entry["command"], "path": str(entry["path"]), "sha256": entry["sha256"]})
    return entries


def results_in(folder: Path, file_names: Collection[str]) -> set[str]:
    """The names of the files and subfolders that commands wrote into a folder, which has these files."""
    results = set()
    for name in file_names:
        if name.endswith(LEDGER):
            results |= {entry["path"].partition("/")[0] for entry in ledger_entries(folder / name)} | {"earlier_runs"}
    if "resolved_config.py" in file_names:
        results |= _RUN_FOLDERS | _RUN_FILES
    if "predictions.jsonl" in file_names and LEDGER not in file_names:  # Copied without its hidden files, or older.
        results |= {"predictions.jsonl", "pictures", "crops", *PREDICTED_LABELS}
    return results
