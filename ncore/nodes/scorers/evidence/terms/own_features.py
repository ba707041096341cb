"""Ridge regressions on a node's words, word statistics, vectors and table columns, and the trees' curves."""

import weakref
from functools import partial

import numpy as np

from ncore.core.attributions import Breakdown, TermDescription, make_feature_source
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.kernel_ridge import KernelFit, KernelView
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.terms.citations import cite_training_rows
from ncore.nodes.scorers.evidence.terms.combinations import compute_curve_effects
from ncore.nodes.scorers.evidence.terms.ridge_attribution import (
    WeightedRidge,
    build_statistics_view,
    list_weighted_ridges,
)
from ncore.nodes.scorers.evidence.views import RidgeView, View
from ncore.numerics.encoding import encode_normal_scores, encode_piecewise_linear
from ncore.numerics.graph_inputs import build_feature_inputs

_EFFECT_QUANTILES = np.array([[0.1], [0.9]], np.float32)  # a numeric feature's effect spans these
# Numeric features × classes. More curves take most of a fit's time, and are too many to estimate.
_MAX_CURVES = 4096
# The view without rare flags. A ridge has one penalty, so the many values of a category would either overfit
# or shrink the other columns. Models saved by earlier releases lack this view.
COMMON_COLUMNS = "common_columns"
_MIN_RARE_FLAGS = 20  # fewer add too little noise to repay another ridge; a judgement call


class OwnFeatures(EvidenceTerm):
    description = TermDescription("Own features", "its own features", "What the node's own features say.")

    def build_views(self, graph: Graph) -> dict[str, View]:
        inputs = graph.derived(build_feature_inputs)
        encodings, source = inputs.encodings, make_feature_source(graph)
        make_word_view = partial(RidgeView, source=source, adaptive=True)
        make_table_view = partial(RidgeView, source=source, centred=inputs.centred, prior_weight=0.1)
        views = {
            "words": make_word_view(columns=encodings.presence),
            "rare_words": make_word_view(columns=encodings.tfidf, prior_weight=0.1),
            "word_statistics": build_statistics_view(graph, inputs.statistics),
            "curves": make_table_view(
                columns=encodings.curves,
                enabled=len(inputs.encoder.numbers) * len(graph.classes) <= _MAX_CURVES,
            ),
        }
        if len(inputs.encoder.numbers):
            views["linear"] = make_table_view(columns=encodings.linear)
        is_common = inputs.centred[encodings.linear.sources]
        if np.count_nonzero(~is_common) >= _MIN_RARE_FLAGS:
            views[COMMON_COLUMNS] = make_table_view(columns=encodings.linear.select_columns(is_common))
        kernel_views = {
            f"vector_{index}": KernelView(graph=weakref.proxy(graph), scaler=scaler, prior_weight=1.0)
            for index, scaler in enumerate(inputs.encoder.vectors, 1)
        }
        return {**{name: view for name, view in views.items() if len(view.columns.sources)}, **kernel_views}

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        attributions = [part for ridge in self._list_ridges(batch) for part in ridge.attribute_own_columns()]
        for name, fit in batch.scorer.fits.items():
            if (
                isinstance(view := batch.views[name], KernelView)
                and isinstance(fit, KernelFit)
                and len(fit.nodes)
            ):
                attributions += cite_training_rows(batch, name, view, fit)
        return Breakdown(
            self.description,
            [*attributions, batch.shapes.attribute_own_curves()] if batch.shapes else attributions,
        )

    def compute_effects(self, batch: NodeBatch) -> np.ndarray:
        """Return [features, classes]: the effect of a word, a flag, or a number across _EFFECT_QUANTILES."""
        inputs = batch.graph.derived(build_feature_inputs)
        numbers = inputs.encoder.numbers
        total = np.zeros((len(batch.graph.features), len(batch.graph.classes)))
        for ridge in self._list_ridges(batch):
            view, matrix, sources = ridge.view, ridge.view.columns.matrix, ridge.view.columns.sources
            if view.source.kind != "feature":
                continue
            counts = np.bincount(matrix.indices, minlength=len(sources))
            input_changes = np.bincount(matrix.indices, np.abs(matrix.data), len(sources)) / np.maximum(
                counts, 1
            )
            is_numeric = np.isin(sources, numbers)
            if is_numeric.any():
                encode = encode_piecewise_linear if is_numeric.sum() > len(numbers) else encode_normal_scores
                low, high = encode(
                    np.repeat(_EFFECT_QUANTILES, len(numbers), axis=1), numbers
                ).matrix.toarray()
                input_changes[is_numeric] = (high - low) * (
                    inputs.propagated_table_scale if view.propagation else 1
                )
            input_changes *= 1 if view.self_weights is None else view.self_weights.mean()
            np.add.at(total, sources, input_changes[:, None] * ridge.compute_coefficients())
        return total + compute_curve_effects(batch.scorer.trees, batch.graph) if batch.scorer.trees else total

    def _list_ridges(self, batch: NodeBatch) -> list[WeightedRidge]:
        """Return this term's ridges, and the diffusion ridges whose self-loop part counts here."""
        diffused = [
            ridge for ridge in list_weighted_ridges(batch, batch.views) if ridge.view.self_weights is not None
        ]
        return list_weighted_ridges(batch, batch.graph.derived(self.build_views)) + diffused
