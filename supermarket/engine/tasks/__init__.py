"""The half of the task seam that needs torch: training a task's models, and running and exporting their checkpoints."""

from supermarket.engine.tasks.base import ClassChoice, TrainingTask, training_task_of

__all__ = ["ClassChoice", "TrainingTask", "training_task_of"]
