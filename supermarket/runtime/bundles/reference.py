"""A bundle's reference: a small drawn picture, and a sample of what PyTorch made of it, to check any device by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.runtime.backends.base import FLOAT32, INT8
from supermarket.runtime.bundles.bundle import DETECTIONS, Bundle

_SAMPLED_VALUES = 2048
_GOLDEN_RATIO = 0.6180339887498949
# The relative errors that are allowed. A conversion is exact but for rounding; the shorter types round more.
FULL_PRECISION_ERROR = 0.001
REDUCED_PRECISION_ERROR = 0.05
# In INT8, the smallest difference flips some roundings, and those flip more in the next layer.
INT8_ERROR = 0.2
# A model that finds nothing gives nearly equal probabilities, against whose spread any rounding would look large.
_MIN_SPREAD = 0.01


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """Return the root mean square difference of two arrays, over the standard deviation of the ``expected`` one.

    It is infinite if their shapes differ, or if a value that was ``found`` is not finite.
    """
    if found.shape != expected.shape or not np.isfinite(found).all():
        return float("inf")
    rms_difference = np.sqrt(np.mean(np.square(found - expected)))
    spread = max(float(expected.std()), _MIN_SPREAD)
    return float(rms_difference / spread)


def allowed_error(bundle: Bundle, precision: str) -> float:
    """Return the largest ``relative_error`` that a bundle's outputs may have when it computes in ``precision``."""
    if precision == INT8:
        return INT8_ERROR
    # A TensorRT bundle has a float32 file beside its float16 one.
    has_float32_weights = bundle.weights_precision == FLOAT32 or FLOAT32 in bundle.files
    if precision == FLOAT32 and has_float32_weights:
        return FULL_PRECISION_ERROR
    return REDUCED_PRECISION_ERROR


def raw_outputs(bundle: Bundle, outputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return a network's outputs by their names in the bundle, without the result of NMS inside the graph."""
    return {name: output for name, output in zip(bundle.outputs, outputs, strict=False) if name != DETECTIONS}


def usual_input_wh(img_size: int, stride: int) -> tuple[int, int]:
    """Return the width and height in pixels of the network's input for a 16:9 photo."""
    height = img_size * 9 // 16
    return math.ceil(img_size / stride) * stride, math.ceil(height / stride) * stride


def input_from(picture: np.ndarray, bundle: Bundle) -> np.ndarray:
    """Return ``(1, height, width, 3)`` RGB bytes: a small RGB picture, repeated to the input size of a usual photo."""
    width, height = bundle.input_wh or usual_input_wh(bundle.img_size, bundle.stride)
    rows = np.arange(height) % picture.shape[0]
    columns = np.arange(width) % picture.shape[1]
    return picture[np.ix_(rows, columns)][None]


def _sample(output: np.ndarray) -> np.ndarray:
    """Return a fixed number of values from all over an output, always from the same places."""
    # Steps of the golden ratio fall in no pattern with channels or rows.
    fractions = np.arange(_SAMPLED_VALUES) * _GOLDEN_RATIO % 1
    return output.ravel()[(fractions * output.size).astype(int)]


@dataclass(frozen=True)
class Reference:
    """An input of ``(1, height, width, 3)`` RGB ``pixels``, and ``samples`` of PyTorch's outputs for it, by name."""

    bundle: Bundle
    pixels: np.ndarray
    samples: dict[str, np.ndarray]

    @staticmethod
    def write(path: Path, picture: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        """Write a small RGB ``picture`` to an ``.npz`` file, with samples of the outputs for its ``input_from``."""
        arrays: dict[str, Any] = {name: _sample(output) for name, output in outputs.items()}
        np.savez_compressed(path, picture=picture, **arrays)

    @classmethod
    def of(cls, bundle: Bundle) -> "Reference":
        """Read a bundle's reference from its file."""
        with np.load(bundle.path("reference")) as stored:
            samples = dict(stored)
        return cls(bundle, input_from(samples.pop("picture"), bundle), samples)

    def fault(self, outputs: Sequence[np.ndarray], precision: str) -> str | None:
        """Return a phrase that says what is wrong with a runner's outputs for ``pixels``, or ``None`` if nothing is."""
        for name, output in raw_outputs(self.bundle, outputs).items():
            error = relative_error(_sample(output), self.samples[name])
            if error > allowed_error(self.bundle, precision):
                return f"the output {name} is off by {error:.1%}"
        return None
