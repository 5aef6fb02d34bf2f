"""Scoring a segmentor on masks or outlines."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from typing_extensions import override

from supermarket.evaluation.evaluators.base import Evaluator, ModelScores, NoLabelsError, Scorer
from supermarket.evaluation.segmentation import evaluate, format_table
from supermarket.evaluation.unseen import without_training_photos
from supermarket.formats.dataset import Dataset
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.formats.sample_photos import evenly_spaced
from supermarket.formats.shapes import BACKGROUND
from supermarket.runtime import SegmentationPredictor
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.training_data import TrainingData

logger = logging.getLogger(__name__)


class SegmentationEvaluator(Evaluator):
    """Gives mIoU, at the size of the photos themselves."""

    @override
    def score(
        self, predictor: SegmentationPredictor, dataset: Dataset, split: str, plots: Path | None, ends_training: bool
    ) -> dict[str, Any]:
        trained_on = predictor.trained_on
        masks = PixelLabels(dataset).split(split, predictor.class_names, trained_on.leave_out, trained_on.unlabelled)
        masks = replace(masks, photos=self.photos_to_score(masks.photos, trained_on, ends_training))
        logger.info("Testing on %s", masks.summary())
        report = evaluate(predictor, masks)
        metrics = report.to_dict()
        if plots is None:
            logger.info("mIoU %.4f", metrics["mIoU"])
        else:
            from supermarket.evaluation.segmentation_plots import plot_report  # matplotlib is slow to import.

            logger.info("%s", format_table(metrics))
            plot_report(report, plots)
        return dict(metrics)

    @override
    def class_scores(
        self, predictor: SegmentationPredictor, dataset: Dataset, split: str, trainings: Sequence[TrainingData]
    ) -> ModelScores:
        labels = PixelLabels(dataset)
        # Unknown classes follow the model's own, so that their pixels count as its mistakes.
        names = tuple(dict.fromkeys([*predictor.class_names, *labels.class_names]))
        masks = labels.split(split, names, (), predictor.trained_on.unlabelled)
        photos = without_training_photos(masks.photos, trainings)
        trained_photos = len(masks.photos.records) - len(photos.records)
        metrics = evaluate(predictor, replace(masks, photos=photos)).to_dict()
        by_class = {name: scores["IoU"] for name, scores in metrics["per_class"].items() if scores["pixels"]}
        return ModelScores("mIoU", by_class, metrics["photos"], trained_photos)

    @override
    def sample_scorer(self, dataset: Dataset, bundle: Bundle, max_photos: int) -> Scorer:
        labels = PixelLabels(dataset)
        if not any(name != BACKGROUND and name in bundle.class_names for name in labels.class_names):
            raise NoLabelsError(f"{dataset.path} labels none of the model's classes.")
        masks = labels.split("val", bundle.class_names, labels.class_names, bundle.trained_on.unlabelled)
        photos = replace(masks.photos, records=evenly_spaced(masks.photos.records, max_photos))

        def score_sample(predictor: SegmentationPredictor) -> dict[str, Any]:
            metrics = evaluate(predictor, replace(masks, photos=photos)).to_dict()
            # One stray pixel of a class that these photos lack must not bring an IoU of 0 into one model's mean.
            labelled = [scores["IoU"] for scores in metrics["per_class"].values() if scores["pixels"]]
            return {**metrics, "mIoU": fmean(labelled)}

        return score_sample
