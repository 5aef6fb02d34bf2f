"""Searching hyperparameters with Optuna's CMA-ES, an evolution strategy."""

import csv
import json
import logging
import math
import shlex
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat
from typing import Any

import joblib
import optuna
from mmengine.config import Config
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from supermarket.engine.config.files import load_config, merge_options
from supermarket.engine.config.stock.start import search_the_optimizer_in_use
from supermarket.engine.hooks.stopping import DivergedError
from supermarket.engine.run_folder import LAST, METRICS
from supermarket.engine.tasks import training_task_of
from supermarket.engine.training import plain_options, train
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.formats.paths import absolute
from supermarket.output import claim
from supermarket.support.files import remove, replacing, sha256_of
from supermarket.support.messages import showing_messages

logger = logging.getLogger(__name__)
WINNER = "best_config.py"
TRIALS = "trials.csv"
_STUDY = "study.log"
_RUNS = "trials"
_TRIALS_PER_GENERATION = 6


@dataclass(frozen=True)
class _Hyperparameter:
    """A number that the search varies: its ``key`` for ``merge_options``, and the config's own ``value``."""

    key: str
    value: float
    spread: float
    max_value: float = math.inf

    def value_at(self, position: float) -> float:
        """The value at a position from -1 to 1, to four digits. At 0, where the search starts, it is the config's."""
        value = min(self.value * self.spread**position, self.max_value)
        return float(f"{value:.4g}")


_Space = Mapping[str, _Hyperparameter]


@showing_messages()
def tune(config_name: str | Path, options: Mapping[str, Any] | None = None, trials: int = 30) -> Path:
    """Train until there are ``trials`` trials, the config itself first, and return the path of the winner's config.

    ``options`` are as for ``train``. A search that lies in their ``work_dir`` carries on.
    """
    base = load_config(config_name)
    options = plain_options(options or {})
    folder = absolute(options.pop("work_dir", None) or Path("work_dirs", f"tune_{Path(base.filename).stem}"))
    machine = {"device": options.pop("device")} if "device" in options else {}
    config = deepcopy(base)
    merge_options(config, options)
    if not config.get("search") or trials < 1:
        raise UserError(
            f"Tuning needs --trials of 1 or more, and a training config with a search, unlike {config_name}."
        )
    search_the_optimizer_in_use(config)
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
        for done in range(len(_finished_trials(study)), trials):
            # A sampler's seed is not stored, and the same one would repeat the trials after a restart.
            seed = (config.seed + done) % 2**32
            study.sampler = optuna.samplers.CmaEsSampler(seed=seed, popsize=_TRIALS_PER_GENERATION)
            running = study.ask({name: FloatDistribution(-1, 1) for name in space})
            shown = ", ".join(f"{name} {value}" for name, value in _values(space, running.params).items())
            logger.info("Trial %d of %d: %s.", done + 1, trials, shown)
            changes = options | machine | _options_at(space, running.params)
            study.tell(running, _score(base, changes, folder / _RUNS / str(done + 1)))
            _write_results(study, base, options, space, folder)
        _write_results(study, base, options, space, folder)
    logger.info(
        "The best trial scores %.4f, and the config itself %.4f. Next:\n  supermarket train %s",
        study.best_value,
        _finished_trials(study)[0].value,
        shlex.quote(str(folder / WINNER)),
    )
    return folder / WINNER


def _finished_trials(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=[TrialState.COMPLETE])


def _space_of(config: Config) -> _Space:
    preset = config.augmentation or config.schedules["full" if config.data else "demo"].augmentation
    settings = config.to_dict()
    space = {}
    for name, entry in settings["search"].items():
        if entry is None:
            continue
        try:
            key, value = _look_up(settings, entry["key"].replace("augmentations.", f"augmentations.{preset}."))
            space[name] = _Hyperparameter(**{**entry, "key": key, "value": value})
            is_sound = value > 0 and entry["spread"] > 1
        except (LookupError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise UserError(
                f"search.{name} needs a spread above 1 and the key of a number above 0 in the config, and may have a "
                f"max_value. To leave it out, set search.{name}=None."
            )
    return space


def _look_up(settings: Any, key: str) -> tuple[str, Any]:
    """Find a dotted key that names the parts of a list by their types. Returns it with indices, and its value."""
    steps = []
    for name in key.split("."):
        step = [part["type"] for part in settings].index(name) if isinstance(settings, list) else name
        settings = settings[step]
        steps.append(str(step))
    return ".".join(steps), settings


def _values(space: _Space, positions: Mapping[str, float]) -> dict[str, float]:
    return {name: parameter.value_at(positions[name]) for name, parameter in space.items()}


def _options_at(space: _Space, positions: Mapping[str, float]) -> dict[str, float]:
    return {space[name].key: value for name, value in _values(space, positions).items()}


def _study_in(folder: Path, config: Config) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    files = [fingerprint_of(Dataset(str(config[key]))) for key in ("data", "replay") if config.get(key)]
    if config.weights:
        files.append(sha256_of(absolute(config.weights)))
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
            own_options = {"work_dir": work_dir, "resume": True, "default_hooks.tracking.mlflow": False}
            train(deepcopy(config), {**options, **own_options})
        except DivergedError:
            logger.info("This trial diverged, and scores 0.")
            return 0.0
    remove(work_dir / LAST)
    metrics = json.loads((work_dir / METRICS).read_bytes())
    return metrics[training_task_of(config.model).task.metric]


def _write_results(study: optuna.Study, base: Config, options: Mapping[str, Any], space: _Space, folder: Path) -> None:
    with replacing(folder / TRIALS) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["trial", "score", *space])
        for number, trial in enumerate(_finished_trials(study), 1):
            table.writerow([number, trial.value, *_values(space, trial.params).values()])
    winner = deepcopy(base)
    merge_options(winner, {**options, **_options_at(space, study.best_params)})
    settings = {"_base_": str(absolute(base.filename)), **_changes(base.to_dict(), winner.to_dict())}
    with replacing(folder / WINNER) as scratch:
        scratch.write_text("".join(f"{key} = {pformat(value)}\n" for key, value in settings.items()), encoding="utf-8")


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of ``new`` that differ from ``old``, at any depth."""
    changes = {}
    for key, value in new.items():
        if key in old and value == old[key]:
            continue
        is_nested = isinstance(value, dict) and isinstance(old.get(key), dict)
        changes[key] = _changes(old[key], value) if is_nested else value
    return changes
