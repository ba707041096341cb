"""Ablation: out-of-fold scores of the training nodes without links, or with a single relation."""

import numpy as np

from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.stacking import Stacker
from ncore.nodes.scorers.evidence.terms import OWN_FEATURES
from ncore.nodes.scorers.evidence.terms.relations import list_label_routes
from ncore.nodes.scorers.evidence.trees import CORRECTING_TREES, OWN_TREES, FittedForests
from ncore.numerics.routes import Route


class Ablation:
    """Holds the out-of-fold views of a finished fit, and refits only their stacking weights on demand."""

    def __init__(
        self,
        graph: Graph,
        stacker: Stacker,
        routes: tuple[Route, ...],
        route_beliefs: np.ndarray,
        forests: FittedForests | None,
    ) -> None:
        """`route_beliefs` is [rows, routes, classes]. Unneeded views are removed from `stacker`."""
        self.stacker, self.nodes, self.route_beliefs = stacker, stacker.nodes, route_beliefs
        self.own_views = [
            name for name in (*graph.derived(OWN_FEATURES.build_views), OWN_TREES) if name in stacker.views
        ]
        self.route_relations = np.array([route.relation for route in routes])
        self.relations = {route.relation: [name] for name, route in list_label_routes(graph).items()}
        if len(self.relations) < 2:
            self.relations = {}
        if forests and self.relations:
            self._add_relation_aggregates(graph, forests)
        needed = {*self.own_views, *(name for names in self.relations.values() for name in names)}
        stacker.views = {name: view for name, view in stacker.views.items() if name in needed}

    def score_without_links(self) -> np.ndarray:
        """Return scores [nodes, classes] from own features only."""
        return self.stacker.predict_out_of_fold(self.own_views)

    def score_with_relation(self, relation: int) -> np.ndarray:
        """Return scores [nodes, classes] from own features and one key of `relations`."""
        views = [*self.own_views, *self.relations[relation]]
        return self.stacker.predict_out_of_fold(
            views, self.route_beliefs[:, self.route_relations == relation]
        )

    def _add_relation_aggregates(self, graph: Graph, forests: FittedForests) -> None:
        """Add a view per relation: the shapes that read it, and otherwise only own columns."""
        inputs, pairs = graph.derived(forests.inputs), forests.forests[CORRECTING_TREES].inputs
        is_own = np.array([bool(column.features) for column in inputs])[pairs]
        for relation, names in self.relations.items():
            reads_relation = np.array(
                [bool(column.route and column.route.relation == relation) for column in inputs]
            )[pairs]
            names.append(f"summaries of relation {relation}")
            self.stacker.add_view_rows(
                names[-1],
                forests.compute_scores(
                    CORRECTING_TREES, reads_relation.any(1) & (reads_relation | is_own).all(1)
                ),
            )
