"""From a checkpoint to a verified bundle, through mmdeploy's rewriter."""

from supermarket.deploy.exporting import deploy

__all__ = ["deploy"]
