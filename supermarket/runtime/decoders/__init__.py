"""The box decoder seam: from a detector's raw outputs to boxes and scores, in numpy."""

from supermarket.runtime.decoders.base import BoxDecoder
from supermarket.runtime.processing.selection import Candidates
from supermarket.support.plugins import PluginRegistry

__all__ = ["DECODERS", "BoxDecoder", "Candidates"]

DECODERS: PluginRegistry[BoxDecoder] = PluginRegistry(
    "box decoder",
    "supermarket.decoders",
    {
        "yolov5": "supermarket.runtime.decoders.yolov5:YOLOv5Decoder",
        "in_graph": "supermarket.runtime.decoders.in_graph:InGraphDecoder",
    },
)
