"""``Runner.test`` and ``Runner.val``, which score a checkpoint as the ``test`` command does.

mmengine's own loops score the Runner's model. That has new weights in a fresh Runner, and after training the last
step's, not the best epoch's average. They also know nothing of tiles, of a checkpoint's confidence, or of photos that
it was trained on, so their scores would differ from the command's.
"""

import logging
from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.evaluator import Evaluator
from mmengine.runner import Runner, TestLoop, ValLoop

from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.config.filling import stated_config, stated_setting
from supermarket.engine.hooks.run_state import has_trained, is_training
from supermarket.engine.hooks.runner_parts import device_of
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.metrics import BuiltInMetric
from supermarket.engine.run_folder import BEST, METRICS
from supermarket.errors import UserError
from supermarket.evaluation.scoring import score
from supermarket.registry import LOOPS

logger = logging.getLogger(__name__)


@LOOPS.register_module()
class CheckpointTestLoop(TestLoop):
    """The loop of ``Runner.test``. ``prepare_config`` puts it in the place of mmengine's ``TestLoop``."""

    scores_checkpoint = True

    def run(self) -> dict[str, Any]:
        """Return the metrics of ``checkpoint_to_score`` on the config's ``test_dataloader``."""
        return _run_on_checkpoint(self.runner, "test", self.evaluator)


@LOOPS.register_module()
class CheckpointValLoop(ValLoop):
    """The loop of ``Runner.val``. ``prepare_config`` puts it in the place of mmengine's ``ValLoop``."""

    scores_checkpoint = True

    def run(self) -> dict[str, Any]:
        """Return the metrics on ``val_dataloader``: within training the model's, else ``checkpoint_to_score``'s."""
        if is_training(self.runner):
            return super().run()
        return _run_on_checkpoint(self.runner, "val", self.evaluator)


def checkpoint_to_score(runner: Runner) -> Path:
    """Return the checkpoint that ``Runner.test`` and ``Runner.val`` score. Raises a ``UserError`` if there is none.

    A Runner that has trained takes its work dir's ``best.pth``. Any other first takes the config's ``load_from``, and
    then its ``weights``, unless it would resume a run.
    """
    config = runner.cfg
    named = config.get("load_from") or config.get("checkpoint_to_test")
    if not named and not config.get("resume_from"):
        named = config.get("weights")
    if named and not has_trained(runner):
        return Path(named)
    best = Path(runner.work_dir, BEST)
    if not best.exists():
        raise UserError(
            f"There is no trained model to score, as {best} does not exist. Train first, or name a checkpoint as the "
            "config's load_from."
        )
    return best


def _run_on_checkpoint(runner: Runner, mode: str, evaluator: Evaluator) -> dict[str, Any]:
    """``mode`` is ``val`` or ``test``."""
    barrier()  # Under torchrun, the first process may still be saving it.
    path = checkpoint_to_score(runner)
    logger.info("Scoring %s.", path)
    loader = _loader_config_for(path, runner, mode)
    runner.call_hook(f"before_{mode}")
    runner.call_hook(f"before_{mode}_epoch")
    metrics = _further_metrics(path, runner, loader, evaluator) | _command_metrics(path, runner, loader.dataset)
    numbers = {name: value for name, value in metrics.items() if isinstance(value, Real)}
    runner.call_hook(f"after_{mode}_epoch", metrics=numbers)
    runner.call_hook(f"after_{mode}")
    return metrics


def _loader_config_for(path: Path, runner: Runner, mode: str) -> ConfigDict:
    """The Runner's loader with the checkpoint's classes, and with its data and size where the config states none."""
    checkpoint = read_checkpoint(path)
    stated = stated_config(runner.cfg)
    stated_datasets = [(stated.get(f"{name}_dataloader") or {}).get("dataset", {}) for name in (mode, "val")]

    def is_stated(setting: str, key: str) -> bool:
        return bool(stated_setting(stated, setting)) or any(dataset.get(key) for dataset in stated_datasets)

    loader = deepcopy(runner.cfg[f"{mode}_dataloader"])
    if not loader.dataset.get("split"):
        raise UserError(f"{mode}_dataloader.dataset needs a split and a path, as val_dataloader's shipped one has.")
    loader.persistent_workers = False
    loader.dataset.class_names = list(checkpoint.class_names)
    loader.dataset.leave_out = list(checkpoint.trained_on.leave_out)
    if not is_stated("data", "path"):
        loader.dataset.path = checkpoint.trained_on.path
    if not is_stated("img_size", "img_size"):
        loader.dataset.img_size = checkpoint.img_size
    return loader


def _command_metrics(path: Path, runner: Runner, dataset: Mapping[str, Any]) -> dict[str, Any]:
    """What the ``test`` command writes. Under torchrun, the first process scores for all."""
    shared: list[dict[str, Any]] = [{}]
    if is_main_process():
        predictor = checkpoint_predictor(path, device_of(runner)).with_settings(img_size=dataset["img_size"])
        data = None if dataset["path"] is None else str(dataset["path"])
        with TemporaryDirectory(prefix="supermarket-") as folder:
            shared[0] = score(predictor, Path(folder, METRICS), None, data, dataset["split"])
    broadcast_object_list(shared)
    return shared[0]


@torch.no_grad()
def _further_metrics(path: Path, runner: Runner, loader_config: ConfigDict, evaluator: Evaluator) -> dict[str, Any]:
    """The results of the user's own metrics, which take a pass over the loader."""
    further = Evaluator([metric for metric in evaluator.metrics if not isinstance(metric, BuiltInMetric)])
    if not further.metrics:
        return {}
    network: Any = build_model(read_checkpoint(path), path).to(device_of(runner))
    loader = runner.build_dataloader(loader_config, runner.seed)
    further.dataset_meta = loader.dataset.metainfo
    for batch in loader:
        further.process(network.test_step(batch), batch)
    return further.evaluate(len(loader.dataset))
