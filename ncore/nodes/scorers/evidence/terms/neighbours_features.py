"""Ridge regressions on features averaged over a node's neighbours, and over a short diffusion."""

from functools import partial

from ncore.core.attributions import (
    Breakdown,
    TermDescription,
    make_feature_source,
    make_neighbour_feature_source,
)
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.terms.ridge_attribution import list_weighted_ridges
from ncore.nodes.scorers.evidence.views import RidgeView, View
from ncore.numerics.graph_inputs import build_edge_inputs, build_feature_inputs
from ncore.numerics.kernels.operators import DiffusionOperator

# The diffusion's parameters are judgement calls.
_DIFFUSION_STEPS = 3
_RESTART_PROBABILITY = 0.2


class NeighboursFeatures(EvidenceTerm):
    description = TermDescription(
        "Neighbours' features", "the features of nodes near it", "What the features of nearby nodes say."
    )

    def build_views(self, graph: Graph) -> dict[str, View]:
        inputs, edges = graph.derived(build_feature_inputs), graph.derived(build_edge_inputs)
        if not (edges.constants.has_edges and len(graph.features)):
            return {}
        source = make_feature_source(graph)
        make_view = partial(RidgeView, columns=inputs.propagated, source=source, centred=inputs.centred)
        return {
            "diffused_features": make_view(
                propagation=DiffusionOperator(edges.transition, _DIFFUSION_STEPS, _RESTART_PROBABILITY),
                prior_weight=0.5,
            ),
            **{
                direction.replace("-", "_"): make_view(propagation=mean)
                for direction, mean in edges.directional_means.items()
            },
        }

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        ridges = list_weighted_ridges(batch, batch.graph.derived(self.build_views))
        source = make_neighbour_feature_source(batch.graph.features)
        return Breakdown(
            self.description,
            [part for ridge in ridges for part in ridge.attribute_by_node()],
            lambda: [part for ridge in ridges for part in ridge.attribute_by_feature(source)],
        )
