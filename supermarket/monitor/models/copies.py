"""The monitor's copies of bundles, in a folder where people may keep models of their own."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from supermarket.errors import UserError
from supermarket.runtime.bundles.bundle import MANIFEST, Bundle
from supermarket.support.files import replacing, sha256_of

_NAME_LENGTH = 12


def name_of(bundle: Bundle) -> str:
    """What the history and the metrics call a bundle: the start of its ``bundle.json``'s hash."""
    return sha256_of(bundle.folder / MANIFEST)[:_NAME_LENGTH]


class ModelCopies:
    """Makes, finds and deletes copies of bundles in ``folder``.

    A copy's folder is named by the hash of its ``bundle.json``, which holds the hashes of its other files. So a copy
    shows by itself that it is the monitor's and that nobody has changed it. Nothing else is touched.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, bundle: Bundle) -> Bundle:
        """A copy of ``bundle``, which is made unless there is one."""
        scratch = self._folder / ".incoming.partial"
        shutil.rmtree(scratch, ignore_errors=True)  # Of a monitor that was killed.
        digest = sha256_of(bundle.folder / MANIFEST)
        # Where someone has changed a copy, the next gets a longer name.
        for length in range(_NAME_LENGTH, len(digest)):
            folder = self._folder / digest[:length]
            if copy := _unchanged_copy(folder):
                return copy
            if not os.path.lexists(folder):
                break
        try:
            for file in _files_of(bundle):
                with replacing(scratch / file.name) as written:
                    shutil.copyfile(file, written)
            if sha256_of(scratch / MANIFEST) != digest:
                raise UserError(f"{bundle.folder} changed while it was being copied.")
            Bundle.read(scratch)  # Checks the other files' hashes.
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return Bundle.read(folder)

    def find(self, name: str) -> Path:
        """The folder of a copy of the bundle that ``name_of`` calls ``name``."""
        for folder in sorted(self._folder.glob(f"{name}*")):
            if _unchanged_copy(folder):
                return folder
        return self._folder / name  # Reading it will say what is wrong.

    def remove_all_but(self, name: str, watched: Path) -> None:
        """Delete the unchanged copies of other bundles than ``name``, unless one is the ``watched`` folder."""
        for folder in self._folder.glob("*"):
            if not folder.name.startswith(name) and (copy := _unchanged_copy(folder)):
                with suppress(OSError):
                    holds_more = set(folder.iterdir()) != set(_files_of(copy))
                    if not holds_more and folder.resolve() != watched.resolve():
                        shutil.rmtree(folder)


def _files_of(bundle: Bundle) -> list[Path]:
    return [*map(bundle.path, bundle.files), bundle.folder / MANIFEST]


def _unchanged_copy(folder: Path) -> Bundle | None:
    """The bundle in ``folder``, if that is one of the monitor's copies and is still as it was written."""
    with suppress(UserError, OSError):
        if len(folder.name) >= _NAME_LENGTH and sha256_of(folder / MANIFEST).startswith(folder.name):
            return Bundle.read(folder)
    return None
