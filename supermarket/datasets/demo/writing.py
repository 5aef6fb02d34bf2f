"""The demo store as an ordinary YOLO dataset, with a PNG mask beside each label file."""

from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import yaml

from supermarket.datasets.demo.catalogue import CATALOGUE, shelf_shares
from supermarket.datasets.demo.scene import HEIGHT, WIDTH, draw_scene
from supermarket.formats.images.masks import SHELF_CLASSES
from supermarket.formats.images.reading import write_image
from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.shapes import Shape
from supermarket.output import new_earlier_run
from supermarket.support.files import replacing
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track
from supermarket.version import __version__

_SPLITS = ("train", "val")


def write_demo_store(
    folder: str | PathLike[str],
    train_photos: int = 400,
    val_photos: int = 60,
    seed: int = 0,
    products: int = len(CATALOGUE),
    launched: int = 0,
) -> Path:
    """Draw the store into ``folder``, unless it is already there, and return the path of its ``data.yaml``.

    ``products`` and ``launched`` are as for ``shelf_shares``. The same arguments give the same files. A ``folder`` that
    holds anything else is first moved into ``earlier_runs`` beside it.
    """
    folder = Path(folder)
    counts = {"train": train_photos, "val": val_photos}
    shares = shelf_shares(products, launched)
    description = {
        **{split: f"images/{split}" for split in _SPLITS},
        "names": [product.name for product in CATALOGUE[:products]],
        "mask_names": list(SHELF_CLASSES),
        "generated": {"by": f"supermarket {__version__}", "seed": seed, "photos": counts, "launched": launched},
    }
    path = folder / "data.yaml"
    text = yaml.safe_dump(description, sort_keys=False)
    if path.exists() and path.read_text() == text:
        return path
    if folder.is_dir() and any(folder.iterdir()):  # Another store, which someone may have edited.
        aside = new_earlier_run(folder.parent)
        aside.mkdir(parents=True)
        folder.rename(aside / folder.name)
    photos = [(split, index) for split, count in counts.items() for index in range(count)]
    written = map_in_threads(partial(_write_photo, folder, seed, shares), photos)
    for _ in track(written, "Drawing the demo store", len(photos)):
        pass
    # data.yaml comes last, so that its presence vouches for the rest.
    with replacing(path) as scratch:
        scratch.write_text(text)
    return path


def _write_photo(folder: Path, seed: int, shares: np.ndarray, photo: tuple[str, int]) -> None:
    """Draw and write one photo with its mask and labels. ``photo`` is its split and its number there."""
    split, index = photo
    scene = draw_scene(np.random.default_rng([seed, _SPLITS.index(split), index]), shares=shares)
    stem = f"demo_{split}_{index:05d}"
    write_image(folder / "images" / split / f"{stem}.jpg", scene.image)
    write_image(folder / "masks" / split / f"{stem}.png", scene.mask)
    rows = [
        format_row(label, Shape("", box), (WIDTH, HEIGHT))
        for label, box in zip(scene.labels.tolist(), scene.boxes.tolist(), strict=True)
    ]
    (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
    (folder / "labels" / split / f"{stem}.txt").write_text("".join(rows))
