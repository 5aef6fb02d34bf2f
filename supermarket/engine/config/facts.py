"""Looking at a run's machine, data and weights, to learn all that its config leaves open."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.dist import barrier, is_distributed, is_main_process

from supermarket.compat.runner import unique_experiment_name
from supermarket.engine.checkpoints.loading import build_network
from supermarket.engine.config.files import explaining_config_mistakes
from supermarket.engine.config.filling import stated_config, stated_setting
from supermarket.engine.config.hardware import Machine, machine_for
from supermarket.engine.config.network import resolve_network
from supermarket.engine.config.new_products import CombinedData, combine_with_old_data
from supermarket.engine.config.start import Start, find_start
from supermarket.engine.run_folder import work_dir_of
from supermarket.engine.tasks import ClassChoice, training_task_of
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.models import Network

logger = logging.getLogger(__name__)

# The data's classes are not known yet, and a trial of the losses needs at least two.
_TRIAL_CLASS_COUNT = 3


@dataclass(frozen=True)
class RunFacts:
    """All that ``resolve_config`` needs to know beside the config.

    ``data`` is the path of the dataset to train on, which ``is_demo`` if it is the drawn store. ``stride`` divides the
    sides of the network's inputs, in pixels. ``combined`` is set for a run that adds products.
    """

    work_dir: Path
    experiment_name: str
    machine: Machine
    start: Start
    stride: int
    data: str
    is_demo: bool
    classes: ClassChoice
    combined: CombinedData | None = None


def gather_facts(config: Config) -> RunFacts:
    """Look at the machine, the weights, the network and the data of a training config, which stays as it is.

    Data that the run makes for itself is written into its work dir: the demo store, or old and new products combined.
    """
    work_dir = work_dir_of(config)
    config = stated_config(config)
    start = find_start(config, work_dir)
    # Weights that do not fit, and a stock model that cannot work, are refused before any data is read.
    resolve_network(stated_config(config), start)
    # The trial runs on the CPU, where its losses could not reach the other processes of a run on several GPUs.
    if "stock" in config and not is_distributed():
        _try_training(config, start)

    data = stated_setting(config, "data")
    is_demo = data is None
    combined = None
    if "replay" in config:
        combined = combine_with_old_data(config, start, work_dir)
        data = config.train_dataloader.dataset.path or combined.path
    elif is_demo:
        data = _draw_demo_store(config, work_dir)

    classes = training_task_of(config.model).choose_classes(Dataset(str(data)), config)
    return RunFacts(
        work_dir=work_dir,
        experiment_name=unique_experiment_name(),
        machine=machine_for(config.device, config.precision),
        start=start,
        stride=_trial_network(config, start, len(classes.chosen)).stride,
        data=str(data),
        is_demo=is_demo,
        classes=classes,
        combined=combined,
    )


def _try_training(config: Config, start: Start) -> None:
    stated_count = config.model[training_task_of(config.model).head].get("num_classes")
    class_count = _TRIAL_CLASS_COUNT if stated_count in (None, 1) else stated_count
    with torch.random.fork_rng(devices=[]):
        _trial_network(config, start, class_count).check_trainable()


def _trial_network(config: Config, start: Start, class_count: int) -> Network:
    """A throwaway copy of the run's network. Building it leaves the random generator as it was."""
    draft = stated_config(config)
    resolve_network(draft, start)
    draft.model[training_task_of(draft.model).head].num_classes = class_count
    with explaining_config_mistakes(), torch.random.fork_rng(devices=[]):
        return build_network(draft.model)


def _draw_demo_store(config: Config, work_dir: Path) -> Path:
    if config.demo_store is None:
        raise UserError("Name the dataset with --data. It may be a COCO JSON file, a data.yaml or a labelled folder.")
    from supermarket.datasets.demo import write_demo_store

    folder = work_dir / "demo_store"
    logger.info(
        "No data given: using a drawn demo store (%s) and the demo schedule. Pass --data for your photos.", folder
    )
    if is_main_process():
        write_demo_store(folder, **config.demo_store)
    barrier()
    return folder / "data.yaml"
