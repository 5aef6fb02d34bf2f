"""Completing a config from its top-level settings, its data, its weights and the machine."""

import copy
import logging
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import barrier, get_world_size, is_distributed, is_main_process
from mmengine.registry import DefaultScope

from supermarket.compat.cpu_training import ddp_settings, join_process_group, make_runner_use
from supermarket.compat.runner import unique_experiment_name, without_disabled
from supermarket.engine.checkpoints.description import with_training_parts
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.transfer import check_same_kind
from supermarket.engine.config import hardware
from supermarket.engine.config.files import SHIPPED_CONFIGS, explaining_config_mistakes
from supermarket.engine.config.new_products import adopt_old_model
from supermarket.engine.config.recipe import inherit_recipe
from supermarket.engine.run_folder import LAST, work_dir_of
from supermarket.engine.tasks import DETECTION, HEADS, SEGMENTATION, task_of
from supermarket.errors import UserError, did_you_mean
from supermarket.formats.dataset import ALL, Dataset, no_boxes_message
from supermarket.formats.names import class_list
from supermarket.formats.paths import absolute
from supermarket.formats.pixel_labels import PixelLabels
from supermarket.formats.shapes import BACKGROUND
from supermarket.models.heads.anchors import COCO_ANCHORS
from supermarket.registry import MODELS, SCOPE
from supermarket.runtime.predictors.base import check_img_size
from supermarket.support.memory import keep_freed_memory
from supermarket.support.messages import show_messages

logger = logging.getLogger(__name__)
_DATASETS = ("train_dataloader.dataset", "val_dataloader.dataset")
# The nested keys that a top-level setting decides, unless the config sets them itself.
NESTED_KEYS = {
    "data": [f"{dataset}.path" for dataset in _DATASETS],
    "img_size": [f"{dataset}.img_size" for dataset in _DATASETS],
    "cache": [f"{dataset}.cache" for dataset in _DATASETS],
    "cache_ram_gb": [f"{dataset}.cache_ram_gb" for dataset in _DATASETS],
    "rarity_power": ["train_dataloader.dataset.rarity_power"],
    "unlabelled": [f"{dataset}.unlabelled" for dataset in _DATASETS],
    "epochs": ["train_cfg.max_epochs"],
    "batch_size": ["train_dataloader.batch_size", "val_dataloader.batch_size"],
}
_MISSING = object()


class _Filler:
    """Fills keys that are ``None`` and lists them in ``derived``, so that preparing again derives them afresh."""

    def __init__(self, config: Config) -> None:
        self.config = config
        for key, value in config.get("derived", ()):
            if self.get(key) == value:
                self._set(key, None)
        config.derived = []

    def get(self, key: str) -> Any:
        return reduce(
            lambda part, name: part.get(name, _MISSING) if isinstance(part, Mapping | Config) else _MISSING,
            key.split("."),
            self.config,
        )

    def _set(self, key: str, value: Any) -> None:
        parent, _, name = key.rpartition(".")
        (self.get(parent) if parent else self.config)[name] = value

    def fill(self, key: str, value: Any) -> Any:
        """The key's value after filling."""
        if self.get(key) is None and value is not None:
            self._set(key, copy.deepcopy(value))
            self.config.derived.append((key, self.get(key)))
        return value if self.get(key) is _MISSING else self.get(key)

    def spread(self, setting: str, value: Any) -> Any:
        """Hand a setting to its nested keys. The first of them, if the config sets it, decides the others."""
        for key in NESTED_KEYS[setting]:
            value = self.fill(key, value)
        return self.get(NESTED_KEYS[setting][0])


