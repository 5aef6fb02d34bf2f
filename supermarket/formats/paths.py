"""Paths, folders and split names as people write them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from supermarket.formats.results import PREDICTED_LABELS, results_in

SPLITS = ("train", "val", "test")
SPELLINGS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_SPLIT_OF = {spelling: split for split, spellings in SPELLINGS.items() for spelling in spellings}
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_OF)})(?![a-z])", re.IGNORECASE)

_SYSTEM_FOLDERS = {
    *("@eadir", "#recycle", "#snapshot", "@tmp", "@sharebin"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
    *("$recycle.bin", "recycler", "system volume information", "~snapshot"),  # Windows and its shares
    *("__macosx", "network trash folder", "temporary items"),  # macOS
    *("lost+found", "work_dirs"),
}


def absolute(path: str | os.PathLike[str]) -> Path:
    """``path`` made absolute, with ``~`` expanded.

    Symbolic links are not resolved, since labels sit beside a link and not beside its target.
    """
    return Path(os.path.abspath(os.path.expanduser(path)))


def written_path(text: str) -> Path:
    """The path that a text in a dataset's file stands for. The file may have been saved on Windows."""
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))


def shared_end(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths have in common at their ends."""
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count


def split_named(name: str) -> str | None:
    """The split that a whole name stands for, or ``None``: ``val`` for ``valid``, ``train`` for ``train2017``."""
    return _SPLIT_OF.get(name.lower().rstrip("0123456789"))


def split_in(name: str) -> str | None:
    """The split that a word within a name stands for, or ``None``: ``train`` for ``instances_Train``."""
    word = SPLIT_WORD.search(name)
    return split_named(word[1]) if word else None


def walk(folder: Path, max_depth: int | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with its sorted file names, down to ``max_depth`` levels below ``folder``.

    What is hidden, what operating systems and network drives keep for themselves, and the results of our own commands
    are left out. Label files that a command wrote into ``folder`` itself are listed, as the user asked for that folder.
    Links to folders are followed, except to one that has been visited.
    """
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        depth = len(Path(parent).parts) - len(folder.parts)
        results = results_in(Path(parent), names)
        if not depth:
            results -= PREDICTED_LABELS
        folders[:] = sorted(
            name
            for name in folders
            if depth != max_depth
            and name not in results
            and not is_system_folder(name)
            and os.path.realpath(os.path.join(parent, name)) not in visited
        )
        yield Path(parent), sorted(name for name in names if not name.startswith(".") and name not in results)


def is_system_folder(name: str) -> bool:
    """Whether a folder of this name is hidden, or holds thumbnails, deleted files, snapshots or our training runs."""
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS
