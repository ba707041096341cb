"""The evidence scorer's shape functions: one-input curves and two-input tables.

They are evaluated on sampled nodes, so they equal what those nodes' explanations attribute to the inputs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncore.analysis.terms import sample_predicted_nodes
from ncore.core.features import FeatureKind
from ncore.nodes.run import Run
from ncore.nodes.scorers.evidence.fitted import FittedEvidence
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.shape_attribution import describe_input
from ncore.nodes.scorers.evidence.terms import COMBINATIONS, OWN_FEATURES
from ncore.nodes.scorers.evidence.trees import has_table_columns, select_tree_inputs
from ncore.numerics.extractors import InputColumn
from ncore.numerics.trees.bins import MISSING_CODE, Binner

SAMPLE_SIZE = 2000  # Nodes. The three limits here are judgement calls for speed and legibility.
_MAX_CATEGORIES = 12  # shown separately; the rest are pooled
_MAX_TABLE_BINS = 10  # per numeric axis of a table


@dataclass(frozen=True, eq=False)
class Curve:
    """One input's mean contribution in each bin of its values. `labels` names the bins."""

    name: str
    labels: list[str]
    positions: np.ndarray | None  # a numeric input's median in each group; NaN for missing
    contributions: np.ndarray  # [groups, classes]
    counts: np.ndarray
    values: np.ndarray  # of the sampled nodes
    is_date: bool


@dataclass(frozen=True, eq=False)
class PairTable:
    """The interaction effect of two inputs, excluding their one-input curves."""

    names: tuple[str, str]
    labels: tuple[list[str], list[str]]  # of the rows and the columns
    contributions: np.ndarray  # [rows, columns, classes]
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class NodeMarker:
    """One node's position and contribution on a curve or a table."""

    description: str
    contributions: np.ndarray  # [classes]
    index: tuple[int, ...]  # its group, or its row and column
    value: float = np.nan
    label: str = ""  # of its group on a curve


def has_curves(run: Run) -> bool:
    return isinstance(run.fitted, FittedEvidence) and has_table_columns(run.graph)


