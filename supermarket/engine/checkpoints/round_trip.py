"""Proving, before a run's first epoch, that its checkpoints will open."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import describe
from supermarket.engine.checkpoints.loading import build_network, read_checkpoint
from supermarket.errors import UserError
from supermarket.models.utils.probing import PROBE_SIZE


@dataclass(frozen=True)
class SavedForm:
    """How a checkpoint describes a network, and the names of the weights that the described network has.

    The network in training may have more, such as those of a loss that learns.
    """

    description: dict[str, Any]
    weight_names: frozenset[str]


def saved_form(network: Any, model_config: Mapping[str, Any]) -> SavedForm:
    """Return the form in which ``network`` opens again and computes the same, or raise a ``UserError``."""
    faults = []
    # A head of the user's may insist on a further loss, which its checkpoints then have to name.
    for description in (describe(model_config), describe(model_config, keep_further_parts=True)):
        try:
            return _round_trip(network, description)
        except OSError:  # Such as a full disk, which is no fault of the config.
            raise
        except Exception as error:  # A user's part can raise anything.
            faults.append(str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")
    raise UserError(
        f"This config would train a checkpoint that cannot be opened ({faults[0].rstrip('.')}). A checkpoint names "
        "only registered layers, and holds no losses or samplers, so a head must also build without those."
    )


def _round_trip(network: Any, description: dict[str, Any]) -> SavedForm:
    with TemporaryDirectory(prefix="supermarket-") as folder:
        path = Path(folder, "untrained.pth")
        try:
            Checkpoint(description, dict(network.state_dict()), class_names=(), img_size=PROBE_SIZE).save(path)
            stored = read_checkpoint(path)
        except UserError as error:
            cause = str(error).removeprefix(f"Refusing {path}: ").replace(str(path), "it")
            raise UserError(cause) from error
    # The run's own random numbers must not depend on this check.
    with torch.random.fork_rng(devices=[]):
        rebuilt = build_network(stored.model)
        names = frozenset(rebuilt.state_dict())
        rebuilt.load_state_dict({name: value for name, value in stored.state_dict.items() if name in names})
        side = max(PROBE_SIZE, network.stride)
        device = next(network.parameters()).device
        image = torch.rand(1, 3, side, side).to(device)
        for found, expected in zip(_outputs(rebuilt.to(device), image), _outputs(network, image), strict=True):
            spread = expected.std(correction=0).item()
            if not torch.allclose(found, expected, rtol=1e-2, atol=1e-2 * spread, equal_nan=True):
                raise UserError("the network that it describes computes something else")
    return SavedForm(description, names)


@torch.no_grad()
def _outputs(network: Any, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    outputs = network.raw_outputs(image)
    for module, was_training in modes:
        module.training = was_training
    return outputs
