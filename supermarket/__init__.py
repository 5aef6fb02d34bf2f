"""From labelled shelf photos to small, fast models."""

from supermarket.loading import load
from supermarket.version import __version__

__all__ = ["__version__", "load"]
