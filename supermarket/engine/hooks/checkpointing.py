"""Writing ``best.pth`` and ``last.pth``, and carrying on from the latter."""

import copy
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.compat.runner import fast_forward
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.round_trip import saved_form
from supermarket.engine.config.recipe import recipe_of
from supermarket.engine.hooks.run_state import is_training
from supermarket.engine.hooks.runner_parts import class_names_of, model_config_of, network_of, trained_module_of
from supermarket.engine.run_folder import BEST, LAST
from supermarket.errors import UserError
from supermarket.evaluation.unseen import with_photos_listed
from supermarket.formats.paths import absolute
from supermarket.registry import HOOKS
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.processing.selection import BoxFilter

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Saves ``last.pth`` once an epoch and its validation are over, and ``best.pth`` if ``metric`` is at its highest.

    With no ``metric``, the latest epoch counts as the best. The hook also resumes from the config's ``resume_from``.
    Other hooks add and take back their state in ``before_save_checkpoint`` and ``after_load_checkpoint``.

    mmengine's ``CheckpointHook`` pickles the Runner's message hub, so its files open only with an unpickler that can
    run code. It also writes in place, so a kill can leave half a file.
    """

    priority = "VERY_LOW"

    def __init__(self, metric: str | None = "mAP") -> None:
        self.metric = metric
        self.best_score: float | None = None
        self.best_epoch = 0
        self.saved_epoch = 0
        self.conf = BoxFilter.conf

    @override
    def before_train(self, runner: Runner) -> None:
        self.form = saved_form(network_of(runner), model_config_of(runner))
        self.recipe = recipe_of(runner.cfg)
        if is_main_process():
            self.trained_on = _training_data(runner)
        if runner.cfg.get("resume_from"):
            self._resume(runner, runner.cfg.resume_from)

    @override
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if not is_training(runner):
            return
        self.conf = metrics.get("conf", self.conf)
        if self.metric and (self.best_score is None or metrics[self.metric] >= self.best_score):
            self.best_score = metrics[self.metric]
            self.best_epoch = runner.epoch

    @override
    def after_val(self, runner: Runner) -> None:
        if is_training(runner):
            self._save(runner)

    @override
    def before_train_epoch(self, runner: Runner) -> None:
        self._save(runner)  # An epoch that had no validation.

    @override
    def after_train(self, runner: Runner) -> None:
        self._save(runner)

    def _save(self, runner: Runner) -> None:
        if runner.epoch == self.saved_epoch or not is_main_process():
            return
        self.saved_epoch = runner.epoch
        checkpoint = self._checkpoint_of(runner)
        # best.pth goes first: a kill between the two repeats this epoch, whereas the other order would lose it.
        if self.best_score is None or self.best_epoch == runner.epoch:
            replace(checkpoint, training=None).save(Path(runner.work_dir, BEST))
        checkpoint.save(Path(runner.work_dir, LAST))

    def _checkpoint_of(self, runner: Runner) -> Checkpoint:
        network = network_of(runner)
        state = {
            "state_dict": dict(network.state_dict()),
            "optimizer": runner.optim_wrapper.state_dict(),
            "best": (self.best_score, self.best_epoch),
        }
        if distiller := getattr(trained_module_of(runner), "distiller", None):
            state["distiller"] = dict(distiller.state_dict())
        runner.call_hook("before_save_checkpoint", checkpoint=state)
        weights = state.pop("state_dict")
        origin = state.pop("origin", {})
        # The weights of a loss that learns are needed only to resume.
        state["loss_weights"] = {name: value for name, value in weights.items() if name not in self.form.weight_names}

        description = copy.deepcopy(self.form.description)
        for part, settings in network.fitted_settings().items():
            description[part].update(settings)
        # Read only now, as a run that adds products raises the counts by the old model's.
        photos_per_class = runner.train_dataloader.dataset.photos_per_class.tolist()
        return Checkpoint(
            model=description,
            state_dict={name: value for name, value in weights.items() if name in self.form.weight_names},
            class_names=class_names_of(runner),
            img_size=runner.cfg.train_dataloader.dataset.img_size,
            conf=self.conf,
            trained_on=replace(self.trained_on, photos_per_class=photos_per_class),
            epoch=runner.epoch,
            training=state,
            origin=origin,
            recipe=self.recipe,
        )

    def _resume(self, runner: Runner, path: str) -> None:
        checkpoint = read_checkpoint(path)
        network = network_of(runner)
        if checkpoint.training is None:
            raise UserError(f"{path} holds no training state to resume. Pass it as --weights to start a new run.")
        if checkpoint.class_names != class_names_of(runner):
            raise UserError(f"{path} was trained on other classes than this data's. Pass it as --weights instead.")
        fresh = runner.optim_wrapper.state_dict()
        weights = {**checkpoint.state_dict, **checkpoint.training.get("loss_weights", {})}
        try:
            network.load_state_dict(weights)
            network.load_fitted_settings(checkpoint.model)
            if distiller := getattr(trained_module_of(runner), "distiller", None):
                distiller.load_state_dict(checkpoint.training.get("distiller", {}))
            if len(checkpoint.training["optimizer"]["param_groups"]) != len(fresh["param_groups"]):
                raise ValueError("the optimizer's groups differ")
            # Moments carry on; rates and other settings come from the config.
            settings = {key: fresh[key] for key in ("param_groups", "base_param_settings") if key in fresh}
            runner.optim_wrapper.load_state_dict({**checkpoint.training["optimizer"], **settings})
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"{path} is from another model or optimizer than the config's. Pass it as --weights."
            ) from error
        self.conf = checkpoint.conf
        self.saved_epoch = checkpoint.epoch
        self.best_score, self.best_epoch = checkpoint.training["best"]
        best = Path(runner.work_dir, BEST)
        if not best.exists() and is_main_process():
            self.best_score = None
            replace(checkpoint, training=None).save(best)
        fast_forward(runner, checkpoint.epoch)
        logger.info("Resuming from %s after epoch %d of %d.", path, checkpoint.epoch, runner.max_epochs)
        runner.call_hook("after_load_checkpoint", checkpoint={**checkpoint.training, "state_dict": weights})


def _training_data(runner: Runner) -> TrainingData:
    """The run's data. Its photos are this run's, and those that the starting weights were trained on."""
    settings = runner.cfg.train_dataloader.dataset
    dataset = runner.train_dataloader.dataset
    start = runner.cfg.get("resume_from") or runner.cfg.get("weights")
    trained_on = TrainingData(
        path=str(absolute(settings.path)),
        leave_out=tuple(settings.get("leave_out") or ()),
        unlabelled=settings.get("unlabelled", TrainingData.unlabelled),
        photo_digests=with_photos_listed(read_checkpoint(start).trained_on).photo_digests if start else "",
    )
    return trained_on.with_photos(Path(dataset.get_data_info(index)["img_path"]) for index in range(len(dataset)))
