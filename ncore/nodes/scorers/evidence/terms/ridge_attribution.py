"""Attribution of a ridge's output to the features, statistics or nodes behind its columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ncore.core.attributions import (
    TYPICAL,
    Attributions,
    AttributionSource,
    get_entry_rows,
    make_node_source,
    make_statistic_source,
)
from ncore.core.features import to_compact_csr
from ncore.core.graph import Graph
from ncore.nodes.scorers.base import FULL_SLICE
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, reshape_by_slice
from ncore.nodes.scorers.evidence.views import RidgeFit, RidgeView, View
from ncore.numerics.encoding import encode_piecewise_linear
from ncore.numerics.graph_inputs import NodeStatistics
from ncore.numerics.kernels.blocks import to_block
from ncore.numerics.kernels.sparse import multiply_block, take_rows

_STATISTIC_SEGMENTS = 4  # of each statistic's piecewise-linear basis; a judgement call


def build_statistics_view(graph: Graph, node_statistics: NodeStatistics) -> RidgeView:
    """Return a ridge on a piecewise-linear basis of each statistic."""
    indices = np.arange(len(node_statistics.names))
    source = make_statistic_source(graph, node_statistics.names, node_statistics.values)
    columns = encode_piecewise_linear(node_statistics.ranks, indices, _STATISTIC_SEGMENTS)
    return RidgeView(columns=columns, source=source, centred=indices >= 0)


def list_weighted_ridges(batch: NodeBatch, views: Mapping[str, View]) -> list[WeightedRidge]:
    """Return the ridges among `views` that have a non-zero weight."""
    candidates = ((name, view, batch.scorer.fits.get(name)) for name, view in views.items())
    return [
        WeightedRidge(batch, name, view, fit)
        for name, view, fit in candidates
        if isinstance(view, RidgeView) and isinstance(fit, RidgeFit) and batch.scorer.weights[name].any()
    ]


@dataclass(frozen=True, eq=False)
class WeightedRidge:
    """A fitted ridge with its stacking weight, applied to one batch of nodes."""

    batch: NodeBatch
    name: str
    view: RidgeView
    fit: RidgeFit

    def compute_coefficients(self) -> np.ndarray:
        """Return the weighted coefficients [columns, classes] that score unlabelled nodes."""
        return (
            reshape_by_slice(self.fit.coefficients, self._projections.shape[1])[:, -1] @ self._projections[-1]
        )

    def attribute_own_columns(self) -> list[Attributions]:
        """Attribute the nodes' own columns by source; for a diffusion, only its self-loop part."""
        rows = take_rows(self.view.columns.matrix, self.batch.nodes)
        if self.view.self_weights is not None:
            rows.data = rows.data * self._self_weights.repeat(np.diff(rows.indptr))
        return self._attribute_by_source(self.view.source, rows, self._self_weights, self._self_weights)

    def attribute_by_node(self) -> list[Attributions]:
        """Attribute the propagated part of the output to the nodes that it comes from."""
        batch, weights = self.batch, self._propagation_rows
        source, matrix = make_node_source(batch.graph), self.view.columns.matrix
        if batch.detail == "adjacent":  # a long list reuses each node's output, so cache all of them
            first = FULL_SLICE if (batch.slices == FULL_SLICE).all() else 0  # the first slice that is read
            size = self._projections.shape[1]

            def compute_outputs() -> np.ndarray:
                coefficients = self.fit.coefficients[:, first * size : NUM_SLICES * size]
                return multiply_block(matrix, to_block(coefficients))[:, : coefficients.shape[1]].copy()

            outputs = batch.fitted.get_cached(f"{self.name} from slice {first}", compute_outputs)
            attributions = batch.attribute_entries(source, weights, outputs, self._projections)
        else:
            attributions = batch.attribute_entries(
                source,
                weights,
                multiply_block(matrix, self.fit.coefficients, weights.indices.astype(np.int32)),
                self._projections,
                np.arange(weights.nnz),
            )
        if len(self.fit.centred):
            attributions.values[:] -= weights.data[:, None] * self._baseline[1].sum(1).take(
                attributions.rows, 0
            )
        return [attributions, self._attribute_baseline(self._propagated_totals, 1 - self._self_weights)]

    def attribute_by_feature(self, source: AttributionSource) -> list[Attributions]:
        """Attribute the same total as `attribute_by_node` to the other nodes' features."""
        return self._attribute_by_source(
            source,
            to_compact_csr(self._propagation_rows) @ self.view.columns.matrix,  # float64 would copy it
            self._propagated_totals,
            1 - self._self_weights,
        )

    def _attribute_by_source(
        self,
        source: AttributionSource,
        rows: sp.csr_array,
        row_totals: np.ndarray,
        offset_fractions: np.ndarray,
    ) -> list[Attributions]:
        """Attribute `rows` [nodes, columns], each a weighted sum of feature rows.

        `row_totals` [nodes] is the sum of those weights, and `offset_fractions` [nodes] is the fraction of
        the ridge's offset to include.
        """
        attributions = self.batch.attribute_entries(source, rows, self.fit.coefficients, self._projections)
        result = [replace(attributions, indices=self.view.columns.sources.take(rows.indices))]
        if len(self.fit.centred):
            centred, baseline = self._baseline
            result.append(Attributions.from_dense(source, centred, -row_totals[:, None, None] * baseline))
        return [*result, self._attribute_baseline(row_totals, offset_fractions)]

    def _attribute_baseline(self, row_totals: np.ndarray, offset_fractions: np.ndarray) -> Attributions:
        values = -offset_fractions[:, None] * self._offset
        if len(self.fit.centred):
            values += row_totals[:, None] * self._baseline[1].sum(1)
        return Attributions.from_offset(TYPICAL, values)

    @cached_property
    def _offset(self) -> np.ndarray:
        offsets = reshape_by_slice(self.fit.offset[None], self._projections.shape[1]).swapaxes(0, 1)
        return self.batch.select_slices(offsets @ self._projections)[:, 0]

    @cached_property
    def _projections(self) -> np.ndarray:
        """[slices, contrasts, classes]: maps the view's output to weighted class scores."""
        return self.batch.scorer.weights[self.name][:, None, None] * self.batch.train_labels.contrasts

    @cached_property
    def _baseline(self) -> tuple[np.ndarray, np.ndarray]:
        """The centred sources, and their contributions at the mean [nodes, sources, classes]."""
        contrasts, fit = self.batch.train_labels.contrasts, self.fit
        sources, indices = np.unique(self.view.columns.sources[fit.centred], return_inverse=True)
        contributions = (
            reshape_by_slice(fit.coefficients[fit.centred], len(contrasts)) * fit.centred_means[:, None, None]
        )
        baseline = np.zeros((len(sources), *contributions.shape[1:]))
        np.add.at(baseline, indices, contributions)
        return sources, self.batch.select_slices(baseline.swapaxes(0, 1) @ self._projections)

    @cached_property
    def _self_weights(self) -> np.ndarray:
        weights, nodes = self.view.self_weights, self.batch.nodes
        return (
            np.full(len(nodes), float(not self.view.propagation))
            if weights is None
            else weights[nodes].astype(float)
        )

    @cached_property
    def _propagated_totals(self) -> np.ndarray:
        nodes = self.batch.nodes
        return self.view.propagated_totals[nodes] if len(self.fit.centred) else np.zeros(len(nodes))

    @cached_property
    def _propagation_rows(self) -> sp.csr_array:
        """[nodes, all nodes]: the propagation weights, without the self-loop part."""
        assert self.view.propagation
        nodes = self.batch.nodes
        weights = self.view.propagation.get_rows(nodes, self.batch.detail)
        if self.view.self_weights is not None:
            row_indices = get_entry_rows(weights)
            weights.data = weights.data - self._self_weights.take(row_indices) * (
                weights.indices == nodes.take(row_indices)
            )
        return weights
