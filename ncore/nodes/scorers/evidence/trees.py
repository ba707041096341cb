"""The evidence scorer's boosted trees: their inputs, and how they are fitted.

One forest reads only a node's own columns, which the many aggregates would otherwise mask. A second reads
the aggregates too. A third corrects the initial beliefs, so it inherits their noise, which the
other two avoid. Each is cross-fitted and stacked like a view.
"""

import weakref
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from ncore.core.errors import InputError
from ncore.core.features import TABULAR_KINDS, FeatureKind
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.core.typical import compute_median, sample_targets
from ncore.nodes.scorers.evidence.slices import SlicedLabels, reshape_by_slice
from ncore.numerics.aggregates import DegreeStatistics, LinkAggregates, NeighbourAggregates
from ncore.numerics.encoding import MAX_TABULAR_NUMERIC_FEATURES
from ncore.numerics.extractors import FeatureExtractor, InputColumn, OwnColumns
from ncore.numerics.graph_inputs import build_edge_inputs, build_feature_inputs
from ncore.numerics.trees.bins import Binner
from ncore.numerics.trees.boosting import BoostingParameters, fit_boosters
from ncore.numerics.trees.decomposition import decompose_boosters
from ncore.numerics.trees.shapes import ShapeFunctions
from ncore.runtime.progress import Progress, scale_progress

OWN_TREES, GRAPH_TREES, CORRECTING_TREES = FOREST_NAMES = "own_trees", "graph_trees", "correcting_trees"
# The limits and boosting parameters below are judgement calls.
_MIN_ROWS = 150  # training labels
_MAX_ROWS_TIMES_CLASSES = 200_000  # bounds the cost of one boosting round
_MAX_OWN_COLUMNS, _MAX_INPUTS = 200, 320
_MAX_TABLES = 150  # per forest; each costs one lookup per node
# Initial scores are rounded to this step. Row sampling would amplify their rounding errors, which depend on
# the order of the nodes.
_SCORE_STEP = 1 / 16
_BOOSTING_PARAMETERS = {
    OWN_TREES: BoostingParameters(0.2, 0.7),
    GRAPH_TREES: BoostingParameters(0.2, 0.3),
    CORRECTING_TREES: BoostingParameters(0.15, 0.4),
}


