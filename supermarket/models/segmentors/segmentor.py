"""An encoder and a decode head, as UNet and FCN both are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmseg.registry import MODELS as MMSEG_MODELS
from mmseg.registry import TASK_UTILS as MMSEG_TASK_UTILS
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from typing_extensions import override

import supermarket.models.losses.segmentation  # noqa: F401
from supermarket.errors import UserError
from supermarket.formats.shapes import IGNORE_VALUE
from supermarket.models.heads.decode_heads import PyramidHead
from supermarket.models.segmentors.base import PixelClassifier, mask_batch
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.models.utils.narrowing import Widths, narrow
from supermarket.models.utils.probing import PROBE_SIZE, probe
from supermarket.registry import MODELS, PIXEL_LOSSES, import_model_zoos


def _class_of(kind: str | type) -> Any:
    """Return the class that a part's ``type`` means, or the name itself if it is unknown.

    A bare name means mmseg's part here, where in a detector it would mean mmdet's.
    """
    if not isinstance(kind, str):
        return kind
    if kind not in PIXEL_LOSSES.module_dict and kind not in MODELS.module_dict and "." not in kind:
        import_model_zoos()
    for registry in (PIXEL_LOSSES, MODELS, MMSEG_MODELS):
        if kind in registry.module_dict:
            return registry.module_dict[kind]
    return MODELS.get(kind) or kind


def _build(part: Mapping[str, Any], **measured: Any) -> Any:
    return MODELS.build({**measured, **part, "type": _class_of(part["type"])})


def _in_channels_of(head: Mapping[str, Any], widths: list[int]) -> int | list[int]:
    """Return the widths of the backbone's feature maps that a head takes: all, or those of its ``in_index``."""
    head_class = _class_of(head["type"])
    if isinstance(head_class, type) and issubclass(head_class, PyramidHead):
        return widths
    levels = head.get("in_index", -1)
    if isinstance(levels, int):
        return widths[levels]
    return [widths[level] for level in levels]


@MODELS.register_module()
class Segmentor(PixelClassifier):
    """Any backbone under any mmseg decode head, for images of any size. Channels and strides are measured.

    ``decode_head.loss_decode`` holds the losses, as a list or by name; they are summed. ``decode_head.sampler``
    chooses the pixels that they count. ``pruned_widths`` and ``int8`` are written by compression.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        decode_head: Mapping[str, Any],
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
        pruned_widths: Widths | None = None,
        int8: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(MODELS.build(data_preprocessor or {"type": "ImagePreprocessor"}), init_cfg)
        head = dict(decode_head)
        if head.get("num_classes") is None:
            raise UserError(
                "model.decode_head.num_classes is not set. Set it, or let supermarket.engine.prepare_config(cfg) "
                "take it from the data."
            )
        self.num_classes: int = head["num_classes"]
        self.backbone = _build(backbone)
        features = probe(self.backbone)
        self.stride = PROBE_SIZE // min(feature.shape[2] for feature in features)
        losses = head.pop("loss_decode", ())
        sampler = head.pop("sampler", None)
        widths = [feature.shape[1] for feature in features]
        self.decode_head = _build(head, in_channels=_in_channels_of(head, widths), loss_decode=[])
        if sampler is not None:
            # The head itself would look a bare name up among this package's parts, and not find mmseg's.
            sampler_class = MMSEG_TASK_UTILS.module_dict.get(sampler["type"], sampler["type"])
            self.decode_head.sampler = MMSEG_TASK_UTILS.build(
                {**sampler, "type": sampler_class, "context": self.decode_head}
            )
        if isinstance(losses, Mapping):
            losses = [losses] if "type" in losses else losses.values()
        self.decode_head.loss_decode.extend(_build(loss) for loss in losses if loss is not None)
        narrow(self, pruned_widths or {})
        self.int8 = Int8Simulation(self, **int8) if int8 else None
        # BaseModel.to does not take a memory format alone.
        nn.Module.to(self, memory_format=torch.channels_last)

    @override
    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        return self.backbone(inputs)

    @override
    def raw_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (self.decode_head(self.extract_feat(inputs)),)

    @override
    def output_layers(self) -> tuple[str, ...]:
        return ("decode_head.conv_seg",)

    def loss(self, inputs: Tensor, data_samples: Tensor | Sequence[SegDataSample]) -> dict[str, Tensor]:
        """Return the losses by name, for labels in either form that ``mask_batch`` takes."""
        logits = self.encode_decode(inputs)
        masks = mask_batch(data_samples)
        losses: dict[str, Any] = defaultdict(float)
        with torch.autocast(inputs.device.type, enabled=False):
            sampler = self.decode_head.sampler
            sampled = {} if sampler is None else {"weight": sampler.sample(logits, masks[:, None])}
            for loss in self.decode_head.loss_decode:
                name = getattr(loss, "loss_name", "loss_other")
                losses[name] += loss(logits, masks, ignore_index=IGNORE_VALUE, **sampled)
        return dict(losses)
