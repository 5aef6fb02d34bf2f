"""mmseg's own segmentors."""

import math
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

from supermarket.compat.mmseg_losses import mend_weighted_cross_entropy
from supermarket.errors import UserError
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
        self.auxiliary_head: Any = None
        if isinstance(auxiliary_head, Mapping):
            self.auxiliary_head = self._build_auxiliary_head(auxiliary_head)
        elif auxiliary_head:
            self.auxiliary_head = nn.ModuleList(map(self._build_auxiliary_head, auxiliary_head))
        mend_weighted_cross_entropy(self)
        self.stride = self.measure_stride(self.raw_outputs)

    @property
    @override
    def name(self) -> str:
        return f"{type(self.decode_head).__name__} on {type(self.backbone).__name__}"

    @override
    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        features = self.backbone_features(inputs)
        return features if self.neck is None else self.neck(features)

    @override
    def raw_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits = self.decode_head(self.extract_feat(inputs))
        if isinstance(logits, tuple):  # Further outputs serve only a head's losses.
            logits = logits[0]
        if self.decode_head.out_channels == 1:
            # Class 1 wins where its probability passes the head's threshold.
            threshold = self.decode_head.threshold
            margin = (logits - math.log(threshold / (1 - threshold))) / 2
            logits = torch.cat([-margin, margin], dim=1)
        if self.decode_head.align_corners:  # Predictors enlarge logits from pixel centres, not corners.
            logits = interpolate(logits, inputs.shape[2:], mode="bilinear", align_corners=True)
        return (logits,)

    @override
    def init_weights(self) -> None:
        class_count = self.decode_head.num_classes
        if self.decode_head.out_channels == 1 and class_count != 2:
            raise UserError(f"A head with out_channels=1 tells two classes apart, but the data gives {class_count}.")
        for loss in self._weighted_losses():
            if len(loss.class_weight) != class_count:
                raise UserError(
                    f"The class_weight of {type(loss).__name__} has {len(loss.class_weight)} entries, but the data "
                    f"gives {class_count} classes. Give one for each class, the background too, or leave it out."
                )
        super().init_weights()

    @override
    def trial_losses(self, inputs: Tensor) -> dict[str, Any]:
        for loss in self._weighted_losses():
            loss.class_weight = [1.0] * self.decode_head.num_classes  # The data's classes are not known yet.
        return self.loss(inputs, inputs[:, 0] > 0)

    def loss(self, inputs: Tensor, data_samples: Tensor | Sequence[SegDataSample]) -> dict[str, Tensor]:
        """Return the heads' losses by name, for labels in either form that ``mask_batch`` takes."""
        metainfo = {"img_shape": tuple(inputs.shape[2:])}
        samples = [
            SegDataSample(metainfo=metainfo, gt_sem_seg=PixelData(data=mask[None])) for mask in mask_batch(data_samples)
        ]
        with self.allowing_one_image(inputs):
            features = self.extract_feat(inputs)
            losses = self.decode_head.loss(features, samples, self.train_cfg)
            for number, head in enumerate(self._auxiliary_heads()):
                for name, value in head.loss(features, samples, self.train_cfg).items():
                    losses[f"{name}_auxiliary{number}"] = value
        return losses

    def _build_auxiliary_head(self, config: Mapping[str, Any]) -> nn.Module:
        class_count = config.get("num_classes") or self.decode_head.num_classes
        return self.build_part(MMSEG_MODELS, config, num_classes=class_count)

    def _auxiliary_heads(self) -> list[Any]:
        if isinstance(self.auxiliary_head, nn.ModuleList):
            return list(self.auxiliary_head)
        return [] if self.auxiliary_head is None else [self.auxiliary_head]

    def _weighted_losses(self) -> list[Any]:
        """The losses with a weight for each class. A head with one channel has none."""
        weighted = [part for part in self.modules() if isinstance(getattr(part, "class_weight", None), list | tuple)]
        return weighted if self.decode_head.out_channels > 1 else []