class SampledShapeFunctions:
    """Shape functions evaluated on a sample of the predicted nodes. `node`, if given, is the last row.

    A `shape` argument is an index into the second axis of `contributions`.
    """

    def __init__(self, run: Run, node: int | None = None) -> None:
        fitted = run.fitted
        assert isinstance(fitted, FittedEvidence)
        self.graph = fitted.graph
        self.has_node = node is not None
        sample = sample_predicted_nodes(run, SAMPLE_SIZE)
        self.batch = NodeBatch(fitted, sample if node is None else np.r_[sample[sample != node], node])
        scale = run.refinement.prior_weight if run.gate_open and run.refinement else 1.0
        self.own_scale, self.scale = (
            scale * fitted.scorer.factors.get(term.name, 1.0) for term in (OWN_FEATURES, COMBINATIONS)
        )
        if shape_values := self.batch.shapes:
            self.inputs = shape_values.inputs
            self.values = shape_values.values
            self.shapes = shape_values.trees.combinations
            self.pairs = shape_values.shapes.inputs[self.shapes]
            self.own_count = len(shape_values.trees.inputs.own_columns.columns)
        else:
            own = select_tree_inputs(self.graph, sample).own_columns
            self.inputs = own.list_inputs(self.graph)
            self.values = own.extract_values(self.graph, self.batch.nodes)
            self.pairs, self.own_count = np.empty((0, 2), int), len(own.columns)
        self.pairs = np.vstack([np.arange(self.own_count).repeat(2).reshape(-1, 2), self.pairs])

    @cached_property
    def contributions(self) -> np.ndarray:
        """Scores [nodes, shapes, classes]: each own column's curve, then the combinations."""
        # the extra last column collects text features
        feature_columns = np.full(len(self.graph.features), self.own_count)
        for column, input_column in enumerate(self.inputs[: self.own_count]):
            feature_columns[list(input_column.features)] = column
        own = np.zeros((len(self.batch.nodes), self.own_count + 1, len(self.graph.classes)), np.float32)
        for attributions in OWN_FEATURES.compute_breakdown(self.batch).attributions:
            if attributions.source.kind == "feature":
                np.add.at(
                    own,
                    (attributions.rows, feature_columns[attributions.indices]),
                    self.own_scale * attributions.values,
                )
        combined = (
            [self.scale * self.batch.shapes.compute_contributions(self.shapes)] if self.batch.shapes else []
        )
        return np.concatenate([own[:, :-1], *combined], 1)

    def rank_shapes(self, contrast: np.ndarray, tables: bool) -> list[int]:
        """Sort curves or `tables` by absolute effect on `contrast` [classes].

        The effect is the selected node's if there is one, else the mean over the sample.
        """
        effects = np.abs(
            self.contributions[-1:] @ contrast if self.has_node else self.contributions @ contrast
        ).mean(0)
        is_table = self.pairs[:, 0] != self.pairs[:, 1]
        is_displayable = np.array([not self.inputs[column].is_belief for column in self.pairs[:, 0]], bool)
        is_selected = (is_table if tables else ~is_table & is_displayable) & (effects > 1e-6)
        return [shape for shape in np.argsort(-effects, kind="stable").tolist() if is_selected[shape]]

    def is_table(self, shape: int) -> bool:
        return bool(self.pairs[shape, 0] != self.pairs[shape, 1])

    def get_name(self, shape: int) -> str:
        return " with ".join(self.inputs[column].name for column in dict.fromkeys(self.pairs[shape]))

    def compute_curve(self, shape: int) -> tuple[Curve, NodeMarker]:
        column = self.pairs[shape, 0]
        input_column, values = self.inputs[column], self.values[:, column]
        binner = Binner.fit(values[:, None], np.array([input_column.is_category]))
        codes = binner.transform(values[:, None])[:, 0]
        groups, labels = self._group_nodes(input_column, values, codes)
        members = [groups == group for group in range(len(labels))]
        is_numeric = input_column.kind <= FeatureKind.DATE
        curve = Curve(
            input_column.name,
            labels,
            np.array([np.median(values[mask]) for mask in members]) if is_numeric else None,
            np.array([self.contributions[mask, shape].mean(0) for mask in members]),
            np.bincount(groups),
            values,
            input_column.kind == FeatureKind.DATE,
        )
        return curve, NodeMarker(
            self._describe_node(shape),
            self.contributions[-1, shape],
            (int(groups[-1]),),
            float(values[-1]),
            labels[groups[-1]],
        )

    def compute_table(self, shape: int) -> tuple[PairTable, NodeMarker]:
        """Return the table of `shape`, with NaN in empty cells, and the last node's marker."""
        shape_values = self.batch.shapes
        assert shape_values
        bin_maps = shape_values.shapes.code_offsets[self.shapes[shape - self.own_count]]
        pair = self.pairs[shape]
        axes = []
        for column, bins in zip(pair, bin_maps, strict=True):
            input_column, codes = self.inputs[column], shape_values.codes[:, column]
            merged_codes = (
                codes
                if input_column.is_category
                else np.where(codes == MISSING_CODE, -1, _merge_bins(bins[codes]))
            )
            axes.append(self._group_nodes(input_column, self.values[:, column], merged_codes))
        (rows, row_labels), (columns, column_labels) = axes
        counts = np.zeros((len(row_labels), len(column_labels)))
        totals = np.zeros((*counts.shape, self.contributions.shape[2]))
        np.add.at(counts, (rows, columns), 1)
        np.add.at(totals, (rows, columns), self.contributions[:, shape])
        contributions = totals / np.where(counts, counts, np.nan)[..., None]
        names = self.inputs[pair[0]].name, self.inputs[pair[1]].name
        marker = NodeMarker(
            self._describe_node(shape), self.contributions[-1, shape], (int(rows[-1]), int(columns[-1]))
        )
        return PairTable(names, (row_labels, column_labels), contributions, counts), marker

    def _describe_node(self, shape: int) -> str:
        return " with ".join(
            describe_input(self.inputs[column], self.graph.features, self.values[-1, column])
            for column in dict.fromkeys(self.pairs[shape])
        )

    def _group_nodes(
        self, input_column: InputColumn, values: np.ndarray, codes: np.ndarray
    ) -> tuple[np.ndarray, list[str]]:
        """Return each node's group, with groups ordered by value, and the groups' labels."""
        if input_column.is_category:  # the selected node's category is never pooled
            codes = np.where(
                (values >= _MAX_CATEGORIES) & (values != values[-1]), MISSING_CODE + 1, codes.astype(int)
            )
        members = [codes == code for code in np.unique(codes)]
        members.sort(key=lambda mask: np.nan_to_num(values[mask].max(), nan=np.inf))
        return np.argmax(members, 0), [self._format_label(input_column, values[mask]) for mask in members]

    def _format_label(self, input_column: InputColumn, values: np.ndarray) -> str:
        def format_value(value: float) -> str:
            description = describe_input(input_column, self.graph.features, value, with_typical=False)
            return description.removeprefix(input_column.name).removeprefix(" =").strip() or "yes"

        low, high = values.min(), values.max()
        if np.isnan(low) and not input_column.is_category:
            return "none" if input_column.route else "missing"
        if input_column.kind == FeatureKind.FLAG and not input_column.is_category:
            return "yes" if low else "no"
        if input_column.is_category:
            return "other values" if low < high else format_value(low)
        return " to ".join(dict.fromkeys([format_value(low), format_value(high)]))


def _merge_bins(bins: np.ndarray) -> np.ndarray:
    """Renumber each node's bin, merging adjacent bins by quantile until at most `_MAX_TABLE_BINS` remain."""
    _, inverse, counts = np.unique(bins, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / len(bins)
    return inverse if len(counts) <= _MAX_TABLE_BINS else (quantiles * _MAX_TABLE_BINS).astype(int)[inverse]
