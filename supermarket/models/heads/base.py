"""What a detector asks of its head."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from supermarket.compat.upstream import BaseModule
from supermarket.errors import UserError
from supermarket.runtime.decoders import BoxDecoder, Candidates


class BoxHead(BaseModule):
    """The half of a box decoder that needs torch: layers whose outputs that decoder turns into boxes.

    A subclass is built with ``in_channels`` and ``strides``, which have an entry for each feature map, and with
    ``num_classes``. Its ``forward`` takes those maps and gives a tuple of tensors, each with a batch axis.
    """

    num_classes: int

    @abstractmethod
    def box_decoder(self) -> BoxDecoder:
        """Return the decoder of this head's outputs."""

    @abstractmethod
    def loss(self, outputs: Sequence[Tensor], targets: Tensor) -> dict[str, Tensor]:
        """Return the losses by name. ``targets`` has a row per box: image index, class id, ``x0, y0, x1, y1``."""

    def candidates(self, outputs: Sequence[Tensor], min_score: float) -> list[Candidates]:
        """Return each image's decoded boxes. Those that score below ``min_score`` may be left out."""
        decoder = self.box_decoder()
        arrays = [output.detach().float().cpu().numpy() for output in outputs]
        return [decoder.decode([array[image] for array in arrays], min_score) for image in range(len(arrays[0]))]

    def decode_in_graph(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return ``(batch, n, 4)`` boxes and ``(batch, n, classes)`` scores in torch, for NMS inside a graph."""
        raise UserError(f"{type(self).__name__} cannot decode its boxes inside a graph. Set nms.in_graph=False.")

    def class_layers(self) -> dict[str, int]:
        """Return the layers with a channel for each class, as ``Network.class_layers`` does, named inside the head."""
        return {}

    def fitted_settings(self) -> dict[str, Any]:
        """Return the head's arguments that training has fitted to the data."""
        return {}

    def load_fitted_settings(self, description: Mapping[str, Any]) -> None:
        """Take the ``fitted_settings`` back from the head's description in a checkpoint."""
