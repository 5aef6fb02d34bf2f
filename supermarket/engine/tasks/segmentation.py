"""Training, running and exporting a segmentor."""

from typing import Any

import numpy as np
from mmengine.config import Config
from typing_extensions import override

from supermarket.engine.config.filling import stated_setting
from supermarket.engine.tasks.base import ClassChoice, TrainingTask
from supermarket.formats.dataset import Dataset
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.formats.shapes import BACKGROUND
from supermarket.models.segmentors.base import PixelClassifier
from supermarket.runtime import SegmentationPredictor
from supermarket.runtime.bundles.bundle import LOGITS


class SegmentationTraining(TrainingTask):
    """The task of the models that are a ``PixelClassifier``."""

    head = "decode_head"
    default_config = "configs/unet_supermarket.py"

    @override
    def predictor(self, network: PixelClassifier, conf: float, **settings: Any) -> SegmentationPredictor:
        def segment(pixels: np.ndarray) -> np.ndarray:
            (logits,) = self.run(network, network.raw_outputs, pixels)
            return logits.contiguous().cpu().numpy()

        return SegmentationPredictor(network=segment, **settings)

    @override
    def bundle_settings(self, network: PixelClassifier, conf: float, config: Config) -> dict[str, Any]:
        return {"outputs": (LOGITS,)}

    @override
    def choose_classes(self, dataset: Dataset, config: Config) -> ClassChoice:
        labels = PixelLabels(dataset)
        listed = self.listed_classes(config, dataset, labels.class_names, also_allowed=[BACKGROUND])
        chosen = labels.classes_to_train(listed, stated_setting(config, "unlabelled"))
        return ClassChoice(tuple(labels.class_names), tuple(chosen))
