"""The task seam: what a model does, such as finding boxes. This is the half that needs no torch."""

from supermarket.runtime.tasks.base import Agreement, Task
from supermarket.support.plugins import PluginRegistry

__all__ = ["TASKS", "Agreement", "Task", "task_named"]

TASKS: PluginRegistry[Task] = PluginRegistry(
    "task",
    "supermarket.tasks",
    {
        "detection": "supermarket.runtime.tasks.detection:Detection",
        "segmentation": "supermarket.runtime.tasks.segmentation:SemanticSegmentation",
    },
)


def task_named(name: str) -> Task:
    """Return the task that a predictor, a bundle or a checkpoint names. Raises a ``UserError`` for an unknown one."""
    return TASKS.get(name)()