def prepare_config(config: Config) -> Config:
    """A complete copy of ``config`` for ``Runner.from_cfg``.

    It also readies the process: the device, threads, torchrun's process group and, with no data, the demo store.
    """
    show_messages()
    if "schedules" not in config:
        raise UserError(
            f"{config.filename} is not a training config. Inherit one, such as configs/yolov5s_supermarket.py."
        )
    work_dir = work_dir_of(config)
    # Without a file name, the Runner dumps it into the work dir under the time, where it replaces nothing.
    config = Config(copy.deepcopy(config.to_dict()), cfg_text=config.text or " ")
    config.work_dir = str(work_dir)
    config.default_hooks = without_disabled(config.default_hooks)
    config.model = config.model.get("architecture", config.model)
    filler = _Filler(config)
    filler.fill("experiment_name", unique_experiment_name())
    _fit_machine(filler)
    if "replay" in config:
        if config.weights is not None:
            inherit_recipe(config)
        for key, value in adopt_old_model(config, work_dir).items():
            filler.fill(key, value)
    schedule = _choose_data(filler, work_dir)
    _apply_schedule(filler, schedule)
    _choose_classes(filler)
    _choose_start(filler, work_dir)
    stride = _stride_of(config.model)
    for dataset in _DATASETS:
        filler.fill(f"{dataset}.stride", stride)
    if config.get("algorithm"):
        config.model = {**config.algorithm, "architecture": config.model}
    return config


def _stride_of(model: Mapping[str, Any]) -> int:
    if task_of(model) == DETECTION:
        return max(32, 4 * 2 ** len(model["bbox_head"].get("anchors") or COCO_ANCHORS))
    with DefaultScope.overwrite_default_scope(SCOPE), explaining_config_mistakes():
        return MODELS.build(model).stride


def _fit_machine(filler: _Filler) -> None:
    config = filler.config
    device = hardware.choose_device(config.device)
    make_runner_use(device)
    join_process_group(device, config.env_cfg.get("dist_cfg", {}).get("timeout"))
    config.launcher = "pytorch" if is_distributed() else "none"
    if is_distributed():
        filler.fill("model_wrapper_cfg", ddp_settings(device))
    mixed = hardware.use_mixed_precision(config.precision, device)
    wrapper = {"cuda": "AmpOptimWrapper", "cpu": "CpuAmpOptimWrapper"}[device.type] if mixed else "OptimWrapper"
    filler.fill("optim_wrapper.type", wrapper)
    filler.fill("val_cfg.fp16", mixed)
    threads, workers = hardware.share_cores(device)
    for loader in ("train_dataloader", "val_dataloader"):
        filler.fill(f"{loader}.persistent_workers", filler.fill(f"{loader}.num_workers", workers) > 0)
        filler.fill(f"{loader}.pin_memory", device.type == "cuda")
    torch.set_num_threads(threads)
    if device.type == "cpu":
        keep_freed_memory()
    precision = {"cuda": "mixed float16", "cpu": "mixed bfloat16"}[device.type] if mixed else "float32"
    logger.info(
        "Device %s, %s; processes: %d, each with %d threads and %d loader workers.",
        *(device, precision, get_world_size(), threads, config.train_dataloader.num_workers),
    )


def _choose_data(filler: _Filler, work_dir: Path) -> Mapping[str, Any]:
    """Settle the dataset's path, and return the schedule that goes with it."""
    config = filler.config
    if filler.spread("data", config.data) is not None:
        return config.schedules.full
    from supermarket.datasets.demo import write_demo_store

    folder = work_dir / "demo_store"
    logger.info(
        "No data given: using a drawn demo store (%s) and the demo schedule. Pass --data for your photos.", folder
    )
    if is_main_process():
        write_demo_store(folder, **config.demo_store)
    barrier()
    filler.spread("data", str(folder / "data.yaml"))
    return config.schedules.demo


