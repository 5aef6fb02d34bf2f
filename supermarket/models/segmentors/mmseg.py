"""mmseg's own segmentors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.structures import PixelData
from mmseg.registry import MODELS as MMSEG_MODELS
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.nn.functional import interpolate
from typing_extensions import override

from supermarket.models.segmentors.base import PixelClassifier, mask_batch
from supermarket.models.stock import StockNetwork
from supermarket.registry import MODELS


@MODELS.register_module()
class MMSegSegmentor(StockNetwork, PixelClassifier):
    """The backbone, neck and heads of any of mmseg's ``EncoderDecoder`` configs, with its own losses.

    The arguments are that config's keys. ``bgr_input`` is for a network that takes BGR. Auxiliary heads serve only
    training, so a checkpoint has none.
    """

    rewriters = "mmdeploy.codebase.mmseg.models"

    def __init__(
        self,
        backbone: Mapping[str, Any],
        decode_head: Mapping[str, Any],
        neck: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        auxiliary_head: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        bgr_input: bool = False,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(MODELS.build(data_preprocessor or {"type": "ImagePreprocessor"}), init_cfg)
        self.bgr_input = bgr_input
        self.train_cfg = ConfigDict(train_cfg or {})
        self.backbone = self.build_part(MMSEG_MODELS, backbone)
        self.neck = self.build_part(MMSEG_MODELS, neck)
        self.decode_head = self.build_part(MMSEG_MODELS, decode_head)
        auxiliary_heads = [auxiliary_head] if isinstance(auxiliary_head, Mapping) else auxiliary_head or []
        self.auxiliary_head: Any = nn.ModuleList(
            self.build_part(MMSEG_MODELS, head, num_classes=self.decode_head.num_classes) for head in auxiliary_heads
        )
        # BaseModel.to does not take a memory format alone.
        nn.Module.to(self, memory_format=torch.channels_last)
        self.stride = self.measure_stride(self.raw_outputs)

    @override
    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        features = self.backbone(self.in_own_channel_order(inputs))
        return features if self.neck is None else self.neck(features)

    @override
    def raw_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits = self.decode_head(self.extract_feat(inputs))
        if isinstance(logits, tuple):  # Further outputs serve only a head's losses.
            logits = logits[0]
        if self.decode_head.align_corners:  # Predictors enlarge logits from pixel centres, not corners.
            logits = interpolate(logits, inputs.shape[2:], mode="bilinear", align_corners=True)
        return (logits,)

    def loss(self, inputs: Tensor, data_samples: Tensor | Sequence[SegDataSample]) -> dict[str, Tensor]:
        """Return the heads' losses by name, for labels in either form that ``mask_batch`` takes."""
        metainfo = {"img_shape": tuple(inputs.shape[2:])}
        samples = [
            SegDataSample(metainfo=metainfo, gt_sem_seg=PixelData(data=mask[None])) for mask in mask_batch(data_samples)
        ]
        features = self.extract_feat(inputs)
        losses = self.decode_head.loss(features, samples, self.train_cfg)
        for number, head in enumerate(self.auxiliary_head):
            for name, value in head.loss(features, samples, self.train_cfg).items():
                losses[f"{name}_auxiliary{number}"] = value
        return losses
