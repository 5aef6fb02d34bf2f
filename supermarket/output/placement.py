"""Where results may not go: over or among a command's inputs, or into a dataset."""

from collections.abc import Collection, Iterable
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.results import PREDICTED_LABELS


def check_apart_from_inputs(
    folder: Path, names: Collection[str], inputs: Collection[Path], photos: Collection[Path], option: str
) -> None:
    """Raise ``UserError`` if writing ``names`` in ``folder`` would replace an input, or put results among ``photos``.

    ``option`` is the flag that named the folder, for the message.
    """
    real_folder = folder.resolve()
    for photo in photos:
        if photo.parent.resolve() == real_folder:
            raise UserError(
                f"{folder} holds {photo.name}, and results never go among the photos. Choose another {option}."
            )
    for path in [*inputs, *photos]:
        if any(path.resolve().is_relative_to(real_folder / name) for name in names):
            raise UserError(f"{path} is an input, and the results would replace it. Choose another {option}.")


def check_outside_datasets(folder: Path, names: Collection[str], inputs: Iterable[Path], option: str) -> None:
    """Raise ``UserError`` if writing ``names`` in ``folder`` would put results into a dataset.

    The folder may lie nowhere in a dataset that ``inputs`` belong to, and not right inside any other. It may lie
    further down in another, as one labelled photo in a home folder must not bar all below it, and it may always lie in
    a ``work_dirs``. No dataset is read from either place.
    """
    from supermarket.formats.locations import dataset_around, is_dataset_part  # It imports every format's reader.

    if folder.is_dir() and not PREDICTED_LABELS.isdisjoint(names):
        for part in folder.iterdir():  # Labels beside a labelled `images` would count for its photos.
            if is_dataset_part(part.name) and part.name not in names and dataset_around(part) == part:
                raise UserError(f"Predicted labels beside {part} would be taken for its own. Choose another {option}.")
    dataset = dataset_around(folder)
    if dataset is None:
        return
    # The dataset may have been found only by following a link.
    inside = folder if folder.is_relative_to(dataset) else folder.resolve()
    below = inside.relative_to(dataset)
    is_right_inside = len([name for name in below.parts if not is_dataset_part(name)]) <= 1
    is_read = any(dataset.resolve() in (path.resolve(), path.parent.resolve()) for path in inputs)
    if "work_dirs" not in below.parts and (is_right_inside or is_read):
        raise UserError(
            f"{folder} lies in the dataset {dataset}, where results could be taken for its photos and labels. "
            f"Choose another {option}, outside it or below {dataset / 'work_dirs'}."
        )
