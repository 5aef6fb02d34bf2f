"""mmdet's own single-stage detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS as MMDET_MODELS
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import Tensor, nn
from typing_extensions import override

from supermarket.compat.upstream import DetDataSample
from supermarket.errors import UserError
from supermarket.models.detectors.base import Detector, target_table
from supermarket.models.stock import StockNetwork
from supermarket.registry import MODELS
from supermarket.runtime.decoders import BoxDecoder, Candidates
from supermarket.runtime.decoders.in_graph import InGraphDecoder
from supermarket.runtime.processing.selection import MIN_CANDIDATES

# Every box reaches this package's NMS. COCO's limit of 100 boxes a photo would cut a crowded shelf short.
_KEEP_ALL_BOXES = {"nms_pre": -1, "score_thr": 0.0, "conf_thr": -1, "min_bbox_size": -1}


@MODELS.register_module()
class MMDetDetector(StockNetwork, Detector):
    """The backbone, neck and dense head of any of mmdet's ``SingleStageDetector`` configs, with its own losses.

    The arguments are that config's keys. ``bgr_input`` is for a network that takes BGR. The head decodes its own
    boxes, in PyTorch by mmdet's code and in a bundle by mmdeploy's.
    """

    rewriters = "mmdeploy.codebase.mmdet.models"

    def __init__(
        self,
        backbone: Mapping[str, Any],
        bbox_head: Mapping[str, Any],
        neck: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        bgr_input: bool = False,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(MODELS.build(data_preprocessor or {"type": "ImagePreprocessor"}), init_cfg)
        self.bgr_input = bgr_input
        self.backbone = self.build_part(MMDET_MODELS, backbone)
        self.neck = self.build_part(MMDET_MODELS, neck)
        self.bbox_head = self.build_part(
            MMDET_MODELS,
            bbox_head,
            train_cfg=ConfigDict(train_cfg) if train_cfg else None,
            test_cfg=ConfigDict({**(test_cfg or {}), **_KEEP_ALL_BOXES}),
        )
        # BaseModel.to does not take a memory format alone.
        nn.Module.to(self, memory_format=torch.channels_last)
        self.stride = self.measure_stride(lambda image: self.candidates(image, min_score=0.5))

    @override
    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        features = self.backbone(self.in_own_channel_order(batch_inputs))
        return features if self.neck is None else self.neck(features)

    @override
    def raw_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(level for output in self._head_outputs(inputs) for level in output if level is not None)

    def loss(self, batch_inputs: Tensor, batch_data_samples: Tensor | Sequence[DetDataSample]) -> dict[str, Any]:
        """Return the head's losses by name, for labels in either form that ``target_table`` takes."""
        targets = target_table(batch_data_samples)
        instances = []
        for image in range(len(batch_inputs)):
            rows = targets[targets[:, 0] == image]
            instances.append(InstanceData(bboxes=rows[:, 2:], labels=rows[:, 1].long()))
        outputs = self._head_outputs(batch_inputs)
        with torch.autocast(batch_inputs.device.type, enabled=False):
            return self.bbox_head.loss_by_feat(*outputs, instances, _image_metas(batch_inputs), None)

    @override
    def box_decoder(self) -> BoxDecoder:
        return InGraphDecoder()

    @override
    def candidates(self, inputs: Tensor, min_score: float) -> list[Candidates]:
        outputs = self._head_outputs(inputs)
        # mmdet keeps a score that is above its threshold, and this package one that reaches it.
        thresholds = {"score_thr": min_score * 0.999, "nms_pre": MIN_CANDIDATES}
        with torch.autocast(inputs.device.type, enabled=False):
            found = self.bbox_head.predict_by_feat(
                *outputs,
                batch_img_metas=_image_metas(inputs),
                cfg=ConfigDict({**self.bbox_head.test_cfg, **thresholds}),
                rescale=False,
                with_nms=False,
            )
        return [_one_row_per_box(instances, self.bbox_head.num_classes) for instances in found]

    @override
    def exported_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        metas = [{"img_shape": torch._shape_as_tensor(inputs)[2:]}]
        outputs = self._head_outputs(inputs)
        refusal = f"mmdeploy has no rewriter that gives the boxes of {type(self.bbox_head).__name__} before NMS."
        try:
            decoded = self.bbox_head.predict_by_feat(*outputs, batch_img_metas=metas, rescale=False, with_nms=False)
        except (AssertionError, AttributeError, TypeError, IndexError) as error:
            raise UserError(refusal) from error
        if not isinstance(decoded, tuple) or decoded[0].shape[-1] != 4:
            raise UserError(refusal)
        return decoded

    @override
    def decode_in_graph(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = outputs
        return boxes, scores

    def _head_outputs(self, inputs: Tensor) -> tuple[list[Tensor], ...]:
        """Each kind of output by level, in float32: shorter floats cannot tell neighbouring pixels' positions apart."""
        outputs = self.bbox_head(self.extract_feat(inputs))
        return apply_to(outputs, torch.is_tensor, lambda output: output.float().contiguous())


def _image_metas(inputs: Tensor) -> list[dict[str, Any]]:
    shape = tuple(inputs.shape[2:])
    meta = {"img_shape": shape, "pad_shape": shape, "batch_input_shape": shape, "ori_shape": shape}
    return [{**meta, "scale_factor": (1.0, 1.0)} for _ in inputs]


def _one_row_per_box(instances: InstanceData, class_count: int) -> Candidates:
    """mmdet repeats a box for each class that passes."""
    repeated_boxes = getattr(instances.bboxes, "tensor", instances.bboxes).detach().cpu().numpy()
    boxes, rows = np.unique(repeated_boxes, axis=0, return_inverse=True)
    scores = np.zeros((len(boxes), class_count), np.float32)
    np.maximum.at(scores, (rows.ravel(), instances.labels.cpu().numpy()), instances.scores.detach().cpu().numpy())
    return Candidates(boxes, scores)
