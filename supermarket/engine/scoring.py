"""Scoring a checkpoint on a split, as ``test`` does and as training does at its end."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from supermarket.engine.inference import predictor_of
from supermarket.engine.loading import read_checkpoint
from supermarket.errors import UserError
from supermarket.evaluation.detection import evaluate, format_table
from supermarket.files import write_json
from supermarket.formats.dataset import read_split

logger = logging.getLogger(__name__)


def score(
    model: Path,
    out: Path,
    plots: Path,
    data: str | None = None,
    split: str = "val",
    img_size: int | None = None,
    device: str = "auto",
    tta: bool = False,
) -> dict[str, Any]:
    """Write the metrics to ``out`` and their pictures into ``plots``. ``data`` defaults to what was trained on."""
    from supermarket.evaluation.plots import plot_report  # matplotlib is slow to import

    checkpoint = read_checkpoint(model)
    data = checkpoint.data if data is None else data
    if data is None:
        raise UserError(f"{model} does not say what it was trained on. Name the dataset with --data.")
    photos = read_split(data, split, checkpoint.class_names, checkpoint.leave_out)
    logger.info("Testing %s on %s", model, photos.summary())
    report = evaluate(replace(predictor_of(checkpoint, model, device, img_size), tta=tta), photos)
    metrics = report.to_dict(checkpoint.photos_per_class)
    logger.info("%s", format_table(metrics))
    write_json(out, metrics)
    plot_report(report, plots)
    return metrics
