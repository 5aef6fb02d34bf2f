"""Fitting a YOLOv5 config to the size and the layout of its starting weights."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from supermarket.engine.config.files import SHIPPED_CONFIGS
from supermarket.errors import UserError

_SIZES = {(0.33, 0.25): "n", (0.33, 0.5): "s", (0.67, 0.75): "m", (1, 1): "l", (1.33, 1.25): "x"}
_TABLES = ("backbone", "neck")


def check_same_size(model: Mapping[str, Any], source: Mapping[str, Any], path: str) -> None:
    """Raise a ``UserError`` if the weights ``path``, described by ``source``, have other multiples than ``model``."""
    wanted = _multiples(model)
    found = _multiples(source)
    if wanted != found:
        way_out = f" Use configs/yolov5{_SIZES[found]}_supermarket.py, or other weights." if found in _SIZES else ""
        raise UserError(
            f"{path} is a detector of {_size_name(found)}, but the config builds {_size_name(wanted)}.{way_out}"
        )


def with_layout_of(model: dict[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``model`` with the tables of layers of ``source``, unless it has changed the shipped ones.

    YOLOv5 up to v5.0, and the four-level models, order their layers differently. The stem stays the config's.
    """
    if not (_has_tables(model) and _has_tables(source)) or _layout(source) == _layout(model):
        return model
    shipped = Config.fromfile(SHIPPED_CONFIGS / "_base_/models/yolov5.py").to_dict()["model"]
    if any(model[table] != shipped[table] for table in _TABLES):
        return model
    layers = [model["backbone"]["layers"][0], *source["backbone"]["layers"][1:]]
    return {**model, "backbone": {**source["backbone"], "layers": layers}, "neck": source["neck"]}


def _multiples(model: Mapping[str, Any]) -> tuple[float, float]:
    return model.get("depth_multiple", 1), model.get("width_multiple", 1)


def _size_name(multiples: tuple[float, float]) -> str:
    return f"size {_SIZES[multiples]}" if multiples in _SIZES else f"depth {multiples[0]} and width {multiples[1]}"


def _has_tables(model: Mapping[str, Any]) -> bool:
    return all("layers" in (model.get(table) or ()) for table in _TABLES)


def _layout(model: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    rows = [*model["backbone"]["layers"][1:], *model["neck"]["layers"]]
    return [(row["type"], row.get("channels"), row.get("repeats", 1)) for row in rows]
