"""The default link model: the additive scorer, and a subgraph network added to it if the gate opens."""

from dataclasses import dataclass

import numpy as np

from ncore.core.errors import InputError
from ncore.core.explanation import Explanation, Term
from ncore.core.gate import DEFAULT_MARGIN, Gate, check_margin, evaluate_gate
from ncore.core.graph import Graph
from ncore.links.design import NetworkDesign
from ncore.links.metrics import CLASSES, to_class_scores
from ncore.links.scorer import LinkScorer, fit_scorer
from ncore.links.split import EdgeSplit, Links, ObservedGraph, observe_all_edges
from ncore.links.statistics import compute_statistics
from ncore.runtime.progress import Progress, ignore_progress, scale_progress
lazy from ncore.links.network import SubgraphNetwork
lazy from ncore.links.training import STOPPING_POSITIVES, train_network

# `dataclass` evaluates field annotations. An alias defers that, so torch loads only when a network is used.
type OptionalNetwork = SubgraphNetwork | None

CORRECTION = "Neural correction"
GATE_POSITIVES = 5_000  # Validation edges used by the gate at most; a judgement call that bounds its time.
_STOPPING_FRACTION = 0.2  # of the training links, held out for early stopping; a judgement call


@dataclass(frozen=True, eq=False)
class LinkModel:
    """A fitted link predictor, as returned by `fit_model`.

    The scorer applies to any graph. The network is used only on the graph where the gate validated it.
    """

    scorer: LinkScorer
    validated_digest: str  # the edge digest of the graph on which the gate was evaluated
    gate: Gate | None = None  # None if no network was trained
    network: OptionalNetwork = None  # None unless the gate opened

    def uses_network(self, observed: ObservedGraph) -> bool:
        return self.network is not None and observed.source_digest == self.validated_digest

    def predict_logits(
        self, observed: ObservedGraph, pairs: np.ndarray, progress: Progress = ignore_progress
    ) -> np.ndarray:
        """Return the log-odds of a link for `pairs`, which must be unlinked in `observed`."""
        scorer_fraction = 0.5 if self.uses_network(observed) else 1
        scorer_logits = self.scorer.combine_statistics(
            compute_statistics(observed, pairs, scale_progress(progress, 0, scorer_fraction))
        )
        return scorer_logits + self.predict_correction(
            observed, pairs, scale_progress(progress, scorer_fraction, 1)
        )

    def predict_correction(
        self, observed: ObservedGraph, pairs: np.ndarray, progress: Progress = ignore_progress
    ) -> np.ndarray:
        """Return the network's addition to the scorer's logits, or zeros if it is not used on `observed`."""
        if self.network and self.uses_network(observed):
            return self.network.predict_logits(observed, pairs, progress)
        return np.zeros(len(pairs))

    def explain(self, graph: Graph, first: int | str, second: int | str) -> Explanation:
        """Decompose the link score of two unlinked nodes into additive terms.

        Parameters
        ----------
        graph : Graph
            Any graph, not necessarily the one that the model was fitted on.
        first, second : int or str
            The two nodes, by index or id.

        Returns
        -------
        Explanation
            Its classes are "no link" and "link".

        Raises
        ------
        InputError
            If a node is unknown, or the nodes are identical or already linked.

        Examples
        --------
        >>> import ncore
        >>> from ncore.links.split import split_edges
        >>> graph = ncore.load("karate")
        >>> model = fit_model(split_edges(graph), refine=False)
        >>> [term.name for term in model.explain(graph, 0, 16).terms[:2]]
        ['Baseline', 'Common neighbours']
        """
        first, second = graph.index(first), graph.index(second)
        subject = f"{graph.node_name(first)} and {graph.node_name(second)}"
        if first == second:
            raise InputError(f"first and second must be two different nodes, got {subject}.")
        if second in graph.neighbours(first):
            raise InputError(f"{subject} are linked already.")
        observed = graph.derived(observe_all_edges)
        terms = self.scorer.explain_pair(observed, first, second, graph.node_name)
        if self.uses_network(observed):
            terms.append(
                Term(
                    CORRECTION,
                    to_class_scores(self.predict_correction(observed, np.array([[first, second]])))[0],
                )
            )
        scores = np.sum([term.values for term in terms], 0)
        return Explanation(subject, CLASSES, scores, int(scores.argmax()), tuple(terms))

    def describe_gate(self) -> str:
        if self.gate is None:
            return "No network was trained, so the additive scorer decides alone."
        scope_note = (
            " That holds for the graph that it was trained on; on any other the scorer decides alone."
        )
        return self.gate.verdict("the network") + scope_note * self.gate.open


def fit_model(
    split: EdgeSplit,
    *,
    refine: bool = True,
    margin: float = DEFAULT_MARGIN,
    design: NetworkDesign | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> LinkModel:
    """Fit the additive link scorer and, optionally, a subgraph network that corrects it.

    Training links fit both models and stop the network's training. Validation links decide only the gate.

    Parameters
    ----------
    split : EdgeSplit
        The result of `split_edges`.
    refine : bool
        Whether to train the network.
    margin : float
        The validation AUC, in percentage points, that the network must add to be used.
    design : NetworkDesign, optional
        The network's architecture and optimiser. The default is a two-layer GCN.
    seed : int
        Seeds the network's initial weights and batch order.
    progress : callable
        Called with the fraction completed and a message.

    Returns
    -------
    LinkModel

    Raises
    ------
    InputError
        If `margin` is negative, or a network is trained and `seed` is negative.

    Examples
    --------
    >>> import ncore
    >>> from ncore.links.split import split_edges
    >>> model = fit_model(split_edges(ncore.load("karate")), refine=False)
    >>> model.network is None
    True
    """
    margin = check_margin(margin)
    scorer = fit_scorer(split.training, split.train, scale_progress(progress, 0, 0.2 if refine else 1))
    if not refine:
        return LinkModel(scorer, split.scoring.source_digest)

    progress(0.2, "Training the network")
    holdout_count = 2 * min(STOPPING_POSITIVES, max(1, round(_STOPPING_FRACTION * len(split.train) / 2)))
    network, _ = train_network(
        design or NetworkDesign(),
        split,
        seed,
        links=Links(split.train.pairs[holdout_count:]),
        stopping=(split.training, Links(split.train.pairs[:holdout_count])),
        prior=scorer.predict_logits,
        progress=scale_progress(progress, 0.2, 0.8),
    )
    validation_links = split.val.sample(GATE_POSITIVES)
    scorer_logits = scorer.predict_logits(split.scoring, validation_links.pairs)
    refined_logits = scorer_logits + network.predict_logits(
        split.scoring, validation_links.pairs, scale_progress(progress, 0.8, 1)
    )
    gate = evaluate_gate(
        validation_links.labels,
        to_class_scores(scorer_logits),
        to_class_scores(refined_logits),
        "roc_auc",
        margin,
    )
    return LinkModel(scorer, split.scoring.source_digest, gate, network if gate.open else None)
