"""The YOLOv5 detector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from supermarket.compat.upstream import DetDataSample
from supermarket.models.detectors.base import Detector, target_table
from supermarket.models.heads.base import BoxHead
from supermarket.models.layers.table import LayerTable
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.models.utils.narrowing import Widths, narrow
from supermarket.models.utils.probing import PROBE_SIZE, probe
from supermarket.registry import MODELS
from supermarket.runtime.decoders import BoxDecoder, Candidates


@MODELS.register_module()
class YOLOv5Detector(Detector):
    """Any backbone and neck under a ``BoxHead``. Channels and strides are measured, so no config states them.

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
            defaults = shared if is_table else {}
            return MODELS.build({**defaults, **measured, **part})

        self.backbone = build(backbone)
        features = probe(self.backbone)
        self.neck = build(neck, in_channels=[feature.shape[1] for feature in features])
        features = probe(self.neck, features)
        strides = [PROBE_SIZE // feature.shape[2] for feature in features]
        self.bbox_head: BoxHead = build(
            bbox_head, in_channels=[feature.shape[1] for feature in features], strides=strides
        )
        self.stride = max(strides)
        narrow(self, pruned_widths or {})
        self.int8 = Int8Simulation(self, **int8) if int8 else None
        # BaseModel.to does not take a memory format alone.
        nn.Module.to(self, memory_format=torch.channels_last)

    @override
    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.neck(self.backbone(batch_inputs))

    @override
    def raw_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self.bbox_head(self.extract_feat(inputs))

    def loss(self, batch_inputs: Tensor, batch_data_samples: Tensor | Sequence[DetDataSample]) -> dict[str, Tensor]:
        """Return the head's losses by name, for labels in either form that ``target_table`` takes."""
        outputs = self._forward(batch_inputs)
        with torch.autocast(batch_inputs.device.type, enabled=False):
            return self.bbox_head.loss(outputs, target_table(batch_data_samples))

    @override
    def box_decoder(self) -> BoxDecoder:
        return self.bbox_head.box_decoder()

    @override
    def candidates(self, inputs: Tensor, min_score: float) -> list[Candidates]:
        return self.bbox_head.candidates(self._forward(inputs), min_score)

    @override
    def decode_in_graph(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self.bbox_head.decode_in_graph(outputs)

    @override
    def output_layers(self) -> tuple[str, ...]:
        return ("bbox_head",)

    @override
    def class_layers(self) -> dict[str, int]:
        return {f"bbox_head.{name}": first_class for name, first_class in self.bbox_head.class_layers().items()}

    @override
    def fitted_settings(self) -> dict[str, dict[str, Any]]:
        return {"bbox_head": self.bbox_head.fitted_settings()}

    @override
    def load_fitted_settings(self, description: Mapping[str, Any]) -> None:
        self.bbox_head.load_fitted_settings(description["bbox_head"])
