"""Calibration: how well a run's confidence matches its accuracy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncore.nodes.run import Run

MAX_BINS = 10  # the conventional bin count for expected calibration error
_MIN_BIN_SIZE = 15  # nodes; a judgement call


@dataclass(frozen=True, eq=False)
class Calibration:
    """Equal-frequency bins of nodes, by increasing confidence. All values are percentages."""

    part: str  # "test", or "train" for cross-validated training nodes
    bins: pd.DataFrame  # Confidence, Right, Nodes

    @property
    def size(self) -> int:
        return int(self.bins["Nodes"].sum())

    @property
    def confidence(self) -> float:
        return self._average_bins(self.bins["Confidence"])

    @property
    def accuracy(self) -> float:
        return self._average_bins(self.bins["Right"])

    @property
    def error(self) -> float:
        """Expected calibration error: the weighted mean of |confidence − accuracy| over the bins."""
        return self._average_bins((self.bins["Confidence"] - self.bins["Right"]).abs())

    @property
    def verdict(self) -> str:
        gap = self.confidence - self.accuracy
        sampling_error = 2 * np.sqrt(self.confidence * (100 - self.confidence) / self.size)
        if abs(gap) > max(sampling_error, 2):
            return "overconfident" if gap > 0 else "too modest"
        return "as close as so few nodes can show" if sampling_error > 5 else "about as sure as it should be"

    def _average_bins(self, values: pd.Series) -> float:
        return float(np.average(values, weights=self.bins["Nodes"]))


def compute_calibration(run: Run) -> Calibration:
    """Measure calibration on test nodes, or on training nodes if there are none or `run` has adjustments."""
    part = "test" if len(run.split.test) and not run.adjustments else "train"
    if part == "train" and run.gate_open:  # the network has seen these labels
        run = run.scorer_alone()
    nodes = getattr(run.split, part)
    confidence, is_correct = run.confidence[nodes], run.predictions[nodes] == run.graph.labels[nodes]
    bin_count = int(np.clip(len(nodes) // _MIN_BIN_SIZE, 1, MAX_BINS))
    groups = np.array_split(np.argsort(confidence, kind="stable"), bin_count)
    rows = [(100 * confidence[group].mean(), 100 * is_correct[group].mean(), len(group)) for group in groups]
    return Calibration(part, pd.DataFrame(rows, columns=["Confidence", "Right", "Nodes"]))
