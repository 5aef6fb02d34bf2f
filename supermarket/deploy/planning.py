"""What a deploy config and a checkpoint make of a bundle, before any file is written."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from supermarket.deploy.backends import converter_of
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError, did_you_mean
from supermarket.formats.images.reading import read_header
from supermarket.models import Network
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.backends.base import FLOAT16, FLOAT32, INT8
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.base import check_img_size
from supermarket.runtime.processing.letterbox import Letterbox

_NMS_KEYS = ("type", "conf", "iou", "max_boxes", "class_aware", "in_graph")
_PRECISIONS = (FLOAT32, FLOAT16, INT8)
_MAX_COUNTS = {"batch_size": 256, "parity_photos": 1000, "accuracy_photos": 10**6}


def check_config(config: Config) -> None:
    """Raise a ``UserError`` that names the first setting of a deploy config that cannot work."""
    if "backend" not in config:
        raise UserError(
            f"{config.filename} is not a deploy config. Give one such as configs/deploy/onnxruntime.py first."
        )
    converter = converter_of(config.backend)
    if config.precision not in _PRECISIONS:
        raise UserError(f"precision must be one of {', '.join(_PRECISIONS)}, not {config.precision!r}.")
    if config.precision == INT8 and not converter.has_int8:
        raise UserError(f"There is no INT8 export to {config.backend}. Use one such as configs/deploy/ncnn_int8.py.")
    for key, maximum in _MAX_COUNTS.items():
        if not isinstance(config[key], int) or not 1 <= config[key] <= maximum:
            raise UserError(f"{key} must be a whole number from 1 to {maximum}, not {config[key]!r}.")
    if config.max_drop is not None and not (isinstance(config.max_drop, int | float) and -1 <= config.max_drop <= 1):
        raise UserError(f"max_drop must be None or a number from -1 to 1, not {config.max_drop!r}.")
    if not isinstance(config.nms, dict):
        raise UserError(f"nms takes the keys {', '.join(_NMS_KEYS)}, as in nms.type=diou.")
    for key in config.nms:
        if key not in _NMS_KEYS:
            raise UserError(f"nms has no {key!r}.{did_you_mean(key, _NMS_KEYS)}")
    if config.nms["in_graph"] and not converter.takes_graph_nms:
        able = [name for name in BACKENDS if converter_of(name).takes_graph_nms]
        raise UserError(f"nms.in_graph is for {' and '.join(able)}. With {config.backend}, NMS runs on the host.")
    if config.nms["in_graph"] and config.nms["type"] == "diou":
        raise UserError("ONNX's NMS operator has no DIoU. Set nms.in_graph=False, or nms.type=standard.")


def plan(
    config: Config,
    checkpoint: Checkpoint,
    model: Network,
    photos: Sequence[Path],
    folder: Path,
    source: dict[str, Any],
) -> Bundle:
    """Return the bundle that is to be written into ``folder``, as yet without files.

    ``photos`` decide a ``rectangle`` shape, and ``source`` says where the checkpoint came from.
    """
    training_task = training_task_of(checkpoint.model)
    img_size = check_img_size(checkpoint.img_size if config.img_size is None else config.img_size)
    input_wh = _input_wh(config.shape, img_size, model.stride, photos)
    if not isinstance(config.shape, str) and input_wh:
        img_size = max(input_wh)
    bundle = Bundle(
        folder=folder,
        task=training_task.task.name,
        backend=config.backend,
        class_names=checkpoint.class_names,
        img_size=img_size,
        stride=model.stride,
        mean=tuple(model.data_preprocessor.mean.tolist()),
        std=tuple(model.data_preprocessor.std.tolist()),
        input_wh=input_wh,
        batch_size=config.batch_size,
        weights_precision=config.precision,
        trained_on=checkpoint.trained_on,
        source=source,
        **training_task.bundle_settings(model, checkpoint.conf, config),
    )
    if bundle.decoder and bundle.decoder.decodes_in_graph and not converter_of(bundle.backend).takes_graph_decoding:
        raise UserError(
            f"{bundle.backend} cannot take {checkpoint.model[training_task.head]['type']}, which decodes its boxes "
            "inside the graph. Use configs/deploy/onnxruntime.py or configs/deploy/openvino.py."
        )
    return bundle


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
