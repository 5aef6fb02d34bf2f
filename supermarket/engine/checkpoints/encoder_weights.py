"""A segmentor's pretrained encoder: a safetensors file, given by path or by its name on the Hugging Face Hub."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from supermarket.errors import UserError
from supermarket.formats.paths import absolute
from supermarket.support.host import SharedChange

logger = logging.getLogger(__name__)
_FILE = "model.safetensors"
_NO_TELEMETRY = "HF_HUB_DISABLE_TELEMETRY"


@contextmanager
def _switching_telemetry_off() -> Iterator[None]:
    """Within the block, the Hub's client sends no telemetry. Afterwards it has the host program's settings again."""
    # huggingface_hub copies the variable into a constant on import, so that must come first. Its downloader, hf_xet,
    # reads the variable itself.
    from huggingface_hub import constants

    hosts_constant = constants.HF_HUB_DISABLE_TELEMETRY
    hosts_variable = os.environ.get(_NO_TELEMETRY)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    os.environ[_NO_TELEMETRY] = "1"
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = hosts_constant
        if hosts_variable is None:
            del os.environ[_NO_TELEMETRY]
        else:
            os.environ[_NO_TELEMETRY] = hosts_variable


_WITHOUT_TELEMETRY = SharedChange(_switching_telemetry_off)


def find_encoder_weights(name: str | Path) -> Path:
    """Return the safetensors file that ``name`` means: a file, a folder with one, or a model on the Hub.

    A model is downloaded, without telemetry, unless it is in the Hub's cache. Raises a ``UserError`` if that fails.
    """
    path = absolute(name)
    if path.is_dir():
        path = path / _FILE
    if path.is_file():
        return path
    if not isinstance(name, str) or not _is_hub_name(name):
        raise UserError(f"encoder_weights: {path} does not exist. Give a safetensors file or a Hugging Face name.")
    with _WITHOUT_TELEMETRY:
        return _from_hub(name)


def _is_hub_name(name: str) -> bool:
    is_owner_and_model = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) is not None
    return is_owner_and_model and not name.endswith((".safetensors", ".pth", ".pt", ".bin"))


def _from_hub(name: str) -> Path:
    """Return a model's file in the Hub's cache. A connection is made only if it is not yet there."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    cached = try_to_load_from_cache(name, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    logger.info("Downloading the encoder %s from %s.", name, constants.ENDPOINT)
    try:
        get_hf_file_metadata(hf_hub_url(name, _FILE))  # Offline, this fails at once; a download would keep trying.
        return Path(hf_hub_download(name, _FILE))
    except Exception as error:  # The client raises its own errors and its HTTP library's, which varies by release.
        raise UserError(
            f"Cannot download the encoder {name} ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{name}/resolve/main/{_FILE} on another machine and pass --cfg-options "
            "encoder_weights=FILE, or train from scratch with encoder_weights=None."
        ) from error


def load_encoder_weights(encoder: nn.Module, name: str | Path) -> None:
    """Load the file that ``find_encoder_weights`` gives for ``name`` into an encoder.

    The file may have more, such as later stages and a classifier. Raises a ``UserError`` if it lacks a weight.
    """
    path = find_encoder_weights(name)
    try:
        stored = load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is not a whole safetensors file: {error}.") from error
    wanted = {key: value for key, value in encoder.state_dict().items() if value.is_floating_point()}
    for key, value in wanted.items():
        if key not in stored or stored[key].shape != value.shape:
            raise UserError(
                f"{name} does not fit the config's backbone: it has no {key} of shape {tuple(value.shape)}. "
                "Set encoder_weights to that backbone's weights, or to None."
            )
    encoder.load_state_dict({key: stored[key] for key in wanted}, strict=False)
