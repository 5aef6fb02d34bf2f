"""One figure for a model on a split, which compares across models that know different classes."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from supermarket.errors import UserError
from supermarket.evaluation import detection, segmentation
from supermarket.evaluation.unseen import without_training_photos
from supermarket.formats.dataset import Dataset, no_boxes_message
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.runtime.predictors.training_data import TrainingData


class ModelScores(NamedTuple):
    """``by_class`` has the AP or IoU of each class that the split labels: 0 where the model does not know it.

    ``photos`` counts those that were scored, and ``trained_photos`` those that were left out as training photos.
    """

    metric: str
    by_class: dict[str, float]
    photos: int
    trained_photos: int

    @property
    def score(self) -> float:
        return fmean(self.by_class.values())


def standing_of(
    predictor: DetectionPredictor | SegmentationPredictor,
    dataset: Dataset,
    split: str,
    rivals: Sequence[TrainingData] = (),
) -> ModelScores:
    """Score a model on those photos of a split that it was not trained on.

    To compare two models, give each the other's ``trained_on`` in ``rivals``: both then get the same photos.
    """
    trainings = [predictor.trained_on, *rivals]
    if isinstance(predictor, DetectionPredictor):
        return _detector_standing(predictor, dataset, split, trainings)
    return _segmentor_standing(predictor, dataset, split, trainings)


def _detector_standing(
    predictor: DetectionPredictor, dataset: Dataset, split: str, trainings: Sequence[TrainingData]
) -> ModelScores:
    labelled_photos = dataset.split(split)
    photos = without_training_photos(labelled_photos, trainings)
    trained_photos = len(labelled_photos.records) - len(photos.records)
    if not photos.box_count:
        raise UserError(no_boxes_message(photos, dataset))
    labelled = [name for name, count in zip(photos.class_names, photos.boxes_per_class(), strict=True) if count]
    known = photos.renumbered(predictor.class_names, leave_out=photos.class_names)
    scores = detection.evaluate(predictor, known).to_dict()["per_class"] if known.box_count else {}
    by_class = {name: scores.get(name, {"AP": 0.0})["AP"] for name in labelled}
    return ModelScores("mAP", by_class, len(photos.records), trained_photos)


def _segmentor_standing(
    predictor: SegmentationPredictor, dataset: Dataset, split: str, trainings: Sequence[TrainingData]
) -> ModelScores:
    labels = PixelLabels(dataset)
    # Unknown classes follow the model's own, so that their pixels count as its mistakes.
    names = tuple(dict.fromkeys([*predictor.class_names, *labels.class_names]))
    masks = labels.split(split, names, (), predictor.trained_on.unlabelled)
    photos = without_training_photos(masks.photos, trainings)
    trained_photos = len(masks.photos.records) - len(photos.records)
    metrics = segmentation.evaluate(predictor, replace(masks, photos=photos)).to_dict()
    by_class = {name: scores["IoU"] for name, scores in metrics["per_class"].items() if scores["pixels"]}
    return ModelScores("mIoU", by_class, metrics["photos"], trained_photos)
