"""A model's scores, their terms, and its metrics on one split of a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from ncore.core.attributions import Attributions, Breakdown, ClassPairs
from ncore.core.errors import InputError, make_unknown_error
from ncore.core.gate import Gate
from ncore.core.graph import Graph
from ncore.core.metrics import evaluate_metric, parse_metric, select_positive_class, softmax
from ncore.core.splits import SPLIT_PARTS, Split
from ncore.nodes.model import FitSettings, ModelState
from ncore.nodes.refiner.breakdown import NEURAL_TERM
from ncore.nodes.refiner.external import ExternalRefinement
from ncore.nodes.refiner.refinement import Refinement
from ncore.nodes.scorers.base import FittedScorer
from ncore.numerics.kernels.operators import Detail

Stage = Literal["scorer", "refiner", "final"]
STAGES: tuple[Stage, ...] = get_args(Stage)
_UNATTRIBUTED_LABEL = "a pattern across several of its values and links"


@dataclass(frozen=True, eq=False, repr=False)
class ScoredSplit:
    """The base of `Run`: its scores, the terms that sum to them, and its metrics."""

    model: ModelState
    graph: Graph
    split: Split  # only its training labels are visible to the model
    fitted: FittedScorer  # `model.scorer` applied to this graph
    # `model.refiner` applied to this graph
    refinement: Refinement | ExternalRefinement | None = None
    graph_warnings: tuple[str, ...] = ()  # from reading the graph, and aligning it with the training graph

    @property
    def settings(self) -> FitSettings:
        return self.model.settings

    @property
    def gate(self) -> Gate | None:
        return self.model.gate

    @property
    def adjustments(self) -> Mapping[str, float]:
        return self.model.adjustments

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to distrust this run, from the fit, the refiner and the graph."""
        refiner = self.model.refiner.warnings if self.model.refiner else ()
        return tuple(dict.fromkeys((*self.model.warnings, *refiner, *self.graph_warnings)))

    @property
    def gate_open(self) -> bool:
        return self.refinement is not None and self.gate is not None and self.gate.open

    @cached_property
    def scores(self) -> np.ndarray:
        """The final scores [nodes, classes]: the refined logits if the gate is open, else the scorer's."""
        return self._compute_logits("final") if self.gate_open else self.fitted.scores

    @cached_property
    def predictions(self) -> np.ndarray:
        """The class index of every node. The scorer predicts a training node with its label masked."""
        return self.get_predictions("final")

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.get_probabilities("final")

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probabilities[np.arange(self.graph.num_nodes), self.predictions]

    @cached_property
    def positive_class(self) -> int | None:
        """The class that ranking metrics treat as positive, if the training labels have two classes."""
        counts = self.model.class_counts
        return select_positive_class(np.arange(len(counts)).repeat(counts))

    def get_predictions(self, stage: Stage) -> np.ndarray:
        return self._compute_logits(stage).argmax(1) if self._uses_refiner(stage) else self.fitted.predictions

    def get_probabilities(self, stage: Stage) -> np.ndarray:
        return softmax(self._compute_logits(stage))

    def score(self, part: str = "test", model: Stage = "final", metric: str | None = None) -> float:
        """Compute a metric on one part of the split.

        Parameters
        ----------
        part : {"test", "val", "train"}
            The "train" score is cross-validated. For "final" it is the scorer's, and for "refiner" it covers
            only the folds that no network was trained on.
        model : {"final", "scorer", "refiner"}
            The stage to score. "final" follows the gate.
        metric : str, optional
            The default is the metric of the fit.

        Returns
        -------
        float
            The score in percent, or NaN if it is undefined.

        Raises
        ------
        InputError
            If an argument is unknown, or `model` is "refiner" and the run has none.

        Examples
        --------
        >>> import ncore
        >>> run = ncore.fit(ncore.load("karate"), refine=False)
        >>> run.score("test") == run.score("test", "scorer")
        True
        """
        if part not in SPLIT_PARTS:
            raise make_unknown_error("part", part, SPLIT_PARTS)
        nodes, train_labels, refiner = getattr(self.split, part), self.fitted.train_labels, self.model.refiner
        if self._uses_refiner(model) and part == "train":
            if model == "final":
                return self.score(part, "scorer", metric)
            if refiner is None:
                return float("nan")
            nodes = train_labels.nodes[np.isin(train_labels.folds, refiner.holdout_folds)]
        return self.compute_metric(nodes, *self.predict_nodes(nodes, model), metric)

    def predict_nodes(self, nodes: np.ndarray, stage: Stage = "final") -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and class indices of `nodes`, running the refiner on those nodes only."""
        logits = self._compute_logits(stage, nodes)
        predictions = logits.argmax(1) if self._uses_refiner(stage) else self.fitted.predictions[nodes]
        return softmax(logits), predictions

    def score_majority_baseline(self, part: str = "test", metric: str | None = None) -> float:
        """Return the score of always predicting the most frequent training class."""
        nodes, counts = getattr(self.split, part), self.model.class_counts
        probabilities = np.broadcast_to(counts / counts.sum(), (len(nodes), len(counts)))
        return self.compute_metric(nodes, probabilities, metric=metric)

    def compute_metric(
        self,
        nodes: np.ndarray,
        probabilities: np.ndarray,
        predictions: np.ndarray | None = None,
        metric: str | None = None,
    ) -> float:
        """Return `metric`, or the run's, for any `probabilities` [nodes, classes] on labelled `nodes`."""
        key = parse_metric(metric or self.settings.metric)
        return evaluate_metric(key, self.graph.labels[nodes], probabilities, predictions, self.positive_class)

    def compute_breakdowns(
        self,
        nodes: np.ndarray,
        detail: Detail = "all",
        class_pairs: ClassPairs | None = None,
        attribute_correction: bool = True,
    ) -> list[Breakdown]:
        """Return the attributions of each term of the final scores of `nodes`.

        With `class_pairs` (predicted classes and rivals), only the difference within each pair is exact.
        Without `attribute_correction`, the neural correction is a single item, which is faster.
        """
        breakdowns = self.fitted.compute_breakdowns(nodes, detail, class_pairs)
        if self.gate_open and self.refinement:
            if attribute_correction:
                neural = self.refinement.compute_breakdown(nodes, class_pairs)
            else:
                correction = self.refinement.compute_correction(nodes)
                neural = Breakdown(
                    NEURAL_TERM, [Attributions.from_offset(_UNATTRIBUTED_LABEL, correction, "others")]
                )
            breakdowns = [*(item.scale(self._scorer_factor) for item in breakdowns), neural]
        return [item.merge_kind_items(nodes) for item in breakdowns] if self.graph.kinds else breakdowns

    def compute_term_scores(self, nodes: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the term names, and their values [nodes, terms, classes], which sum to `scores[nodes]`."""
        names, values = self.fitted.term_names, self.fitted.compute_term_scores(nodes)
        if not (self.gate_open and self.refinement):
            return names, values
        values = values * self._scorer_factor
        return (*names, NEURAL_TERM.name), np.concatenate(
            [values, self.refinement.compute_correction(nodes)[:, None]], 1
        )

    def describe_term(self, term: str) -> str:
        """Return a one-sentence description of the term named `term`."""
        return next(
            item.meaning for item in (*self.fitted.term_descriptions, NEURAL_TERM) if item.name == term
        )

    @property
    def _scorer_factor(self) -> float:
        """The factor on the scorer's terms when the gate is open."""
        assert self.refinement
        return self.refinement.prior_weight / self.fitted.temperature

    def _uses_refiner(self, stage: Stage) -> bool:
        if stage not in STAGES:
            raise make_unknown_error("model", stage, STAGES)
        if stage == "refiner" and self.refinement is None:
            raise InputError("This run has no refiner. Fit it with refine=True and a validation set.")
        return stage == "refiner" or (stage == "final" and self.gate_open)

    def _compute_logits(self, stage: Stage, nodes: np.ndarray | None = None) -> np.ndarray:
        prior = (self.fitted.scores if nodes is None else self.fitted.scores[nodes]) / self.fitted.temperature
        if not (self._uses_refiner(stage) and self.refinement):
            return prior
        correction = (
            self.refinement.correction if nodes is None else self.refinement.compute_correction(nodes)
        )
        return self.refinement.prior_weight * prior + correction
