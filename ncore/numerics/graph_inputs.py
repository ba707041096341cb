"""Label-free model inputs: encoded features, neighbour averaging operators and node statistics."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ncore.core.edit import Edit
from ncore.core.features import Features, to_compact_csr
from ncore.core.graph import Graph
from ncore.numerics.encoding import (
    MAX_TABULAR_NUMERIC_FEATURES,
    EncodedMatrix,
    Encoder,
    Encodings,
    QuantileTransformer,
    sample_nodes,
)
from ncore.numerics.kernels.operators import SparseOperator, build_mean_operator, normalize_adjacency
from ncore.numerics.routes import ANY_DIRECTION, INCOMING, OUTGOING, Route, list_routes

_MIN_CENTRED_FRACTION = 0.05  # a feature set on this fraction of nodes is centred; a judgement call


@dataclass(frozen=True, eq=False)
class NodeStatistics:
    """Named per-node statistics and their quantile ranks."""

    names: tuple[str, ...]
    values: np.ndarray  # [nodes, statistics]
    ranks: np.ndarray  # [nodes, statistics], in 0..1
    ranker: QuantileTransformer

    @classmethod
    def from_columns(
        cls, columns: dict[str, np.ndarray], keys: np.ndarray, ranker: QuantileTransformer | None
    ) -> NodeStatistics:
        values = np.empty((len(keys), len(columns)), np.float32)
        for column, statistic in enumerate(columns.values()):
            values[:, column] = statistic.round(3)  # so that summation order cannot break ties
        ranker = ranker or QuantileTransformer.fit(values[sample_nodes(keys)])
        return cls(tuple(columns), values, ranker.transform(values), ranker)


@dataclass(frozen=True, eq=False)
class EdgeConstants:
    """Scaling constants fitted on the edges of the training graph."""

    ranker: QuantileTransformer  # of the degree statistics
    has_edges: bool
    has_one_way_arcs: bool
    mean_weight: float
    degree_cap: float  # the 99th percentile of degrees
    routes: tuple[Route, ...]


@dataclass(frozen=True, eq=False)
class InputConstants:
    """All scaling constants of the training graph, which are reused for every graph that a model scores."""

    encoder: Encoder
    word_ranker: QuantileTransformer
    edges: EdgeConstants

    @classmethod
    def from_graph(cls, graph: Graph) -> InputConstants:
        features, edges = graph.derived(build_feature_inputs), graph.derived(build_edge_inputs)
        return cls(features.encoder, features.statistics.ranker, edges.constants)


@dataclass(frozen=True, eq=False)
class FeatureInputs:
    encoder: Encoder
    encodings: Encodings
    statistics: NodeStatistics  # of each node's words

    @property
    def centred(self) -> np.ndarray:
        """A mask [features] of those attributed relative to their mean, not by their presence."""
        centred = self.encoder.nonzero_fractions >= _MIN_CENTRED_FRACTION
        centred[self.encoder.words] = centred[self.encodings.vectors.sources] = False
        return centred

    @cached_property
    def propagated(self) -> EncodedMatrix:
        """The columns that are averaged over neighbours: TF-IDF, vectors, and table columns scaled to a
        similar norm.
        """
        encodings = self.encodings
        table = (
            encodings.curves
            if len(self.encoder.numbers) <= MAX_TABULAR_NUMERIC_FEATURES
            else encodings.linear
        )
        return EncodedMatrix.from_parts(
            [encodings.tfidf, table.scale_values(self.propagated_table_scale), encodings.vectors]
        )

    @property
    def propagated_table_scale(self) -> float:
        encoder = self.encoder
        size = len(encoder.numbers) + encoder.nonzero_fractions[encoder.flags].sum()
        return float(max(1.0, size) ** -0.5) if len(encoder.words) or encoder.vectors else 1.0


@dataclass(frozen=True, eq=False)
class EdgeInputs:
    means: dict[str, SparseOperator]  # by direction
    transition: sp.csr_array  # the normalised adjacency with self-loops
    statistics: NodeStatistics
    constants: EdgeConstants

    @property
    def directional_means(self) -> dict[str, SparseOperator]:
        """The in- and out-neighbour means if the graph has them, else the undirected mean."""
        return {
            direction: mean for direction, mean in self.means.items() if direction != ANY_DIRECTION
        } or self.means


@dataclass(frozen=True, eq=False, repr=False)
class AnchoredGraph(Graph):
    """A graph whose inputs are encoded with the constants of `reference`, and not fitted on itself."""

    reference: Graph | InputConstants | None = None


def anchor_graph(graph: Graph, reference: Graph | InputConstants) -> AnchoredGraph:
    values = {field.name: getattr(graph, field.name) for field in fields(Graph) if field.init}
    return AnchoredGraph(**values, reference=reference)


def apply_anchored_edit(graph: Graph, edit: Edit) -> Graph:
    """Return the edited graph, which keeps the constants of `graph` and shares its unchanged inputs."""
    edited = edit.apply(graph)
    return graph if edited is graph else anchor_graph(edited, graph)


def build_feature_inputs(graph: Graph) -> FeatureInputs:
    """Encode the features of `graph`. Call it through `graph.derived`."""
    if isinstance(source := _get_reference(graph), Graph) and source.features is graph.features:
        return source.derived(build_feature_inputs)
    reference = _get_reference_constants(graph)
    encoder = reference.encoder if reference else Encoder.fit(graph.features, graph.keys)
    encodings, ranker = encoder.encode(graph.features.matrix), reference.word_ranker if reference else None
    words = describe_words(graph.features, encoder.words)
    columns = {name.format(words): values for name, values in encodings.word_statistics.items()}
    return FeatureInputs(encoder, encodings, NodeStatistics.from_columns(columns, graph.keys, ranker))


def describe_words(features: Features, words: np.ndarray) -> str:
    """Return a name for a node's features among `words`, by their text columns if there are one or two."""
    sources = list(dict.fromkeys(features.columns[word] for word in words.tolist()))
    return f"words in {' and '.join(sources)}" if len(sources) <= 2 else "the words or tags that it has"


