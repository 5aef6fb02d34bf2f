"""The pictures of a detector's report."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from supermarket.evaluation.detection import DetectionReport
from supermarket.evaluation.plots import confusion_figure, figure_at, joined, save_picture
from supermarket.formats.images.reading import read_image
from supermarket.runtime.outputs.drawing import annotated
from supermarket.runtime.processing.letterbox import resize, scaled_size

_MAX_NAMED_CURVES = 8
_SAMPLE_PHOTOS, _SAMPLE_SIZE = 3, 800


def plot_report(report: DetectionReport, folder: str | Path) -> None:
    """Write ``pr_curves.png``, ``confusion_matrix.png`` and ``predictions.jpg`` into ``folder``."""
    folder = Path(folder)
    conf = report.conf
    with figure_at(folder / "pr_curves.png", 13, 5) as figure:
        by_recall, by_conf = figure.subplots(1, 2)
        _draw_pr_curves(by_recall, report)
        _draw_threshold_curves(by_conf, report, conf)
    names = [*report.class_names, "(background)"]
    title = f"Boxes at confidence {conf:.2f}"
    confusion_figure(folder / "confusion_matrix.png", report.confusion, names, title)
    save_picture(folder / "predictions.jpg", _samples(report))


def _draw_pr_curves(axes: Axes, report: DetectionReport) -> None:
    present = np.flatnonzero(report.matches.objects_per_class)
    curves = report.precision[0][:, present]
    recall = np.linspace(0, 1, len(curves))
    axes.plot(recall, curves, color="0.85", linewidth=0.8)
    named = np.argsort(curves.mean(axis=0))[:_MAX_NAMED_CURVES]
    lines = axes.plot(recall, curves[:, named], linewidth=1)
    lines += axes.plot(recall, curves.mean(axis=1), "k", linewidth=2.5)
    labels = [f"{curves[:, index].mean():.3f} {report.class_names[present[index]]}" for index in named]
    title = "AP50, weakest classes" if len(named) < len(present) else "AP50"
    axes.legend(lines, [*labels, f"{curves.mean():.3f} all"], title=title, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title="Precision and recall at IoU 0.5")


def _draw_threshold_curves(axes: Axes, report: DetectionReport, conf: float) -> None:
    for name, curve in zip(("precision", "recall", "F1"), report.matches.curves(), strict=True):
        axes.plot(report.matches.scores, curve, label=name)
    axes.axvline(conf, color="k", linestyle=":", label=f"the model's {conf:.2f}")
    axes.set(xlabel="confidence", xlim=(0, 1), ylim=(0, 1.02), title="Counting, one box per object")
    axes.legend(loc="lower left")


def _samples(report: DetectionReport) -> np.ndarray:
    """A few photos across the split, one to a row: labels on the left, predictions on the right."""
    rows = []
    for index in np.unique(np.linspace(0, len(report.records) - 1, _SAMPLE_PHOTOS).astype(int)):
        record, found = report.records[index], report.counted[index]
        image = resize(read_image(record.image), scaled_size(record.size_wh, _SAMPLE_SIZE))
        scale = _SAMPLE_SIZE / max(record.size_wh)
        labelled = annotated(image, record.boxes * scale, record.labels, report.class_names)
        predicted = annotated(image, found.boxes * scale, found.class_ids, report.class_names, found.scores)
        rows.append(joined([labelled, predicted], axis=1))
    return joined(rows, axis=0)
