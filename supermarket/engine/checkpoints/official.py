"""Files from ultralytics/yolov5 (v4.0 and later), as checkpoints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.unpickling import Pickled
from supermarket.errors import UserError
from supermarket.formats.names import clean_name

# Per layer of theirs: what we call its positional arguments and its parts.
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
    return isinstance(stored.get("ema") or stored.get("model"), Pickled)


def convert_official(stored: dict[str, Any], path: Path) -> Checkpoint:
    network = (stored.get("ema") or stored["model"]).attributes
    *layers, head = network["_modules"]["model"].attributes["_modules"].values()
    kinds = [*map(_kind, layers), *(_kind(part) for layer in layers for part in _activations(layer))]
    unsupported = [kind for kind in kinds if kind not in _ARGUMENTS and kind not in _ACTIVATIONS]
    if unsupported or _kind(head) != "Detect":
        raise UserError(
            f"{path} has a {[*unsupported, _kind(head)][0]} layer. Only YOLOv5 detectors from v4.0 on can be read."
        )

    plan = network["yaml"]
    split = len(plan["backbone"])
    state_dict = dict(_tensors(head, "bbox_head"))
    for index, layer in enumerate(layers):
        prefix = f"backbone.layers.{index}" if index < split else f"neck.layers.{index - split}"
        state_dict.update(_tensors(layer, prefix))
    anchors = state_dict.pop("bbox_head.anchors") * network["stride"].float().view(-1, 1, 1)
    state_dict.pop("bbox_head.anchor_grid", None)

    names = network["names"]
    class_names = tuple(clean_name(str(names[index])) for index in range(len(names)))
    backbone, neck = _tables([*plan["backbone"], *plan["head"]], split)
    model = {
        "type": "YOLOv5Detector",
        "depth_multiple": plan["depth_multiple"],
        "width_multiple": plan["width_multiple"],
        "activation": _ACTIVATIONS[_kind(next(_activations(layers[0])))],
        "backbone": backbone,
        "neck": neck,
        "bbox_head": {"type": "YOLOv5Head", "num_classes": len(class_names), "anchors": anchors.tolist()},
    }
    options = stored.get("opt")
    # The releases with a fourth level were trained at 1280 pixels.
    img_size = (options.get("imgsz") if isinstance(options, dict) else None) or (640 if len(anchors) < 4 else 1280)
    return Checkpoint(model, state_dict, class_names, img_size)


def _kind(module: Pickled) -> str:
    return type(module).__name__


def _activations(module: Pickled) -> Iterator[Pickled]:
    for name, part in module.attributes["_modules"].items():
        yield from [part] if name == "act" else _activations(part)


def _tensors(module: Pickled, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in {**module.attributes["_parameters"], **module.attributes["_buffers"]}.items():
        if tensor is not None:
            yield f"{prefix}.{name}", tensor.detach().float() if tensor.is_floating_point() else tensor
    for name, part in module.attributes["_modules"].items():
        yield from _tensors(part, f"{prefix}.{_PARTS.get(_kind(module), {}).get(name, name)}")


def _tables(plan_rows: list[list[Any]], split: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Their ``[from, repeats, layer, arguments]`` rows, the last of them the head, as a backbone and a neck."""
    sources = [
        [source if source >= 0 else index + source for source in (row[0] if isinstance(row[0], list) else [row[0]])]
        for index, row in enumerate(plan_rows)
    ]
    rows = []
    for index, (_, repeats, layer, arguments) in enumerate(plan_rows[:-1]):
        kind = layer.removeprefix("nn.")
        row = {"type": kind, **{name: value for name, value in zip(_ARGUMENTS[kind], arguments, strict=False) if name}}
        if repeats > 1:
            row["repeats"] = repeats
        if sources[index] != [index - 1]:
            row["inputs"] = [f"row{source}" for source in sources[index]]
        rows.append({**row, "name": f"row{index}"})
    taps = [f"row{index}" for index in sorted({index for used in sources[split:] for index in used if index < split})]
    return (
        {"type": "YOLOv5Backbone", "layers": rows[:split], "outputs": taps},
        {
            "type": "YOLOv5Neck",
            "inputs": taps,
            "layers": rows[split:],
            "outputs": [f"row{index}" for index in sources[-1]],
        },
    )
