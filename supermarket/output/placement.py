"""Where results may not go: over or among a command's inputs, or into a dataset."""

from collections.abc import Collection, Iterable
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.locations import dataset_around


def check_apart_from_inputs(
    folder: Path, names: Collection[str], inputs: Iterable[Path], photos: Iterable[Path], option: str
) -> None:
    """Refuse an input at or below the ``names`` that get written in ``folder``, and photos right beside them."""
    real_folder = folder.resolve()
    photo_in = {photo.parent: photo for photo in photos}
    for home, photo in photo_in.items():
        if home.resolve() == real_folder:
            raise UserError(
                f"{folder} holds {photo.name}, and results never go among the photos. Choose another {option}."
            )
    for path in [*inputs, *photo_in.values()]:
        for name in names:
            if path.resolve().is_relative_to(real_folder / name):
                raise UserError(f"{path} is an input, and the results would replace it. Choose another {option}.")


def check_outside_datasets(folder: Path, option: str) -> None:
    """Results in a dataset could be read as its photos and labels. Only its ``work_dirs`` is never read."""
    dataset = dataset_around(folder)
    if dataset is not None and "work_dirs" not in folder.resolve().relative_to(dataset.resolve()).parts:
        raise UserError(
            f"{folder} lies in the dataset {dataset}, where results could be taken for its photos and labels. "
            f"Choose another {option}, outside it or below {dataset / 'work_dirs'}."
        )
