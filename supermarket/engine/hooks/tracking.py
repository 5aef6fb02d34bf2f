"""Recording where a run came from, and following it in MLflow."""

from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.engine.hooks.run_state import is_training
from supermarket.engine.hooks.runner_parts import model_config_of
from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.registry import HOOKS
from supermarket.tracking.run_record import record_run
from supermarket.tracking.sending import Sender

_SETTINGS = (
    "data",
    "replay",
    "weights",
    "encoder_weights",
    "epochs",
    "img_size",
    "batch_size",
    "augmentation",
    "rarity_power",
    "seed",
    "precision",
)


@HOOKS.register_module()
class TrackingHook(Hook):
    """Writes ``run.json``, gives checkpoints their ``origin`` and, with ``mlflow``, has the work dir copied there."""

    # Listed after RunFolderHook, whose files it needs.
    priority = "LOWEST"

    def __init__(self, mlflow: bool = True) -> None:
        self.mlflow = mlflow
        self.sender: Sender | None = None

    @override
    @master_only
    def before_train(self, runner: Runner) -> None:
        config = runner.cfg
        work_dir = Path(runner.work_dir)
        params = {name: config.get(name) for name in _SETTINGS} | dict(config.get("options", ()))
        params |= {f"optimizer.{name}": value for name, value in config.optim_wrapper.get("optimizer", {}).items()}
        params |= {f"model.{name}": value for name, value in model_config_of(runner).items()}
        fingerprint = fingerprint_of(Dataset(config.train_dataloader.dataset.path))
        self.origin = record_run(work_dir, "train", params, fingerprint)
        self.sender = Sender(work_dir) if self.mlflow else None

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["origin"] = self.origin

    @override
    def after_run(self, runner: Runner) -> None:
        if is_training(runner):
            self.finish("FINISHED")

    def finish(self, status: str) -> None:
        """Send what is left to MLflow, and mark the run ``FINISHED`` or ``FAILED``. Only the first call counts."""
        if self.sender:
            self.sender.finish(status)
