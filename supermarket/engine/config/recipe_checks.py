"""What a stored recipe may name, so that training by it cannot import, call or read whatever a checkpoint likes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mmengine.registry
from mmengine.config import Config
from mmengine.registry import Registry

from supermarket.engine.checkpoints.description import entries_of
from supermarket.errors import UserError
from supermarket.models.losses.segmentation import BY_FREQUENCY
from supermarket.registry import MODELS, OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS, PIXEL_LOSSES, SCOPE, TRANSFORMS

# Where each section's parts are looked up. The other sections name none.
_REGISTRIES = {
    "head": (MODELS, PIXEL_LOSSES, mmengine.registry.TASK_UTILS),
    "pipeline": (TRANSFORMS,),
    "optim_wrapper": (OPTIMIZERS, OPTIM_WRAPPER_CONSTRUCTORS),
}
_SCOPES = (SCOPE, "mmdet", "mmseg", "mmengine")
_NAMING_KEYS = ("type", "resize_type", "constructor")
_UPSTREAM = ("mmengine.", "mmcv.", "mmdet.", "mmseg.", "mmrazor.", "mmdeploy.", "mmpretrain.", "supermarket.")
# Of the upstream parts, these only compute. Others load files or run configs.
_UPSTREAM_ALLOWED = (
    "supermarket.models.",
    "supermarket.datasets.transforms",
    "supermarket.engine.optim.muon",
    "supermarket.engine.optim.parameter_groups",
    "mmengine.optim.optimizer.default_constructor",
    "mmdet.models.losses.",
    "mmseg.models.losses.",
    "mmseg.structures.sampler.",
    "mmcv.transforms.processing",
    "mmcv.transforms.wrappers",
    "mmseg.datasets.transforms.transforms",
    "mmdet.datasets.transforms.transforms",
    "mmdet.datasets.transforms.colorspace",
    "mmdet.datasets.transforms.geometric",
    "mmdet.datasets.transforms.augment_wrappers",
)


def check_recipe(recipe: Mapping[str, Any], config: Config, path: Path, way_out: str) -> None:
    """Refuse what is unknown or unsafe in the ``recipe`` of the checkpoint ``path``, if ``config`` still uses it.

    ``way_out`` says how to train without the recipe.
    """
    in_use = list(entries_of(config.to_dict()))
    for section, values in recipe.items():
        if section == "optim_wrapper":
            values = {**values, "clip_grad": None}  # Its `type` is a kind of clipping, and names no part.
        for key, value in entries_of(values):
            fault = _fault(key, value, _REGISTRIES.get(section, ()))
            if fault and (key, value) in in_use:
                raise UserError(f"The recipe in {path} {fault}, or {way_out}.")


def _fault(key: Any, value: Any, registries: Sequence[Registry]) -> str | None:
    """Return a phrase that says what is wrong with one entry and what to do about it, or ``None`` if it is sound."""
    is_weights_file = key == "class_weight" and isinstance(value, str) and value != BY_FREQUENCY
    is_foreign_scope = key == "_scope_" and value not in _SCOPES
    if is_weights_file or is_foreign_scope or key in ("init_cfg", "pretrained"):
        return f"sets {key!r}, which could load other files. Replace that setting"
    if key not in _NAMING_KEYS:
        return None
    parts = _registered_as(value, registries) if isinstance(value, str) else []
    if not parts:
        return (
            f"names {value!r}, which is not registered. If that part is yours, name its module with "
            "--cfg-options custom_imports.imports=MODULE"
        )
    modules = [part.__module__ for part in parts]
    if any(module.startswith(_UPSTREAM) and not module.startswith(_UPSTREAM_ALLOWED) for module in modules):
        return f"names {value!r}, which could load other files. Replace that part"
    return None


def _registered_as(name: str, registries: Sequence[Registry]) -> list[Any]:
    """Return everything that ``name`` could mean. Only this package, mmdet and mmseg are imported to find it."""
    scope, key = Registry.split_scope_key(name)
    family = [member for registry in registries for member in (registry, *_relatives(registry))]
    family = [member for member in family if member.scope in _SCOPES and scope in (None, member.scope)]
    for member in family:
        if member.scope == SCOPE:
            member.import_from_location()
    if not any(key in member.module_dict for member in family):
        for member in family:
            member.import_from_location()  # Takes seconds.
    return [member.module_dict[key] for member in family if key in member.module_dict]


def _relatives(registry: Registry) -> list[Registry]:
    """Return mmengine's root of a registry, and that root's child for each package."""
    return [registry.root, *registry.root.children.values()]
