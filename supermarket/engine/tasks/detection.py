"""Training, running and exporting a detector."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from typing_extensions import override

from supermarket.engine.tasks.base import TrainingTask
from supermarket.engine.tasks.yolov5_weights import check_same_size, with_layout_of
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.models.detectors.base import Detector
from supermarket.runtime import DetectionPredictor
from supermarket.runtime.bundles.bundle import DETECTIONS
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.processing.selection import BoxFilter, Candidates


class DetectionTraining(TrainingTask):
    """The task of the models that are a ``Detector``."""

    head = "bbox_head"
    default_config = "configs/yolov5s_supermarket.py"

    @override
    def predictor(self, network: Detector, conf: float, **settings: Any) -> DetectionPredictor:
        def detect(pixels: np.ndarray, box_filter: BoxFilter) -> list[Candidates]:
            return self.run(network, network.candidates, pixels, box_filter.conf)

        settings.setdefault("box_filter", BoxFilter(conf))
        settings["faint_boxes_mean_tiny_products"] = network.box_decoder().faint_boxes_mean_tiny_products
        return DetectionPredictor(network=detect, **settings)

    @override
    def bundle_settings(self, network: Detector, conf: float, config: Config) -> dict[str, Any]:
        nms = config.nms
        decoder = network.box_decoder()
        box_filter = BoxFilter(
            conf=conf if nms.conf is None else nms.conf,
            iou=nms.iou,
            max_boxes=nms.max_boxes,
            nms=nms.type,
            class_aware=bool(nms.class_aware),
        )
        outputs = (*decoder.output_names, DETECTIONS) if nms.in_graph else decoder.output_names
        return {"outputs": outputs, "decoder": decoder, "box_filter": box_filter}

    @override
    def follow_weights(self, model: dict[str, Any], source: Mapping[str, Any], path: str) -> dict[str, Any]:
        check_same_size(model, source, path)
        return with_layout_of(model, source)

    @override
    def defaults_from_weights(self, model: Mapping[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {"activation": source.get("activation")}
        # A head's lists, such as its anchors, have an entry for each level.
        if _level_count(model) == _level_count(source):
            head = source[self.head]
            defaults |= {f"{self.head}.{key}": value for key, value in head.items() if isinstance(value, list | tuple)}
        return defaults

    @override
    def from_scratch_message(self, model: Mapping[str, Any]) -> str:
        if model["backbone"].get("init_cfg"):
            return "The backbone starts as its init_cfg says, and the neck and head from scratch."
        if "layers" not in model["backbone"]:
            return super().from_scratch_message(model)
        return (
            "Training starts from scratch. For pretrained weights, which need far fewer photos, pass --weights with a "
            "checkpoint or with an official file of this size from github.com/ultralytics/yolov5/releases."
        )

    @override
    def compression_batch_size(self, img_size: int) -> int:
        return 32 if img_size <= 320 else 16

    @override
    def require_all_classes_shown(
        self, class_names: Sequence[str], trained_on: TrainingData, dataset: Dataset, path: Path
    ) -> None:
        # A model that learnt new products without replay knows more than its own data shows.
        photos = dataset.split("train")
        shown = dict(zip(photos.class_names, photos.photos_per_class(), strict=True))
        learnt = zip(class_names, trained_on.photos_per_class, strict=False)
        unseen = [name for name, count in learnt if shown.get(name, 0) < count / 10]
        if unseen:
            raise UserError(
                f"{path} knows {len(unseen)} products, such as {unseen[0]!r}, that its data hardly shows, and "
                "compressing on it would forget them. Give data of all products with --data."
            )


def _level_count(model: Mapping[str, Any]) -> int:
    neck = model.get("neck")
    return len(neck.get("outputs", ())) if isinstance(neck, Mapping) else 0
