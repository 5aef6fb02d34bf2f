"""Training a student to follow a frozen teacher."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmrazor.models.algorithms import SingleTeacherDistill
from torch import Tensor

from supermarket.compression.stage import Stage
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import require_compressible
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.checkpoints.transfer import transfer_weights
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError
from supermarket.models.utils.folding import fold_norms
from supermarket.models.utils.probing import probe
from supermarket.registry import MODELS, SCOPE


def _teacher_for(student: Any, class_names: Sequence[str], path: Path) -> Any:
    """The model in ``path``, with its head cut to the student's classes in the student's order."""
    stored: Checkpoint = read_checkpoint(path)
    require_compressible(stored.model, path)
    training = training_task_of(stored.model)
    head = training.head
    if not hasattr(student, head):
        raise UserError(f"The teacher {path} is a {training.task.model_kind}, and the student is not.")
    for name in class_names:
        if name not in stored.class_names:
            raise UserError(f"The teacher {path} does not know the class {name!r}. Train it on the same data first.")
    teacher: Any = build_model(stored, path)
    if stored.class_names != tuple(class_names):
        teacher = MODELS.build({**stored.model, head: {**stored.model[head], "num_classes": len(class_names)}}).eval()
        transfer_weights(teacher, class_names, stored)
    if student.stride % teacher.stride:
        raise UserError(f"The teacher {path} needs sizes that {teacher.stride} divides, and the student does not.")
    fold_norms(teacher)
    # The Runner would otherwise initialise it afresh.
    teacher._is_init = True
    return teacher


def _completed(distiller: Mapping[str, Any], student: Any, teacher: Any) -> dict[str, Any]:
    """With this project's losses in mmrazor's reach, and each connector's channels measured."""
    distiller = copy.deepcopy(dict(distiller))
    mappings = distiller["loss_forward_mappings"]
    distiller["distill_losses"] = losses = {name: loss for name, loss in distiller["distill_losses"].items() if loss}
    distiller["loss_forward_mappings"] = {name: mappings[name] for name in losses}
    for loss in losses.values():
        loss.setdefault("_scope_", SCOPE if loss["type"] in MODELS.module_dict else "mmrazor")
    connectors = {}
    for name in losses:
        records = sorted(mappings[name].values(), key=lambda record: not record["from_student"])
        if connector := records[0].get("connector"):
            ours = _channels(student, distiller["student_recorders"], records[0])
            theirs = _channels(teacher, distiller["teacher_recorders"], records[1])
            connectors[connector] = {"in_channel": ours, "out_channel": theirs, **distiller["connectors"][connector]}
    return distiller | {"connectors": connectors, "_scope_": "mmrazor"}


def _channels(model: Any, recorders: Mapping[str, Any], record: Mapping[str, Any]) -> int:
    source, outputs, was_training = recorders[record["recorder"]]["source"], [], model.training
    if source not in dict(model.named_modules()):
        raise UserError(f"The distiller records {source!r}, which is no part of the student or of the teacher.")
    with model.get_submodule(source).register_forward_hook(lambda *call: outputs.append(call[2])):
        probe(model)
    model.train(was_training)
    return (outputs[0] if record.get("data_idx") is None else outputs[0][record["data_idx"]]).shape[1]


@MODELS.register_module()
class Distillation(Stage, SingleTeacherDistill):
    """Adds a ``ConfigurableDistiller``'s losses to the student's own. ``teacher`` is a checkpoint's path."""

    def __init__(
        self, architecture: Any, teacher: str, class_names: Sequence[str], distiller: Mapping[str, Any]
    ) -> None:
        student = MODELS.build(architecture) if isinstance(architecture, Mapping) else architecture
        model = _teacher_for(student, class_names, Path(teacher))
        super().__init__(
            student, teacher=model, distiller=_completed(distiller, student, model), teacher_module_inplace=True
        )
        for loss in self.distiller.distill_losses.values():
            if hasattr(loss, "fit_to"):
                loss.fit_to(student, model)

    def loss(self, inputs: Tensor, data_samples: Any = None) -> dict[str, Tensor]:
        """Unlike mmrazor's, this asks no loss of the teacher, which may also normalise photos its own way."""
        ours, theirs = self.student.data_preprocessor, self.teacher.data_preprocessor
        gain, shift = (ours.std / theirs.std).view(3, 1, 1), ((ours.mean - theirs.mean) / theirs.std).view(3, 1, 1)
        with self.distiller.teacher_recorders, torch.no_grad():
            self.teacher.eval()(torch.addcmul(shift, inputs, gain))
        with self.distiller.student_recorders:
            losses = self.student(inputs, data_samples, mode="loss")
        return {**losses, **self.distiller.compute_distill_losses()}

    def train(self, mode: bool = True) -> "Distillation":
        super().train(mode)
        return self
