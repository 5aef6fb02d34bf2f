"""The layers of an ncnn ``.param`` file."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from supermarket.deploy.int8.weights import Int8Weights

# Keys of a Convolution's parameters. A pair is for width and height, and the padding is left, right, top, bottom.
OUTPUTS = "0"
HAS_BIAS = "5"
WEIGHT_COUNT = "6"
INT8 = "8"
ACTIVATION = "9"
FEATURES_OFF = "31"
KERNEL = ("1", "11")
DILATION = ("2", "12")
STRIDE = ("3", "13")
PADDING = ("4", "15", "14", "16")


@dataclass
class Layer:
    """One line of a ``.param`` file, and for a convolution its weights.

    ``inputs`` and ``outputs`` name blobs, which are ncnn's tensors. ``settings`` has the parameters by their keys.
    """

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, str]
    int8: Int8Weights | None = None
    bias: np.ndarray = field(default_factory=lambda: np.empty(0, "<f4"))
    # Where a convolution's weights and bias lie in the float ``.bin`` file, in bytes.
    start: int = 0
    end: int = 0

    @classmethod
    def parse(cls, line: str) -> "Layer":
        """Return the layer of a line such as ``Convolution conv 1 1 in out 0=8 1=3``."""
        kind, name, input_count, output_count, *words = line.split()
        inputs_end = int(input_count)
        outputs_end = inputs_end + int(output_count)
        settings = dict(word.split("=", 1) for word in words[outputs_end:])
        return cls(kind, name, words[:inputs_end], words[inputs_end:outputs_end], settings)

    def line(self) -> str:
        """Return the layer as a line of a ``.param`` file."""
        counts = f"{len(self.inputs)} {len(self.outputs)}"
        settings = [f"{key}={value}" for key, value in self.settings.items()]
        return " ".join([self.kind, self.name, counts, *self.inputs, *self.outputs, *settings])


def readers_of(layers: list[Layer]) -> dict[str, list[Layer]]:
    """Return the layers that take each blob, by the blob's name. A blob that none takes gives an empty list."""
    readers = defaultdict(list)
    for layer in layers:
        for blob in layer.inputs:
            readers[blob].append(layer)
    return readers
