"""The pictures of a segmentor's report."""

from pathlib import Path

from supermarket.evaluation.plots import confusion_figure, joined, save_picture
from supermarket.evaluation.segmentation import SegmentationReport
from supermarket.formats.images.reading import read_image
from supermarket.runtime.outputs.drawing import overlaid
from supermarket.runtime.processing.letterbox import resize, scaled_size

_SAMPLE_SIZE = 640


def plot_report(report: SegmentationReport, folder: str | Path) -> None:
    """Write ``confusion_matrix.png`` and ``predictions.jpg`` into ``folder``.

    The latter has a few photos, one to a row, with labels on the left and predictions on the right.
    """
    folder = Path(folder)
    title = "Pixels, in % of each labelled class"
    confusion_figure(folder / "confusion_matrix.png", report.confusion, report.class_names, title, as_percent=True)
    rows = []
    for record, labelled, predicted in report.samples:
        image = resize(read_image(record.image), scaled_size(record.size_wh, _SAMPLE_SIZE))
        rows.append(joined([overlaid(image, mask, report.class_names) for mask in (labelled, predicted)], axis=1))
    save_picture(folder / "predictions.jpg", joined(rows, axis=0))
