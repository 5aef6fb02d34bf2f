"""Paths, folders and split names as people write them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

SPLITS = ("train", "val", "test")
SPELLINGS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_SPLIT_OF = {spelling: split for split, spellings in SPELLINGS.items() for spelling in spellings}
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_OF)})(?![a-z])", re.IGNORECASE)


def absolute(path: str | os.PathLike[str]) -> Path:
    """An absolute path that keeps its symbolic links, since labels sit beside a link and not its target."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def written_path(text: str) -> Path:
    """A path from a dataset file, which may have been saved on Windows."""
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))


def split_named(name: str) -> str | None:
    """The split that a whole name, such as ``valid`` or ``train2017``, stands for."""
    return _SPLIT_OF.get(name.lower().rstrip("0123456789"))


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its file names, in a fixed order, without what is hidden and what our own commands wrote."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        ours = {"work_dirs", "__MACOSX"}
        if "predictions.jsonl" in names:
            ours.update(("pictures", "crops"))
        if "resolved_config.py" in names:
            ours.update(("plots", "earlier_runs", "demo_store"))
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in ours or os.path.realpath(os.path.join(parent, name)) in visited)
        )
        yield Path(parent), sorted(name for name in names if not name.startswith("."))
