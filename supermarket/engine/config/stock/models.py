"""The ``model`` of an mmdet or mmseg config, as one of this package's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from supermarket.compat.config_bases import StockBases
from supermarket.errors import UserError
from supermarket.support.imports import undoing_import_effects
from supermarket.support.plugins import imported


@dataclass(frozen=True)
class _Library:
    wrapper: str
    head: str
    # The class whose way to train and predict the wrapper repeats, and what such a model is called.
    plain_class: str
    plain_name: str
    parts: tuple[str, ...]


LIBRARIES = {
    "mmdet": _Library(
        wrapper="MMDetDetector",
        head="bbox_head",
        plain_class="mmdet.models.detectors.single_stage:SingleStageDetector",
        plain_name="single-stage detector with a dense head, such as RTMDet, FCOS or RetinaNet",
        parts=("backbone", "neck", "bbox_head", "train_cfg", "test_cfg", "init_cfg"),
    ),
    "mmseg": _Library(
        wrapper="MMSegSegmentor",
        head="decode_head",
        plain_class="mmseg.models.segmentors.encoder_decoder:EncoderDecoder",
        plain_name="plain EncoderDecoder, such as SegFormer or DeepLabV3+",
        parts=("backbone", "neck", "decode_head", "auxiliary_head", "train_cfg", "init_cfg"),
    ),
}
_COMPUTING_METHODS = ("extract_feat", "loss", "predict")
_NORMALISATION_KEYS = ("mean", "std", "bgr_to_rgb", "rgb_to_bgr")
BOX_SELECTION_KEYS = ("nms", "nms_pre", "score_thr", "conf_thr", "min_bbox_size", "max_per_img", "topk")
"""The keys of a detector's ``test_cfg`` whose work this package's own NMS does."""


def wrapped_model(model: Mapping[str, Any], library_name: str, stock: StockBases) -> dict[str, Any]:
    """Return the config of the ``MMDetDetector`` or ``MMSegSegmentor`` that has the parts of a library's ``model``.

    Raises a ``UserError`` that names a type of model which does more than pass an image through its parts.
    """
    library = LIBRARIES[library_name]
    _require_plain(model, library_name)
    wrapped = {"type": library.wrapper, **_preprocessing(model.get("data_preprocessor") or {})}
    wrapped |= {part: _without_sync_norms(model[part]) for part in library.parts if model.get(part) is not None}
    _forget_stock_classes(wrapped, library.head, stock)
    for key in BOX_SELECTION_KEYS:
        wrapped.get("test_cfg", {}).pop(key, None)

    # mmseg's older way to name pretrained weights.
    is_turned_off = "init_cfg" in wrapped["backbone"] and wrapped["backbone"]["init_cfg"] is None
    if model.get("pretrained") and not is_turned_off:
        wrapped["backbone"].setdefault("init_cfg", {"type": "Pretrained", "checkpoint": model["pretrained"]})
    return wrapped


def is_used(key: str, library_name: str) -> bool:
    """Whether a dotted key of a library's ``model``, such as ``test_cfg.score_thr``, has an effect here."""
    part, _, rest = key.partition(".")
    setting = rest.partition(".")[0]
    if part == "data_preprocessor":
        return setting in ("type", *_NORMALISATION_KEYS)
    if part == "test_cfg" and setting in BOX_SELECTION_KEYS:
        return False
    return part in ("type", "pretrained", *LIBRARIES[library_name].parts)


def dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    """Yield each dict of a config, at any depth, outer ones first. A caller may change each as it comes."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from dicts_in(value)


def _require_plain(model: Mapping[str, Any], library_name: str) -> None:
    library = LIBRARIES[library_name]
    name = model.get("type")
    with undoing_import_effects():
        kind = import_module(f"{library_name}.registry").MODELS.get(str(name))
    plain = imported(library.plain_class)
    is_plain = isinstance(kind, type) and all(
        getattr(kind, method, None) is getattr(plain, method) for method in _COMPUTING_METHODS
    )
    if not is_plain or not isinstance(model.get(library.head), Mapping):
        raise UserError(f"{library_name}'s {name} cannot be used here. The model must be a {library.plain_name}.")


def _forget_stock_classes(model: dict[str, Any], head_key: str, stock: StockBases) -> None:
    """Leave the number of classes to the data, and drop class weights, where they are COCO's or Cityscapes'."""
    stock_model = stock.values.get("model", {})
    head = model[head_key]
    stock_count = stock_model.get(head_key, {}).get("num_classes")
    class_counts = (head.get("num_classes"), stock_count)
    stock_weights = [part["class_weight"] for part in dicts_in(stock_model) if "class_weight" in part]
    for part in dicts_in([head, model.get("auxiliary_head")]):
        if "class_weight" in part and part["class_weight"] in stock_weights:
            del part["class_weight"]
        if "num_classes" not in part:
            continue
        # An auxiliary head follows the main one.
        if part is not head and part["num_classes"] in class_counts:
            part["num_classes"] = None
        # `out_channels` only repeats the count, unless it asks for one channel.
        if part.get("out_channels", 1) != 1 and part["out_channels"] in class_counts:
            del part["out_channels"]
    is_inherited = head.get("num_classes") == stock_count and not stock.states(f"model.{head_key}.num_classes")
    if is_inherited:
        head["num_classes"] = None


def _preprocessing(stock: Mapping[str, Any]) -> dict[str, Any]:
    """The library states its mean and deviation in the network's channel order, and this package in RGB."""
    mean = list(stock.get("mean") or (0, 0, 0))
    std = list(stock.get("std") or (1, 1, 1))
    takes_bgr = not (stock.get("bgr_to_rgb") or stock.get("rgb_to_bgr"))
    if takes_bgr:
        mean.reverse()
        std.reverse()
    return {"data_preprocessor": {"type": "ImagePreprocessor", "mean": mean, "std": std}, "bgr_input": takes_bgr}


def _without_sync_norms(config: Any) -> Any:
    """A copy with plain BatchNorm, since SyncBN runs only on several GPUs. The Runner's ``sync_bn`` brings it back."""
    if isinstance(config, Mapping):
        return {key: _without_sync_norms(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return type(config)(map(_without_sync_norms, config))
    return "BN" if isinstance(config, str) and config == "SyncBN" else config
