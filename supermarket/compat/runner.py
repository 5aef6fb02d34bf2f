"""Parts of mmengine's Runner that have no public handle."""

import logging
import uuid
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import mmengine
from mmengine.logging import MMLogger
from mmengine.runner import BaseLoop, Runner
from typing_extensions import override

_MMENGINE_FOLDER = str(Path(mmengine.__file__).parent)


class QuietRunner(Runner):
    """Keeps mmengine's thousand lines of start-up and iteration logs for the log file. Users' hooks still print."""

    @override
    def build_logger(self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(log_level, log_file, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(_is_for_console)
        return logger


def _is_for_console(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING or not record.pathname.startswith(_MMENGINE_FOLDER)


def unique_experiment_name() -> str:
    """Return a random ``experiment_name``.

    Two Runners of one name, made in the same second, would share a logger and a visualizer.
    """
    return f"run_{uuid.uuid4().hex[:8]}"


def without_disabled(default_hooks: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config's ``default_hooks`` without those of this package or the user that are set to ``None``.

    The Runner lets ``None`` turn off its own default hooks, and fails an assertion on any other.
    """
    its_own = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")
    return {name: hook for name, hook in default_hooks.items() if hook is not None or name in its_own}


def around_training(runner: Runner, context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Make a Runner's training loop, if it is built, run within ``context()``.

    A pair of hooks cannot do this, as none is called when training fails.
    """
    loop = runner._train_loop
    if isinstance(loop, BaseLoop):
        run = loop.run

        def run_within() -> Any:
            with context():
                return run()

        loop.run = run_within


def fast_forward(runner: Runner, epoch: int) -> None:
    """Put the loop and the schedules at the start of ``epoch``.

    ``Runner.resume`` unpickles its checkpoint and restores schedules that still end at the old epoch count.
    Stepping fresh schedules makes them follow a new one.
    """
    loop = runner.train_loop
    loop._epoch = epoch
    loop._iter = epoch * len(loop.dataloader)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `scheduler.step")
        for scheduler in runner.param_schedulers or ():
            if not getattr(scheduler, "need_val_args", False):
                for _ in range(loop.epoch if scheduler.by_epoch else loop.iter):
                    scheduler.step()
    runner.optim_wrapper.initialize_count_status(runner.model, loop.iter, loop.max_iters)
