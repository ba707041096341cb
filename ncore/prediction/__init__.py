"""Ranked, explained predictions for a graph's unlabelled nodes, with an estimate of their quality."""

from ncore.prediction.pipeline import predict
from ncore.prediction.quality import Precision, Quality
from ncore.prediction.result import Prediction
from ncore.prediction.scoring import score

__all__ = ["Precision", "Prediction", "Quality", "predict", "score"]
