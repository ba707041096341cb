"""The networks' inputs: an encoded row for each node, and a mean aggregator for each route."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.core.arrays import scatter_values
from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.nn.arrays import Array, NumpyOperations
from ncore.nodes.scorers.base import FoldedLabels
from ncore.numerics.aggregates import LinkAggregates
from ncore.numerics.encoding import (
    MAX_TABULAR_NUMERIC_FEATURES,
    EncodedMatrix,
    QuantileTransformer,
    encode_normal_scores,
    extract_dense_columns,
    sample_nodes,
)
from ncore.numerics.graph_inputs import build_edge_inputs, build_feature_inputs
from ncore.numerics.kernels.sparse import prefetch_row
from ncore.numerics.routes import MAX_RELATIONS, Route

NO_FOLD = FOLD_COUNT  # the fold of a node that is scored with all training labels visible
GRAPH_MISMATCH_MESSAGE = (
    "The refiner was trained on other features, classes or relations than this graph has."
)
_WORD_SCALE = 3.0  # unit-norm word vectors would be small next to standardised numeric columns
_MAX_Z_SCORE = 3  # standardised values are clipped to this, to bound outliers; a judgement call


@dataclass(frozen=True)
class RelationStatistics:
    """Computes link aggregates and node-kind indicators. `graph.derived(instance)` gives (names, values)."""

    routes: tuple[Route, ...]
    kind_count: int  # node kinds in the training graph

    def is_compatible(self, graph: Graph) -> bool:
        """Return whether `graph` has every node kind, relation and sign attribute that is read."""
        attribute_counts = [len(relation.attributes) for relation in graph.relations]
        return self.kind_count <= len(graph.kinds) and all(
            0 <= route.relation < len(attribute_counts)
            and route.sign_attribute < max(attribute_counts[route.relation], 1)
            for route in self.routes
        )

    def __call__(self, graph: Graph) -> tuple[tuple[str, ...], np.ndarray]:
        aggregates, kinds = LinkAggregates(self.routes), range(self.kind_count)
        names = (
            *(column.name for column in aggregates.list_inputs(graph)),
            *(f"is {graph.kinds[kind]}" for kind in kinds),
        )
        columns = (
            aggregates.extract_values(graph, np.arange(graph.num_nodes)),
            *(graph.kind_indices == kind for kind in kinds),
        )
        return names, np.column_stack(columns)


@dataclass(frozen=True, eq=False)
class InputEncoder:
    """The fitted constants that the networks need in addition to the scorer's input constants."""

    relation_statistics: RelationStatistics
    ranker: QuantileTransformer  # of the relation statistics
    means: np.ndarray  # of the numeric columns
    standard_deviations: np.ndarray

    def __post_init__(self) -> None:
        if (
            self.means.ndim != 1
            or self.means.shape != self.standard_deviations.shape
            or not np.all(self.standard_deviations > 0)
        ):
            raise ValueError("each numeric input of the refiner needs a mean and a positive deviation")

    @classmethod
    def fit(cls, graph: Graph) -> InputEncoder:
        relation_statistics = RelationStatistics(
            graph.derived(build_edge_inputs).constants.routes, len(graph.kinds)
        )
        sample = np.arange(graph.num_nodes)[sample_nodes(graph.keys)]
        values = _get_numeric_values(graph, sample).astype(np.float64)
        counts = np.maximum(np.count_nonzero(~np.isnan(values), 0), 1)
        means = np.nansum(values, 0) / counts
        deviations = np.sqrt(np.nansum((values - means) ** 2, 0) / counts)
        ranker = QuantileTransformer.fit(graph.derived(relation_statistics)[1][sample])
        return cls(relation_statistics, ranker, means, np.where(deviations > 0, deviations, 1))


