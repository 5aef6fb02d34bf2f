"""Validation during training, by the same scoring as ``test``."""

from collections.abc import Sequence
from typing import Any

from mmengine.dist import broadcast_object_list, gather_object, is_main_process
from mmengine.evaluator import BaseMetric

from supermarket.evaluation.detection import DetectionReport
from supermarket.registry import METRICS
from supermarket.runtime import Detections

_REPORTED = ("mAP", "mAP50", "precision", "recall", "F1", "conf")


@METRICS.register_module()
class DetectionMetric(BaseMetric):
    default_prefix = ""

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            boxes, scores, labels = (sample["pred_instances"][key].numpy() for key in ("bboxes", "scores", "labels"))
            self.results.append((sample["img_id"], sample["record"], Detections(boxes, scores, labels, ())))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        _, records, found = zip(*sorted(results, key=lambda result: result[0]), strict=True)
        metrics = DetectionReport.of(records, found, self.dataset_meta["classes"]).to_dict()
        return {name: metrics[name] for name in _REPORTED}

    def evaluate(self, size: int) -> dict[str, float]:
        # BaseMetric's own gathering needs every process to have seen equally many photos.
        shares = gather_object(self.results)
        metrics = [self.compute_metrics([result for share in shares for result in share]) if is_main_process() else {}]
        broadcast_object_list(metrics)
        self.results.clear()
        return metrics[0]
