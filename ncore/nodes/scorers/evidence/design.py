"""The label-free inputs of the evidence scorer on one graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ncore.core.features import to_compact_csr
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.views import View
from ncore.numerics.graph_inputs import build_edge_inputs, build_feature_inputs
from ncore.numerics.kernels.operators import SparseOperator
from ncore.numerics.kernels.sparse import replace_values, sum_rows
from ncore.numerics.routes import ANY_DIRECTION
from ncore.runtime.threads import parallel_map


@dataclass(frozen=True, eq=False)
class Design:
    views: dict[str, View]
    view_terms: dict[str, str]  # each view's term name
    means: dict[str, SparseOperator]  # neighbour averages by direction, ANY_DIRECTION first
    vote_scales: np.ndarray  # [nodes]: √degree, capped so that hubs are not overconfident
    transposed_means: sp.csr_array  # [directions × nodes, nodes]: the transposes of `means`, stacked

    @classmethod
    def from_builders(
        cls, graph: Graph, builders: Mapping[str, Callable[[Graph], dict[str, View]]]
    ) -> Design:
        """Build the views of each term, given its `build_views` function by term name."""
        shared_builders: list[Callable[[Graph], Any]] = [build_feature_inputs, _transpose_means]
        _, transposed_means = parallel_map(graph.derived, shared_builders)
        edges = graph.derived(build_edge_inputs)
        by_term = dict(zip(builders, parallel_map(graph.derived, list(builders.values())), strict=True))
        return cls(
            {name: view for views in by_term.values() for name, view in views.items()},
            {name: term for term, views in by_term.items() for name in views},
            edges.means,
            np.sqrt(np.minimum(graph.degrees, edges.constants.degree_cap)),
            transposed_means,
        )


def _transpose_means(graph: Graph) -> sp.csr_array:
    # The adjacency is symmetric, so transposing its row normalisation is normalising its columns.
    adjacency, means = graph.adjacency, graph.derived(build_edge_inputs).means
    totals = sum_rows(adjacency).astype(np.float32)
    undirected = replace_values(adjacency, adjacency.data / totals.take(adjacency.indices))
    directed = [mean.matrix.T.tocsr() for direction, mean in means.items() if direction != ANY_DIRECTION]
    return to_compact_csr(sp.vstack([undirected, *directed], format="csr")) if directed else undirected
