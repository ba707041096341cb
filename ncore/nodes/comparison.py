"""Two models on one split: the gate's verdict on the challenger, and the nodes on which they disagree."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.display import Displayable
from ncore.core.errors import InputError
from ncore.core.gate import Gate, evaluate_gate
from ncore.nodes.gain_interval import bootstrap_gain_interval, compute_gain_interval
from ncore.nodes.scored_split import ScoredSplit, Stage
from ncore.runtime.progress import Progress, ignore_progress

HOLDOUT_PARTS = {"val": "validation", "test": "test"}


@dataclass(frozen=True, eq=False, repr=False)
class ModelOutput:
    """One model's output for every node. A node without a prediction has NaN probabilities and class -1."""

    name: str
    probabilities: np.ndarray
    predictions: np.ndarray

    @classmethod
    def from_probabilities(cls, name: str, probabilities: np.ndarray) -> ModelOutput:
        return cls(name, probabilities, np.where(np.isnan(probabilities).any(1), -1, probabilities.argmax(1)))

    @classmethod
    def from_run(cls, name: str, run: ScoredSplit, stage: Stage = "final") -> ModelOutput:
        return cls(name, run.get_probabilities(stage), run.get_predictions(stage))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """The result of `Run.compare`: a challenger tested against a reference model on one split.

    Attributes
    ----------
    run : Run
        The source of the graph, the split, the metric and the margin.
    reference, challenger : ModelOutput
        The name, probabilities and predictions of each model.
    warnings : tuple of str
        Reasons to distrust the challenger's scores, such as signs of label leakage.
    """

    run: ScoredSplit
    reference: ModelOutput
    challenger: ModelOutput
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.run.adjustments:
            raise InputError("A scorer adjusted by hand is never tested, so it cannot be compared.")
        if not len(self.run.split.val) + len(self.run.split.test):
            raise InputError("This split has no validation or test labels to compare the models on.")

    @cached_property
    def gate(self) -> Gate:
        """The validation gate, whose `scorer` is the reference and whose `refiner` is the challenger."""
        run, val = self.run, self.run.split.val
        probabilities = self.reference.probabilities[val], self.challenger.probabilities[val]
        settings = run.settings.metric, run.settings.margin
        return evaluate_gate(
            run.graph.labels[val],
            *probabilities,
            *settings,
            self.reference.predictions[val],
            run.positive_class,
        )

    @property
    def verdict(self) -> str:
        """The gate's decision, as a sentence."""
        return self.gate.verdict(self.challenger.name, self.reference.name, binding=False)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The validation and test scores in percent, with the reference in the first row."""
        return pd.DataFrame(
            {"Model": output.name}
            | {
                title.capitalize(): self._score_output(output, getattr(self.run.split, part))
                for part, title in HOLDOUT_PARTS.items()
            }
            for output in (self.reference, self.challenger)
        )

    def interval(self, progress: Progress = ignore_progress) -> tuple[float, float]:
        """Return the 95% interval of the challenger's gain on validation nodes.

        Parameters
        ----------
        progress : callable, optional
            Called during the bootstrap, which every metric but accuracy needs.

        Returns
        -------
        tuple of float
            The lower and upper bounds in percentage points, or NaN if the gain is undefined.

        Examples
        --------
        >>> import ncore
        >>> run = ncore.fit(ncore.load("karate"), refine=False)
        >>> low, high = run.compare(run.probabilities).interval()
        >>> low < 0 < high
        True
        """
        if np.isnan(self.gate.gain):
            return np.nan, np.nan
        if self.gate.metric == "accuracy":
            return compute_gain_interval(self.gate)
        outputs = [(output.probabilities, output.predictions) for output in (self.reference, self.challenger)]
        return bootstrap_gain_interval(self.run, progress, outputs)

    @cached_property
    def disagreement_indices(self) -> np.ndarray:
        """The non-training nodes with different predictions, by decreasing sum of the two confidences."""
        differs = (self.reference.predictions != self.challenger.predictions) & self.run.graph.targets
        differs &= (self.reference.predictions >= 0) & (self.challenger.predictions >= 0)
        differs[self.run.split.train] = False
        nodes = np.flatnonzero(differs)
        confidence = self.reference.probabilities[nodes].max(1) + self.challenger.probabilities[nodes].max(1)
        return nodes[np.argsort(-confidence, kind="stable")]

    def disagreements(self) -> pd.DataFrame:
        """List the non-training nodes on which the two models disagree, most confident first.

        Returns
        -------
        pandas.DataFrame
            Each node's id, both predicted classes, its true class and its set.

        Examples
        --------
        >>> import ncore
        >>> run = ncore.fit(ncore.load("karate"), refine=False)
        >>> len(run.compare(run.probabilities).disagreements())
        0
        """
        graph, nodes = self.run.graph, self.disagreement_indices
        classes = np.array([*graph.classes, ""], object)  # label -1 reads the last entry
        table = {"Node": graph.ids[nodes]} | ({} if graph.titles is None else {"Name": graph.titles[nodes]})
        table |= {
            f"{output.name} says": classes[output.predictions[nodes]]
            for output in (self.reference, self.challenger)
        }
        part_masks = [np.isin(nodes, getattr(self.run.split, part)) for part in HOLDOUT_PARTS]
        table |= {
            "True class": classes[graph.labels[nodes]],
            "Set": np.select(part_masks, [*HOLDOUT_PARTS.values()], ""),
        }
        return pd.DataFrame(table)

    def to_dict(self) -> dict[str, Any]:
        reference_scores, challenger_scores = (
            dict(zip(HOLDOUT_PARTS, row, strict=True)) for row in self.scores.iloc[:, 1:].to_numpy().tolist()
        )
        gate, (low, high) = self.gate, self.interval()
        return {
            "graph": self.run.graph.about.name,
            "split": self.run.settings.split,
            "name": self.challenger.name,
            "metric": gate.metric,
            "ncore": reference_scores,
            "theirs": challenger_scores,
            "gate": "open" if gate.open else "closed",
            "validation": {"gain": gate.gain, "low": low, "high": high, "p_value": gate.p_value}
            | {"margin": gate.margin, "fixed": gate.fixed, "broken": gate.broken, "size": gate.size},
            "disagreements": len(self.disagreement_indices),
            "warnings": [*self.run.warnings, *self.warnings],
        }

    def _score_output(self, output: ModelOutput, nodes: np.ndarray) -> float:
        return self.run.compute_metric(nodes, output.probabilities[nodes], output.predictions[nodes])

    def __repr__(self) -> str:
        gate = f"gate {'open' if self.gate.open else 'closed'}, {self.gate.gain:+.2f} points on validation"
        names = f"{self.challenger.name} with {self.reference.name}"
        return f"<Comparison of {names} on {self.run.graph.about.name}: {gate}>"
