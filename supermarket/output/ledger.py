"""The hidden list of what a command wrote into a folder, by which it tells its own files from people's."""

import json
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

from supermarket.formats.results import LedgerEntry, ledger_entries
from supermarket.support.files import replacing, sha256_of

FileState = Literal["foreign", "changed", "unfinished"]
"""Why a file is not as a command left it: it is someone else's, was edited since, or was left half written."""


class Ledger:
    """The list in ``file`` of what commands wrote into its folder, as one ``command`` reads it and adds to it.

    Each line is a ``LedgerEntry`` in JSON. A file is listed before it takes its place, so a kill never leaves one of
    ours unlisted. One that is written bit by bit has no hash until it is finished.
    """

    def __init__(self, file: Path, command: str) -> None:
        self.file = file
        self.command = command
        self._appending = threading.Lock()

    def add(self, hashes: Mapping[Path, str | None]) -> None:
        """List these files of the folder, each with the hash that it has or is about to get."""
        entries = [
            LedgerEntry(command=self.command, path=self._key(path), sha256=sha256) for path, sha256 in hashes.items()
        ]
        with self._appending, self.file.open("a", encoding="ascii") as file:
            # The line break comes first, so that a line cut short by a full disk spoils no later one.
            file.writelines(f"\n{json.dumps(entry)}" for entry in entries)

    def forget(self, names: Collection[str], keep: Mapping[Path, str]) -> None:
        """Drop what is listed at or below these top-level names, except for the files and hashes in ``keep``."""
        kept_hashes = {self._key(path): sha256 for path, sha256 in keep.items()}
        lines = []
        for entry in ledger_entries(self.file):
            is_elsewhere = entry["path"].partition("/")[0] not in names
            if is_elsewhere or kept_hashes.get(entry["path"], "") == entry["sha256"]:
                lines.append(json.dumps(entry))
        with replacing(self.file) as scratch:
            scratch.write_text("\n".join(dict.fromkeys(lines)), encoding="ascii")

    def mismatches(self, files: Iterable[Path]) -> dict[Path, FileState]:
        """Those of ``files`` that are not as this command left them, each with the reason."""
        listed = defaultdict(list)
        for entry in ledger_entries(self.file):
            if entry["command"] == self.command:
                listed[entry["path"]].append(entry["sha256"])
        mismatches: dict[Path, FileState] = {}
        for file in files:
            hashes = listed.get(self._key(file))
            if not hashes or file.is_symlink() or not file.is_file():
                mismatches[file] = "foreign"
            elif hashes[-1] is None:
                mismatches[file] = "unfinished"
            elif sha256_of(file) not in hashes:
                mismatches[file] = "changed"
        return mismatches

    def _key(self, path: Path) -> str:
        return path.relative_to(self.file.parent).as_posix()
