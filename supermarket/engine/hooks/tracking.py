"""Recording where a run came from, and following it in MLflow."""

from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.registry import HOOKS
from supermarket.tracking.run_record import record_run
from supermarket.tracking.sending import Sender

_SETTINGS = (
    *("data", "replay", "weights", "encoder_weights", "epochs", "img_size", "batch_size", "augmentation"),
    *("rarity_power", "seed", "precision"),
)


@HOOKS.register_module()
class TrackingHook(Hook):
    """Writes ``run.json``, gives checkpoints their ``origin`` and, with ``mlflow``, has the work dir copied there."""

    # Listed after RunFolderHook, whose files it needs.
    priority = "LOWEST"

    def __init__(self, mlflow: bool = True) -> None:
        self.mlflow = mlflow
        self.sender: Sender | None = None

    @master_only
    def before_train(self, runner: Runner) -> None:
        config, work_dir = runner.cfg, Path(runner.work_dir)
        params = {name: config.get(name) for name in _SETTINGS} | dict(config.get("options", ()))
        params |= {f"optimizer.{name}": value for name, value in config.optim_wrapper.get("optimizer", {}).items()}
        model = config.model.get("architecture", config.model)
        params |= {f"model.{name}": value for name, value in model.items()}
        fingerprint = fingerprint_of(Dataset(config.train_dataloader.dataset.path))
        self.origin = record_run(work_dir, "train", params, fingerprint)
        self.sender = Sender(work_dir) if self.mlflow else None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["origin"] = self.origin

    def after_run(self, runner: Runner) -> None:
        self.finish("FINISHED")

    def finish(self, status: str) -> None:
        if self.sender:
            self.sender.finish(status)
