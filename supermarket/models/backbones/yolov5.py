"""YOLOv5's backbone, whose layers a config lists."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from supermarket.models.layers.table import LayerTable
from supermarket.registry import MODELS


@MODELS.register_module()
class YOLOv5Backbone(LayerTable):
    """A backbone that is a table of ``layers``, as ``LayerTable`` describes. ``outputs`` names its feature maps."""

    def __init__(
        self,
        layers: Sequence[Mapping[str, Any]],
        outputs: Sequence[str],
        depth_multiple: float = 1,
        width_multiple: float = 1,
        activation: str = "SiLU",
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__({"image": 3}, layers, outputs, depth_multiple, width_multiple, activation, init_cfg)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps in ``outputs``, for normalised ``(batch, 3, height, width)`` images."""
        return self.run([image])
