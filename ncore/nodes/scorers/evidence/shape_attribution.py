"""Attribution of the trees' scores to their curves and tables."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ncore.core.attributions import (
    Attributions,
    AttributionSource,
    ClassPairs,
    format_unique_pairs,
    make_feature_source,
)
from ncore.core.features import FeatureKind, Features, format_feature
from ncore.core.graph import Graph
from ncore.core.node_kinds import find_foreign_features
from ncore.core.typical import format_typical
from ncore.nodes.scorers.evidence.slices import NUM_SLICES
from ncore.nodes.scorers.evidence.trees import TreeModel
from ncore.numerics.extractors import InputColumn

_NUM_TOP_SHAPES = 3  # named per node when only margins are requested


class ShapeAttributor:
    """Evaluates each shape function on `nodes`, given their `slices` and input `values` [nodes, inputs]."""

    def __init__(
        self, trees: TreeModel, graph: Graph, nodes: np.ndarray, slices: np.ndarray, values: np.ndarray
    ) -> None:
        self.trees, self.shapes, self.inputs = trees, trees.shapes, graph.derived(trees.inputs)
        self.graph, self.nodes, self.slices, self.values = graph, nodes, slices, values
        self.codes = trees.binner.transform(values)
        self._is_belief = np.array([column.is_belief for column in self.inputs])

    def compute_contributions(self, shapes: np.ndarray) -> np.ndarray:
        """Return the value [nodes, shapes, classes] of each of `shapes`."""
        values, cells = self.shapes.values, self.shapes.find_cells(self.codes, shapes)
        return values.reshape(-1, values.shape[2]).take(cells * NUM_SLICES + self.slices[:, None], 0)

    def attribute_own_curves(self) -> Attributions:
        """Attribute own-column curves to features; a category's goes to the value that the node has."""
        curves = self.trees.own_curves
        features = np.empty((len(self.nodes), len(curves)), np.int64)
        for index, input_index in enumerate(self.shapes.inputs[curves, 0]):
            column = self.inputs[input_index]
            category = np.nan_to_num(self.values[:, input_index]).astype(int) if column.is_category else 0
            features[:, index] = np.take(column.features, category)
        rows = np.arange(len(self.nodes)).repeat(len(curves))
        values = self.compute_contributions(curves).reshape(len(rows), len(self.graph.classes))
        return Attributions(make_feature_source(self.graph), rows, features.ravel(), values)

    def attribute_combinations(self, class_pairs: ClassPairs | None) -> list[Attributions]:
        """Attribute all other shapes. Given `class_pairs`, name only those with the largest margins."""
        source = AttributionSource("combination", "shapes", self._describe_shapes, self._get_source_nodes)
        shapes = self.trees.combinations
        is_belief_curve = self.shapes.is_curve[shapes] & self._is_belief[self.shapes.inputs[shapes, 0]]
        belief_scores = self.shapes.sum_scores(self.codes, self.slices, shapes[is_belief_curve])
        rescaling = Attributions.from_offset("other evidence, rescaled", belief_scores)
        shapes = shapes[~is_belief_curve]
        if class_pairs is None:
            return [Attributions.from_dense(source, shapes, self.compute_contributions(shapes)), rescaling]
        top_shapes, margins, total = self.shapes.find_top_shapes(
            self.codes, self.slices, shapes, class_pairs, _NUM_TOP_SHAPES
        )
        rows, ranks = np.nonzero(margins)
        return [
            Attributions(source, rows, top_shapes[rows, ranks], margins[rows, ranks, None]),
            Attributions.from_offset("weaker combinations", (total - margins.sum(1))[:, None]),
            rescaling,
        ]

    def _describe_shapes(self, nodes: np.ndarray, shapes: np.ndarray) -> Sequence[str]:
        def describe_value(input_index: int, value: float) -> str:
            return describe_input(self.inputs[input_index], self.graph.features, value)

        rows = self._node_order[np.searchsorted(self.nodes, nodes, sorter=self._node_order)]
        pairs = self.shapes.inputs[shapes]
        if self.graph.kinds and len(self.graph.features):  # omit a column of another node kind from a pair
            features = np.array([column.features[0] if column.features else -1 for column in self.inputs])[
                pairs
            ]
            is_foreign = (features >= 0) & find_foreign_features(self.graph, nodes[:, None], features)
            pairs = np.where(is_foreign, pairs[:, ::-1], pairs)
        values = self.values[rows[:, None], pairs]
        values = np.where(self._is_belief[pairs], values.round(2), values)  # fewer distinct texts to format
        firsts, seconds = (
            format_unique_pairs(pairs[:, side], values[:, side], describe_value) for side in (0, 1)
        )
        return [
            first if first == second else f"{first} with {second}"
            for first, second in zip(firsts, seconds, strict=True)
        ]

    def _get_source_nodes(self, node: int, shape: int) -> tuple[int, ...]:
        first, second = (self.inputs[index].get_source_nodes(node) for index in self.shapes.inputs[shape])
        return tuple(dict.fromkeys(first + second))

    @cached_property
    def _node_order(self) -> np.ndarray:
        return np.argsort(self.nodes)


def describe_input(column: InputColumn, features: Features, value: float, with_typical: bool = True) -> str:
    """Return an input and its value as text, such as "lowest rating received = -10"."""
    if column.is_belief:
        return f"{column.name} = {abs(value):.0%}"
    if column.is_category:
        if not np.isnan(value):
            return features.names[column.features[int(value)]]
        is_boolean = any(features.names[feature] == column.name for feature in column.features)
        return (
            format_feature(column.name, FeatureKind.FLAG, 0)
            if is_boolean
            else f"{column.name} has no known value"
        )
    if column.route and np.isnan(value):
        return column.missing or f"{column.name} is unknown"
    if column.name in features.phrases:
        return features.format_value(column.features[0], value)
    median = column.get_median() if with_typical else np.nan
    return format_feature(column.name, column.kind, value) + format_typical(column.kind, value, median)
