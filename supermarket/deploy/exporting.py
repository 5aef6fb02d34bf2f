"""An export from start to finish: built and checked in a scratch folder, then put in place."""

import hashlib
import logging
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError
from torch import nn

from supermarket.datasets.demo.scene import draw_scene
from supermarket.deploy.accuracy import check_accuracy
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
from supermarket.support.messages import showing_messages

logger = logging.getLogger(__name__)
_REFERENCE_WH = (120, 90)


@showing_messages()
def deploy(
    config: str | Path | Config,
    checkpoint: str | Path,
    work_dir: str | Path,
    options: Mapping[str, Any] | None = None,
) -> Bundle:
    """Export a checkpoint as the deploy ``config`` says, check the export, and return it as a bundle in ``work_dir``.

    ``options`` maps config keys, dotted if nested, to values. Raises a ``UserError``, and leaves ``work_dir`` as it
    was, if the export does not match the checkpoint or loses too much accuracy in INT8.
    """
    config = checked_config(config, options or {})
    photos = images_under(absolute(str(config.data))) if config.data else ()
    with bundle_folder(absolute(work_dir), "deploy", "--work-dir", photos):
        bundle, findings = _checked_export(config, absolute(checkpoint), absolute(work_dir), checks_accuracy=True)
    where = f"The bundle is {bundle.folder}, {bundle.size_bytes / 1e6:.1f} MB. Next:"
    next_step = f"  supermarket predict {shlex.quote(str(bundle.folder))} PHOTOS --out predictions"
    logger.info("%s", "\n".join([*findings, where, next_step]))
    return bundle


def checked_config(source: str | Path | Config, options: Mapping[str, Any]) -> Config:
    """Return a deploy config, from its file or as a copy, with ``options`` merged in.

    Raises a ``UserError`` if a setting cannot work, or if the back end that checks the export is not installed.
    """
    config = source.copy() if isinstance(source, Config) else load_config(source)
    if "backend" in config:  # Anything else is no deploy config, which `check_config` says.
        merge_options(config, options)
    check_config(config)
    config.device = str(config.device).strip().lower()
    backend, _ = where_to_run(config.backend, config.device)
    BACKENDS.get(backend).library()
    return config


def export(config: Config, checkpoint: str | Path, work_dir: str | Path) -> Bundle:
    """Export a checkpoint under a ``checked_config``, check its parity, and return it as a bundle in ``work_dir``.

    Unlike ``deploy``, it does not hold INT8 to ``max_drop``: ``compress`` scores the bundle against its own budget.
    """
    bundle, _ = _checked_export(config, absolute(checkpoint), absolute(work_dir), checks_accuracy=False)
    return bundle


def _checked_export(config: Config, path: Path, work_dir: Path, checks_accuracy: bool) -> tuple[Bundle, list[str]]:
    """Return the bundle of the checkpoint in ``path``, and what the checks found, as messages."""
    stored = read_checkpoint(path)
    if config.precision == INT8 and not stored.model.get("int8"):
        stored = _calibrated(config, stored, path)
    model = build_model(stored, path)
    if model.int8 is not None and config.precision != INT8:
        logger.info("%s is quantized, and this config exports it in floats. NAME_int8.py exports INT8.", path)
        model.int8.rounds_inputs = False
    source = {
        "checkpoint": str(path),
        "sha256": sha256_of(path),
        "epoch": stored.epoch,
        "exported": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "origin": stored.origin,
    }
    data = None if config.data is None else str(config.data)
    with tempfile.TemporaryDirectory(prefix="supermarket-") as folder:
        scratch = Path(folder)
        photos, photos_from = parity_photos(data, stored.trained_on.path, config.parity_photos, scratch)
        bundle = plan(config, stored, model, photos, scratch, source)
        logger.info("Exporting %s to %s.", path, bundle.backend)
        bundle, files = _converted(model, bundle)
        files["reference"] = _write_reference(model, bundle)
        bundle = replace(bundle, files=_named_by_content(files))

        parity = check_parity(model, stored, bundle, photos, photos_from, config.device)
        bundle = replace(bundle, parity=parity.to_dict())
        findings = [parity.summary()]
        if bundle.int8_layers:
            findings.append(_int8_summary(bundle))
        if checks_accuracy and config.precision == INT8:
            accuracy = check_accuracy(
                stored, path, bundle, data, config.accuracy_photos, config.max_drop, config.device
            )
            bundle.parity["accuracy"] = accuracy.to_dict()
            findings.append(accuracy.summary())
        return bundle.copied_to(work_dir), findings


def _calibrated(config: Config, stored: Checkpoint, path: Path) -> Checkpoint:
    """Return a float checkpoint quantized, on photos of the config's ``data`` or else of its training data."""
    require_compressible(stored.model, path)  # Before any photo is asked for.
    from supermarket.compression.rewriting import calibrated  # mmrazor is slow to import

    if config.data is not None:
        data = str(config.data)
    elif stored.trained_on.path is not None and Path(stored.trained_on.path).exists():
        data = stored.trained_on.path
    else:
        raise UserError(f"INT8 needs photos to calibrate on, and those of {path} are not here. Give some with --data.")
    img_size = check_img_size(stored.img_size if config.img_size is None else config.img_size)
    return calibrated(replace(stored, img_size=img_size), path, data, **config.to_dict()["int8"])


def _converted(model: Network, bundle: Bundle) -> tuple[Bundle, Files]:
    """Write the back end's files. Returns the bundle, which now lists any INT8 layers, and those files."""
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
    int8_layers = tuple(name for name in layers if weights_name(name) in weights)
    float_layers = tuple(name for name in layers if name not in int8_layers)
    return replace(bundle, int8_layers=int8_layers, float_layers=float_layers), files


def _write_reference(model: Network, bundle: Bundle) -> Path:
    """Write the bundle's ``Reference``, and return its file.

    It travels with the bundle, so its picture is drawn: a store's photo may show people.
    """
    picture_bgr = resize(draw_scene(np.random.default_rng(0)).image, _REFERENCE_WH)
    picture = picture_bgr[..., ::-1]
    (outputs,) = torch_outputs(model, bundle, [input_from(picture, bundle)])
    path = bundle.folder / "reference.npz"
    Reference.write(path, picture, outputs)
    return path


def _named_by_content(files: Mapping[str, Path]) -> dict[str, dict[str, str]]:
    """Put a hash of all the files into each one's name. Returns each one's new ``name`` and ``sha256``, by role."""
    hashes = {role: sha256_of(path) for role, path in files.items()}
    tag = hashlib.sha256("".join(hashes.values()).encode()).hexdigest()[:8]
    entries = {}
    for role, path in files.items():
        name = path.name.replace(".", f"-{tag}.", 1)
        path.rename(path.with_name(name))
        entries[role] = {"name": name, "sha256": hashes[role]}
    return entries


def _int8_summary(bundle: Bundle) -> str:
    summary = f"{len(bundle.int8_layers)} convolutions are INT8, as bundle.json lists."
    if bundle.float_layers:
        summary += f" In floats: {', '.join(bundle.float_layers)}."
    return summary
