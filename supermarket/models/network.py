"""What training, checkpoints and export ask of a model, whatever its task."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from supermarket.models.preprocessor import ImagePreprocessor
from supermarket.models.utils.int8 import Int8Simulation


class Network(nn.Module):
    """A whole model. Put it before mmengine's ``BaseModel``, or a subclass of that, among a class's bases.

    ``stride`` divides the sides of every input that the network takes, in pixels.
    """

    # Whether `compress`, INT8 and the adding of products can work on it.
    is_compressible: ClassVar[bool] = True
    # The package with mmdeploy's rewriters for its layers, if it has any.
    rewriters: ClassVar[str | None] = None

    stride: int
    data_preprocessor: ImagePreprocessor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.int8: Int8Simulation | None = None

    def raw_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the head's outputs for normalised ``(batch, 3, height, width)`` RGB images."""
        raise NotImplementedError

    def exported_outputs(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs that a bundle has, by default the raw ones. It is called under mmdeploy's rewriters."""
        return self.raw_outputs(inputs)

    def check_trainable(self) -> None:
        """Raise a ``UserError`` if the losses cannot work on this package's labels. It may spoil the weights."""

    def output_layers(self) -> tuple[str, ...]:
        """Return the names of the layers that give the outputs. Muon leaves those to AdamW."""
        return ()

    def class_layers(self) -> dict[str, int]:
        """Return the layers that have an output channel for each class, so that other weights fit by class name.

        Each name maps to the number of other channels that stand before the classes. That pattern may repeat.
        """
        return {}

    def fitted_settings(self) -> dict[str, dict[str, Any]]:
        """Return the arguments that training has fitted to the data, by part. A checkpoint's description has them."""
        return {}

    def load_fitted_settings(self, description: Mapping[str, Any]) -> None:
        """Take the ``fitted_settings`` back from a checkpoint's description, to resume its run."""
