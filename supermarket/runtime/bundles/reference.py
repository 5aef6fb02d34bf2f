"""A bundle's reference: a small drawn picture, and a sample of what PyTorch made of it, to check any device by."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.runtime.bundles.bundle import DETECTIONS, Bundle

_SAMPLED_VALUES = 2048
# Of an output's spread. A conversion is exact but for rounding; the shorter types round more.
FULL_PRECISION_ERROR, REDUCED_PRECISION_ERROR = 0.001, 0.05
# In INT8, the least difference flips some roundings, and those flip more in the next layer.
INT8_ERROR = 0.2
# A model that finds nothing gives nearly equal probabilities, against whose spread any rounding would look large.
_MIN_SPREAD = 0.01


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square difference, over the standard deviation of what is expected."""
    if found.shape != expected.shape or not np.isfinite(found).all():
        return float("inf")
    return float(np.sqrt(np.mean(np.square(found - expected))) / max(float(expected.std()), _MIN_SPREAD))


def allowed_error(bundle: Bundle, precision: str) -> float:
    if precision == "int8":
        return INT8_ERROR
    is_full = precision == "float32" and (bundle.weights_precision == "float32" or precision in bundle.files)
    return FULL_PRECISION_ERROR if is_full else REDUCED_PRECISION_ERROR


def raw_outputs(bundle: Bundle, outputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return {name: output for name, output in zip(bundle.outputs, outputs, strict=False) if name != DETECTIONS}


def usual_input_wh(img_size: int, stride: int) -> tuple[int, int]:
    """That of a 16:9 photo."""
    width, height = img_size, img_size * 9 // 16
    return width + -width % stride, height + -height % stride


def input_from(picture: np.ndarray, bundle: Bundle) -> np.ndarray:
    """A batch of the RGB picture, repeated to the size of a usual photo."""
    width, height = bundle.input_wh or usual_input_wh(bundle.img_size, bundle.stride)
    return picture[np.ix_(np.arange(height) % len(picture), np.arange(width) % picture.shape[1])][None]


def _sample(output: np.ndarray) -> np.ndarray:
    # Steps of the golden ratio fall in no pattern with channels or rows.
    return output.ravel()[(np.arange(_SAMPLED_VALUES) * 0.6180339887498949 % 1 * output.size).astype(int)]


@dataclass(frozen=True)
class Reference:
    bundle: Bundle
    pixels: np.ndarray
    samples: dict[str, np.ndarray]

    @staticmethod
    def write(path: Path, picture: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        arrays: dict[str, Any] = {name: _sample(output) for name, output in outputs.items()}
        np.savez_compressed(path, picture=picture, **arrays)

    @classmethod
    def of(cls, bundle: Bundle) -> "Reference":
        with np.load(bundle.path("reference")) as stored:
            samples = dict(stored)
        return cls(bundle, input_from(samples.pop("picture"), bundle), samples)

    def fault(self, outputs: Sequence[np.ndarray], precision: str) -> str | None:
        """What is wrong with a runner's outputs for ``pixels``, if anything."""
        for name, output in raw_outputs(self.bundle, outputs).items():
            error = relative_error(_sample(output), self.samples[name])
            if error > allowed_error(self.bundle, precision):
                return f"the output {name} is off by {error:.1%}"
        return None
