"""The registries behind every ``type`` in a config. A name not found here is looked up in mmdet and mmengine."""

from typing import Any

import mmdet.registry
import mmengine.registry
import mmseg.registry
from mmengine.registry import Registry, build_from_cfg
from typing_extensions import override

import supermarket.compat.upstream  # noqa: F401

SCOPE = "supermarket"


def _child(parent: Registry, location: str) -> Registry:
    """Our own registry below ``parent``, which imports the module ``location`` when it is first asked for a name."""
    return Registry(parent.name, parent=parent, scope=SCOPE, locations=[f"supermarket.{location}"])


class _Models(Registry):
    """The registry of models, which imports the model zoos only for a name that is not yet registered."""

    @override
    def build(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(cfg, list):
            return self.build_func(cfg, self, *args, **kwargs)
        # `build_func` imports all of distributed training, which only a list of parts has any use for.
        return build_from_cfg(cfg, self, *args, **kwargs)

    @override
    def get(self, key: str) -> Any:
        scope, name = self.split_scope_key(key)
        if scope in self.root.children and name in self.root.children[scope].module_dict:
            return self.root.children[scope].module_dict[name]
        if (found := super().get(key)) is not None:
            return found
        import_model_zoos()
        return super().get(key)


def import_model_zoos() -> None:
    """Import and so register every model of mmdet and mmseg. The first call may take seconds."""
    for registry in (mmdet.registry.MODELS, mmseg.registry.MODELS):
        registry.import_from_location()


MODELS = _Models("model", parent=mmdet.registry.MODELS, scope=SCOPE, locations=["supermarket.models"])
DATASETS = _child(mmdet.registry.DATASETS, "datasets")
TRANSFORMS = _child(mmdet.registry.TRANSFORMS, "datasets")
DATA_SAMPLERS = _child(mmdet.registry.DATA_SAMPLERS, "datasets")
HOOKS = _child(mmdet.registry.HOOKS, "engine.hooks")
LOOPS = _child(mmdet.registry.LOOPS, "engine.loops")
METRICS = _child(mmdet.registry.METRICS, "engine.metrics")
PARAM_SCHEDULERS = _child(mmdet.registry.PARAM_SCHEDULERS, "engine.optim.schedule")
OPTIMIZERS = _child(mmdet.registry.OPTIMIZERS, "engine.optim.muon")
OPTIM_WRAPPERS = _child(mmdet.registry.OPTIM_WRAPPERS, "engine.optim.wrappers")
OPTIM_WRAPPER_CONSTRUCTORS = _child(mmdet.registry.OPTIM_WRAPPER_CONSTRUCTORS, "engine.optim.parameter_groups")

# The rows of a backbone's or neck's table. They have their own registry because "Conv" means nn.Conv2d to mmcv.
LAYERS = Registry("layer", scope=SCOPE, locations=["supermarket.models.layers.blocks"])
# A segmentor's losses. They have their own because "FocalLoss" means another function to the detector.
PIXEL_LOSSES = Registry("pixel loss", scope=SCOPE, locations=["supermarket.models.losses.segmentation"])

# The Runner looks these up under the default scope and warns where that scope has none of its own.
for _parent in (
    mmengine.registry.EVALUATOR,
    mmengine.registry.LOG_PROCESSORS,
    mmengine.registry.MODEL_WRAPPERS,
    mmengine.registry.TASK_UTILS,
    mmengine.registry.VISBACKENDS,
    mmengine.registry.VISUALIZERS,
    mmengine.registry.WEIGHT_INITIALIZERS,
):
    Registry(_parent.name, parent=_parent, scope=SCOPE)
