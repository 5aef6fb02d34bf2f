"""Locking a command's output folder, and the ways in which results get into it."""

import errno
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from supermarket.errors import UserError
from supermarket.formats.paths import absolute
from supermarket.formats.results import LEDGER
from supermarket.output.ledger import Ledger
from supermarket.output.placement import check_apart_from_inputs, check_outside_datasets
from supermarket.support.files import guarding, sha256_of

logger = logging.getLogger(__name__)
EARLIER_RUNS = "earlier_runs"
_LOCK = ".supermarket.lock"
_SCRATCH = ".supermarket.partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What file managers leave in a folder that someone has only looked at.
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory|@eaDir")


@contextmanager
def claim(
    folder: str | os.PathLike[str],
    command: str,
    names: Sequence[str],
    *,
    inputs: Collection[Path] = (),
    photos: Iterable[Path] = (),
    option: str = "--out",
    shared: bool = False,
) -> Iterator["Output"]:
    """Lock ``folder`` for a command that writes the files and subfolders in ``names``, and yield its ``Output``.

    ``photos`` and the other ``inputs`` are what it reads, and ``option`` is the flag that named the folder. With
    ``shared``, the result is a single file in any folder, so the lock and the ledger are that file's alone.

    Raises ``UserError`` if the results would lie over or among the inputs or in a dataset, if another command holds the
    lock, and if the disk fills up within the block.
    """
    prefix = f".{names[0]}" if shared else ""
    output = Output(absolute(folder), command, names, option, prefix)
    if output.folder.exists() and not output.folder.is_dir():
        raise UserError(f"{output.folder} is a file, and {option} needs a folder there.")
    # One photo stands for its folder.
    photo_by_folder = {photo.parent: photo for photo in photos}
    photos = list(photo_by_folder.values())
    check_apart_from_inputs(output.folder, names, inputs, photos, option)
    check_outside_datasets(output.folder, names, [*inputs, *photos], option)
    try:
        with output.locked():
            yield output
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise UserError(
            f"Cannot write in {output.folder}: {error.strerror}. What was finished before is still there. "
            "Make room, and run the command again."
        ) from error


