"""A chain from start to finish."""

import copy
import logging
import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from pprint import pformat
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import barrier, is_distributed, is_main_process

from supermarket.chain.planning import STAGES, Plan, PlannedStage, plan
from supermarket.chain.report import Report, Row, row_of
from supermarket.chain.stages import is_finished, run_stage, state_in
from supermarket.compat.cpu_training import join_process_group, make_runner_use
from supermarket.compression.stage import number_in
from supermarket.engine import run_folder
from supermarket.engine.config.files import load_config, merge_options
from supermarket.engine.config.hardware import choose_device
from supermarket.engine.config.process import restoring_process
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.run_folder import BEST, LAST, METRICS, PLOTS, RESOLVED_CONFIG
from supermarket.errors import UserError
from supermarket.evaluation.scoring import score
from supermarket.formats.paths import absolute
from supermarket.runtime.bundles.reference import usual_input_wh
from supermarket.runtime.tasks import task_named
from supermarket.support.files import replacing, sha256_of, write_json
from supermarket.support.messages import copying_messages_to, showing_messages
from supermarket.tracking.run_record import record_run
from supermarket.tracking.sending import sending

logger = logging.getLogger(__name__)
BUNDLE = "bundle"
BUNDLE_METRICS = "bundle_metrics.json"
REPORT = "report.json"
LOG = "compress.log"
_OWN_FILES = (BUNDLE, BUNDLE_METRICS, REPORT, LOG)


