"""A training run, as the ``train`` command starts it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import is_distributed

from supermarket.compat.loader_workers import stop_loader_workers
from supermarket.compat.runner import QuietRunner
from supermarket.engine.config.files import adopted, explaining_config_mistakes, load_config, merge_options
from supermarket.engine.config.filling import NESTED_KEYS
from supermarket.engine.config.preparation import set_up_and_resolve
from supermarket.engine.config.process import restoring_process
from supermarket.engine.hooks.tracking import TrackingHook
from supermarket.engine.run_folder import holding_work_dir, saved_options, work_dir_of
from supermarket.errors import UserError
from supermarket.formats.paths import absolute
from supermarket.support.messages import end_log, showing_messages, start_log

# These belong to one call; a resumed run takes the others over from its first.
_NOT_REMEMBERED = ("work_dir", "resume", "device")


class _TrainRunner(QuietRunner):
    def dump_config(self) -> None:
        """Leave that to ``RunFolderHook``, once the data has proved sound and any earlier run is set aside."""


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of ``options`` with every path as text, and those of the data and the weights absolute."""
    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    for key in ("data", "weights", "replay"):
        if str(options.get(key) or "").strip():
            options[key] = str(absolute(str(options[key])))
    return options


@showing_messages()
def train(config: str | Path | Config, options: Mapping[str, Any] | None = None) -> Path:
    """Train by a config, given as its file, its shipped name or itself, and return the work dir.

    ``options`` maps config keys, dotted if nested, to values; a path may be a ``str`` or a ``Path``. Raises a
    ``UserError`` for a config or data that cannot be used.
    """
    config = adopted(config.copy()) if isinstance(config, Config) else load_config(config)
    _apply_options(config, plain_options(options or {}))
    work_dir = work_dir_of(config)

    joined_here = not is_distributed()
    start_log()
    try:
        with restoring_process(), holding_work_dir(work_dir, "train", data=[config.get("data"), config.get("replay")]):
            _run(set_up_and_resolve(config))
    finally:
        end_log()
    if joined_here and is_distributed():
        torch.distributed.destroy_process_group()
    return work_dir


def _apply_options(config: Config, options: dict[str, Any]) -> None:
    """Merge ``options`` into ``config``, over those that a resumed run was started with."""
    if "replay" in options and "replay" not in config:
        raise UserError("--replay is for adding products to a trained model, with configs/yolov5_incremental.py.")
    merge_options(config, {key: options[key] for key in _NOT_REMEMBERED if key in options})
    if config.get("resume"):
        options = {**saved_options(work_dir_of(config)), **options}
    # An option beats the config, also where that sets the nested key.
    nested_keys = [key for setting in options for key in NESTED_KEYS.get(setting, ())]
    cleared = {key: None for key in nested_keys if config.get(key.partition(".")[0])}
    merge_options(config, {**cleared, **options})
    config.derived = [(key, value) for key, value in config.get("derived", ()) if key not in options]
    config.options = [(key, value) for key, value in options.items() if key not in _NOT_REMEMBERED]


def _run(config: Config) -> None:
    with explaining_config_mistakes():
        runner = _TrainRunner.from_cfg(config)
        try:
            runner.train()
        finally:
            stop_loader_workers(runner)
            for hook in runner.hooks:
                if isinstance(hook, TrackingHook):
                    hook.finish("FAILED")  # A run that ended well has been marked by now.
