"""Validation during training, by the same scoring as ``test``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import broadcast_object_list, gather_object, is_main_process
from mmengine.evaluator import BaseMetric

from supermarket.evaluation.detection import DetectionReport
from supermarket.evaluation.segmentation import SegmentationReport, pixel_confusion
from supermarket.registry import METRICS
from supermarket.runtime import Detections

_REPORTED = ("mAP", "mAP50", "precision", "recall", "F1", "conf")


class _GatheredMetric(BaseMetric):
    default_prefix = ""

    def evaluate(self, size: int) -> dict[str, float]:
        # BaseMetric's own gathering needs every process to have seen equally many photos.
        shares = gather_object(self.results)
        metrics = [self.compute_metrics([result for share in shares for result in share]) if is_main_process() else {}]
        broadcast_object_list(metrics)
        self.results.clear()
        return metrics[0]


@METRICS.register_module()
class DetectionMetric(_GatheredMetric):
    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            boxes, scores, labels = (sample["pred_instances"][key].numpy() for key in ("bboxes", "scores", "labels"))
            self.results.append((sample["img_id"], sample["record"], Detections(boxes, scores, labels, ())))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        _, records, found = zip(*sorted(results, key=lambda result: result[0]), strict=True)
        metrics = DetectionReport.of(records, found, self.dataset_meta["classes"]).to_dict()
        return {name: metrics[name] for name in _REPORTED}


@METRICS.register_module()
class SegmentationMetric(_GatheredMetric):
    """mIoU, mDice and each class's ``IoU_NAME``, as fractions of 1."""

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            masks = (sample[key]["data"].cpu().numpy() for key in ("gt_sem_seg", "pred_sem_seg"))
            confusion = pixel_confusion(next(masks), next(masks), len(self.dataset_meta["classes"]))
            self.results[:] = [sum(self.results, confusion)]

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        metrics = SegmentationReport(self.dataset_meta["classes"], np.sum(results, axis=0)).to_dict()
        per_class = {f"IoU_{name}": scores["IoU"] for name, scores in metrics["per_class"].items()}
        return {"mIoU": metrics["mIoU"], "mDice": metrics["mDice"], **per_class}
