"""An export from start to finish: built and checked in a scratch folder, then put in place."""

import hashlib
import logging
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timezone
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError
from torch import nn

from supermarket.datasets.demo.scene import draw_scene
from supermarket.deploy.accuracy import accuracy_summary, check_accuracy
from supermarket.deploy.backends import Files, converter_of
from supermarket.deploy.graph import torch_outputs
from supermarket.deploy.int8.onnx_graphs import weights_name
from supermarket.deploy.parity import check_parity, where_to_run
from supermarket.deploy.photos import parity_photos
from supermarket.deploy.planning import check_config, plan
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import require_compressible
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.config.files import load_config, merge_options
from supermarket.errors import UserError
from supermarket.formats.images.reading import images_under
from supermarket.formats.paths import absolute
from supermarket.models import Network
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.backends.base import INT8
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.folder import bundle_folder
from supermarket.runtime.bundles.reference import Reference, input_from
from supermarket.runtime.predictors.base import check_img_size
from supermarket.runtime.processing.letterbox import resize
from supermarket.support.files import sha256_of
from supermarket.support.messages import show_messages

logger = logging.getLogger(__name__)
_REFERENCE_WH = (120, 90)


def deploy(
    config: str | Path | Config,
    checkpoint: str | PathLike[str],
    work_dir: str | PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> Bundle:
    """Make ``work_dir`` a bundle of the checkpoint. ``options`` maps config keys, dotted if nested, to values."""
    show_messages()
    config = checked_config(config, options or {})
    photos = images_under(absolute(str(config.data))) if config.data else ()
    with bundle_folder(absolute(work_dir), "deploy", "--work-dir", photos):
        bundle = export(config, checkpoint, work_dir, checks_accuracy=True)
    logger.info("%s", _summary(bundle))
    return bundle


def checked_config(source: str | Path | Config, options: Mapping[str, Any]) -> Config:
    config = source.copy() if isinstance(source, Config) else load_config(source)
    if "backend" in config:
        merge_options(config, options)
    check_config(config)
    config.device = str(config.device).strip().lower()
    backend, _ = where_to_run(config.backend, config.device)
    BACKENDS.get(backend).library()
    return config


def export(
    config: Config, checkpoint: str | PathLike[str], work_dir: str | PathLike[str], checks_accuracy: bool = False
) -> Bundle:
    """Export under a checked config. ``checks_accuracy`` holds an INT8 bundle to the config's ``max_drop``.

    ``compress`` does without that, as it scores the bundle itself, against its own budget.
    """
    path, work_dir = absolute(checkpoint), absolute(work_dir)
    stored = read_checkpoint(path)
    if config.precision == INT8 and not stored.model.get("int8"):
        stored = _calibrated(config, stored, path)
    model, now = build_model(stored, path), datetime.now(timezone.utc).isoformat(timespec="seconds")
    if model.int8 is not None and config.precision != INT8:
        logger.info("%s is quantized, and this config exports it in floats. NAME_int8.py exports INT8.", path)
        model.int8.rounds_inputs = False
    source = {
        "checkpoint": str(path),
        "sha256": sha256_of(path),
        "epoch": stored.epoch,
        "exported": now,
        "origin": stored.origin,
    }
    with tempfile.TemporaryDirectory(prefix="supermarket-") as folder:
        scratch, data = Path(folder), None if config.data is None else str(config.data)
        photos, origin = parity_photos(data, stored.trained_on.path, config.parity_photos, scratch)
        bundle = plan(config, stored, model, photos, scratch, source)
        logger.info("Exporting %s to %s.", path, bundle.backend)
        bundle, files = _converted(model, bundle)
        files["reference"] = scratch / "reference.npz"
        # The reference travels with the bundle, so it is drawn: a store's photo may show people.
        picture = resize(draw_scene(np.random.default_rng(0)).image, _REFERENCE_WH)[..., ::-1]
        (outputs,) = torch_outputs(model, bundle, [input_from(picture, bundle)])
        Reference.write(files["reference"], picture, outputs)
        bundle = replace(bundle, files=_named_by_content(files))
        parity = check_parity(model, stored, bundle, photos, config.device)
        bundle = replace(bundle, parity={"data": origin, "photos": len(photos), **parity})
        if checks_accuracy and config.precision == INT8:
            limits = (config.accuracy_photos, config.max_drop)
            bundle.parity["accuracy"] = check_accuracy(stored, path, bundle, data, *limits, config.device)
        return bundle.copied_to(work_dir)


def _calibrated(config: Config, stored: Checkpoint, path: Path) -> Checkpoint:
    require_compressible(stored.model, path)
    from supermarket.compression.rewriting import calibrated  # mmrazor is slow to import

    data = stored.trained_on.path if config.data is None else str(config.data)
    if data is None or (config.data is None and not Path(data).exists()):
        raise UserError(f"INT8 needs photos to calibrate on, and those of {path} are not here. Give some with --data.")
    img_size = check_img_size(stored.img_size if config.img_size is None else config.img_size)
    return calibrated(replace(stored, img_size=img_size), path, data, **config.to_dict()["int8"])


def _converted(model: Network, bundle: Bundle) -> tuple[Bundle, Files]:
    converter = converter_of(bundle.backend)
    try:
        if model.int8 is None or bundle.weights_precision != INT8:
            return bundle, converter.convert(model, bundle)
        files, weights = converter.convert_int8(model, model.int8, bundle)
    except UserError:
        raise
    except (RuntimeError, ValidationError, InferenceError) as error:  # Such as a user's layer that cannot be traced.
        cause = " ".join(str(error).split())[:400]
        raise UserError(f"The model cannot be converted for {bundle.backend}: {cause}") from error
    layers = [name for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)]
    int8 = tuple(name for name in layers if weights_name(name) in weights)
    return replace(bundle, int8_layers=int8, float_layers=tuple(name for name in layers if name not in int8)), files


def _named_by_content(files: Mapping[str, Path]) -> dict[str, dict[str, str]]:
    hashes = {role: sha256_of(path) for role, path in files.items()}
    tag = hashlib.sha256("".join(hashes.values()).encode()).hexdigest()[:8]
    names = {role: path.name.replace(".", f"-{tag}.", 1) for role, path in files.items()}
    return {
        role: {"name": path.rename(path.with_name(names[role])).name, "sha256": hashes[role]}
        for role, path in files.items()
    }


def _summary(bundle: Bundle) -> str:
    parity = bundle.parity
    lines = [f"Parity under {parity['run_by']}, on {parity['photos']} photos of {parity['data']}:"]
    for precision, trial in parity["precisions"].items():
        verdict = f"not used, as {trial.get('fault')}"
        if trial["passed"]:
            error = max(trial["output_error"].values())
            verdict = f"outputs within {error:.1e}, {trial['summary']}, {trial['milliseconds']:.1f} ms"
        lines.append(f"  {precision}: {verdict}")
    if bundle.int8_layers:
        others = f" In floats: {', '.join(bundle.float_layers)}." * bool(bundle.float_layers)
        lines.append(f"{len(bundle.int8_layers)} convolutions are INT8, as bundle.json lists.{others}")
    if "accuracy" in parity:
        lines.append(accuracy_summary(parity["accuracy"]))
    return "\n".join(
        [
            *lines,
            f"The bundle is {bundle.folder}, {bundle.size_bytes / 1e6:.1f} MB. Next:",
            f"  supermarket predict {shlex.quote(str(bundle.folder))} PHOTOS --out predictions",
        ]
    )
