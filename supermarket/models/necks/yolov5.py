"""YOLOv5's neck, whose layers a config lists."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from supermarket.errors import UserError
from supermarket.models.layers.table import LayerTable
from supermarket.registry import MODELS


@MODELS.register_module()
class YOLOv5Neck(LayerTable):
    """A neck that is a table of ``layers``, as ``LayerTable`` describes. ``outputs`` names its feature maps.

    ``inputs`` names the backbone's feature maps, finest first, for the rows to refer to. ``in_channels`` has their
    widths.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        inputs: Sequence[str],
        layers: Sequence[Mapping[str, Any]],
        outputs: Sequence[str],
        depth_multiple: float = 1,
        width_multiple: float = 1,
        activation: str = "SiLU",
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        if len(in_channels) != len(inputs):
            raise UserError(
                f"The backbone gives {len(in_channels)} feature maps but the neck takes {len(inputs)}. "
                "Set the backbone's out_indices to the stages of stride 8, 16 and 32."
            )
        channels = dict(zip(inputs, in_channels, strict=True))
        super().__init__(channels, layers, outputs, depth_multiple, width_multiple, activation, init_cfg)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the feature maps in ``outputs``, for the backbone's ``(batch, channels, height, width)`` ones."""
        return self.run(features)