class NetworkInputs:
    """A graph and its training labels as network inputs. Rows are encoded on demand."""

    def __init__(self, encoder: InputEncoder, graph: Graph, train_labels: FoldedLabels) -> None:
        self.encoder, self.graph = encoder, graph
        self.labels = scatter_values(graph.num_nodes, train_labels.nodes, train_labels.labels)
        self.folds = scatter_values(graph.num_nodes, train_labels.nodes, train_labels.folds, np.int8, NO_FOLD)
        self._features, self._edges = graph.derived(build_feature_inputs), graph.derived(build_edge_inputs)
        if not encoder.relation_statistics.is_compatible(graph) or len(_get_numeric_columns(graph)) != len(
            encoder.means
        ):
            raise InputError(GRAPH_MISMATCH_MESSAGE)
        self._relation_statistics = graph.derived(encoder.relation_statistics)
        self._dense_columns: np.ndarray | None = None

    @cached_property
    def aggregators(self) -> list[sp.csr_array]:
        """A mean aggregator for each route or, if the graph has no relations, each direction."""
        routes = self.encoder.relation_statistics.routes
        if not routes:
            return [mean.matrix for mean in self._edges.directional_means.values()]
        if len(self.graph.relations) > MAX_RELATIONS:  # some relations have no route, so add one of all links
            routes += (Route(),)
        return [self.graph.derived(route).mean.matrix for route in routes]

    @property
    def statistics(self) -> list[tuple[tuple[str, ...], np.ndarray]]:
        """Each group's names and values [nodes, names], in the order of the last columns."""
        groups = self._features.statistics, self._edges.statistics
        return [*((group.names, group.values) for group in groups), self._relation_statistics]

    def encode_nodes(self, nodes: np.ndarray) -> EncodedMatrix:
        """Return the input rows of `nodes`.

        Each column's entry in `sources` is a feature's index, or the feature count plus a statistic's index.
        """
        words, linear = self._features.encodings.presence, self.graph.derived(_join_linear_columns)
        statistic_sources = len(self.graph.features) + np.arange(
            sum(len(names) for names, _ in self.statistics)
        )
        sources = np.concatenate(
            [words.sources, linear.sources, _get_numeric_columns(self.graph), statistic_sources]
        )
        csr_arrays = _concatenate_csr(
            nodes.astype(np.int64, copy=False),
            *(
                (matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])
                for matrix in (words.matrix, linear.matrix)
            ),
            self._encode_dense(nodes) if self._dense_columns is None else self._dense_columns.take(nodes, 0),
        )
        return EncodedMatrix(sp.csr_array(csr_arrays, (len(nodes), len(sources))), sources)

    def cache_dense_columns(self) -> None:
        """Encode the numeric columns and statistics of all nodes once, for training that reads them often."""
        nodes = np.arange(self.graph.num_nodes, dtype=np.int32)
        self._dense_columns = NumpyOperations().map_row_batches(self._encode_dense, nodes)

    def _encode_dense(self, nodes: Array) -> np.ndarray:
        # Numeric columns are also given standardised, because ranks lose the gaps between clusters.
        encoder = self.encoder
        standardised = np.nan_to_num(
            (_get_numeric_values(self.graph, nodes) - encoder.means) / encoder.standard_deviations
        )
        groups = (group.statistics.ranks.take(nodes, 0) for group in (self._features, self._edges))
        ranks = np.hstack([*groups, encoder.ranker.transform(self._relation_statistics[1].take(nodes, 0))])
        normal_scores = encode_normal_scores(ranks, np.arange(ranks.shape[1])).matrix.data.reshape(
            ranks.shape
        )
        return np.hstack([standardised.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE), normal_scores], dtype=np.float32)

    def get_feature_columns(self) -> np.ndarray:
        """Return the feature network's columns: all but the degree statistics, which add noise."""
        sources = self.encode_nodes(np.arange(1)).sources
        degree_start = len(self.graph.features) + len(self._features.statistics.names)
        degree_stop = degree_start + len(self._edges.statistics.names)
        return np.flatnonzero((sources < degree_start) | (sources >= degree_stop))

    def get_visible_labels(self, nodes: np.ndarray, fold: int) -> np.ndarray:
        """Return the labels of `nodes`, with -1 for those that are unknown or in `fold`."""
        labels = self.labels[nodes]
        return labels if fold == NO_FOLD else np.where(self.folds[nodes] == fold, -1, labels)


def encode_one_hot(labels: np.ndarray, class_count: int) -> sp.csr_array:
    """Return a one-hot row for each label, and an empty row for -1."""
    is_labelled, indptr = labels >= 0, np.zeros(len(labels) + 1, np.int32)
    np.cumsum(is_labelled, out=indptr[1:])
    parts = np.ones(indptr[-1], np.float32), labels[is_labelled].astype(np.int32, copy=False), indptr
    return sp.csr_array(parts, (len(labels), class_count))


def _join_linear_columns(graph: Graph) -> EncodedMatrix:
    encodings = graph.derived(build_feature_inputs).encodings
    return EncodedMatrix.from_parts([encodings.linear, encodings.vectors.scale_values(_WORD_SCALE)])


def _get_numeric_columns(graph: Graph) -> np.ndarray:
    """Return the features to standardise: the numeric ones, or none if they form an embedding."""
    numeric_columns = graph.derived(build_feature_inputs).encoder.numbers
    return numeric_columns if len(numeric_columns) <= MAX_TABULAR_NUMERIC_FEATURES else numeric_columns[:0]


def _get_numeric_values(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return extract_dense_columns(graph.features.matrix, _get_numeric_columns(graph), nodes)


type _Csr = tuple[np.ndarray, np.ndarray, np.ndarray, int]  # data, indices, indptr and column count


@njit(cache=True, nogil=True)
def _concatenate_csr(
    nodes: np.ndarray, words: _Csr, linear: _Csr, dense: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (data, indices, indptr) of [scaled words[nodes], linear[nodes], dense].

    For 4,096 nodes of Pubmed this takes 2.4 ms against 4.4 ms for `scipy.sparse.hstack`, and for 64 nodes
    0.05 ms against 0.48 ms.
    """
    indptr, end = np.zeros(len(nodes) + 1, np.int32), 0
    for row, node in enumerate(nodes):
        entry_count = words[2][node + 1] - words[2][node] + linear[2][node + 1] - linear[2][node]
        indptr[row + 1] = indptr[row] + entry_count + dense.shape[1]
    values, columns = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.int32)
    for row, node in enumerate(nodes):
        prefetch_row(words[2], words[1], words[0], nodes, row)
        prefetch_row(linear[2], linear[1], linear[0], nodes, row)
        for entry in range(words[2][node], words[2][node + 1]):
            values[end], columns[end] = _WORD_SCALE * words[0][entry], words[1][entry]
            end += 1
        for entry in range(linear[2][node], linear[2][node + 1]):
            values[end], columns[end] = linear[0][entry], words[3] + linear[1][entry]
            end += 1
        for column in range(dense.shape[1]):
            values[end], columns[end] = dense[row, column], words[3] + linear[3] + column
            end += 1
    return values, columns, indptr
