"""Validation during training, by the same scoring as ``test``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from typing_extensions import override

from supermarket.evaluation.detection import DetectionReport
from supermarket.evaluation.segmentation import SegmentationReport, pixel_confusion
from supermarket.formats.records import Record
from supermarket.registry import METRICS
from supermarket.runtime import Detections

_REPORTED = ("mAP", "mAP50", "precision", "recall", "F1", "conf")


class BuiltInMetric(BaseMetric):
    """The base of the metrics that the ``test`` command gives too. Their names have no prefix."""

    default_prefix = ""

    def __init__(self, collect_device: str = "gpu", **kwargs: Any) -> None:
        # "gpu" gathers through the process group, on a CPU too. "cpu" needs a folder that all machines share.
        super().__init__(collect_device, **kwargs)


@dataclass(frozen=True)
class _ScoredPhoto:
    img_id: int
    record: Record
    found: Detections


@METRICS.register_module()
class DetectionMetric(BuiltInMetric):
    """Gives mAP and mAP50, and the precision, recall and ``conf`` of the best F1, as fractions of 1.

    mmdet's ``CocoMetric`` counts at most 100 boxes of a class in a photo for its mAP, which a shelf exceeds. It also
    chooses no confidence.
    """

    @override
    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            instances = sample["pred_instances"]
            found = Detections(
                instances["bboxes"].numpy(), instances["scores"].numpy(), instances["labels"].numpy(), ()
            )
            self.results.append(_ScoredPhoto(sample["img_id"], sample["record"], found))

    @override
    def compute_metrics(self, results: list[_ScoredPhoto]) -> dict[str, float]:
        photos = sorted(results, key=lambda photo: photo.img_id)
        records = [photo.record for photo in photos]
        found = [photo.found for photo in photos]
        metrics = DetectionReport.of(records, found, self.dataset_meta["classes"]).to_dict()
        return {name: metrics[name] for name in _REPORTED}


@METRICS.register_module()
class SegmentationMetric(BuiltInMetric):
    """Gives mIoU, mDice and each class's ``IoU_NAME``, as fractions of 1.

    mmseg's ``IoUMetric`` gives rounded percentages, and only prints those of the classes.
    """

    @override
    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            labelled = sample["gt_sem_seg"]["data"].cpu().numpy()
            predicted = sample["pred_sem_seg"]["data"].cpu().numpy()
            confusion = pixel_confusion(labelled, predicted, len(self.dataset_meta["classes"]))
            # One running sum, so that memory does not grow with the photos.
            if self.results:
                self.results[0] += confusion
            else:
                self.results.append(confusion)

    @override
    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, float]:
        metrics = SegmentationReport(self.dataset_meta["classes"], np.sum(results, axis=0)).to_dict()
        per_class = {f"IoU_{name}": scores["IoU"] for name, scores in metrics["per_class"].items()}
        return {"mIoU": metrics["mIoU"], "mDice": metrics["mDice"], **per_class}
