"""Fitting the evidence scorer: views, initial beliefs, trees, final weights, then commits."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ncore.core.errors import InputError, make_unknown_error
from ncore.core.graph import Graph
from ncore.nodes.scorers.base import FoldedLabels
from ncore.nodes.scorers.evidence.ablation import Ablation
from ncore.nodes.scorers.evidence.beliefs import (
    compute_initial_beliefs,
    compute_mean_beliefs,
    compute_term_totals,
)
from ncore.nodes.scorers.evidence.fitted import FittedEvidence
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels
from ncore.nodes.scorers.evidence.stacking import Stacker
from ncore.nodes.scorers.evidence.terms import OWN_FEATURES, build_design
from ncore.nodes.scorers.evidence.terms.neighbours import VOTE_PRIOR_WEIGHT, VOTE_WEIGHT
from ncore.nodes.scorers.evidence.terms.relations import compute_route_beliefs, list_matrix_routes
from ncore.nodes.scorers.evidence.trees import FOREST_NAMES, fit_forests
from ncore.nodes.scorers.evidence.view_fitting import FittedViews
from ncore.runtime.progress import Progress, scale_progress


class EvidenceScorer(EvidenceParameters):
    @classmethod
    def fit(
        cls,
        graph: Graph,
        train_labels: FoldedLabels,
        weights: Mapping[str, float] | None,
        seed: int,
        progress: Progress,
    ) -> FittedEvidence:
        """`weights`, if given, fixes the views' final weights; a view that it omits gets 0."""
        progress(0.0, "Reading the graph")
        design = graph.derived(build_design)
        views = design.views
        if weights is not None:
            _validate_weights(weights, [*views, VOTE_WEIGHT, *FOREST_NAMES])
        class_counts = np.bincount(train_labels.labels, minlength=len(graph.classes))
        labels = SlicedLabels.from_folded(train_labels, graph.num_nodes, class_counts)

        # Own features may matter only after the neighbours' vote is added, which screening cannot detect.
        weighted = {name for name, weight in (weights or {}).items() if weight}
        required = {*graph.derived(OWN_FEATURES.build_views), *weighted}
        enabled = {name: view for name, view in views.items() if view.enabled or name in weighted}
        stacker = Stacker(labels, graph.keys)
        fitted_views = FittedViews(enabled, required, stacker, scale_progress(progress, 0.1, 0.4))
        for name, view in views.items():
            if name in fitted_views.fits:
                stacker.add_view(name, fitted_views.scores[name], view.prior_weight)
        initial_weights, initial_bias = stacker.fit_initial_weights()
        blocks = (
            (weight, fitted_views.pop_block(name)) for name, weight in initial_weights.items() if weight
        )
        beliefs = compute_initial_beliefs(blocks, initial_bias, labels)
        fitted_views.clear_blocks()

        mean_beliefs = compute_mean_beliefs(design, labels, beliefs)
        votes = design.vote_scales[:, None].astype(np.float32) * mean_beliefs[:, 0]
        stacker.add_view(VOTE_WEIGHT, votes, VOTE_PRIOR_WEIGHT)
        forests = fit_forests(graph, labels, beliefs, stacker.nodes, seed, scale_progress(progress, 0.4, 0.8))
        if forests:
            for name in forests.forests:
                stacker.add_view_rows(name, forests.compute_scores(name))

        progress(0.8, "Weighing the evidence")
        routes = list_matrix_routes(graph)
        route_beliefs = compute_route_beliefs(graph, routes, labels, beliefs, stacker.nodes)
        neighbour_beliefs = np.hstack([mean_beliefs[stacker.nodes], route_beliefs])
        final_weights, bias, matrices = stacker.fit_final_weights(neighbour_beliefs, weights)
        initial_weights = dict.fromkeys(views, 0.0) | initial_weights
        final_weights = {name: np.zeros(NUM_SLICES) for name in views} | final_weights
        used = [name for name in views if initial_weights[name] or final_weights[name].any()]
        scorer = cls(
            class_counts=class_counts,
            fits={name: fitted_views.fits[name] for name in used},
            initial_weights=initial_weights,
            initial_bias=initial_bias,
            weights=final_weights,
            bias=bias,
            matrices=matrices[:, : len(design.means)].copy(),
            routes=routes,
            route_matrices=matrices[:, len(design.means) :].copy(),
            trees=forests.combine_forests(final_weights) if forests else None,
        )

        progress(0.9, "Committing nodes, surest first")
        totals = compute_term_totals(graph, labels, scorer, fitted_views.scores, beliefs)
        fitted = FittedEvidence(scorer, graph, labels, beliefs, totals, mean_beliefs)
        fitted.ablation = Ablation(graph, stacker, routes, route_beliefs, forests)
        return fitted

    def apply(self, graph: Graph, train_labels: FoldedLabels, training_indices: np.ndarray) -> FittedEvidence:
        fits = {name: fit.reindex_nodes(training_indices) for name, fit in self.fits.items()}
        labels = SlicedLabels.from_folded(train_labels, graph.num_nodes, self.class_counts)
        return FittedEvidence.from_scorer(replace(self, fits=fits), graph, labels)


def _validate_weights(weights: Mapping[str, float], names: list[str]) -> None:
    for name, weight in weights.items():
        if name not in names:
            raise make_unknown_error("weight of the evidence scorer", name, names)
        if not isinstance(weight, int | float | np.number) or not 0 <= weight < np.inf:
            raise InputError(f"The weight {name!r} must be a finite number, 0 or more; got {weight!r}.")
