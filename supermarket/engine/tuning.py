"""Searching hyperparameters with Optuna's CMA-ES, an evolution strategy."""

import csv
import json
import logging
import math
import shlex
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from pprint import pformat
from typing import Any

import joblib
import optuna
from mmengine.config import Config
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from supermarket.engine.config.files import load_config, merge_options
from supermarket.engine.hooks.course import DivergedError
from supermarket.engine.run_folder import LAST, METRICS
from supermarket.engine.tasks import training_task_of
from supermarket.engine.training import plain_options, train
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.formats.paths import absolute
from supermarket.output import claim
from supermarket.support.files import remove, replacing, sha256_of
from supermarket.support.messages import show_messages

logger = logging.getLogger(__name__)
WINNER, TRIALS = "best_config.py", "trials.csv"
_STUDY, _RUNS = "study.log", "trials"
_GENERATION = 6


def tune(config_name: str | Path, options: Mapping[str, Any] | None = None, trials: int = 30) -> Path:
    """Train until there are ``trials`` trials, the config itself first, and return the winner's config."""
    show_messages()
    base, options = load_config(config_name), plain_options(options or {})
    folder = absolute(options.pop("work_dir", None) or Path("work_dirs", f"tune_{Path(base.filename).stem}"))
    machine = {"device": options.pop("device")} if "device" in options else {}
    config = deepcopy(base)
    merge_options(config, options)
    if not config.get("search") or trials < 1:
        raise UserError(
            f"Tuning needs --trials of 1 or more, and a training config with a search, unlike {config_name}."
        )
    space = _space_of(config)
    inputs = [absolute(str(config[key])) for key in ("data", "replay", "weights") if config.get(key)]
    names = (WINNER, TRIALS, _STUDY, _RUNS)
    with claim(folder, "tune", names, inputs=inputs, option="--work-dir") as output, output.in_place():
        if not ((folder / _STUDY).exists() and (folder / _RUNS).is_dir()):  # No earlier search.
            output.require_own()
        output.begin(folder / _STUDY)
        study = _study_in(folder, config)
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # Cut short; its training resumes.
            study.tell(trial.number, state=TrialState.FAIL)
            study.enqueue_trial(trial.params)
        while (done := len(study.get_trials(states=[TrialState.COMPLETE]))) < trials:
            # A sampler's seed is not stored, and the same one would repeat the trials after a restart.
            study.sampler = optuna.samplers.CmaEsSampler(seed=(config.seed + done) % 2**32, popsize=_GENERATION)
            running = study.ask({name: FloatDistribution(-1, 1) for name in space})
            values = _values(space, running.params)
            logger.info(
                "Trial %d of %d: %s.", done + 1, trials, ", ".join(f"{name} {value}" for name, value in values.items())
            )
            changes = options | machine | {space[name]["key"]: value for name, value in values.items()}
            study.tell(running, _score(base, changes, folder / _RUNS / str(done + 1)))
            _write_results(study, base, options, space, folder)
        _write_results(study, base, options, space, folder)
    logger.info(
        "The best trial scores %.4f, and the config itself %.4f. Next:\n  supermarket train %s",
        *(study.best_value, study.get_trials(states=[TrialState.COMPLETE])[0].value, shlex.quote(str(folder / WINNER))),
    )
    return folder / WINNER


def _space_of(config: Config) -> dict[str, dict[str, Any]]:
    """Each entry of ``search`` with the config's own ``value``, and a ``key`` that ``merge_options`` takes."""
    preset = config.augmentation or config.schedules["full" if config.data else "demo"].augmentation
    space = {}
    for name, entry in config.to_dict()["search"].items():
        if entry is None:
            continue
        value, path = config.to_dict(), list[str]()
        try:
            for step in entry["key"].replace("augmentations.", f"augmentations.{preset}.").split("."):
                index = [part["type"] for part in value].index(step) if isinstance(value, list) else step
                value, path = value[index], [*path, str(index)]
            if not (value > 0 and entry["spread"] > 1):
                raise ValueError
        except (LookupError, TypeError, ValueError):
            raise UserError(
                f"search.{name} needs a spread above 1, and the key of a number above 0 in the config. "
                f"To leave it out, set search.{name}=None."
            ) from None
        space[name] = {**entry, "key": ".".join(path), "value": value}
    return space


def _values(space: Mapping[str, Any], genes: Mapping[str, float]) -> dict[str, float]:
    """A gene of 0, where the search starts, is the config's own value."""
    return {
        name: float(f"{min(entry['value'] * entry['spread'] ** genes[name], entry.get('most', math.inf)):.4g}")
        for name, entry in space.items()
    }


def _study_in(folder: Path, config: Config) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    files = [fingerprint_of(Dataset(str(config[key]))) for key in ("data", "replay") if config.get(key)]
    files += [sha256_of(absolute(config.weights))] if config.weights else []
    setting = joblib.hash([pformat(config.to_dict()), files])
    storage = JournalStorage(JournalFileBackend(str(folder / _STUDY)))
    study = optuna.create_study(storage=storage, study_name="tune", direction="maximize", load_if_exists=True)
    if study.user_attrs.get("setting", setting) != setting:
        raise UserError(f"{folder} holds a search with another config, data or options. Choose another --work-dir.")
    if not study.trials:
        study.set_user_attr("setting", setting)
        study.enqueue_trial({name: 0.0 for name, entry in config.search.items() if entry})
    return study


def _score(config: Config, options: Mapping[str, Any], work_dir: Path) -> float:
    if not (work_dir / METRICS).exists():
        try:
            train(
                deepcopy(config),
                {**options, "work_dir": work_dir, "resume": True, "default_hooks.tracking.mlflow": False},
            )
        except DivergedError:
            logger.info("This trial diverged, and scores 0.")
            return 0.0
    remove(work_dir / LAST)
    metrics = json.loads((work_dir / METRICS).read_bytes())
    return metrics[training_task_of(config.model).task.metric]


def _write_results(
    study: optuna.Study, base: Config, options: Mapping[str, Any], space: Mapping[str, Any], folder: Path
) -> None:
    with replacing(folder / TRIALS) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["trial", "score", *space])
        for number, trial in enumerate(study.get_trials(states=[TrialState.COMPLETE]), 1):
            table.writerow([number, trial.value, *_values(space, trial.params).values()])
    winner = deepcopy(base)
    merge_options(
        winner, {**options, **{space[name]["key"]: value for name, value in _values(space, study.best_params).items()}}
    )
    settings = {"_base_": str(absolute(base.filename)), **_changes(base.to_dict(), winner.to_dict())}
    with replacing(folder / WINNER) as scratch:
        scratch.write_text("".join(f"{key} = {pformat(value)}\n" for key, value in settings.items()), encoding="utf-8")


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in new.items()
        if key not in old or value != old[key]
    }
