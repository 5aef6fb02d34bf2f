"""Exporting a chain's stages, to measure them as they would run."""

import logging
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.config import Config

from supermarket.chain.planning import Plan
from supermarket.deploy.exporting import checked_config, export
from supermarket.deploy.parity import checked_predictor
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.run_folder import BEST
from supermarket.errors import UserError
from supermarket.evaluation.scoring import score
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.backends.base import FLOAT32, INT8
from supermarket.runtime.bundles.bundle import Bundle

logger = logging.getLogger(__name__)


def deploy_config(config: Config) -> Config:
    """The chain's deploy config. The export runs on the chain's ``device`` only if its back end can."""
    options = config.to_dict()["deploy_options"]
    checked = checked_config(config.deploy, options)
    if "device" not in options and checked.device == "auto":
        with suppress(UserError):
            checked.device = BACKENDS.get(checked.backend).device_for(str(config.device).strip().lower())
    return checked


def export_result(plan: Plan, checkpoint: Path, folder: Path, metrics_file: Path) -> tuple[Bundle, dict[str, Any]]:
    """The chain's bundle, and its metrics under the back end that its parity was checked with."""
    config = deploy_config(plan.config)
    config.data = config.data or plan.data
    bundle = export(config, checkpoint, folder)
    return bundle, score(checked_predictor(bundle, config.device), metrics_file, None, plan.data)


def costs_of(bundle: Bundle) -> dict[str, Any]:
    fastest = bundle.parity["precisions"][bundle.parity["fastest"]]
    return {"size_mb": bundle.size_bytes / 1e6, "latency_ms": fastest["milliseconds"]}


def stage_costs(plan: Plan, result: Bundle) -> list[dict[str, Any]]:
    """Each stage's size and latency on the result's back end. Stages with the same layers share one export."""
    config, known, costs = deploy_config(plan.config), {}, []
    precision = FLOAT32 if config.precision == INT8 else config.precision
    for stage in reversed(plan.stages):
        model = read_checkpoint(stage.folder / BEST).model
        config.merge_from_dict(
            {"data": plan.data, "parity_photos": 1, "precision": INT8 if model.get("int8") else precision}
        )
        layers = repr([model.get(key) for key in ("activation", "pruned_widths", "int8", "backbone", "decode_head")])
        if stage is plan.stages[-1] and config.precision == result.weights_precision:
            known[layers] = costs_of(result)
        elif layers not in known:
            logger.info("Timing the stage %s on %s.", stage.name, config.backend)
            with TemporaryDirectory(prefix="supermarket-") as folder:
                known[layers] = costs_of(export(config, stage.folder / BEST, Path(folder)))
        costs.append(known[layers])
    return costs[::-1]
