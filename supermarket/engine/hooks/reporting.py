"""Hooks that show a run: its progress, its log and the files of its work dir."""

import csv
import logging
import shlex
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.compat.runner import around_training
from supermarket.datasets.preview import batch_picture
from supermarket.engine import run_folder
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.hooks.run_state import is_training
from supermarket.engine.hooks.runner_parts import class_names_of, device_of, model_config_of, network_of
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.tasks import training_task_of
from supermarket.evaluation.plots import plot_history, save_picture
from supermarket.evaluation.scoring import score
from supermarket.registry import HOOKS
from supermarket.support.files import remove, replacing, write_json
from supermarket.support.messages import end_log, write_log_to
from supermarket.support.progress import Progress
from supermarket.tracking.run_record import RUN_RECORD

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_PLOTS = 120


@HOOKS.register_module()
class RunFolderHook(Hook):
    """Readies the work dir once all else is in place: it sets an earlier run aside, and writes the settings and log.

    With ``score``, it ends the run by scoring ``best.pth`` as ``test`` would, into ``metrics.json`` and ``plots``.
    """

    priority = "LOWEST"

    def __init__(self, score: bool = True) -> None:
        self.score = score

    def before_run(self, runner: Runner) -> None:
        """Lock the work dir while the Runner trains. ``train`` has done so, but a program's own Runner has not."""
        data = [runner.cfg.get("data"), runner.cfg.get("replay")]
        around_training(runner, partial(run_folder.holding_work_dir, Path(runner.work_dir), "train", data=data))

    @override
    @master_only
    def before_train(self, runner: Runner) -> None:
        work_dir = Path(runner.work_dir)
        options = dict(runner.cfg.get("options", ()))
        if not runner.cfg.get("resume_from"):
            if earlier := run_folder.set_earlier_run_aside(work_dir):
                logger.info("The earlier run's files are now in %s.", earlier)
                weights = Path(runner.cfg.get("weights") or "")
                if weights.parent == work_dir and not weights.exists():  # They have moved with that run.
                    runner.cfg.weights = options["weights"] = str(earlier / weights.name)
            remove(work_dir / RUN_RECORD)  # Of a run that finished no epoch.
        write_json(work_dir / run_folder.OPTIONS, options)
        with replacing(work_dir / run_folder.RESOLVED_CONFIG) as scratch:
            scratch.write_text(runner.cfg.pretty_text, encoding="utf-8")
        write_log_to(work_dir / run_folder.LOG)

    @override
    @master_only
    def after_train(self, runner: Runner) -> None:
        if self.score:
            self._score(runner)

    @override
    def after_run(self, runner: Runner) -> None:
        end_log()

    def _score(self, runner: Runner) -> None:
        work_dir = Path(runner.work_dir)
        best = work_dir / run_folder.BEST
        if runner.val_loop is not None and best.exists():
            dataset = runner.cfg.val_dataloader.dataset
            metrics = score(
                checkpoint_predictor(best, device_of(runner)),
                work_dir / run_folder.METRICS,
                work_dir / run_folder.PLOTS,
                dataset.path,
                dataset.split,
                ends_training=True,
            )
            if "conf" in metrics:
                replace(read_checkpoint(best), conf=metrics["conf"]).save(best)
        logger.info(
            "Results are in %s. Next:\n  supermarket predict %s PHOTOS --out predictions",
            work_dir,
            shlex.quote(str(best)),
        )


@HOOKS.register_module()
class ReportHook(Hook):
    """Shows a progress bar and a line for each epoch, and writes ``history.csv`` and the pictures of the training.

    The pictures are the curves, and a batch with and without mosaic.
    """

    priority = "LOW"

    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []
        self._plotted_at = time.monotonic()
        self._drawn: set[bool] = set()  # Whether each batch that was drawn had mixed photos.
        self._reported = True

    @override
    @master_only
    def before_train(self, runner: Runner) -> None:
        loader = runner.train_dataloader
        logger.info(
            "Training %.2f million parameters on %d classes: %d epochs at %d px, %d steps an epoch.",
            sum(parameter.numel() for parameter in network_of(runner).parameters()) / 1e6,
            len(class_names_of(runner)),
            runner.max_epochs,
            loader.dataset.img_size,
            len(loader),
        )

    @override
    @master_only
    def before_train_epoch(self, runner: Runner) -> None:
        self._report(runner)  # An epoch that had no validation.
        self._started = time.monotonic()
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._progress = Progress(f"Epoch {runner.epoch + 1}/{runner.max_epochs}", len(runner.train_dataloader))

    @override
    @master_only
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        for name, value in outputs.items():
            self._losses[name].append(value.item())
        self._progress.advance(f"loss {self._losses['loss'][-1]:.3f}")
        mixing = getattr(runner.train_dataloader.batch_sampler.sampler, "mixing", True)
        if mixing not in self._drawn:
            self._drawn.add(mixing)
            name = "batch.jpg" if mixing else "batch_last_epochs.jpg"
            picture = batch_picture(data_batch, class_names_of(runner))
            save_picture(Path(runner.work_dir, run_folder.PLOTS, name), picture)

    @override
    @master_only
    def after_train_epoch(self, runner: Runner) -> None:
        self._progress.close()
        mean_losses = {name: sum(values) / len(values) for name, values in self._losses.items()}
        self.history.append({"epoch": runner.epoch + 1, **mean_losses})
        self._reported = False

    @override
    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if is_training(runner) and not self._reported:
            self.history[-1].update({name: float(value) for name, value in metrics.items()})
            self._report(runner)

    @override
    @master_only
    def after_train(self, runner: Runner) -> None:
        self._report(runner)
        self._plot(runner)

    def _report(self, runner: Runner) -> None:
        if self._reported:
            return
        self._reported = True
        epoch = self.history[-1]
        metric = training_task_of(model_config_of(runner)).task.metric
        shown = "  ".join(f"{name} {value:.3f}" for name, value in epoch.items() if name.startswith(("loss_", metric)))
        logger.info(
            "Epoch %d/%d  %s  %.1f s", epoch["epoch"], runner.max_epochs, shown, time.monotonic() - self._started
        )
        self._write_history(Path(runner.work_dir, run_folder.HISTORY))
        if time.monotonic() - self._plotted_at > _SECONDS_BETWEEN_PLOTS:
            self._plot(runner)

    def _write_history(self, path: Path) -> None:
        columns = list(dict.fromkeys(name for row in self.history for name in row))
        with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(self.history)

    def _plot(self, runner: Runner) -> None:
        self._plotted_at = time.monotonic()
        plot_history(self.history, Path(runner.work_dir, run_folder.PLOTS, "curves.png"))

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint.get("history", [])
