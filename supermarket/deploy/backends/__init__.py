"""The half of the back-end seam that needs torch: writing a network in a back end's format."""

from supermarket.deploy.backends.base import Converter, Files, converter_of

__all__ = ["Converter", "Files", "converter_of"]
