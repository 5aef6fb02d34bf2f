"""Exporting as TorchScript."""

import torch
from mmdeploy.utils import Backend
from typing_extensions import override

from supermarket.deploy.backends.base import Converter, Files
from supermarket.models import Network
from supermarket.runtime.bundles.bundle import Bundle


class TorchScriptConverter(Converter):
    """Writes the traced network."""

    rewriters = Backend.TORCHSCRIPT
    takes_graph_decoding = False  # A trace fixes the device of the grids that decoding makes, so no GPU could run it.
    is_tried_apart = False  # PyTorch has already run in this process, and is slow to import in another.

    @override
    def convert(self, network: Network, bundle: Bundle) -> Files:
        path = bundle.folder / "model.torchscript"
        self.graph(network, bundle).save_torchscript(path, stored_as=getattr(torch, bundle.weights_precision))
        return {"model": path}