def build_edge_inputs(graph: Graph) -> EdgeInputs:
    """Build the operators and degree statistics of `graph`. Call it through `graph.derived`."""
    adjacency, arcs = graph.adjacency, graph.arcs
    if isinstance(source := _get_reference(graph), Graph) and source.adjacency is adjacency:
        return source.derived(build_edge_inputs)
    reference = _get_reference_constants(graph)
    edges = {ANY_DIRECTION: adjacency}
    if arcs is not None and (reference.edges.has_one_way_arcs if reference else arcs.nnz < adjacency.nnz):
        edges |= {OUTGOING: arcs, INCOMING: to_compact_csr(arcs.T.tocsr())}
    means = {direction: build_mean_operator(matrix) for direction, matrix in edges.items()}
    columns = _compute_degree_statistics({direction: mean.matrix for direction, mean in means.items()})
    statistics = NodeStatistics.from_columns(
        columns, graph.keys, reference.edges.ranker if reference else None
    )
    if reference:
        constants = reference.edges
    else:
        weight = float(adjacency.data.mean(dtype=np.float64)) if adjacency.nnz else 1.0
        cap = max(1.0, float(np.sort(graph.degrees)[int(0.99 * (graph.num_nodes - 1))]))
        constants = EdgeConstants(
            statistics.ranker, adjacency.nnz > 0, OUTGOING in means, weight, cap, list_routes(graph)
        )
    return EdgeInputs(means, normalize_adjacency(adjacency, constants.mean_weight), statistics, constants)


def _get_reference(graph: Graph) -> Graph | InputConstants | None:
    return graph.reference if isinstance(graph, AnchoredGraph) else None


def _get_reference_constants(graph: Graph) -> InputConstants | None:
    reference = _get_reference(graph)
    return InputConstants.from_graph(reference) if isinstance(reference, Graph) else reference


def _compute_degree_statistics(means: dict[str, sp.csr_array]) -> dict[str, np.ndarray]:
    """Return named statistics [nodes]. Mean degrees are geometric, so that one hub cannot dominate."""
    mean = means[ANY_DIRECTION]
    degree = np.diff(mean.indptr)
    mean_log_degree = mean @ np.log1p(degree)
    largest, smallest = np.zeros((2, len(degree)))
    neighbour_degrees, starts = degree.take(mean.indices), mean.indptr[:-1][degree > 0]
    largest[degree > 0], smallest[degree > 0] = (
        ufunc.reduceat(neighbour_degrees, starts) for ufunc in (np.maximum, np.minimum)
    )
    columns = {
        "degree": degree,
        "neighbours' degree": np.expm1(mean_log_degree),
        "largest neighbour's degree": largest,
        "smallest neighbour's degree": smallest,
        "degree two steps away": np.expm1(mean @ mean_log_degree),
        "share of neighbours' links": np.bincount(mean.indices, mean.data, len(degree)),
    }
    if OUTGOING in means:
        directed_degrees = {
            "out-degree": np.diff(means[OUTGOING].indptr),
            "in-degree": np.diff(means[INCOMING].indptr),
        }
        columns |= directed_degrees
        columns["share of links that go out"] = directed_degrees["out-degree"] / np.maximum(degree, 1)
        columns["share of links that go both ways"] = (sum(directed_degrees.values()) - degree) / np.maximum(
            degree, 1
        )
        for direction in (OUTGOING, INCOMING):
            columns |= {
                f"{direction}' {name}": np.expm1(means[direction] @ np.log1p(size))
                for name, size in directed_degrees.items()
            }
    return columns
