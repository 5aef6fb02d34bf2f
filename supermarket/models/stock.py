"""What the stock models of mmdet and of mmseg share."""

import logging
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmengine.registry import DefaultScope, Registry
from torch import Tensor, nn

from supermarket.errors import UserError
from supermarket.models.network import Network

logger = logging.getLogger(__name__)

# The last two are for SSD, whose unpadded convolutions need an input of 300 or 512 pixels.
_STRIDES = (32, 64, 128, 320, 512)


class StockNetwork(Network):
    """A network of one library's own parts, behind this package's letterbox and normalisation."""

    is_compressible = False

    bgr_input: bool

    def in_own_channel_order(self, inputs: Tensor) -> Tensor:
        """Return ``(batch, 3, height, width)`` RGB images as BGR, if the network has ``bgr_input``."""
        if not self.bgr_input:
            return inputs
        # Of the ways to reorder channels, a concatenation is the one that every back end converts.
        return torch.cat([inputs[:, 2:], inputs[:, 1:2], inputs[:, :1]], dim=1)

    def build_part(self, registry: Registry, config: Any, **arguments: Any) -> Any:
        """Build a part, or a list of parts, as its own library would. ``None`` gives ``None``."""
        if config is None:
            return None
        with DefaultScope.overwrite_default_scope(registry.scope):
            if isinstance(config, Mapping):
                return registry.build({**config, **arguments})
            return registry.build(list(config))

    @torch.no_grad()
    def measure_stride(self, run: Callable[[Tensor], object]) -> int:
        """Return the smallest usual stride at whose multiples ``run`` works. Raises a ``UserError`` if none does."""
        self.eval()
        try:
            for stride in _STRIDES:
                try:
                    run(torch.zeros(1, 3, stride, 3 * stride))
                    return stride
                except UserError:
                    raise
                except (RuntimeError, AssertionError, ValueError, TypeError, LookupError, AttributeError) as error:
                    last_error = error
        finally:
            self.train()
        cause = " ".join(str(last_error).split())[:300]
        raise UserError(f"This model does not run on a plain image ({type(last_error).__name__}: {cause}).")

    def init_weights(self) -> None:
        """Initialise the parts as their config says. Raises a ``UserError`` if a pretrained file cannot be had."""
        files = [file for module in self.modules() for file in pretrained_files(getattr(module, "init_cfg", None))]
        for file in dict.fromkeys(files):
            logger.info("Loading the pretrained weights %s.", file)
        try:
            super().init_weights()  # type: ignore[misc]
        except (OSError, pickle.UnpicklingError) as error:
            if not files:
                raise
            raise UserError(
                f"Cannot load the pretrained weights {files[0]} ({type(error).__name__}). Name a copy of the file with "
                "model.backbone.init_cfg.checkpoint=FILE, or train from scratch with model.backbone.init_cfg=None."
            ) from error

    def output_layers(self) -> tuple[str, ...]:
        """Return the convolutions of the heads that stand outside a ``ConvModule``, which wraps the hidden ones."""
        convolutions = [name for name, layer in self.named_modules() if isinstance(layer, nn.Conv2d)]
        in_heads = [name for name in convolutions if name.partition(".")[0].endswith("_head")]
        return tuple(name for name in in_heads if not name.endswith(".conv"))


def pretrained_files(init_cfg: Any) -> list[str]:
    """Return the files and URLs that a part's ``init_cfg`` starts it from."""
    entries = init_cfg if isinstance(init_cfg, list | tuple) else [init_cfg]
    return [
        entry["checkpoint"] for entry in entries if isinstance(entry, Mapping) and entry.get("type") == "Pretrained"
    ]
