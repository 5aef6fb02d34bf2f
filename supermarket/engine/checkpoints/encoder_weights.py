"""A segmentor's pretrained encoder: a safetensors file, given by path or by its name on the Hugging Face Hub."""

import logging
import os
import re
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from supermarket.errors import UserError
from supermarket.formats.paths import absolute

logger = logging.getLogger(__name__)
_FILE = "model.safetensors"


def find_encoder_weights(name: str) -> Path:
    """The file, downloaded if need be. Once it is in the Hub's cache, no connection is made."""
    path = absolute(name)
    path = path / _FILE if path.is_dir() else path
    if path.is_file():
        return path
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith((".safetensors", ".pth", ".pt", ".bin")):
        raise UserError(f"encoder_weights: {path} does not exist. Give a safetensors file or a Hugging Face name.")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The variable is read on import, which may have come earlier.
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


def load_encoder_weights(encoder: nn.Module, name: str) -> None:
    """Every weight of the encoder must be in the file, which may have more, such as later stages and a classifier."""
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
