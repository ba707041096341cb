"""Evaluation results: the scores of each split, in percent, without per-node data."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ncore.core.display import Displayable
from ncore.core.errors import make_unknown_error
from ncore.core.gate import Gate, check_margin
from ncore.data.catalogue import CATALOGUE
from ncore.nodes.run import Run
from ncore.nodes.scored_split import STAGES


class Summary(NamedTuple):
    """The mean and the population standard deviation."""

    mean: float
    std: float

    @classmethod
    def from_scores(cls, scores: Iterable[float]) -> Summary:
        """Summarise the scores that are not NaN. If there are none, both fields are NaN."""
        defined = [score for score in scores if not math.isnan(score)]
        if len(defined) == 1:
            return SingleScore(float(defined[0]), 0.0)
        return cls(float(np.mean(defined)), float(np.std(defined))) if defined else cls(math.nan, math.nan)

    def __str__(self) -> str:
        return "–" if math.isnan(self.mean) else f"{self.mean:.2f} ± {self.std:.2f}"


class SingleScore(Summary):
    """The summary of one score, which is formatted without a deviation."""

    def __str__(self) -> str:
        return f"{self.mean:.2f}"


@dataclass(frozen=True)
class LearningCurve:
    """A refiner's architecture and losses by epoch, without its weights."""

    design: str
    prior_weight: float
    training_loss: tuple[float, ...]
    holdout_loss: tuple[float, ...]
    best_epoch: int


@dataclass(frozen=True)
class SplitResult:
    """One split's scores. `gate`, `curve` and the refiner's scores are None where no refiner was trained."""

    split: int
    scorer_train: float  # cross-validated
    scorer_val: float
    scorer_test: float
    refiner_val: float | None
    refiner_test: float | None
    gate: Gate | None
    curve: LearningCurve | None
    weights: dict[str, float]
    train_size: int
    test_size: int
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_run(cls, run: Run, split: int) -> SplitResult:
        curve = None
        if refiner := run.model.refiner:
            losses = tuple(refiner.training_loss.tolist()), tuple(refiner.holdout_loss.tolist())
            curve = LearningCurve(
                refiner.design, float(refiner.prior_weight), *losses, int(refiner.best_epoch)
            )
        return cls(
            split,
            scorer_train=run.score("train", "scorer"),
            scorer_val=run.score("val", "scorer"),
            scorer_test=run.score("test", "scorer"),
            refiner_val=run.gate.refiner if run.gate else None,
            refiner_test=run.score("test", "refiner") if run.refinement else None,
            gate=run.gate,
            curve=curve,
            weights=dict(run.fitted.weights),
            train_size=len(run.split.train),
            test_size=len(run.split.test),
            warnings=run.warnings,
        )

    @property
    def gate_open(self) -> bool:
        return self.gate is not None and self.gate.open

    @property
    def final_test(self) -> float:
        return self.refiner_test if self.gate_open and self.refiner_test is not None else self.scorer_test

    def to_dict(self) -> dict[str, Any]:
        validation = self.gate and {"gain": self.gate.gain, "p_value": self.gate.p_value} | asdict(self.gate)
        return {
            "split": self.split,
            "gate": "open" if self.gate_open else "closed",
            "scorer": {"train": self.scorer_train, "val": self.scorer_val, "test": self.scorer_test},
            "refiner": self.gate and {"val": self.refiner_val, "test": self.refiner_test},
            "final": {"test": self.final_test},
            "validation": validation,
            "warnings": list(self.warnings),
        }


@dataclass(frozen=True, repr=False)
class Evaluation(Displayable):
    """The result of `ncore.evaluate`: one scorer's scores on the splits of a graph.

    Attributes
    ----------
    graph, scorer, metric : str
        The names of the graph, the scorer and the metric.
    margin : float
        The gate's margin, in percentage points.
    splits : tuple of SplitResult
        The scores and the gate of each split.
    """

    graph: str
    scorer: str
    metric: str
    margin: float
    splits: tuple[SplitResult, ...]
    is_catalogued: bool = False  # published scores apply only to the catalogue's graph of this name

    @property
    def title(self) -> str:
        return CATALOGUE[self.graph].title if self.is_catalogued else self.graph

    @property
    def has_refiner(self) -> bool:
        return any(result.gate for result in self.splits)

    def scores(self, model: str = "final") -> list[float]:
        """Return each split's test score for "scorer", "refiner" or "final", with NaN where there is none."""
        if model not in STAGES:
            raise make_unknown_error("model", model, STAGES)
        scores = [getattr(result, f"{model}_test") for result in self.splits]
        return [math.nan if score is None else score for score in scores]

    def summary(self, model: str = "final") -> Summary:
        """Return the mean and population standard deviation of the test scores.

        Parameters
        ----------
        model : {"final", "scorer", "refiner"}
            The stage to summarise. "final" follows the gate on each split.

        Returns
        -------
        Summary
            `mean` and `std`, in percent.

        Raises
        ------
        InputError
            If `model` is unknown.

        Examples
        --------
        >>> import ncore
        >>> evaluation = ncore.evaluate(ncore.load("karate"), splits=[0], refine=False)
        >>> evaluation.summary("final").std
        0.0
        """
        return Summary.from_scores(self.scores(model))

    def with_margin(self, margin: float) -> Evaluation:
        """Return this evaluation with every gate decided again at `margin`."""
        margin = check_margin(margin)
        results = [
            replace(result, gate=result.gate and replace(result.gate, margin=margin))
            for result in self.splits
        ]
        return replace(self, margin=margin, splits=tuple(results))

    def to_dict(self) -> dict[str, Any]:
        return {
            "graph": self.graph,
            "settings": {"scorer": self.scorer, "metric": self.metric, "margin": self.margin},
            "scorer": self.summary("scorer")._asdict(),
            "refiner": self.summary("refiner")._asdict() if self.has_refiner else None,
            "final": self.summary("final")._asdict(),
            "splits": [result.to_dict() for result in self.splits],
        }

    def __repr__(self) -> str:
        splits = f"{len(self.splits)} split{'s' * (len(self.splits) > 1)}"
        return f"<Evaluation of {self.scorer} on {self.graph}: {self.metric} {self.summary()} over {splits}>"
