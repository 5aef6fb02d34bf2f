"""One figure for a model on a split, which compares across models that know different classes."""

from statistics import fmean
from typing import NamedTuple

from supermarket.errors import UserError
from supermarket.evaluation import detection, segmentation
from supermarket.formats.dataset import Dataset, no_boxes_message
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.runtime import DetectionPredictor, SegmentationPredictor


class Standing(NamedTuple):
    """``by_class`` has the AP or IoU of each class that the split labels: 0 where the model does not know it."""

    metric: str
    by_class: dict[str, float]
    photos: int

    @property
    def score(self) -> float:
        return fmean(self.by_class.values())


def standing_of(predictor: DetectionPredictor | SegmentationPredictor, dataset: Dataset, split: str) -> Standing:
    if isinstance(predictor, DetectionPredictor):
        photos = dataset.split(split)
        if not photos.box_count:
            raise UserError(no_boxes_message(photos, dataset))
        labelled = [name for name, count in zip(photos.class_names, photos.boxes_per_class(), strict=True) if count]
        known = photos.renumbered(predictor.class_names, leave_out=photos.class_names)
        scores = detection.evaluate(predictor, known).to_dict()["per_class"] if known.box_count else {}
        return Standing("mAP", {name: scores.get(name, {"AP": 0.0})["AP"] for name in labelled}, len(photos.records))
    labels = PixelLabels(dataset)
    # Unknown classes follow the model's own, so that their pixels count as its mistakes.
    names = tuple(dict.fromkeys([*predictor.class_names, *labels.class_names]))
    metrics = segmentation.evaluate(
        predictor, labels.split(split, names, (), predictor.trained_on.unlabelled)
    ).to_dict()
    by_class = {name: scores["IoU"] for name, scores in metrics["per_class"].items() if scores["pixels"]}
    return Standing("mIoU", by_class, metrics["photos"])
