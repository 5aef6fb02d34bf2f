"""Training a student to follow a frozen teacher."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmrazor.models.algorithms import SingleTeacherDistill
from torch import Tensor
from typing_extensions import override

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


def _completed_distiller(distiller: Mapping[str, Any], student: Any, teacher: Any) -> dict[str, Any]:
    """A distiller's config without the losses that are ``None``, and with each connector's channels measured."""
    distiller = copy.deepcopy(dict(distiller))
    losses = {name: loss for name, loss in distiller["distill_losses"].items() if loss}
    for loss in losses.values():
        loss.setdefault("_scope_", SCOPE if loss["type"] in MODELS.module_dict else "mmrazor")
    mappings = {name: distiller["loss_forward_mappings"][name] for name in losses}
    connectors = {}
    for arguments in mappings.values():
        # The student's record comes first.
        records = sorted(arguments.values(), key=lambda record: not record["from_student"])
        if connector := records[0].get("connector"):
            connectors[connector] = {
                "in_channel": _channels(student, distiller["student_recorders"], records[0]),
                "out_channel": _channels(teacher, distiller["teacher_recorders"], records[1]),
                **distiller["connectors"][connector],
            }
    distiller.update(distill_losses=losses, loss_forward_mappings=mappings, connectors=connectors, _scope_="mmrazor")
    return distiller


def _channels(model: Any, recorders: Mapping[str, Any], record: Mapping[str, Any]) -> int:
    """The number of channels of the feature map that ``record`` takes from ``model``."""
    source = recorders[record["recorder"]]["source"]
    if source not in dict(model.named_modules()):
        raise UserError(f"The distiller records {source!r}, which is no part of the student or of the teacher.")
    outputs = []
    was_training = model.training
    with model.get_submodule(source).register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        probe(model)
    model.train(was_training)
    feature_map = outputs[0]
    if record.get("data_idx") is not None:
        feature_map = feature_map[record["data_idx"]]
    return feature_map.shape[1]


@MODELS.register_module()
class Distillation(Stage, SingleTeacherDistill):
    """Adds the losses of mmrazor's ``ConfigurableDistiller``, from the config ``distiller``, to the student's own.

    ``architecture`` is the student or its config, and ``class_names`` are its classes. ``teacher`` is the path of a
    checkpoint that knows them all.
    """

    def __init__(
        self, architecture: Any, teacher: str | Path, class_names: Sequence[str], distiller: Mapping[str, Any]
    ) -> None:
        student = MODELS.build(architecture) if isinstance(architecture, Mapping) else architecture
        model = _teacher_for(student, class_names, Path(teacher))
        distiller = _completed_distiller(distiller, student, model)
        super().__init__(student, teacher=model, distiller=distiller, teacher_module_inplace=True)
        for loss in self.distiller.distill_losses.values():
            if hasattr(loss, "fit_to"):
                loss.fit_to(student, model)

    def loss(self, inputs: Tensor, data_samples: Any = None) -> dict[str, Tensor]:
        """Return the student's and the distiller's losses by name, for a batch that the student has normalised.

        mmrazor's own method asks a loss of the teacher, which a checkpoint's model does not have. It also gives the
        teacher the student's normalisation.
        """
        ours = self.student.data_preprocessor
        theirs = self.teacher.data_preprocessor
        gain = (ours.std / theirs.std).view(3, 1, 1)
        shift = ((ours.mean - theirs.mean) / theirs.std).view(3, 1, 1)
        with self.distiller.teacher_recorders, torch.no_grad():
            self.teacher.eval()(torch.addcmul(shift, inputs, gain))
        with self.distiller.student_recorders:
            losses = self.student(inputs, data_samples, mode="loss")
        return {**losses, **self.distiller.compute_distill_losses()}

    @override
    def train(self, mode: bool = True) -> "Distillation":
        super().train(mode)
        return self
