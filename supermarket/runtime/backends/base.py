"""What every back end's runner provides."""

from abc import ABC, abstractmethod
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.backends.devices import cpu_features
from supermarket.runtime.bundles.bundle import Bundle

FLOAT32 = "float32"
FLOAT16 = "float16"
BFLOAT16 = "bfloat16"
INT8 = "int8"


def require(module: str, extra: str) -> ModuleType:
    """Import and return ``module``. If it is missing, raises a ``UserError`` that says to install our ``extra``."""
    try:
        library = import_module(module)
        if hasattr(library, "__path__") and getattr(library, "__file__", None) is None:
            raise ModuleNotFoundError("only a folder, such as a bundle's, has that name")
        return library
    except ModuleNotFoundError as error:
        project = f".[{extra}]" if extra else "."
        raise UserError(
            f"This needs {module}, which is not installed ({error}). In the project's folder, run: "
            f'pip install "{project}". For a store device, see docs/deployment.md.'
        ) from error


class Runner(ABC):
    """A back end, and as an instance a bundle's network loaded at one precision. One thread at a time may call it.

    ``name`` is a deploy config's ``backend``. ``converter`` is the ``supermarket.deploy.backends.Converter`` that
    writes its files. Give that as ``"module:Class"``, so that running a bundle imports no torch.

    mmdeploy's wrappers of back ends are not used. They all import torch, which a store's device does not have, and
    those of TensorRT and OpenVINO call interfaces that current releases have dropped.
    """

    name: ClassVar[str]
    converter: ClassVar[str | type]

    # Whether runners in one process can each have their own number of threads.
    runs_side_by_side = True

    def __init__(self, bundle: Bundle, precision: str, device: str, threads: int) -> None:
        self.bundle = bundle
        self.precision = precision
        self.device = device
        self.threads = threads
        self.mean = np.array(bundle.mean, np.float32)
        self.scale = 1 / np.array(bundle.std, np.float32)
        self.load()

    @classmethod
    @abstractmethod
    def library(cls) -> Any:
        """Import and return the back end's package. Raises a ``UserError`` if it is not installed."""

    @classmethod
    def version(cls) -> str:
        """Return the release of the back end that is installed."""
        return str(cls.library().__version__)

    @classmethod
    def device_for(cls, wanted: str) -> str:
        """Return ``cpu`` or ``cuda:N`` for a ``--device``. Raises a ``UserError`` if the back end cannot run there."""
        if wanted not in ("auto", "cpu"):
            raise UserError(f"This bundle's back end runs on the CPU, not on {wanted}.")
        return "cpu"

    @classmethod
    def hardware(cls, device: str) -> str:
        """Return a text that tells this kind of CPU or GPU from others. Measured choices are remembered under it."""
        return " ".join(sorted(cpu_features()))

    @classmethod
    def precisions(cls, device: str) -> tuple[str, ...]:
        """Return the precisions that the back end computes in on this device, float32 first."""
        return (FLOAT32,)

    @classmethod
    def precisions_for(cls, bundle: Bundle, device: str) -> tuple[str, ...]:
        """Return the precisions in which this bundle can run on this device.

        An INT8 bundle has only its own, in which its float layers run in float32.
        """
        return (INT8,) if bundle.weights_precision == INT8 else cls.precisions(device)

    @abstractmethod
    def load(self) -> None:
        """Load the files of ``self.bundle`` for its ``precision``, ``device`` and ``threads``. It is called once."""

    @abstractmethod
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return a float32 array for each of the bundle's ``outputs``, for ``(batch, height, width, 3)`` RGB bytes.

        The caller keeps the arrays, so a later call must not write into them.
        """

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        """Return the graph's float32 ``(batch, 3, height, width)`` input, for the RGB bytes that a call takes."""
        planes = np.empty((len(pixels), 3, *pixels.shape[1:3]), np.float32)
        np.multiply(pixels.transpose(0, 3, 1, 2), self.scale[:, None, None], out=planes)
        if self.mean.any():
            planes -= (self.mean * self.scale)[:, None, None]
        return planes
