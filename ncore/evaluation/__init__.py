"""Evaluation over many splits: baselines, paired tests and the accuracy table."""

from ncore.evaluation.results import Evaluation, LearningCurve, SplitResult, Summary
from ncore.evaluation.runner import evaluate, evaluate_baselines

__all__ = ["Evaluation", "LearningCurve", "SplitResult", "Summary", "evaluate", "evaluate_baselines"]
