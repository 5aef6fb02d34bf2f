"""Where the data commands may write."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.paths import absolute


def _source_folders(dataset: Dataset) -> set[Path]:
    """The folders of the photos, and the dataset's own: the one that holds both them and the path that was given."""
    photo_folders = {record.image.parent for record in dataset.records}
    own = dataset.path if dataset.path.is_dir() else dataset.path.parent
    holds_photos = any(folder.is_relative_to(own) for folder in photo_folders)
    folders = {*photo_folders, own} if holds_photos or dataset.path.is_dir() else photo_folders
    if not holds_photos and any(folder.parent in (own.parent, own.parent / "images") for folder in photo_folders):
        folders.add(own.parent)
    return {folder.resolve() for folder in folders}


def output_folder(dataset: Dataset, out: Path | None, command: str) -> Path:
    """``out``, which must lie outside the source, or else a default that does."""
    name = dataset.path.name if dataset.path.is_dir() else dataset.path.parent.name
    folder = absolute(out or Path("work_dirs", f"data_{command}", name))
    resolved = folder.resolve()
    inside = _source_folders(dataset).intersection([resolved, *resolved.parents])
    if inside and out:
        raise UserError(
            f"{folder} lies in the source data ({min(inside)}), which is never changed. Choose another --out."
        )
    return Path(tempfile.mkdtemp(prefix=f"data_{command}_")) if inside else folder


def require_new(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is not empty. Choose another --out.")


@contextmanager
def new_dataset_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose contents become ``folder`` if the block succeeds, so that half a set never shows."""
    require_new(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir()
        yield scratch
        if folder.exists():
            for entry in list(scratch.iterdir()):
                shutil.move(entry, folder)
        else:
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
