"""The pictures of a report and of a training run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ticker import MaxNLocator

from supermarket.evaluation.detection import DetectionReport
from supermarket.formats.images import read_image, write_image
from supermarket.runtime.decoding import Protocol
from supermarket.runtime.drawing import FONT_FILE, annotated
from supermarket.runtime.letterbox import resize, scaled_size
from supermarket.runtime.nms import nms

_MOST_NAMED_CURVES = 8
_MOST_CONFUSION_CLASSES = 40
_SAMPLE_PHOTOS, _SAMPLE_SIZE = 3, 800


@cache
def _font_families() -> list[str]:
    fontManager.addfont(FONT_FILE)
    return ["DejaVu Sans", FontProperties(fname=FONT_FILE).get_name()]


@contextmanager
def figure_at(path: Path, width: float, height: float) -> Iterator[Figure]:
    # Without parse_math, a product named "$1 or $2" stays text.
    with matplotlib.rc_context({"font.family": _font_families(), "text.parse_math": False}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=100)


def plot_report(report: DetectionReport, folder: Path) -> None:
    conf = report.matches.best_conf()
    with figure_at(folder / "pr_curves.png", 13, 5) as figure:
        by_recall, by_conf = figure.subplots(1, 2)
        _draw_pr_curves(by_recall, report)
        _draw_threshold_curves(by_conf, report, conf)
    side = 4 + min(len(report.class_names), _MOST_CONFUSION_CLASSES) * 0.22
    with figure_at(folder / "confusion_matrix.png", side, side) as figure:
        _draw_confusion(figure.subplots(), report, conf)
    write_image(folder / "predictions.jpg", _samples(report, conf))


def _draw_pr_curves(axes: Axes, report: DetectionReport) -> None:
    present = np.flatnonzero(report.matches.objects_per_class)
    curves = report.precision[0][:, present]
    recall = np.linspace(0, 1, len(curves))
    axes.plot(recall, curves, color="0.85", linewidth=0.8)
    named = np.argsort(curves.mean(axis=0))[:_MOST_NAMED_CURVES]
    lines = [*axes.plot(recall, curves[:, named], linewidth=1), *axes.plot(recall, curves.mean(axis=1), "k", lw=2.5)]
    labels = [f"{curves[:, index].mean():.3f} {report.class_names[present[index]]}" for index in named]
    title = "AP50, weakest classes" if len(named) < len(present) else "AP50"
    axes.legend(lines, [*labels, f"{curves.mean():.3f} all"], title=title, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title="Precision and recall at IoU 0.5")


def _draw_threshold_curves(axes: Axes, report: DetectionReport, conf: float) -> None:
    for name, curve in zip(("precision", "recall", "F1"), report.matches.curves(), strict=True):
        axes.plot(report.matches.scores, curve, label=name)
    axes.axvline(conf, color="k", linestyle=":", label=f"best F1 at {conf:.2f}")
    axes.set(xlabel="confidence", xlim=(0, 1), ylim=(0, 1.02), title="Counting, one box per object")
    axes.legend(loc="lower left")


def _draw_confusion(axes: Axes, report: DetectionReport, conf: float) -> None:
    counts = report.matches.confusion(conf)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    involved = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    mistakes = involved - 2 * counts.diagonal()[:-1]
    worst = [index for index in np.argsort(-mistakes, kind="stable") if involved[index]]
    shown = [*sorted(worst[:_MOST_CONFUSION_CLASSES]), len(report.class_names)]
    counts, shares = counts[np.ix_(shown, shown)], shares[np.ix_(shown, shown)]
    names = [*(report.class_names[index] for index in shown[:-1]), "(background)"]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        ink = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", size=7, color=ink, in_layout=False)
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    scope = f", the {_MOST_CONFUSION_CLASSES} classes with most mistakes" if len(worst) >= len(shown) else ""
    axes.set(xlabel="predicted", ylabel="labelled", title=f"Boxes at confidence {conf:.2f}{scope}")


def _samples(report: DetectionReport, conf: float) -> np.ndarray:
    """A few photos across the split, one to a row: labels on the left, predictions on the right."""
    rows = []
    for index in np.unique(np.linspace(0, len(report.records) - 1, _SAMPLE_PHOTOS).astype(int)):
        record, found = report.records[index], report.found[index]
        found = found.select(found.scores >= conf)
        found = found.select(nms(found.boxes, Protocol.iou, Protocol.max_boxes))
        image = resize(read_image(record.image), scaled_size(record.size_wh, _SAMPLE_SIZE))
        scale = _SAMPLE_SIZE / max(record.size_wh)
        labelled = annotated(image, record.boxes * scale, record.labels, report.class_names)
        predicted = annotated(image, found.boxes * scale, found.class_ids, report.class_names, found.scores)
        rows.append(_joined([labelled, predicted], axis=1))
    return _joined(rows, axis=0)


def _joined(pictures: Sequence[np.ndarray], axis: int) -> np.ndarray:
    across = max(picture.shape[1 - axis] for picture in pictures)
    padded = []
    for picture in pictures:
        margins = [(0, 0)] * 3
        margins[axis], margins[1 - axis] = (0, 8), (0, across - picture.shape[1 - axis])
        padded.append(np.pad(picture, margins, constant_values=32))
    return np.concatenate(padded, axis)


def plot_history(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Losses and validation scores by epoch."""
    names = list(dict.fromkeys(name for epoch in history for name in epoch))
    panels = {
        "Training loss": [name for name in names if name.startswith("loss_")],
        "Validation": [name for name in names if name in ("mAP", "mAP50", "precision", "recall")],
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
