"""What a deploy config and a checkpoint make of a bundle, before any file is written."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError, did_you_mean
from supermarket.formats.images.reading import read_header
from supermarket.models import Segmentor, YOLOv5Detector
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.backends.base import FLOAT16, FLOAT32, INT8
from supermarket.runtime.bundles.bundle import DETECTIONS, LOGITS, Bundle
from supermarket.runtime.predictors.base import check_img_size
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.runtime.processing.selection import BoxFilter

_NMS_KEYS = ("type", "conf", "iou", "max_boxes", "class_aware", "in_graph")
_LARGEST_BATCH = 256


def check_config(config: Config) -> None:
    if "backend" not in config:
        raise UserError(
            f"{config.filename} is not a deploy config. Give one such as configs/deploy/onnxruntime.py first."
        )
    for key, allowed in (("backend", BACKENDS), ("precision", (FLOAT32, FLOAT16, INT8))):
        if config[key] not in allowed:
            raise UserError(f"{key} must be one of {', '.join(allowed)}, not {config[key]!r}.")
    if config.precision == INT8 and config.backend == "torchscript":
        raise UserError("There is no INT8 export to TorchScript. Use one such as configs/deploy/ncnn_int8.py.")
    for key, most in (("batch_size", _LARGEST_BATCH), ("parity_photos", 1000), ("accuracy_photos", 10**6)):
        if not isinstance(config[key], int) or not 1 <= config[key] <= most:
            raise UserError(f"{key} must be a whole number from 1 to {most}, not {config[key]!r}.")
    if config.max_drop is not None and not (isinstance(config.max_drop, int | float) and -1 <= config.max_drop <= 1):
        raise UserError(f"max_drop must be None or a number from -1 to 1, not {config.max_drop!r}.")
    if not isinstance(config.nms, dict):
        raise UserError(f"nms takes the keys {', '.join(_NMS_KEYS)}, as in nms.type=diou.")
    for key in config.nms.keys() - set(_NMS_KEYS):
        raise UserError(f"nms has no {key!r}.{did_you_mean(key, _NMS_KEYS)}")
    if config.nms["in_graph"] and config.backend not in ("onnxruntime", "tensorrt"):
        raise UserError(f"nms.in_graph is for onnxruntime and tensorrt. With {config.backend}, NMS runs on the host.")
    if config.nms["in_graph"] and config.nms["type"] == "diou":
        raise UserError("ONNX's NMS operator has no DIoU. Set nms.in_graph=False, or nms.type=standard.")


def plan(
    config: Config,
    checkpoint: Checkpoint,
    model: YOLOv5Detector | Segmentor,
    photos: Sequence[Path],
    folder: Path,
    source: dict[str, Any],
) -> Bundle:
    img_size = check_img_size(checkpoint.img_size if config.img_size is None else config.img_size)
    input_wh = _input_wh(config.shape, img_size, model.stride, photos)
    if not isinstance(config.shape, str) and input_wh:
        img_size = max(input_wh)
    bundle = Bundle(
        folder=folder,
        backend=config.backend,
        class_names=checkpoint.class_names,
        img_size=img_size,
        stride=model.stride,
        mean=tuple(model.data_preprocessor.mean.tolist()),
        std=tuple(model.data_preprocessor.std.tolist()),
        input_wh=input_wh,
        batch_size=config.batch_size,
        outputs=(LOGITS,),
        weights_precision=config.precision,
        trained_on=checkpoint.trained_on,
        source=source,
    )
    if isinstance(model, Segmentor):
        return bundle
    nms, head = config.nms, model.bbox_head
    conf = checkpoint.conf if nms.conf is None else nms.conf
    return replace(
        bundle,
        outputs=(*(f"stride{stride}" for stride in head.strides), *[DETECTIONS] * bool(nms.in_graph)),
        box_filter=BoxFilter(conf, nms.iou, nms.max_boxes, nms=nms.type, class_aware=bool(nms.class_aware)),
        anchors=head.anchors.tolist(),
        strides=head.strides,
    )


def _input_wh(shape: object, img_size: int, stride: int, photos: Sequence[Path]) -> tuple[int, int] | None:
    if shape == "dynamic":
        return None
    if shape == "square":
        return Letterbox.fit((1, 1), img_size, stride).padded_wh
    if shape == "rectangle":
        shapes = Counter(Letterbox.fit(read_header(photo).upright_wh, img_size, stride).padded_wh for photo in photos)
        return shapes.most_common(1)[0][0]
    if isinstance(shape, list | tuple) and len(shape) == 2 and not any(check_img_size(side) % stride for side in shape):
        return shape[0], shape[1]
    raise UserError(
        f"shape must be dynamic, square, rectangle, or a width and a height that {stride} divides, not {shape!r}."
    )
