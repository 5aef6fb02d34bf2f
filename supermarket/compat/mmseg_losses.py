"""mmseg's cross-entropy with a ``class_weight`` looks up a weight for ignored pixels too, and fails."""

from typing import Any

from torch import Tensor, nn

from supermarket.compat.upstream import CrossEntropyLoss, cross_entropy


def mend_weighted_cross_entropy(model: nn.Module) -> None:
    """Let each of the model's softmax cross-entropies with class weights take masks that have ignored pixels."""
    for loss in model.modules():
        if isinstance(loss, CrossEntropyLoss) and loss.class_weight is not None and loss.cls_criterion is cross_entropy:
            loss.cls_criterion = _weighted_cross_entropy


def _weighted_cross_entropy(logits: Tensor, labels: Tensor, pixel_weights: Tensor | None, **settings: Any) -> Tensor:
    if settings["avg_factor"] is None and settings["reduction"] == "mean":
        counted_labels = labels[labels != settings["ignore_index"]]
        settings["avg_factor"] = settings["class_weight"][counted_labels].sum()
    return cross_entropy(logits, labels, pixel_weights, **settings)
