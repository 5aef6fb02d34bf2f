"""Writing files so that a kill never leaves half of one, and telling whether one is whole."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Called with a file that is about to change, and with its new contents' scratch file, or None if it is being deleted.
Guard = Callable[[Path, Path | None], None]
_guards: dict[Path, Guard] = {}


@contextmanager
def guarding(folder: Path, guard: Guard) -> Iterator[None]:
    """Within the block, ``replacing`` and ``remove`` call ``guard`` before they change a file below ``folder``."""
    _guards[folder] = guard
    try:
        yield
    finally:
        del _guards[folder]


def guard_of(path: Path) -> Guard | None:
    """The guard of the folder that ``path`` is or lies in, if it has one."""
    for folder in (path, *path.parents):
        if guard := _guards.get(folder):
            return guard
    return None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if guard := guard_of(path):
            guard(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file, if it exists."""
    if guard := guard_of(path):
        guard(path, None)
    path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write ``value`` as indented UTF-8 JSON, whole or not at all."""
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def sha256_of(path: Path) -> str:
    """The SHA-256 of a file's bytes, as 64 hexadecimal digits."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
