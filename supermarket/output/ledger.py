"""The hidden list of what a command wrote into a folder, by which it tells its own files from people's."""

import json
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from supermarket.formats.results import ledger_entries
from supermarket.support.files import replacing, sha256_of


class Ledger:
    """JSON lines of a ``command``, a ``path`` below the folder and its ``sha256``.

    A file is listed before it takes its place, so a kill never leaves one of ours unlisted. One that is written bit by
    bit has no hash until it is finished.
    """

    def __init__(self, file: Path, command: str) -> None:
        self.file, self.command = file, command
        self._appending = threading.Lock()

    def add(self, hashes: Mapping[Path, str | None]) -> None:
        """List these files of the folder, each with the hash that it has or is about to get."""
        entries = [
            {"command": self.command, "path": self._key(path), "sha256": sha256} for path, sha256 in hashes.items()
        ]
        with self._appending, self.file.open("a", encoding="ascii") as file:
            # The line break comes first, so that a line cut short by a full disk spoils no later one.
            file.writelines(f"\n{json.dumps(entry)}" for entry in entries)

    def forget(self, names: Collection[str], but: Mapping[Path, str]) -> None:
        """Drop what is listed at or below these top-level names, except for the hashes in ``but``."""
        current = {self._key(path): sha256 for path, sha256 in but.items()}
        lines = [
            json.dumps(entry)
            for entry in ledger_entries(self.file)
            if entry["path"].partition("/")[0] not in names or current.get(entry["path"], "") == entry["sha256"]
        ]
        with replacing(self.file) as scratch:
            scratch.write_text("\n".join(dict.fromkeys(lines)), encoding="ascii")

    def strangers(self, files: Iterable[Path]) -> dict[Path, str]:
        """The files that are not as this command left them, each as ``foreign``, ``changed`` or ``unfinished``."""
        listed = defaultdict(list)
        for entry in ledger_entries(self.file):
            if entry["command"] == self.command:
                listed[entry["path"]].append(entry["sha256"])
        strangers = {}
        for file in files:
            hashes = listed.get(self._key(file))
            if not hashes or file.is_symlink() or not file.is_file():
                strangers[file] = "foreign"
            elif hashes[-1] is None:
                strangers[file] = "unfinished"
            elif sha256_of(file) not in hashes:
                strangers[file] = "changed"
        return strangers

    def _key(self, path: Path) -> str:
        return path.relative_to(self.file.parent).as_posix()
