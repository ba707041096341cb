"""Label connectivity: whether the unlabelled rows have fewer links to labels than held-out rows have."""

from dataclasses import dataclass

import numpy as np

from ncore.core.findings import Finding, FindingKind
from ncore.core.graph import Graph
from ncore.validation.subsets import draw_node_sample, get_unlabelled_targets

# Judgement calls.
_SAMPLE_SIZE = 5000  # rows on each side of a comparison
_MIN_CONNECTIVITY_RATIO = 0.7  # unlabelled over held-out rows' links to labels; anything lower is a shift
_MIN_Z_SCORE = 4  # of that difference
_MIN_ISOLATED_FRACTION = 0.05  # excess of isolated unlabelled rows that is a shift


@dataclass(frozen=True)
class LabelConnectivity:
    """The unlabelled rows' links to labels. A row is isolated if no label is within two hops."""

    label_link_ratio: float  # fraction of labelled neighbours: non-isolated rows over held-out rows
    mean_degree: float  # of the non-isolated rows
    isolated_fraction: float = 0.0  # in excess of that among held-out rows
    isolated_mean_degree: float = 0.0

    @classmethod
    def without_label_links(cls, graph: Graph) -> LabelConnectivity:
        """Return the connectivity with no links to labels, at the unlabelled rows' mean degree."""
        unlabelled = get_unlabelled_targets(graph)
        return cls(0.0, float(graph.degrees[unlabelled].mean()) if len(unlabelled) else np.inf)

    @property
    def is_minor(self) -> bool:
        """Whether the unlabelled rows as a whole retain most of the held-out rows' links to labels."""
        return self.label_link_ratio * (1 - self.isolated_fraction) >= _MIN_CONNECTIVITY_RATIO

    @property
    def finding(self) -> Finding:
        if _MIN_ISOLATED_FRACTION <= self.isolated_fraction <= 1 - _MIN_ISOLATED_FRACTION:
            return Finding("partly_isolated", reference=0, observed=self.isolated_fraction)
        kind: FindingKind = "few_label_links" if self.label_link_ratio else "no_label_links"
        return Finding(kind, reference=1, observed=self.label_link_ratio)


def detect_connectivity_shift(
    graph: Graph, holdout_indices: np.ndarray, visible_indices: np.ndarray
) -> LabelConnectivity | None:
    """Return the unlabelled rows' connectivity if it is significantly below that of `holdout_indices`.

    The held-out rows see only the labels of `visible_indices`.
    """
    holdout_indices, unlabelled = (
        draw_node_sample(graph, nodes, _SAMPLE_SIZE)
        for nodes in (holdout_indices, get_unlabelled_targets(graph))
    )
    if not len(unlabelled) or not len(holdout_indices):
        return None
    holdout_fractions, holdout_isolated = _measure_connectivity(graph, holdout_indices, visible_indices)
    unlabelled_fractions, is_isolated = _measure_connectivity(
        graph, unlabelled, np.flatnonzero(graph.labels >= 0)
    )
    error_scale = np.sqrt(1 / len(holdout_indices) + 1 / len(unlabelled))
    excess = is_isolated.mean() - holdout_isolated.mean()
    has_many_isolated = excess > max(
        _MIN_ISOLATED_FRACTION, _MIN_Z_SCORE * error_scale * np.r_[is_isolated, holdout_isolated].std()
    )
    if not holdout_fractions.any() or not (
        has_many_isolated
        or is_significantly_lower(
            unlabelled_fractions, holdout_fractions.mean(), error_scale * holdout_fractions.std()
        )
    ):
        return None

    def compute_mean(values: np.ndarray) -> float:
        return float(values.mean()) if len(values) else 0.0

    degree, degrees = compute_mean(graph.degrees[unlabelled[~is_isolated]]), graph.degrees[holdout_indices]
    # Dropping edges down to that degree isolates some held-out rows by itself.
    drop_rate = max(1 - degree / compute_mean(degrees[~holdout_isolated]), 0) * (degree > 0)
    baseline_isolated = compute_mean(np.where(holdout_isolated, 1, drop_rate**degrees))
    return LabelConnectivity(
        compute_mean(unlabelled_fractions[~is_isolated]) / compute_mean(holdout_fractions[~holdout_isolated]),
        degree,
        max(compute_mean(is_isolated) - baseline_isolated, 0) / (1 - baseline_isolated),
        compute_mean(graph.degrees[unlabelled[is_isolated]]),
    )


def measure_label_connectivity(graph: Graph) -> np.ndarray:
    """Return the fraction of labelled neighbours for a sample of the unlabelled rows."""
    unlabelled = draw_node_sample(graph, get_unlabelled_targets(graph), _SAMPLE_SIZE)
    return _average_neighbours(
        graph, unlabelled, _compute_label_exposure(graph, np.flatnonzero(graph.labels >= 0))
    ).clip(max=1)


def is_significantly_lower(fractions: np.ndarray, reference: float, error: float | None = None) -> bool:
    """Test whether the mean of `fractions` is far below `reference`. `error` defaults to binomial."""
    error = np.sqrt(reference * (1 - reference) / len(fractions)) if error is None else error
    return bool(
        reference > 0.02
        and fractions.mean() < min(_MIN_CONNECTIVITY_RATIO * reference, reference - _MIN_Z_SCORE * error)
    )


def _measure_connectivity(
    graph: Graph, nodes: np.ndarray, labelled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's fraction of `labelled` neighbours, and whether it is isolated."""
    exposure = _compute_label_exposure(graph, labelled)
    fractions = _average_neighbours(graph, nodes, exposure)
    is_isolated, second_hop = fractions == 0, np.zeros(graph.num_nodes)
    neighbours = np.unique(graph.adjacency[nodes[is_isolated]].indices)
    second_hop[neighbours] = _average_neighbours(graph, neighbours, exposure)
    is_isolated[is_isolated] = _average_neighbours(graph, nodes[is_isolated], second_hop) == 0
    return fractions, is_isolated


def _compute_label_exposure(graph: Graph, labelled: np.ndarray) -> np.ndarray:
    """Return 1 for `labelled` nodes, and for a non-target node its fraction of labelled neighbours."""
    exposure = np.zeros(graph.num_nodes)
    exposure[labelled] = 1
    if graph.context_mask is not None:
        adjacency = graph.adjacency[graph.context_mask].astype(bool)
        exposure[graph.context_mask] = (
            adjacency @ exposure / np.maximum(adjacency @ graph.targets.astype(float) - 1, 1)
        )
    return exposure


def _average_neighbours(graph: Graph, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return graph.adjacency[nodes].astype(bool) @ values / np.maximum(graph.degrees[nodes], 1)
