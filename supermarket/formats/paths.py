"""Paths and split names as people write them."""

import os
from pathlib import Path

_SPLIT_SPELLINGS = {"val": ("val", "valid", "validation")}


def absolute(path: str | os.PathLike[str]) -> Path:
    """An absolute path that keeps its symbolic links, since labels sit beside a link and not its target."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def written_path(text: str) -> Path:
    """A path from a dataset file, which may have been saved on Windows."""
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))


def spellings(split: str) -> tuple[str, ...]:
    return next((names for names in _SPLIT_SPELLINGS.values() if split in names), (split,))
