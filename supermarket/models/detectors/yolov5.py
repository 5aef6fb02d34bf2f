"""The YOLOv5 detector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from supermarket.compat.upstream import BaseDetector, DetDataSample
from supermarket.models.layers.table import LayerTable
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.models.utils.narrowing import Widths, narrow
from supermarket.models.utils.probing import PROBE_SIZE, probe
from supermarket.registry import MODELS
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.runtime.processing.selection import BoxFilter, select


@MODELS.register_module()
class YOLOv5Detector(BaseDetector):
    """Any backbone and neck under a YOLOv5 head. Channels and strides are measured, so no config states them.

    The multiples and the activation reach every part that is a table of layers and does not set its own.
    ``pruned_widths`` and ``int8`` are written by compression.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        neck: Mapping[str, Any],
        bbox_head: Mapping[str, Any],
        depth_multiple: float = 1,
        width_multiple: float = 1,
        activation: str | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
        pruned_widths: Widths | None = None,
        int8: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(MODELS.build(data_preprocessor or {"type": "ImagePreprocessor"}), init_cfg)
        shared = {
            "depth_multiple": depth_multiple,
            "width_multiple": width_multiple,
            "activation": activation or "SiLU",
        }

        def build(part: Mapping[str, Any], **measured: Any) -> Any:
            kind = MODELS.get(part["type"]) if isinstance(part["type"], str) else part["type"]
            is_table = isinstance(kind, type) and issubclass(kind, LayerTable)
            return MODELS.build({**(shared if is_table else {}), **measured, **part})

        self.backbone = build(backbone)
        features = probe(self.backbone)
        self.neck = build(neck, in_channels=[feature.shape[1] for feature in features])
        features = probe(self.neck, features)
        self.bbox_head = build(
            bbox_head,
            in_channels=[feature.shape[1] for feature in features],
            strides=[PROBE_SIZE // feature.shape[2] for feature in features],
        )
        self.stride: int = max(self.bbox_head.strides)
        narrow(self, pruned_widths or {})
        self.int8 = Int8Simulation(self, **int8) if int8 else None
        # BaseModel.to does not take a memory format alone.
        nn.Module.to(self, memory_format=torch.channels_last)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.neck(self.backbone(batch_inputs))

    def raw_outputs(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Logits by level. This is what gets deployed."""
        return self.bbox_head(self.extract_feat(batch_inputs))

    def _forward(self, batch_inputs: Tensor, batch_data_samples: object = None) -> tuple[Tensor, ...]:
        return self.raw_outputs(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: Tensor | Sequence[DetDataSample]) -> dict[str, Tensor]:
        """Labels come as mmdet's data samples or, cheaper to pass around, as the head's table of targets."""
        targets = batch_data_samples if isinstance(batch_data_samples, Tensor) else _target_table(batch_data_samples)
        outputs = self._forward(batch_inputs)
        with torch.autocast(batch_inputs.device.type, enabled=False):
            return self.bbox_head.loss(outputs, targets)

    def predict(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> list[DetDataSample]:
        """Add ``pred_instances``. A sample's ``box_filter`` selects boxes, and its ``letterbox`` maps them back."""
        box_filter = batch_data_samples[0].get("box_filter", BoxFilter.for_scoring(0))
        unchanged = Letterbox(*[(batch_inputs.shape[3], batch_inputs.shape[2])] * 3)
        found = self.bbox_head.candidates(self._forward(batch_inputs), box_filter)
        for sample, candidates in zip(batch_data_samples, found, strict=True):
            detections = select(candidates, sample.get("letterbox", unchanged), box_filter, ())
            sample.pred_instances = InstanceData(
                bboxes=torch.from_numpy(detections.boxes),
                scores=torch.from_numpy(detections.scores),
                labels=torch.from_numpy(detections.class_ids),
            )
        return batch_data_samples


def _target_table(samples: Sequence[DetDataSample]) -> Tensor:
    tables = []
    for index, sample in enumerate(samples):
        boxes = getattr(sample.gt_instances.bboxes, "tensor", sample.gt_instances.bboxes)
        labels = sample.gt_instances.labels[:, None].to(boxes)
        tables.append(torch.cat([torch.full_like(labels, index), labels, boxes], dim=1))
    return torch.cat(tables)
