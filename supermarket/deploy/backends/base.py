"""What every back end's converter provides."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar

import torch
from mmdeploy.utils import Backend

from supermarket.deploy.graph import Graph
from supermarket.errors import UserError
from supermarket.models import Network
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.backends.base import FLOAT32
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.support.plugins import imported

Files = dict[str, Path]
"""A bundle's files by their role, such as ``model`` or ``weights``. The back end's runner asks for them by role."""


class Converter(ABC):
    """Writes a network into ``bundle.folder``, which is a scratch folder, in one back end's format.

    A converter traces under mmdeploy's rewriters, but does not call mmdeploy's exporters. Its ONNX exporter cannot tell
    a current PyTorch to trace, its wheel lacks ``onnx2ncnn``, and it converts for OpenVINO with the retired ``mo``.
    """

    # Which of mmdeploy's rewriters apply.
    rewriters: ClassVar[Backend] = Backend.DEFAULT
    has_int8: ClassVar[bool] = False
    takes_graph_nms: ClassVar[bool] = False
    # Whether it can convert the operators with which a network decodes its own boxes.
    takes_graph_decoding: ClassVar[bool] = True
    # The back end that checks the files where this one has no device to run on.
    stand_in: ClassVar[str | None] = None
    # Whether parity runs the files in a process of their own, where a crash harms nothing.
    is_tried_apart: ClassVar[bool] = True

    @abstractmethod
    def convert(self, network: Network, bundle: Bundle) -> Files:
        """Write the network with weights of ``bundle.weights_precision``, which is float32 or float16."""

    def convert_int8(
        self, network: Network, simulation: Int8Simulation, bundle: Bundle
    ) -> tuple[Files, Collection[str]]:
        """Write a quantized network. Also returns the names that its INT8 weights have in a traced ``Graph``."""
        raise NotImplementedError

    def graph(self, network: Network, bundle: Bundle, precision: str = FLOAT32) -> Graph:
        """Return a copy of the network in ``precision``, ready to be traced."""
        return Graph(network, bundle, self.rewriters, getattr(torch, precision))

    def save_onnx(self, network: Network, bundle: Bundle, precision: str = FLOAT32) -> Path:
        """Write the network as ONNX, which many back ends convert from, and return the file."""
        path = bundle.folder / f"{precision}.onnx"
        self.graph(network, bundle, precision).save_onnx(path)
        return path


def converter_of(backend: str) -> Converter:
    """Return the converter of the back end of this name."""
    return imported(BACKENDS.get(backend).converter)()


def run_tool(name: str, command: list[str], folder: Path, files: Files) -> Files:
    """Run a converting program in ``folder``, and return ``files``. Raises a ``UserError`` unless it has written them.

    Such programs crash, chatter and exit with 0 after failing, so each gets a process, and its files are looked for.
    """
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode or not all(path.is_file() for path in files.values()):
        last_lines = " ".join((done.stdout + done.stderr).splitlines()[-3:])
        raise UserError(f"{name} could not convert the model (exit code {done.returncode}): {last_lines}")
    return files
