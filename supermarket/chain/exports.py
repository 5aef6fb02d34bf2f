"""Exporting a chain's stages, to measure them as they would run."""

import logging
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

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


class Costs(NamedTuple):
    """A bundle's size, and its latency for one input at its fastest precision."""

    size_mb: float
    latency_ms: float


def deploy_config(config: Config) -> Config:
    """Return a chain's checked deploy config. The export runs on the chain's ``device`` only if its back end can."""
    options = config.to_dict()["deploy_options"]
    checked = checked_config(config.deploy, options)
    if "device" not in options and checked.device == "auto":
        with suppress(UserError):
            checked.device = BACKENDS.get(checked.backend).device_for(str(config.device).strip().lower())
    return checked


def export_result(plan: Plan, checkpoint: Path, folder: Path, metrics_file: Path) -> tuple[Bundle, dict[str, Any]]:
    """Export ``checkpoint`` into ``folder``. Returns the bundle and its metrics, which also go into ``metrics_file``.

    It is scored under the back end that its parity was checked with.
    """
    config = deploy_config(plan.config)
    config.data = config.data or plan.data
    bundle = export(config, checkpoint, folder)
    return bundle, score(checked_predictor(bundle, config.device), metrics_file, None, plan.data)


def costs_of(bundle: Bundle) -> Costs:
    """Return the costs that were measured when ``bundle`` was exported."""
    fastest = bundle.parity["precisions"][bundle.parity["fastest"]]
    return Costs(bundle.size_bytes / 1e6, fastest["milliseconds"])


def stage_costs(plan: Plan, result: Bundle) -> list[Costs]:
    """Return each stage's costs on the back end of the chain's ``result``. Stages with equal layers share an export."""
    config = deploy_config(plan.config)
    float_precision = FLOAT32 if config.precision == INT8 else config.precision
    costs_by_layers: dict[str, Costs] = {}
    costs: list[Costs] = []
    # From the last stage back, since that may have been exported already.
    for stage in reversed(plan.stages):
        model = read_checkpoint(stage.folder / BEST).model
        precision = INT8 if model.get("int8") else float_precision
        config.merge_from_dict({"data": plan.data, "parity_photos": 1, "precision": precision})
        layers = repr([model.get(key) for key in ("activation", "pruned_widths", "int8", "backbone", "decode_head")])
        if stage is plan.stages[-1] and precision == result.weights_precision:
            costs_by_layers[layers] = costs_of(result)
        elif layers not in costs_by_layers:
            logger.info("Timing the stage %s on %s.", stage.name, config.backend)
            with TemporaryDirectory(prefix="supermarket-") as folder:
                costs_by_layers[layers] = costs_of(export(config, stage.folder / BEST, Path(folder)))
        costs.insert(0, costs_by_layers[layers])
    return costs