@dataclass(frozen=True)
class TreeInputs:
    """The tree inputs, in order: own columns, initial class probabilities, then aggregates."""

    own_columns: OwnColumns
    belief_classes: tuple[int, ...]
    aggregates: tuple[FeatureExtractor, ...]
    aggregate_indices: tuple[int, ...]  # the non-constant columns of `aggregates`

    def __len__(self) -> int:
        return len(self.own_columns.columns) + len(self.belief_classes) + len(self.aggregate_indices)

    def __call__(self, graph: Graph) -> list[InputColumn]:
        """Describe each input. Call it through `graph.derived`."""
        graph = weakref.proxy(graph)  # the graph caches the result, so avoid a reference cycle

        @cache
        def extract_sample(extractor_index: int) -> np.ndarray:
            return self.aggregates[extractor_index].extract_values(graph, graph.derived(sample_targets))

        @cache
        def get_median(extractor_index: int, column: int) -> float:
            return compute_median(extract_sample(extractor_index)[:, column])

        try:
            beliefs = [
                InputColumn(f"chance of {graph.classes[label]} on other evidence", is_belief=True)
                for label in self.belief_classes
            ]
            aggregate_columns = [
                replace(column, get_median=partial(get_median, extractor_index, index))
                for extractor_index, extractor in enumerate(self.aggregates)
                for index, column in enumerate(extractor.list_inputs(graph))
            ]
            return [
                *self.own_columns.list_inputs(graph),
                *beliefs,
                *(aggregate_columns[index] for index in self.aggregate_indices),
            ]
        except (IndexError, TypeError) as error:
            raise InputError("The model is damaged: its curves do not match its features.") from error

    def extract_with_beliefs(
        self, graph: Graph, train_labels: SlicedLabels, beliefs: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Return the inputs [nodes, inputs], with probabilities taken from `beliefs`."""
        probabilities = get_initial_probabilities(train_labels, beliefs, nodes)[:, self.belief_classes]
        return self.extract_values(graph, nodes, probabilities)

    def extract_values(self, graph: Graph, nodes: np.ndarray, *probabilities: np.ndarray) -> np.ndarray:
        blocks = [self.own_columns.extract_values(graph, nodes), *probabilities]
        if self.aggregate_indices:
            aggregates = np.hstack([extractor.extract_values(graph, nodes) for extractor in self.aggregates])
            blocks.append(aggregates.take(self.aggregate_indices, 1))  # indexing would be column-major
        return np.hstack(blocks, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class TreeModel:
    """Boosted trees as centred shape functions. The prior term supplies the intercept."""

    inputs: TreeInputs
    binner: Binner
    shapes: ShapeFunctions

    def __post_init__(self) -> None:
        count = len(self.inputs)
        if len(self.binner.thresholds) != count or self.shapes.inputs.max(initial=0) >= count:
            raise ValueError("the curves and tables do not match their inputs")

    @cached_property
    def own_curves(self) -> np.ndarray:
        """Indices of the shapes that read a single own column."""
        return np.flatnonzero(
            self.shapes.inputs[:, 1] < len(self.inputs.own_columns.columns) * self.shapes.is_curve
        )

    @cached_property
    def combinations(self) -> np.ndarray:
        """Indices of all other shapes."""
        return np.setdiff1d(np.arange(len(self.shapes.inputs)), self.own_curves)


@dataclass(frozen=True, eq=False)
class FittedForests:
    """The forests before stacking, with the `codes` and `folds` of the stacking rows."""

    inputs: TreeInputs
    binner: Binner
    forests: dict[str, ShapeFunctions]
    codes: np.ndarray
    folds: np.ndarray

    def compute_scores(self, name: str, shape_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the out-of-fold scores [rows, classes] of forest `name`, or of its `shape_mask`."""
        shapes = self.forests[name]
        indices = np.arange(len(shapes.inputs)) if shape_mask is None else np.flatnonzero(shape_mask)
        return shapes.sum_scores(self.codes, self.folds, indices)

    def combine_forests(self, weights: dict[str, np.ndarray]) -> TreeModel | None:
        """Return the sum of the forests under `weights` [slices], or None if it is empty."""
        parts = [
            shapes.scale_slices(weights[name]) for name, shapes in self.forests.items() if weights[name].any()
        ]
        shapes = ShapeFunctions.from_sum(parts) if parts else None
        return TreeModel(self.inputs, self.binner, shapes) if shapes and len(shapes.inputs) else None


def has_table_columns(graph: Graph) -> bool:
    """Return whether nodes or links have tabular columns. A bare array of words or embeddings has none."""
    kinds = graph.features.kinds
    if any(np.isin(relation.attributes.kinds, TABULAR_KINDS).any() for relation in graph.relations):
        return True
    if not graph.provenance.from_tables and (
        (kinds <= FeatureKind.DATE).sum() > MAX_TABULAR_NUMERIC_FEATURES or (kinds == FeatureKind.WORD).any()
    ):
        return False
    return bool(np.isin(kinds, TABULAR_KINDS).any())


def select_tree_inputs(graph: Graph, sample: np.ndarray, belief_classes: tuple[int, ...] = ()) -> TreeInputs:
    """Select the inputs that trees read on `graph`, dropping aggregates that are constant on `sample`."""
    nonzero_fractions = graph.derived(build_feature_inputs).encoder.nonzero_fractions
    edges = graph.derived(build_edge_inputs).constants
    own_columns = OwnColumns.from_features(graph.features, sample, nonzero_fractions, _MAX_OWN_COLUMNS)
    aggregates = []
    if edges.has_edges:
        neighbours = NeighbourAggregates.from_features(graph.features, nonzero_fractions, edges.routes)
        aggregates = [DegreeStatistics(), LinkAggregates(edges.routes), neighbours]
    varying = [_is_varying(extractor.extract_values(graph, sample)) for extractor in aggregates]
    selected = np.flatnonzero(np.concatenate([[], *varying]))[: _MAX_INPUTS - len(own_columns.columns)]
    return TreeInputs(own_columns, belief_classes, tuple(aggregates), tuple(selected.tolist()))


def fit_forests(
    graph: Graph,
    train_labels: SlicedLabels,
    beliefs: np.ndarray,
    nodes: np.ndarray,
    seed: int,
    progress: Progress,
) -> FittedForests | None:
    """Fit the forests on the training `nodes`, whose order must not depend on row order.

    Returns None if there are too few labels or no tabular columns.
    """
    labels, folds = train_labels.visible_labels[nodes, -1], train_labels.node_slices[nodes]
    # The trees depend on class order, so sort the classes by frequency.
    classes, first_indices, counts = np.unique(labels, return_index=True, return_counts=True)
    classes = classes[np.lexsort((first_indices, -counts))]
    if len(nodes) < _MIN_ROWS or len(classes) < 2 or np.ptp(folds) == 0 or not has_table_columns(graph):
        return None
    boosted_classes = classes[1:] if len(classes) == 2 else classes
    inputs = select_tree_inputs(graph, nodes[:2000], tuple(boosted_classes.tolist()))
    values = inputs.extract_with_beliefs(graph, train_labels, beliefs, nodes)
    categorical = np.array([column.is_category for column in graph.derived(inputs)])
    binner = Binner.fit(values[:10_000], categorical)
    codes, rows = binner.transform(values), slice(_MAX_ROWS_TIMES_CLASSES // len(boosted_classes))
    targets = (labels[rows, None] == classes).argmax(1)
    probabilities = get_initial_probabilities(train_labels, beliefs, nodes[rows])[:, classes]
    prior = np.broadcast_to(train_labels.prior[classes], probabilities.shape)
    all_columns, own_count = np.arange(len(inputs)), len(inputs.own_columns.columns)
    observed_columns = np.delete(all_columns, slice(own_count, own_count + len(boosted_classes)))
    forest_inputs = {
        OWN_TREES: (all_columns[:own_count], prior),
        GRAPH_TREES: (observed_columns if inputs.aggregate_indices else all_columns[:0], prior),
        CORRECTING_TREES: (all_columns, probabilities),
    }
    forests = {}
    for index, (name, (columns, initial_probabilities)) in enumerate(forest_inputs.items()):
        if len(columns):
            boosters = fit_boosters(
                codes[rows, columns],
                categorical[columns],
                targets,
                np.round(np.log(np.maximum(initial_probabilities, 1e-5)) / _SCORE_STEP) * _SCORE_STEP,
                folds[rows],
                _BOOSTING_PARAMETERS[name],
                seed,
                scale_progress(progress, index / len(forest_inputs), (index + 1) / len(forest_inputs)),
            )
            boosters = {
                fold: trees._replace(inputs=columns[trees.inputs]) for fold, trees in boosters.items()
            }
            shapes = decompose_boosters(boosters, codes[rows], FOLD_COUNT, classes, train_labels.num_classes)
            forests[name] = shapes.prune_tables(codes[:2000], _MAX_TABLES)
    return FittedForests(inputs, binner, forests, codes, folds)


def get_initial_probabilities(
    train_labels: SlicedLabels, beliefs: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return the initial class probabilities [nodes, classes], in each node's own slice."""
    return (
        reshape_by_slice(beliefs, train_labels.num_classes)[nodes, train_labels.node_slices[nodes]]
        + train_labels.prior
    )


def _is_varying(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    return (np.fmax.reduce(values) > np.fmin.reduce(values)) | (missing.any(0) & ~missing.all(0))
