"""What all plots share, and the curves of a training run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ticker import MaxNLocator

from supermarket.formats.images.reading import encode_image
from supermarket.runtime.outputs.drawing import FONT_FILE
from supermarket.support.files import replacing

_MAX_CONFUSION_CLASSES = 40
# The columns of a run's history that are no scores, or would only crowd the plot, start with these.
_NOT_PLOTTED = ("epoch", "loss", "acc_", "conf", "F1", "IoU_")


@cache
def _font_families() -> list[str]:
    fontManager.addfont(FONT_FILE)
    return ["DejaVu Sans", FontProperties(fname=FONT_FILE).get_name()]


@contextmanager
def figure_at(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Give a figure of ``width`` by ``height`` inches, and save it as a PNG at ``path`` when the block ends."""
    # Without parse_math, a product named "$1 or $2" stays text.
    with matplotlib.rc_context({"font.family": _font_families(), "text.parse_math": False}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with replacing(path) as scratch:
            figure.savefig(scratch, format="png", dpi=100)


def save_picture(path: Path, picture: np.ndarray) -> None:
    """Write BGR pixels in the format of the path's suffix, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_bytes(encode_image(picture, path.suffix))


def confusion_figure(
    path: Path, counts: np.ndarray, class_names: Sequence[str], title: str, as_percent: bool = False
) -> None:
    """Save a PNG of square ``counts``, with labelled classes in rows and predicted ones in columns.

    Of many classes, those with most mistakes are shown. ``as_percent`` writes each cell's share of its row.
    """
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    involved = counts.sum(axis=0) + counts.sum(axis=1)
    mistakes = involved - 2 * counts.diagonal()
    worst = [index for index in np.argsort(-mistakes, kind="stable") if involved[index]]
    shown = sorted(worst[:_MAX_CONFUSION_CLASSES])
    counts = counts[np.ix_(shown, shown)]
    shares = shares[np.ix_(shown, shown)]
    names = [class_names[index] for index in shown]
    size = 10 if len(shown) < 10 else 7
    side = 4 + len(shown) * 0.22
    with figure_at(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            text = f"{100 * shares[row, column]:.1f}" if as_percent else str(counts[row, column])
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, text, ha="center", va="center", size=size, color=ink, in_layout=False)
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        scope = f", the {len(shown)} classes with most mistakes" if len(worst) > len(shown) else ""
        axes.set(xlabel="predicted", ylabel="labelled", title=title + scope)


def joined(pictures: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """BGR pictures of any sizes as one, on dark grey: below each other for ``axis`` 0, and side by side for 1."""
    across = max(picture.shape[1 - axis] for picture in pictures)
    padded = []
    for picture in pictures:
        margins = [(0, 0)] * 3
        margins[axis] = (0, 8)
        margins[1 - axis] = (0, across - picture.shape[1 - axis])
        padded.append(np.pad(picture, margins, constant_values=32))
    return np.concatenate(padded, axis)


def plot_history(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Save a PNG of a run's losses and validation scores. ``history`` has each epoch's values, with its ``epoch``."""
    names = list(dict.fromkeys(name for epoch in history for name in epoch))
    panels = {
        "Training loss": [name for name in names if name.startswith("loss_")],
        "Validation": [name for name in names if not name.startswith(_NOT_PLOTTED)],
    }
    with figure_at(path, 11, 4) as figure:
        for axes, (title, series) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            for name in series:
                epochs = [epoch for epoch in history if name in epoch]
                axes.plot([epoch["epoch"] for epoch in epochs], [epoch[name] for epoch in epochs], ".-", label=name)
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            if series:
                axes.legend()
