"""mmdet's own single-stage detectors."""

import copy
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
from supermarket.models.stock import PART_ERRORS, StockNetwork, blank_images
from supermarket.registry import MODELS
from supermarket.runtime.decoders import BoxDecoder, Candidates
from supermarket.runtime.decoders.in_graph import InGraphDecoder
from supermarket.runtime.processing.selection import MIN_CANDIDATES

# Every box reaches this package's NMS. COCO's limit of 100 boxes a photo would cut a crowded shelf short.
_KEEP_ALL_BOXES = {"nms_pre": -1, "score_thr": 0.0, "conf_thr": -1, "min_bbox_size": -1, "max_per_img": 2**31 - 1}


@MODELS.register_module()
class MMDetDetector(StockNetwork, Detector):
    """The backbone, neck and dense head of any of mmdet's ``SingleStageDetector`` configs, with its own losses.

    The arguments are that config's keys. ``bgr_input`` is for a network that takes BGR. The head decodes its own
    boxes, in PyTorch by mmdet's code and in a bundle by mmdeploy's.
    """

    rewriters = "supermarket.compat.mmdet_rewriters"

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
        self._head_config = {
            **bbox_head,
            "train_cfg": ConfigDict(train_cfg) if train_cfg else None,
            "test_cfg": ConfigDict({**(test_cfg or {}), **_KEEP_ALL_BOXES}),
        }
        self.bbox_head = self.build_part(MMDET_MODELS, copy.deepcopy(self._head_config))
        self.stride = self.measure_stride(lambda images: self.candidates(images, min_score=0.9))

    @property
    @override
    def name(self) -> str:
        return f"{type(self.bbox_head).__name__} on {type(self.backbone).__name__}"

    @override
    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        features = self.backbone_features(batch_inputs)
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
        with self.allowing_one_image(batch_inputs):
            outputs = self._head_outputs(batch_inputs)
        with torch.autocast(batch_inputs.device.type, enabled=False):
            return self.bbox_head.loss_by_feat(*outputs, instances, _image_metas(batch_inputs), None)

    @override
    def trial_losses(self, inputs: Tensor) -> dict[str, Any]:
        return self.loss(inputs, torch.tensor([[0.0, 0, 10, 20, 70, 90], [1, 1, 40, 30, 100, 80]]))

    @override
    def class_layers(self) -> dict[str, int]:
        if not getattr(self.bbox_head, "use_sigmoid_cls", True):  # A background row follows the classes.
            return {}
        # They are the layers that grow when the head is given one more class.
        class_count = self.bbox_head.num_classes
        with torch.random.fork_rng(devices=[]):
            wider_head = self.build_part(MMDET_MODELS, copy.deepcopy(self._head_config), num_classes=class_count + 1)
        layers = {}
        for name, layer in self.bbox_head.named_modules():
            if isinstance(layer, nn.Conv2d):
                groups = wider_head.get_submodule(name).out_channels - layer.out_channels
                if groups:
                    layers[f"bbox_head.{name}"] = layer.out_channels // groups - class_count
        return layers

    @override
    @torch.no_grad()
    def box_decoder(self) -> BoxDecoder:
        # Where all scores are equal, a head that gives each box only its best class names no class but the first.
        images = blank_images(1, self.stride, 3 * self.stride).to(self.data_preprocessor.mean.device)
        equal_outputs = apply_to(self._head_outputs(images), torch.is_tensor, torch.zeros_like)
        (found,) = self._decoded(equal_outputs, images, min_score=0)
        return InGraphDecoder(best_class_only=not found.labels.any())

    @override
    def candidates(self, inputs: Tensor, min_score: float) -> list[Candidates]:
        found = self._decoded(self._head_outputs(inputs), inputs, min_score)
        return [_one_row_per_box(instances, self.bbox_head.num_classes) for instances in found]

    @override
    def exported_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        metas = [{"img_shape": torch._shape_as_tensor(inputs)[2:]}]
        outputs = self._head_outputs(inputs)
        # The rewriters end in a call of NMS, which `compat.rewriting` answers with the boxes and scores that it gets.
        head = self._head_with(nms={"type": "nms"}, topk=1)
        refusal = (
            f"{type(head).__name__} cannot be exported: mmdeploy has no rewriter that gives all its boxes before NMS. "
            "Its checkpoint can still test and predict."
        )
        try:
            decoded = head.predict_by_feat(*outputs, batch_img_metas=metas, rescale=False)
        except PART_ERRORS as error:
            raise UserError(refusal) from error
        if not isinstance(decoded, tuple) or decoded[0].shape[-1] != 4:
            raise UserError(refusal)
        return decoded

    @override
    def decode_in_graph(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = outputs
        return boxes, scores

    def _decoded(self, outputs: Sequence[list[Tensor]], inputs: Tensor, min_score: float) -> list[InstanceData]:
        """Each image's boxes by mmdet's own decoding. With ``nms=None`` it only sorts them."""
        first_level_scores = outputs[0][0][0].numel()
        head = self._head_with(
            nms=None,
            # mmdet keeps a score that is above its threshold, and this package one that reaches it.
            score_thr=min_score * 0.999,
            nms_pre=MIN_CANDIDATES,
            topk=min(MIN_CANDIDATES, first_level_scores),
        )
        with torch.autocast(inputs.device.type, enabled=False):
            found = head.predict_by_feat(*outputs, batch_img_metas=_image_metas(inputs), rescale=False)
        return [instances[instances.scores >= head.test_cfg.score_thr] for instances in found]

    def _head_with(self, **test_settings: Any) -> Any:
        """The head under other settings, with the same layers. Several threads may predict at once."""
        head = copy.copy(self.bbox_head)
        head.test_cfg = ConfigDict({**head.test_cfg, **test_settings})
        head.with_score_voting = False  # That is a step of NMS.
        if not hasattr(head, "loss_cls"):  # mmdet's decoding asks for it, although not all of its heads have one.
            head.loss_cls = None
        return head

    def _head_outputs(self, inputs: Tensor) -> tuple[list[Tensor], ...]:
        """Each kind of output by level, in float32: shorter floats cannot tell neighbouring pixels' positions apart."""
        outputs = self.bbox_head(self.extract_feat(inputs))
        return apply_to(outputs, torch.is_tensor, lambda output: output.float().contiguous())


def _image_metas(inputs: Tensor) -> list[dict[str, Any]]:
    shape = tuple(inputs.shape[2:])
    meta = {"img_shape": shape, "pad_shape": shape, "batch_input_shape": shape, "ori_shape": shape}
    return [{**meta, "scale_factor": (1.0, 1.0), "border": (0, 0, 0, 0)} for _ in inputs]


def _one_row_per_box(instances: InstanceData, class_count: int) -> Candidates:
    """mmdet repeats a box for each class that passes."""
    repeated_boxes = getattr(instances.bboxes, "tensor", instances.bboxes).detach().cpu().numpy()
    boxes, rows = np.unique(repeated_boxes, axis=0, return_inverse=True)
    scores = np.zeros((len(boxes), class_count), np.float32)
    np.maximum.at(scores, (rows.ravel(), instances.labels.cpu().numpy()), instances.scores.detach().cpu().numpy())
    return Candidates(boxes, scores)
