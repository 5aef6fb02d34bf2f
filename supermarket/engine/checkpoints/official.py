"""Files from ultralytics/yolov5 (v4.0 and later), as checkpoints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from supermarket.compat.pickles import Pickled
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError
from supermarket.formats.names import clean_name

# What we call the positional arguments of each of their layers. `None` is one that we do not take.
_ARGUMENTS = {
    "Conv": ("channels", "kernel_size", "stride"),
    "Focus": ("channels", "kernel_size"),
    "Bottleneck": ("channels", "shortcut"),
    "C3": ("channels", "shortcut"),
    "SPP": ("channels", "kernel_sizes"),
    "SPPF": ("channels", "kernel_size"),
    "Upsample": (None, "scale_factor", "mode"),
    "Concat": (),
}
# What we call the submodules of each of their layers.
_PARTS = {
    "Conv": {"bn": "norm"},
    "Bottleneck": {"cv1": "pointwise", "cv2": "spatial"},
    "C3": {"cv1": "reduce", "cv2": "bypass", "cv3": "merge", "m": "blocks"},
    "SPP": {"cv1": "reduce", "cv2": "merge"},
    "SPPF": {"cv1": "reduce", "cv2": "merge"},
    "Detect": {"m": "convs"},
}
_ACTIVATIONS = {"SiLU": "SiLU", "ReLU": "ReLU", "Hardswish": "HardSwish"}


def is_official(stored: dict[str, Any]) -> bool:
    """Return whether what was loaded from a file is one of yolov5's checkpoints, which hold a pickled network."""
    return isinstance(stored.get("ema") or stored.get("model"), Pickled)


def convert_official(stored: dict[str, Any], path: Path) -> Checkpoint:
    """Return what was loaded from the official file ``path`` as a checkpoint, with its averaged weights if it has any.

    Raises a ``UserError`` if the network has a layer that we lack.
    """
    network = (stored.get("ema") or stored["model"]).attributes
    *layers, head = network["_modules"]["model"].attributes["_modules"].values()
    _check_layers(layers, head, path)

    plan = network["yaml"]
    backbone_length = len(plan["backbone"])
    state_dict = dict(_tensors(head, "bbox_head"))
    for index, layer in enumerate(layers[:backbone_length]):
        state_dict.update(_tensors(layer, f"backbone.layers.{index}"))
    for index, layer in enumerate(layers[backbone_length:]):
        state_dict.update(_tensors(layer, f"neck.layers.{index}"))
    # Their anchors are in cells, and ours in pixels.
    anchors = state_dict.pop("bbox_head.anchors") * network["stride"].float().view(-1, 1, 1)
    state_dict.pop("bbox_head.anchor_grid", None)

    names = network["names"]
    class_names = tuple(clean_name(str(names[index])) for index in range(len(names)))
    backbone, neck = _tables([*plan["backbone"], *plan["head"]], backbone_length)
    model = {
        "type": "YOLOv5Detector",
        "depth_multiple": plan["depth_multiple"],
        "width_multiple": plan["width_multiple"],
        "activation": _ACTIVATIONS[_kind(next(_activations(layers[0])))],
        "backbone": backbone,
        "neck": neck,
        "bbox_head": {"type": "YOLOv5Head", "num_classes": len(class_names), "anchors": anchors.tolist()},
    }
    return Checkpoint(model, state_dict, class_names, _img_size(stored.get("opt"), levels=len(anchors)))


def _check_layers(layers: list[Pickled], head: Pickled, path: Path) -> None:
    """Raise a ``UserError`` that names the first layer, activation or head that we lack."""
    kinds = [_kind(layer) for layer in layers]
    kinds += [_kind(activation) for layer in layers for activation in _activations(layer)]
    unsupported = [kind for kind in kinds if kind not in _ARGUMENTS and kind not in _ACTIVATIONS]
    if _kind(head) != "Detect":
        unsupported.append(_kind(head))
    if unsupported:
        raise UserError(f"{path} has a {unsupported[0]} layer. Only YOLOv5 detectors from v4.0 on can be read.")


def _img_size(training_options: object, levels: int) -> int:
    """Return the size in pixels that a model was trained at: the stated one, or else that of the releases."""
    if isinstance(training_options, dict) and training_options.get("imgsz"):
        return training_options["imgsz"]
    return 640 if levels < 4 else 1280


def _kind(module: Pickled) -> str:
    return type(module).__name__


def _activations(module: Pickled) -> Iterator[Pickled]:
    """Yield the activations within a module, at any depth."""
    for name, part in module.attributes["_modules"].items():
        if name == "act":
            yield part
        else:
            yield from _activations(part)


def _tensors(module: Pickled, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield a module's weights and buffers under our names, with floats as float32."""
    for name, tensor in {**module.attributes["_parameters"], **module.attributes["_buffers"]}.items():
        if tensor is not None:
            yield f"{prefix}.{name}", tensor.detach().float() if tensor.is_floating_point() else tensor
    our_names = _PARTS.get(_kind(module), {})
    for name, part in module.attributes["_modules"].items():
        yield from _tensors(part, f"{prefix}.{our_names.get(name, name)}")


def _tables(plan_rows: list[list[Any]], backbone_length: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the configs of a backbone and a neck, for their ``[from, repeats, layer, arguments]`` rows.

    The last of those rows is the head.
    """
    sources = [_source_rows(row[0], index) for index, row in enumerate(plan_rows)]
    rows = []
    for index, (_, repeats, layer, arguments) in enumerate(plan_rows[:-1]):
        kind = layer.removeprefix("nn.")
        named_arguments = {name: value for name, value in zip(_ARGUMENTS[kind], arguments, strict=False) if name}
        row = {"type": kind, **named_arguments}
        if repeats > 1:
            row["repeats"] = repeats
        if sources[index] != [index - 1]:
            row["inputs"] = [f"row{source}" for source in sources[index]]
        row["name"] = f"row{index}"
        rows.append(row)

    read_after_backbone = {source for of_row in sources[backbone_length:] for source in of_row}
    backbone_outputs = [f"row{source}" for source in sorted(read_after_backbone) if source < backbone_length]
    neck_outputs = [f"row{source}" for source in sources[-1]]
    backbone = {"type": "YOLOv5Backbone", "layers": rows[:backbone_length], "outputs": backbone_outputs}
    neck = {"type": "YOLOv5Neck", "inputs": backbone_outputs, "layers": rows[backbone_length:], "outputs": neck_outputs}
    return backbone, neck


def _source_rows(stated: int | list[int], index: int) -> list[int]:
    """Return the numbers of the rows that the row ``index`` reads. A negative ``from`` counts back from it."""
    sources = stated if isinstance(stated, list) else [stated]
    return [source if source >= 0 else index + source for source in sources]