def _apply_schedule(filler: _Filler, schedule: Mapping[str, Any]) -> None:
    config = filler.config
    settings = {name: filler.fill(name, value) for name, value in schedule.items()}
    for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
        if not isinstance(config[name], int) or not least <= config[name] < 2**31:
            raise UserError(f"{name} must be a whole number from {least} up, not {config[name]!r}.")
    if settings["batch_size"] % get_world_size():
        raise UserError(f"The batch size, {settings['batch_size']}, must divide among {get_world_size()} processes.")
    for name in ("cache_ram_gb", "rarity_power"):
        if name in config and not (isinstance(config[name], int | float) and config[name] >= 0):
            raise UserError(f"{name} must be a number from 0 up, not {config[name]!r}.")
    filler.spread("batch_size", settings["batch_size"] // get_world_size())
    filler.spread("epochs", settings["epochs"])
    check_img_size(filler.spread("img_size", settings["img_size"]))
    filler.fill("randomness.seed", config.seed)
    for name in ("cache", "cache_ram_gb", "rarity_power", "unlabelled"):
        if name in config:
            filler.spread(name, config[name])
    if settings["augmentation"] not in config.augmentations:
        raise UserError(
            f"augmentation must be one of {', '.join(config.augmentations)}, not {settings['augmentation']!r}."
        )
    filler.fill("train_dataloader.dataset.pipeline", config.augmentations[settings["augmentation"]])


def _choose_classes(filler: _Filler) -> None:
    config = filler.config
    source, task = Dataset(str(config.train_dataloader.dataset.path)), task_of(config.model)
    pixel_labels = PixelLabels(source) if task == SEGMENTATION else None
    offered = (pixel_labels or source).class_names
    if not offered:
        raise UserError(no_boxes_message(source.split(ALL), source))
    chosen = config.class_names or offered
    names = class_list(map(str, chosen if isinstance(chosen, list | tuple) else [chosen]), "class_names")
    for name in names:
        if name not in offered and not (pixel_labels and name == BACKGROUND):
            raise UserError(f"class_names lists {name!r}, which {source.path} lacks.{did_you_mean(name, offered)}")
    if pixel_labels:
        names = pixel_labels.classes_to_train(names, config.train_dataloader.dataset.unlabelled)
    for dataset in _DATASETS:
        names = filler.fill(f"{dataset}.class_names", list(names))
        filler.fill(f"{dataset}.leave_out", [name for name in offered if name not in names])
    count = filler.fill(f"model.{HEADS[task]}.num_classes", len(names))
    if count != len(names):
        raise UserError(
            f"The config sets num_classes to {count}, but {source.path} gives {len(names)} classes. "
            "Leave it out to follow the data, or list the classes to train in class_names."
        )


def _choose_start(filler: _Filler, work_dir: Path) -> None:
    """Settle ``resume_from`` and ``weights``, which the hooks load, and take anchors and layout from that file."""
    config = filler.config
    # The Runner would unpickle whatever its own `resume` and `load_from` name.
    resume, load_from = config.pop("resume", False), config.pop("load_from", None)
    weights = load_from if config.weights is None else config.weights
    config.weights = None if weights is None else str(absolute(str(weights)))
    config.resume_from = str(work_dir / LAST) if resume and (work_dir / LAST).exists() else None
    if resume and not config.resume_from:
        logger.info("%s does not exist yet, so the run starts from its first epoch.", work_dir / LAST)
    path = config.resume_from or config.weights
    if path is None:
        return
    source = read_checkpoint(path).model
    check_same_kind(config.model, source, path)
    if source.get("pruned_widths") and source["pruned_widths"] != config.model.get("pruned_widths"):
        # Only its own layers fit its weights. The scales of a quantized model are left: they suit its old data.
        config.model = with_training_parts({**source, "int8": None}, config.model)
        logger.info("%s is pruned, so the model follows the file's layers.", path)
    if task_of(source) == DETECTION:
        _adopt_layout(config, source, path)
        filler.fill("model.activation", source.get("activation"))
        if len(source["neck"].get("outputs", ())) == len(config.model.neck.get("outputs", ())):
            filler.fill("model.bbox_head.anchors", source["bbox_head"]["anchors"])


def _adopt_layout(config: Config, source: Mapping[str, Any], path: str) -> None:
    """YOLOv5 up to v5.0, and the four-level models, order their layers differently. A stock config follows them."""

    def layout(model: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        rows = [*model["backbone"].get("layers", ())[1:], *model["neck"].get("layers", ())]
        return [(row["type"], row.get("channels"), row.get("repeats", 1)) for row in rows]

    parts = ("backbone", "neck")
    if layout(source) == layout(config.model) or not all("layers" in source[part] for part in parts):
        return
    stock = Config.fromfile(SHIPPED_CONFIGS / "_base_/models/yolov5.py").model
    if all(config.model[part] == stock[part] for part in parts):
        stem = config.model.backbone.layers[0]
        config.model.backbone, config.model.neck = source["backbone"], source["neck"]
        config.model.backbone.layers[0] = stem
        logger.info("%s has another layout of layers than the config, so the model follows the file's.", path)
