"""A model's description: the plain values, stored in a checkpoint, from which it is rebuilt.

The registry imports and calls any dotted ``type``, and some registered models run config files or unpickle weights.
So a stored description may name only parts that are already registered and that only build layers.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import TASK_UTILS as MMDET_TASK_UTILS
from mmengine.registry import Registry
from mmseg.registry import MODELS as MMSEG_MODELS

from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError
from supermarket.registry import LAYERS, MODELS, import_model_zoos

_TRAINING_ONLY = ("init_cfg", "pretrained", "assigner", "loss_bbox", "loss_obj", "loss_cls", "loss_decode")
_TRAINING_ARGUMENTS = ("train_cfg", "auxiliary_head")
_TRAINING_KEY = re.compile(r"(^|_)(loss|losses|sampler|assigner|train)($|_)")
_UPSTREAM = ("mmengine.", "mmdet.", "mmseg.", "mmrazor.", "mmdeploy.", "mmpretrain.", "supermarket.compression.")
_UPSTREAM_LAYERS = (
    "mmdet.models.backbones.",
    "mmdet.models.necks.",
    "mmdet.models.layers.",
    "mmdet.models.dense_heads.",
    "mmdet.models.task_modules.coders.",
    "mmdet.models.task_modules.prior_generators.",
    "mmseg.models.backbones.",
    "mmseg.models.necks.",
    "mmseg.models.decode_heads.",
    "mmseg.models.utils.",
)
# These read files or download when they are built.
_LOADING_LAYERS = (
    "mmdet.models.dense_heads.atss_vlfusion_head",
    "mmdet.models.dense_heads.grounding_dino_head",
    "mmseg.models.backbones.timm_backbone",
    "mmseg.models.backbones.vpd",
)


def describe(config: Mapping[str, Any], keep_further_parts: bool = False) -> dict[str, Any]:
    """Return a model's config without what only training needs, so that a custom loss is not needed to open it.

    With ``keep_further_parts``, a head keeps the losses and samplers that it has beyond the usual ones.
    """
    description = _without_usual_training_parts(
        {key: part for key, part in config.items() if key not in _TRAINING_ARGUMENTS}
    )
    head = training_task_of(config).head
    if not keep_further_parts:
        for key in training_parts(description[head]):
            del description[head][key]
    return description


def _without_usual_training_parts(config: Any) -> Any:
    if isinstance(config, Mapping):
        kept = {key: _without_usual_training_parts(value) for key, value in config.items() if key not in _TRAINING_ONLY}
        if isinstance(kept.get("type"), type):
            kept["type"] = kept["type"].__name__
        return kept
    if isinstance(config, tuple):
        return tuple(map(_without_usual_training_parts, config))
    if isinstance(config, list):
        return list(map(_without_usual_training_parts, config))
    return config


def training_parts(head: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a head's config that only training needs: losses, assigner, sampler and initialisation."""
    return {key: value for key, value in head.items() if key in _TRAINING_ONLY or _is_training_part(key, value)}


def _is_training_part(key: str, value: Any) -> bool:
    types = [getattr(name, "__name__", str(name)) for inner_key, name in entries_of(value) if inner_key == "type"]
    if not types:
        return False
    return bool(_TRAINING_KEY.search(key)) or all(name.endswith("Loss") for name in types)


def with_training_parts(description: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the described network under the losses of ``config``, with its class count left to the data."""
    head = training_task_of(config).head
    training = training_parts(config[head])
    return {**description, head: {**description[head], **training, "num_classes": config[head].get("num_classes")}}


def is_compressible(description: Mapping[str, Any]) -> bool:
    """Whether ``compress``, INT8 and the adding of products can work on the described model."""
    kind = description["type"]
    return getattr(MODELS.get(kind) if isinstance(kind, str) else kind, "is_compressible", True)


def require_compressible(description: Mapping[str, Any], path: str | Path) -> None:
    """Raise a ``UserError`` that names the model of the checkpoint ``path``, unless it ``is_compressible``."""
    if not is_compressible(description):
        head = description[training_task_of(description).head].get("type", "of its config")
        raise UserError(
            f"{path} is a model of type {description['type']} with the head {head}. It cannot be compressed, exported "
            "in INT8, given new products or used as a teacher; this package's own detectors and segmentors can."
        )


def entries_of(config: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each key and value in a config, at any depth."""
    if isinstance(config, Mapping):
        for key, value in config.items():
            yield key, value
            yield from entries_of(value)
    elif isinstance(config, list | tuple | set):
        for value in config:
            yield from entries_of(value)


def check_description(description: Any, path: Path) -> None:
    """Raise a ``UserError`` if the description in the file ``path`` could make a part do more than build layers."""
    if isinstance(description, Mapping):
        for key, value in description.items():
            if key == "type":
                _check_type(value, path)
            elif key in _TRAINING_ONLY or (key == "_scope_" and value not in ("supermarket", "mmdet")):
                raise UserError(f"Refusing {path}: its model sets {key!r}, which could load other files.")
            else:
                check_description(value, path)
    elif isinstance(description, list | tuple | set):
        for value in description:
            if isinstance(value, str) and value in ("type", "_scope_"):
                raise UserError(f"Refusing {path}: its model hides a {value!r} in a list of pairs.")
            check_description(value, path)


def _check_type(name: Any, path: Path) -> None:
    if isinstance(name, str) and not _registered_as(name):
        import_model_zoos()
    matches = _registered_as(name) if isinstance(name, str) else []
    if not matches:
        raise UserError(
            f"Refusing {path}: its model names {name!r}, which is not registered. If that part is yours, "
            "name its module with --cfg-options custom_imports.imports=MODULE, or import it first."
        )
    for part in matches:
        is_layer = part.__module__.startswith(_UPSTREAM_LAYERS) and part.__module__ not in _LOADING_LAYERS
        if part.__module__.startswith(_UPSTREAM) and not is_layer:
            raise UserError(f"Refusing {path}: its model names {name!r}, which is not a backbone, neck, head or layer.")


def _registered_as(name: str) -> list[type]:
    """Everything that ``name`` could mean, found without importing."""
    MODELS.import_from_location()
    scope, key = Registry.split_scope_key(name)
    registries = [LAYERS, MODELS, MODELS.parent, MODELS.root, MMSEG_MODELS, MMDET_TASK_UTILS]
    if scope is not None:
        registries = [registry for registry in [MODELS, *MODELS.root.children.values()] if registry.scope == scope]
    return [registry.module_dict[key] for registry in registries if key in registry.module_dict]
