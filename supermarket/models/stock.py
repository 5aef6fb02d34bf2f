"""What the stock models of mmdet and of mmseg share."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope, Registry
from torch import Tensor, nn
from typing_extensions import override

from supermarket.compat.mmcv_ops import MissingOperatorError
from supermarket.compat.pickles import loading_only_tensors
from supermarket.errors import UserError
from supermarket.models.network import Network
from supermarket.support.imports import undoing_import_effects

logger = logging.getLogger(__name__)

# The last two are for SSD, whose unpadded convolutions need an input of 300 or 512 pixels.
_STRIDES = (32, 64, 128, 320, 512)
PART_ERRORS = (RuntimeError, AssertionError, ValueError, TypeError, LookupError, AttributeError, ImportError)
"""What a library's part raises when it is used in a way that it was not written for."""


class StockNetwork(Network):
    """A network of one library's own parts, behind this package's letterbox and normalisation."""

    is_compressible = False

    bgr_input: bool
    backbone: Any
    _is_channels_last = True

    @property
    def name(self) -> str:
        """The head's and the backbone's types, as in ``FCOSHead on ResNet``."""
        raise NotImplementedError

    def backbone_features(self, inputs: Tensor) -> Any:
        """Return the backbone's outputs for normalised ``(batch, 3, height, width)`` RGB images."""
        if self.bgr_input:
            # Of the ways to reorder channels, a concatenation is the one that every back end converts.
            inputs = torch.cat([inputs[:, 2:], inputs[:, 1:2], inputs[:, :1]], dim=1)
        return self.backbone(inputs if self._is_channels_last else inputs.contiguous())

    def build_part(self, registry: Registry, config: Any, **arguments: Any) -> Any:
        """Build a part, or a list of parts, as its own library would. ``None`` gives ``None``."""
        if config is None:
            return None
        with undoing_import_effects():
            registry.import_from_location()
        with DefaultScope.overwrite_default_scope(registry.scope), warnings.catch_warnings():
            # They advise on the library's own defaults, and would be repeated each time that a model is built.
            warnings.filterwarnings("ignore", category=UserWarning, module=rf"{registry.scope}\.")
            try:
                if isinstance(config, Mapping):
                    return registry.build(ConfigDict({**config, **arguments}))
                return registry.build(list(config))
            except (AssertionError, AttributeError, ImportError, RuntimeError, ValueError) as error:
                name = config["type"] if isinstance(config, Mapping) else "neck"
                raise UserError(f"{registry.scope} cannot build this {name} ({one_line(error)}).") from error

    @torch.no_grad()
    def measure_stride(self, run: Callable[[Tensor], object]) -> int:
        """Return the smallest usual stride at whose multiples ``run`` works. Raises a ``UserError`` if none does.

        The weights are left channels-last, which is faster, unless a part cannot take that layout.
        """
        self.eval()
        try:
            for stride in _STRIDES:
                for memory_format in (torch.channels_last, torch.contiguous_format):
                    self._is_channels_last = memory_format is torch.channels_last
                    nn.Module.to(self, memory_format=memory_format)  # BaseModel.to does not take a format alone.
                    try:
                        run(blank_images(2, stride, 3 * stride))
                        return stride
                    except MissingOperatorError as error:
                        raise UserError(f"{self.name} cannot be used here. {error}") from error
                    except PART_ERRORS as error:
                        last_error = error
        finally:
            self.train()
        raise UserError(f"{self.name} cannot be used here: it does not run on a plain image ({one_line(last_error)}).")

    def trial_losses(self, inputs: Tensor) -> dict[str, Any]:
        """Return the losses for two square images with made-up labels of classes 0 and 1."""
        raise NotImplementedError

    @override
    def check_trainable(self) -> None:
        side = max(2 * self.stride, 128) if self.stride <= 128 else self.stride
        try:
            self.trial_losses(blank_images(2, side, side).normal_())
        except MissingOperatorError as error:
            raise UserError(f"{self.name} cannot be trained here. {error}") from error
        except PART_ERRORS as error:
            raise UserError(f"{self.name} cannot be trained on plain labels ({one_line(error)}).") from error

    @contextmanager
    def allowing_one_image(self, inputs: Tensor) -> Iterator[None]:
        """Within the block, a BatchNorm that gets one value per channel uses its running statistics.

        That happens after global pooling in a batch of one image, where PyTorch would refuse to train.
        """
        with ExitStack() as cleanup:

            def before_norm(norm: nn.Module, arguments: tuple[Tensor, ...]) -> None:
                if norm.training and arguments[0][0, 0].numel() == 1:
                    norm.eval()
                    cleanup.callback(norm.train)

            if len(inputs) == 1:
                for layer in self.modules():
                    if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                        cleanup.enter_context(layer.register_forward_pre_hook(before_norm))
            yield

    def init_weights(self) -> None:
        """Initialise the parts as their config says. Raises a ``UserError`` if a pretrained file cannot be had."""
        files = [file for module in self.modules() for file in pretrained_files(getattr(module, "init_cfg", None))]
        for file in dict.fromkeys(files):
            logger.info("Loading the pretrained weights %s.", file)
        try:
            with loading_only_tensors():
                super().init_weights()  # type: ignore[misc]
        except (OSError, EOFError, pickle.UnpicklingError, *PART_ERRORS) as error:
            if not files:
                raise
            is_unsafe = isinstance(error, pickle.UnpicklingError)
            cause = "it is damaged, or holds more than tensors and plain values" if is_unsafe else one_line(error)
            raise UserError(
                f"Cannot load the pretrained weights {files[0]} ({cause}). Name a copy of the file with "
                "model.backbone.init_cfg.checkpoint=FILE, or train from scratch with model.backbone.init_cfg=None."
            ) from error

    @override
    def output_layers(self) -> tuple[str, ...]:
        # A head's hidden convolutions are each the `conv` of a ConvModule.
        convolutions = [name for name, layer in self.named_modules() if isinstance(layer, nn.Conv2d)]
        in_heads = [name for name in convolutions if name.partition(".")[0].endswith("_head")]
        return tuple(name for name in in_heads if not name.endswith(".conv"))


def blank_images(count: int, height: int, width: int) -> Tensor:
    """Return ``(count, 3, height, width)`` zeros, channels-last as real inputs are."""
    return torch.zeros(count, height, width, 3).permute(0, 3, 1, 2)


def one_line(error: BaseException) -> str:
    """Return an error's type and the start of its text, for use within a sentence."""
    text = " ".join(str(error).split())[:200].rstrip(".")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def pretrained_files(init_cfg: Any) -> list[str]:
    """Return the files and URLs that a part's ``init_cfg`` starts it from."""
    entries = init_cfg if isinstance(init_cfg, list | tuple) else [init_cfg]
    return [
        entry["checkpoint"] for entry in entries if isinstance(entry, Mapping) and entry.get("type") == "Pretrained"
    ]
