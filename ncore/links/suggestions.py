"""A graph's likeliest missing links, found without scoring all pairs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.links.baselines import compute_baseline_scores
from ncore.links.candidates import find_candidates
from ncore.links.model import CORRECTION, LinkModel
from ncore.links.scorer import BASELINE
from ncore.links.split import ObservedGraph, observe_all_edges
from ncore.links.statistics import compute_statistics
from ncore.runtime.progress import Progress, ignore_progress, scale_progress

MAX_TOP = 100_000  # The limits here are judgement calls that bound the time of `suggest`.
_MIN_CANDIDATES_PER_NODE = 10
_MIN_CANDIDATES = 30_000  # pairs ranked by the scorer; it grows with `top`
_MIN_RERANKED = 2_000  # pairs reranked by the network; it grows with `top`
_MAX_NAMED_NEIGHBOURS = 3  # common neighbours listed in a reason


@dataclass(frozen=True, eq=False)
class Suggestions:
    """Suggested links, by decreasing score.

    Attributes
    ----------
    pairs : ndarray
        Node indices [links, 2].
    table : DataFrame
        Each link's node ids, score, reason, strongest term and baseline scores.
    terms : DataFrame
        A column per term. Each row sums to the link's score.
    """

    pairs: np.ndarray
    table: pd.DataFrame
    terms: pd.DataFrame
    scored_count: int  # candidate pairs that the scorer ranked


def suggest(
    model: LinkModel,
    graph: Graph,
    top: int = 100,
    node: int | str | None = None,
    progress: Progress = ignore_progress,
) -> Suggestions:
    """Rank the likeliest missing links among unlinked pairs within three hops.

    Parameters
    ----------
    model : LinkModel
        The result of `fit_model`, on this graph or another.
    graph : Graph
        The graph to suggest links for.
    top : int
        The maximum number of links to return.
    node : int or str, optional
        Suggest links only for this node, given by index or id.
    progress : callable
        Called with the fraction completed and a message.

    Returns
    -------
    Suggestions

    Raises
    ------
    InputError
        If `top` is not from 1 to 100,000, `node` is unknown, or there is no candidate pair.

    Examples
    --------
    >>> import ncore
    >>> from ncore.links.model import fit_model
    >>> from ncore.links.split import split_edges
    >>> graph = ncore.load("karate")
    >>> model = fit_model(split_edges(graph), refine=False)
    >>> suggest(model, graph, top=3).pairs.shape
    (3, 2)
    """
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"top must be from 1 to {MAX_TOP:,} links, got {top:,}.")
    observed = graph.derived(observe_all_edges)
    nodes = np.arange(graph.num_nodes) if node is None else np.array([graph.index(node)])
    candidate_count = max(_MIN_CANDIDATES, 10 * top)
    max_per_node = min(max(_MIN_CANDIDATES_PER_NODE, candidate_count // len(nodes)), graph.num_nodes)
    pairs = find_candidates(observed, nodes, max_per_node, candidate_count, scale_progress(progress, 0, 0.4))
    if not len(pairs):
        scope = f"in {graph.about.name!r}" if node is None else f"for {graph.node_name(nodes[0])!r}"
        raise InputError(f"There is no link to suggest {scope}: no unlinked pair is within three steps.")

    values = compute_statistics(observed, pairs, scale_progress(progress, 0.4, 0.8))
    logits = model.scorer.combine_statistics(values)
    reranked_indices = np.argsort(-logits, kind="stable")[: max(_MIN_RERANKED, 2 * top)]
    correction = model.predict_correction(
        observed, pairs[reranked_indices], scale_progress(progress, 0.8, 0.9)
    )
    order = np.argsort(-(logits[reranked_indices] + correction), kind="stable")[:top]
    top_indices = reranked_indices[order]
    terms = pd.DataFrame(
        {BASELINE: model.scorer.offset} | model.scorer.compute_term_scores(values[top_indices])
    )
    if model.uses_network(observed):
        terms[CORRECTION] = correction[order]

    progress(0.9, "Writing reasons")
    columns = {
        "source": graph.ids[pairs[top_indices, 0]],
        "target": graph.ids[pairs[top_indices, 1]],
        "score": terms.sum(axis=1).to_numpy(),
        "reason": [_format_reason(graph, observed, *pair) for pair in pairs[top_indices].tolist()],
        "strongest term": terms.drop(columns=BASELINE).idxmax(axis=1).to_numpy(),
    }
    baselines = {
        name.lower(): scores for name, scores in compute_baseline_scores(observed, pairs[top_indices]).items()
    }
    return Suggestions(pairs[top_indices], pd.DataFrame(columns | baselines), terms, len(pairs))


def _format_reason(graph: Graph, observed: ObservedGraph, first: int, second: int) -> str:
    common_neighbours = np.intersect1d(
        observed.neighbours(first), observed.neighbours(second), assume_unique=True
    )
    if not len(common_neighbours):
        return "No common neighbour, but their neighbours are linked"
    named_neighbours = common_neighbours[
        np.argsort(observed.degrees[common_neighbours], kind="stable")[:_MAX_NAMED_NEIGHBOURS]
    ]
    suffix = (
        f" and {len(common_neighbours) - _MAX_NAMED_NEIGHBOURS:,} more"
        if len(common_neighbours) > _MAX_NAMED_NEIGHBOURS
        else ""
    )
    return f"Both are linked to {', '.join(map(graph.node_name, named_neighbours))}{suffix}"
