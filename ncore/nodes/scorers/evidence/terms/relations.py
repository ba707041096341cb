"""Per-relation evidence: label propagation along each relation, and a compatibility matrix for each route."""

from dataclasses import replace

import numpy as np

from ncore.core.attributions import Breakdown, TermDescription, make_node_source, split_by_cost
from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels, multiply_by_slice, reshape_by_slice
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.terms.distant_labels import LabelPropagationView, attribute_to_labels
from ncore.nodes.scorers.evidence.views import View
from ncore.numerics.graph_inputs import build_edge_inputs
from ncore.numerics.kernels.operators import normalize_adjacency
from ncore.numerics.routes import ANY_DIRECTION, Route
from ncore.runtime.threads import parallel_map

_MAX_COVARIATES = 200  # bounds routes × classes, and so the stacking time; a judgement call


class Relations(EvidenceTerm):
    description = TermDescription(
        "Relations",
        "whom it reaches by each kind of link",
        "What the classes of its neighbours say, learned for each kind of link apart.",
    )

    def is_used_by(self, scorer: EvidenceParameters) -> bool:
        return bool(scorer.routes)

    def build_views(self, graph: Graph) -> dict[str, View]:
        """Labels pass through nodes of any kind, such as a device that two accounts share."""
        views: dict[str, View] = {}
        for name, route in list_label_routes(graph).items():
            links = graph.derived(route).matrix.copy()
            links.sum_duplicates()
            weighted = graph.relations[route.relation].weights is not None
            loop_weight = graph.derived(build_edge_inputs).constants.mean_weight if weighted else 1.0
            views[name] = LabelPropagationView(transition=normalize_adjacency(links, loop_weight))
        return views

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        attributions = [
            part for name in list_label_routes(batch.graph) for part in attribute_to_labels(batch, name)
        ]
        for index, route in enumerate(batch.scorer.routes):
            links = batch.graph.derived(route).mean.get_rows(batch.nodes)
            matrices = batch.scorer.route_matrices[:, index]
            attributions.append(
                batch.attribute_entries(
                    make_node_source(batch.graph), links, batch.fitted.initial_beliefs, matrices
                )
            )
        return Breakdown(self.description, attributions)


def list_matrix_routes(graph: Graph) -> tuple[Route, ...]:
    """Return the routes that get a compatibility matrix."""
    return _list_distinct_routes(graph)[: max(_MAX_COVARIATES // len(graph.classes), 2)]


def list_label_routes(graph: Graph) -> dict[str, Route]:
    """Return the routes for label propagation, by weight name. Negative links are excluded."""
    routes = (
        replace(route, direction=ANY_DIRECTION) for route in _list_distinct_routes(graph) if route.sign >= 0
    )
    return {f"labels_by_{route.describe_kind(graph)}": route for route in routes}


def compute_route_beliefs(
    graph: Graph,
    routes: tuple[Route, ...],
    train_labels: SlicedLabels,
    beliefs: np.ndarray,
    nodes: np.ndarray,
) -> np.ndarray:
    """Return [nodes, routes, classes]: the neighbours' mean initial belief, in each node's own slice."""
    route_beliefs = np.empty((len(nodes), len(routes), train_labels.num_classes), np.float32)
    for index, route in enumerate(routes):
        means = reshape_by_slice(
            graph.derived(route).mean.forward(beliefs, nodes.astype(np.int32)), train_labels.num_classes
        )
        route_beliefs[:, index] = means[np.arange(len(nodes)), train_labels.node_slices[nodes]]
    return route_beliefs


def compute_route_totals(
    scorer: EvidenceParameters, graph: Graph, train_labels: SlicedLabels, beliefs: np.ndarray
) -> np.ndarray:
    """Return the scores [nodes, classes] from the routes' compatibility matrices."""
    if not set(scorer.routes) <= set(graph.derived(build_edge_inputs).constants.routes):
        raise InputError("The model is damaged: its matrices do not match its relations.")
    matrices = scorer.route_matrices.reshape(NUM_SLICES, -1, train_labels.num_classes)

    def score_rows(rows: slice) -> np.ndarray:
        nodes = np.arange(rows.start, rows.stop)
        route_beliefs = compute_route_beliefs(graph, scorer.routes, train_labels, beliefs, nodes)
        return multiply_by_slice(
            route_beliefs.reshape(len(nodes), -1), matrices, train_labels.node_slices[rows]
        )

    return np.concatenate(parallel_map(score_rows, split_by_cost(np.full(graph.num_nodes, beliefs.shape[1]))))


def _list_distinct_routes(graph: Graph) -> tuple[Route, ...]:
    """Return the graph's routes, or none for a single unsigned relation, which other terms cover."""
    routes = graph.derived(build_edge_inputs).constants.routes
    return routes if len(graph.relations) > 1 or any(route.sign for route in routes) else ()