class Output:
    """The ``names`` in a ``folder`` that one command may write. ``claim`` makes one.

    A command that ends soon uses ``staged``. One that must show results while it runs uses ``in_place``.
    """

    def __init__(self, folder: Path, command: str, names: Sequence[str], option: str, prefix: str) -> None:
        self.folder = folder
        self.names = names
        self.option = option
        self.ledger = Ledger(folder / f"{prefix}{LEDGER}", command)
        self._lock = folder / f"{prefix}{_LOCK}"
        self._scratch = folder / f"{prefix}{_SCRATCH}"
        self._copies: Path | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock within the block, or raise ``UserError`` if another command has it.

        Folders that were made for the lock are removed afterwards if they are still empty.
        """
        made = list(takewhile(lambda path: not path.exists(), [self.folder, *self.folder.parents]))
        try:
            holding = FileLock(self._lock).acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another command is writing in {self.folder}. Wait for it, or choose another {self.option}."
            ) from None
        try:
            with holding:
                try:
                    yield
                finally:
                    with suppress(OSError):  # Windows cannot delete an open file.
                        self._lock.unlink()
        finally:
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()

    def require_own(self) -> list[Path]:
        """Raise ``UserError`` if a file under ``names`` is someone else's, or has changed since this command wrote it.

        Returns the files that a killed run left unfinished, which have no hash to compare with.
        """
        command = self.ledger.command
        mismatches = self.ledger.mismatches(file for name in self.names for file in _files_in(self.folder / name))
        for file, state in mismatches.items():
            way_out = f"and is in the way of the results. Move it away, or choose another {self.option}."
            if state == "foreign":
                raise UserError(f"{file} is not from {command}, {way_out}")
            if state == "changed":
                raise UserError(f"{file} has been changed since {command} wrote it, {way_out}")
        return list(mismatches)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a scratch folder. If the block succeeds, what it holds takes the place of ``names``, all or nothing."""
        self.require_own()
        with self._scratch_folder() as new:
            yield new
            self._keep_copies(self.require_own())  # Again, as someone may have corrected a file meanwhile.
            hashes = {self.folder / file.relative_to(new): sha256_of(file) for file in _files_in(new)}
            self.ledger.add(hashes)
            self._swap_in(new, self.names)
        with suppress(OSError):  # Only tidies the ledger, which is right as it is.
            self.ledger.forget(self.names, keep=hashes)

    @contextmanager
    def staged_anew(self) -> Iterator[Path]:
        """As ``staged``, for a result that fills an empty folder and is then the user's own, such as a dataset."""
        self._require_empty()
        with self._scratch_folder() as new:
            yield new
            self._require_empty()
            # Folders first: a file such as data.yaml vouches for them.
            self._swap_in(new, [path.name for path in sorted(new.iterdir(), key=Path.is_file)])

    def clear(self) -> None:
        """Delete this command's earlier result."""
        with self.staged():
            pass

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block, ``files.replacing`` and ``files.remove`` list what they write in the folder.

        Before they touch a file that is not as this command left it, they keep a copy in ``earlier_runs``.
        """

        def guard(path: Path, scratch: Path | None) -> None:
            if path.exists():
                self._keep_copies(self.ledger.mismatches([path]))
            if scratch:
                self.ledger.add({path: sha256_of(scratch)})

        with guarding(self.folder, guard):
            yield

    def write(self, file: Path, content: bytes) -> None:
        """Write a new file and list it in the ledger. Unlike ``files.replacing``, this does not wait for the disk."""
        self.ledger.add({file: hashlib.sha256(content).hexdigest()})
        try:
            file.write_bytes(content)
        except OSError:
            file.unlink(missing_ok=True)
            raise

    def begin(self, file: Path) -> None:
        """List in the ledger a file that is about to be written bit by bit. ``finish`` follows."""
        self.ledger.add({file: None})

    def finish(self, file: Path) -> None:
        """List in the ledger the hash of a file for which ``begin`` was called, and which is now whole."""
        self.ledger.add({file: sha256_of(file)})

    def _require_empty(self) -> None:
        for path in self.folder.iterdir():
            if path not in (self._lock, self._scratch) and not _LITTER.fullmatch(path.name):
                raise UserError(f"{self.folder} already exists and is not empty. Choose another {self.option}.")

    def _keep_copies(self, files: Iterable[Path]) -> None:
        """Copy files that may hold someone's work into ``earlier_runs/N``."""
        for file in files:
            self._copies = self._copies or new_earlier_run(self.folder)
            copy = self._copies / file.relative_to(self.folder)
            if copy.exists():  # Changed again during the same run.
                self._copies = new_earlier_run(self.folder)
                copy = self._copies / file.relative_to(self.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
            logger.info("%s may hold someone's work, so it is kept as %s.", file, copy)

    @contextmanager
    def _scratch_folder(self) -> Iterator[Path]:
        shutil.rmtree(self._scratch, ignore_errors=True)  # Of a run that was killed.
        try:
            (self._scratch / "new").mkdir(parents=True)
            yield self._scratch / "new"
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _swap_in(self, new: Path, names: Sequence[str]) -> None:
        """Replace ``names`` in the folder with those in ``new``.

        It only renames, which needs no room. If one rename fails, as for a table that is open in Excel, all are undone.
        """
        old = self._scratch / "old"
        old.mkdir()
        moves = [(self.folder / name, old / name) for name in reversed(names)]
        moves += [(new / name, self.folder / name) for name in names]
        done = []
        try:
            for source, target in moves:
                if source.exists():
                    source.rename(target)
                    done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                target.rename(source)
            raise


def new_earlier_run(folder: Path) -> Path:
    """The path ``folder/earlier_runs/N`` with the lowest ``N`` that is not taken. It is not made."""
    candidates = (folder / EARLIER_RUNS / str(number) for number in count(1))
    return next(path for path in candidates if not path.exists())


def _files_in(path: Path) -> Iterator[Path]:
    """``path`` itself if it is a file or a link, or else all of those below it."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            if not _LITTER.fullmatch(child.name):
                yield from _files_in(child)
    elif os.path.lexists(path):
        yield path
