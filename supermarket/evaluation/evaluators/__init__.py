"""Each task's way to score a predictor on labelled photos."""

from supermarket.evaluation.evaluators.base import Evaluator, ModelScores, NoLabelsError, Scorer, evaluator_of

__all__ = ["Evaluator", "ModelScores", "NoLabelsError", "Scorer", "evaluator_of"]
