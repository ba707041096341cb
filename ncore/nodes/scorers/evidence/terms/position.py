"""Ridge regressions on a node's adjacency row, its neighbours' mean row, and its degree statistics."""

import weakref

import numpy as np

from ncore.core.attributions import Breakdown, TermDescription, make_node_source
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.terms.ridge_attribution import build_statistics_view, list_weighted_ridges
from ncore.nodes.scorers.evidence.views import RidgeView, View
from ncore.numerics.encoding import EncodedMatrix
from ncore.numerics.graph_inputs import ANY_DIRECTION, build_edge_inputs
from ncore.numerics.kernels.sparse import normalize_rows


class Position(EvidenceTerm):
    description = TermDescription(
        "Position", "its place in the graph", "Which nodes it links to, and how many links they have."
    )

    def build_views(self, graph: Graph) -> dict[str, View]:
        edges = graph.derived(build_edge_inputs)
        if not edges.constants.has_edges:
            return {}
        rows = EncodedMatrix(normalize_rows(graph.adjacency), np.arange(graph.num_nodes))
        source = make_node_source(weakref.proxy(graph))  # the graph caches its views; avoid a cycle
        return {
            "adjacency": RidgeView(columns=rows, source=source),
            "neighbours_adjacency": RidgeView(
                columns=rows, source=source, propagation=edges.means[ANY_DIRECTION]
            ),
            "edge_statistics": build_statistics_view(graph, edges.statistics),
        }

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        """Attribute to each neighbour both its entry in the node's row and its own adjacency row."""
        attributions = []
        for ridge in list_weighted_ridges(batch, batch.graph.derived(self.build_views)):
            attributions += (
                ridge.attribute_by_node() if ridge.view.propagation else ridge.attribute_own_columns()
            )
        return Breakdown(self.description, attributions)
