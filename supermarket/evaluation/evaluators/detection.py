"""Scoring a detector on labelled boxes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.evaluation.detection import evaluate, format_table
from supermarket.evaluation.evaluators.base import Evaluator, ModelScores, NoLabelsError, Scorer
from supermarket.evaluation.unseen import without_training_photos
from supermarket.formats.dataset import Dataset, no_boxes_message, read_split
from supermarket.formats.sample_photos import evenly_spaced
from supermarket.runtime import DetectionPredictor
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.training_data import TrainingData

logger = logging.getLogger(__name__)


class DetectionEvaluator(Evaluator):
    """Gives mAP. At the end of training it also chooses the model's confidence, as the one of the best F1."""

    @override
    def score(
        self, predictor: DetectionPredictor, dataset: Dataset, split: str, plots: Path | None, ends_training: bool
    ) -> dict[str, Any]:
        photos = read_split(dataset, split, predictor.class_names, predictor.trained_on.leave_out)
        photos = self.photos_to_score(photos, predictor.trained_on, ends_training)
        if not photos.box_count:
            raise UserError(
                f"{photos.source}: only photos that the model was trained on have boxes, so none is scored."
            )
        logger.info("Testing on %s", photos.summary())
        report = evaluate(predictor, photos, choose_conf=ends_training)
        metrics = report.to_dict(predictor.trained_on.photos_per_class)
        if plots is None:
            logger.info("mAP %.4f", metrics["mAP"])
        else:
            from supermarket.evaluation.detection_plots import plot_report  # matplotlib is slow to import.

            logger.info("%s", format_table(metrics))
            plot_report(report, plots)
        return dict(metrics)

    @override
    def class_scores(
        self, predictor: DetectionPredictor, dataset: Dataset, split: str, trainings: Sequence[TrainingData]
    ) -> ModelScores:
        labelled_photos = dataset.split(split)
        photos = without_training_photos(labelled_photos, trainings)
        trained_photos = len(labelled_photos.records) - len(photos.records)
        if not photos.box_count:
            raise UserError(no_boxes_message(photos, dataset))
        labelled = [name for name, count in zip(photos.class_names, photos.boxes_per_class(), strict=True) if count]
        known = photos.renumbered(predictor.class_names, leave_out=photos.class_names)
        scores = evaluate(predictor, known).to_dict()["per_class"] if known.box_count else {}
        by_class = {name: scores[name]["AP"] if name in scores else 0.0 for name in labelled}
        return ModelScores("mAP", by_class, len(photos.records), trained_photos)

    @override
    def sample_scorer(self, dataset: Dataset, bundle: Bundle, max_photos: int) -> Scorer:
        photos = dataset.split("val")
        photos = photos.renumbered(bundle.class_names, leave_out=photos.class_names)
        if not photos.box_count:
            raise NoLabelsError(f"{no_boxes_message(photos, dataset)} Only the model's own classes count.")
        if len(photos.records) > max_photos:
            # In a set of mostly bare photos, a sample of them all could hold no box.
            with_boxes = [record for record in photos.records if not record.crowd.all()]
            photos = replace(photos, records=evenly_spaced(with_boxes, max_photos))
        return lambda predictor: dict(evaluate(predictor, photos).to_dict())

    @override
    def chance_drop(self, metrics: dict[str, Any]) -> float:
        # Between samples of one split, a sound export's drop in mAP varies by about 0.15 over the root of their boxes.
        return 3 * 0.15 / math.sqrt(metrics["boxes"])
