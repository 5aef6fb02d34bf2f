"""Where the data commands write."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.locations import folders_of
from supermarket.formats.paths import absolute
from supermarket.output import claim


def output_folder(dataset: Dataset, out: str | Path | None, command: str) -> Path:
    """The absolute folder that ``data COMMAND`` writes to. Raises ``UserError`` if ``out`` lies in the dataset.

    Without ``out``, it is one below ``work_dirs`` or, if that lies in the dataset, a new temporary folder.
    """
    name = dataset.path.name if dataset.path.is_dir() else dataset.path.parent.name
    folder = absolute(out or Path("work_dirs", f"data_{command}", name))
    resolved = folder.resolve()
    enclosing = folders_of(dataset).intersection([resolved, *resolved.parents])
    if not enclosing:
        return folder
    if out:
        raise UserError(
            f"{folder} lies in the source data ({min(enclosing)}), which is never changed. Choose another --out."
        )
    return Path(tempfile.mkdtemp(prefix=f"data_{command}_"))


@contextmanager
def report_folder(folder: Path, command: str, names: Sequence[str], dataset: Dataset) -> Iterator[Path]:
    """Yield a scratch folder whose ``names`` replace those in ``folder`` if the block succeeds."""
    with claim(folder, f"data {command}", names, inputs=folders_of(dataset)) as output, output.staged() as scratch:
        yield scratch


@contextmanager
def new_dataset_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose contents fill ``folder`` if the block succeeds, so that half a set never shows."""
    with claim(folder, "data", names=()) as output, output.staged_anew() as scratch:
        yield scratch