@showing_messages()
@restoring_process()
def compress(
    config: str | Path | Config,
    checkpoint: str | PathLike[str],
    work_dir: str | PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Path:
    """Run the chain of a compress ``config`` on ``checkpoint``, or carry it on in ``work_dir``, and return that folder.

    ``options`` maps config keys, dotted if nested, to values. A missed accuracy budget raises a ``UserError``, once
    all is written.
    """
    config = _checked(config, options or {})
    path = absolute(checkpoint)
    if work_dir is not None:
        config.work_dir = os.fspath(work_dir)
    folder = run_folder.work_dir_of(config)
    _require_outside(folder, path)
    if config.teacher:
        _require_outside(folder, absolute(str(config.teacher)))

    joined_here = not is_distributed()
    device = choose_device(config.device)
    make_runner_use(device)
    join_process_group(device)
    is_main = is_main_process()
    planned = plan(config, path, folder)
    names = (*run_folder.RUN_FILES, *_OWN_FILES, STAGES)
    with run_folder.holding_work_dir(folder, "compress", names, [planned.data]):
        origin = {}
        if is_main:
            _set_other_runs_aside(planned, folder)
            _write_config(config, folder / RESOLVED_CONFIG)
            origin = record_run(folder, "compress", _params(planned, path), planned.data_fingerprint)
        barrier()
        with copying_messages_to(folder / LOG), sending(folder) if is_main else nullcontext():
            _run_stages(planned, origin)
            if joined_here and is_distributed():
                torch.distributed.destroy_process_group()
            if is_main:
                _finish(planned, folder)
    return folder


def _checked(source: str | Path | Config, options: Mapping[str, Any]) -> Config:
    config = copy.deepcopy(source) if isinstance(source, Config) else load_config(source)
    if "stages" not in config:
        raise UserError(
            f"{config.filename} is not a compress config, such as configs/compress/yolov5_prune_qat_distill.py."
        )
    merge_options(config, {key: str(value) if isinstance(value, Path) else value for key, value in options.items()})
    number_in("max_drop", config.max_drop, -1, 1)
    number_in("calibration_photos", config.calibration_photos, 1, 10_000)
    if config.deploy:  # mmdeploy is needed only then, and has no build for some machines.
        from supermarket.chain.exports import deploy_config

        deploy_config(config)
    return config


def _require_outside(work_dir: Path, checkpoint: Path) -> None:
    folder = checkpoint.resolve().parent
    if folder == work_dir.resolve() or folder.is_relative_to(work_dir.resolve() / STAGES):
        raise UserError(
            f"{checkpoint} lies in the work dir, where results would replace it. Choose another --work-dir."
        )


def _write_config(config: Config, path: Path) -> None:
    # mmengine's own text sorts keys, which would reorder the stages.
    lines = [f"{key} = {pformat(value, sort_dicts=False)}\n" for key, value in config.to_dict().items()]
    with replacing(path) as scratch:
        scratch.write_text("".join(lines), encoding="utf-8")


def _params(planned: Plan, path: Path) -> dict[str, Any]:
    """The settings that ``run.json`` and MLflow record."""
    params = {**planned.config, "checkpoint": path, "checkpoint_run": planned.start.origin.get("run")}
    for stage in planned.stages[1:]:
        params |= {f"{stage.name}.{key}": value for key, value in {**stage.algorithm, "epochs": stage.epochs}.items()}
    return params | {"data": planned.data}


def _set_other_runs_aside(planned: Plan, folder: Path) -> None:
    """Stages that this chain would repeat exactly stay. All else from an earlier run moves to ``earlier_runs``."""
    wanted = {stage.folder: stage.fingerprint for stage in planned.stages}
    found = {path: state_in(path).fingerprint for path in (folder / STAGES).glob("*")}
    stale = [path for path, fingerprint in found.items() if fingerprint != wanted.get(path)]
    if stale or _holds_other_result(folder, planned.stages[-1]):
        own_files = [folder / name for name in _OWN_FILES]
        earlier = run_folder.move_aside(folder, own_files + stale)
        logger.info("The earlier run's files are now in %s.", earlier)


def _holds_other_result(folder: Path, last_stage: PlannedStage) -> bool:
    if not (folder / BEST).exists():
        return False
    return not is_finished(last_stage) or sha256_of(folder / BEST) != sha256_of(last_stage.folder / BEST)


def _run_stages(planned: Plan, origin: dict[str, str]) -> None:
    finished = [is_finished(stage) for stage in planned.stages]
    barrier()
    earlier = None
    for number, stage in enumerate(planned.stages):
        title = f"Stage {number} of {len(planned.stages) - 1}, {stage.name}"
        if finished[number]:
            logger.info("%s: already done.", title)
        else:
            logger.info("%s.", f"{title}: {stage.epochs} epochs" if stage.epochs else title)
            run_stage(planned, stage, earlier, origin)
        earlier = stage.folder / BEST


def _finish(planned: Plan, folder: Path) -> None:
    last = planned.stages[-1].folder
    for name in (BEST, LAST):
        with replacing(folder / name) as scratch:
            source = name if (last / name).exists() else BEST  # A stage that does not train has no last.pth.
            shutil.copyfile(last / source, scratch)
    predictor = checkpoint_predictor(folder / BEST, planned.config.device)
    score(predictor, folder / METRICS, folder / PLOTS, planned.data)
    metric = task_named(predictor.task).metric
    report = _report(planned, folder, metric, usual_input_wh(predictor.img_size, predictor.stride))
    write_json(folder / REPORT, asdict(report))
    report.plot(folder / PLOTS / "compression.png")
    logger.info("%s", report.table())
    if report.drop > planned.config.max_drop:
        raise UserError(
            f"{metric} fell by {report.drop:.4f}, and max_drop allows {planned.config.max_drop}. The results are in "
            f"{folder}. Give more --epochs, prune less, or raise max_drop."
        )
    result = shlex.quote(str(folder / (BUNDLE if planned.config.deploy else BEST)))
    logger.info("Results are in %s. Next:\n  supermarket predict %s PHOTOS --out predictions", folder, result)


def _report(planned: Plan, folder: Path, metric: str, input_wh: tuple[int, int]) -> Report:
    if not planned.config.deploy:
        return Report(metric, input_wh, None, [row_of(stage, metric, input_wh) for stage in planned.stages])
    from supermarket.chain import exports

    bundle, metrics = exports.export_result(planned, folder / BEST, folder / BUNDLE, folder / BUNDLE_METRICS)
    input_wh = bundle.input_wh or usual_input_wh(bundle.img_size, bundle.stride)
    rows = []
    for stage, costs in zip(planned.stages, exports.stage_costs(planned, bundle), strict=True):
        rows.append(replace(row_of(stage, metric, input_wh), size_mb=costs.size_mb, latency_ms=costs.latency_ms))
    name = f"{bundle.backend} {bundle.weights_precision} file"
    costs = exports.costs_of(bundle)
    rows.append(Row(name, 0, metrics[metric], rows[-1].gflops, costs.size_mb, costs.latency_ms))
    return Report(metric, input_wh, bundle.parity["run_by"], rows)
