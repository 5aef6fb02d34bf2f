"""The registries behind every ``type`` in a config. A name not found here is looked up in mmdet and mmengine."""

import mmdet.registry
import mmengine.registry
from mmengine.registry import Registry

import supermarket.compat  # noqa: F401

SCOPE = "supermarket"


def _child(parent: Registry, location: str) -> Registry:
    return Registry(parent.name, parent=parent, scope=SCOPE, locations=[f"supermarket.{location}"])


MODELS = _child(mmdet.registry.MODELS, "models")
DATASETS = _child(mmdet.registry.DATASETS, "datasets")
TRANSFORMS = _child(mmdet.registry.TRANSFORMS, "datasets")
DATA_SAMPLERS = _child(mmdet.registry.DATA_SAMPLERS, "datasets")
HOOKS = _child(mmdet.registry.HOOKS, "engine.hooks")
METRICS = _child(mmdet.registry.METRICS, "engine.metrics")
PARAM_SCHEDULERS = _child(mmdet.registry.PARAM_SCHEDULERS, "engine.optimization")
OPTIMIZERS = _child(mmdet.registry.OPTIMIZERS, "engine.optimization")
OPTIM_WRAPPER_CONSTRUCTORS = _child(mmdet.registry.OPTIM_WRAPPER_CONSTRUCTORS, "engine.optimization")

# The rows of a backbone's or neck's table. They have their own registry because "Conv" means nn.Conv2d to mmcv.
LAYERS = Registry("layer", scope=SCOPE, locations=["supermarket.models.layers"])
# A segmentor's losses. They have their own because "FocalLoss" means another function to the detector.
PIXEL_LOSSES = Registry("pixel loss", scope=SCOPE, locations=["supermarket.models.pixel_losses"])

# The Runner looks these up under the default scope and warns where that scope has none of its own.
for _parent in (
    mmengine.registry.EVALUATOR,
    mmengine.registry.LOG_PROCESSORS,
    mmengine.registry.LOOPS,
    mmengine.registry.MODEL_WRAPPERS,
    mmengine.registry.OPTIM_WRAPPERS,
    mmengine.registry.TASK_UTILS,
    mmengine.registry.VISBACKENDS,
    mmengine.registry.VISUALIZERS,
    mmengine.registry.WEIGHT_INITIALIZERS,
):
    Registry(_parent.name, parent=_parent, scope=SCOPE)
