"""Leak-free training, validation and test splits of a graph's edges."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.derived import Memoizing
from ncore.core.errors import InputError
from ncore.core.features import to_compact_csr
from ncore.core.graph import Graph

VALIDATION_FRACTION = 0.1  # The three fractions are the protocol of docs/method/links.md.
TEST_FRACTION = 0.2
TRAINING_FRACTION = 0.2  # of the remaining edges are supervision links; the rest pass messages
MIN_EDGES = 50  # a judgement call; it leaves 5 validation edges
MAX_TWO_HOP_DEGREE = 8  # Mean degree from which subgraphs have 1 hop, not 2; a judgement call.


@dataclass(frozen=True, eq=False)
class Links:
    """Node pairs [count, 2] in random order. Even rows are edges, and odd rows are non-edges."""

    pairs: np.ndarray

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def labels(self) -> np.ndarray:
        return 1 - np.arange(len(self.pairs)) % 2

    def sample(self, positives: int | None) -> Links:
        """Return the first `positives` edges, each with its non-edge, or all if `positives` is None."""
        if positives is not None and positives < 1:
            raise InputError(f"positives must be at least 1 edge, got {positives}.")
        return self if positives is None else Links(self.pairs[: 2 * positives])


@dataclass(frozen=True, eq=False)
class ObservedGraph(Memoizing):
    """The message-passing edges, unweighted and undirected. All model inputs are computed from these."""

    adjacency: sp.csr_array
    hops: int  # the radius of an enclosing subgraph
    source_digest: str = ""  # `compute_edge_digest` of the graph that the edges come from

    @classmethod
    def from_edges(
        cls, edges: np.ndarray, node_count: int, hops: int, source_digest: str = ""
    ) -> ObservedGraph:
        edge_index = np.concatenate([edges, edges[:, ::-1]]).T
        matrix = sp.coo_array(
            (np.ones(edge_index.shape[1], np.float32), tuple(edge_index)), shape=(node_count, node_count)
        )
        return cls(to_compact_csr(matrix.tocsr()), hops, source_digest)

    @property
    def num_nodes(self) -> int:
        return int(self.adjacency.shape[0])

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.adjacency.indptr)

    def neighbours(self, node: int) -> np.ndarray:
        return self.adjacency.indices[self.adjacency.indptr[node] : self.adjacency.indptr[node + 1]]


@dataclass(frozen=True, eq=False)
class EdgeSplit:
    """`train` is scored on `training`.

    `val` and `test` are scored on `scoring`, which adds `train`'s edges.
    """

    training: ObservedGraph
    scoring: ObservedGraph
    train: Links
    val: Links
    test: Links


def split_edges(graph: Graph, seed: int = 0) -> EdgeSplit:
    """Split a graph's edges into training, validation (10%) and test (20%) links.

    Each link to predict is paired with one non-edge, drawn uniformly.

    Parameters
    ----------
    graph : Graph
        Only its edges are read, without directions or weights.
    seed : int
        Seeds the split and the non-edges.

    Returns
    -------
    EdgeSplit

    Raises
    ------
    InputError
        If `graph` has fewer than 50 edges, over half of its pairs are linked, or `seed` is negative.

    Examples
    --------
    >>> import ncore
    >>> split = split_edges(ncore.load("karate"))
    >>> len(split.test)  # 16 of the 78 edges, and as many non-edges
    32
    """
    rng = create_rng(seed)
    _check_splittable(graph)
    edges = _list_edges(graph)[rng.permutation(graph.num_edges)]
    test_stop = round(TEST_FRACTION * len(edges))
    validation_stop = test_stop + round(VALIDATION_FRACTION * len(edges))
    train_stop = validation_stop + round(TRAINING_FRACTION * (len(edges) - validation_stop))
    pairs = np.stack(
        [edges[:train_stop], _sample_non_edges(edges, graph.num_nodes, train_stop, rng)], 1
    ).reshape(-1, 2)
    return EdgeSplit(
        training=_observe_edges(graph, edges[train_stop:]),
        scoring=_observe_edges(graph, edges[validation_stop:]),
        train=Links(pairs[2 * validation_stop :]),
        val=Links(pairs[2 * test_stop : 2 * validation_stop]),
        test=Links(pairs[: 2 * test_stop]),
    )


def create_rng(seed: int) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be 0 or more, and an integer; got {seed}.")
    return np.random.default_rng(seed)


def observe_all_edges(graph: Graph) -> ObservedGraph:
    """Return `graph` with no edge held out, for suggesting and explaining links."""
    return _observe_edges(graph, _list_edges(graph))


def compute_edge_digest(graph: Graph) -> str:
    """Return the SHA-256 of the edges. Features and labels are excluded, as link models do not read them."""
    return hashlib.sha256(graph.adjacency.indptr.tobytes() + graph.adjacency.indices.tobytes()).hexdigest()


def _check_splittable(graph: Graph) -> None:
    name = graph.about.name
    edge_count = graph.num_edges
    pair_count = graph.num_nodes * (graph.num_nodes - 1) // 2
    if edge_count < MIN_EDGES:
        raise InputError(
            f"The graph {name!r} is too small for link prediction: it has {edge_count} edges, and at least "
            f"{MIN_EDGES} are needed to hold some out for training, validation and test."
        )
    if 2 * edge_count > pair_count:
        raise InputError(
            f"The graph {name!r} is too dense for link prediction: {edge_count:,} of its {pair_count:,} "
            "pairs of nodes are linked, and each edge needs an unlinked pair to be compared with."
        )


def _observe_edges(graph: Graph, edges: np.ndarray) -> ObservedGraph:
    hops = 2 if 2 * graph.num_edges < MAX_TWO_HOP_DEGREE * graph.num_nodes else 1
    return ObservedGraph.from_edges(edges, graph.num_nodes, hops, graph.derived(compute_edge_digest))


def _list_edges(graph: Graph) -> np.ndarray:
    return np.column_stack(sp.triu(graph.adjacency, format="coo").coords).astype(np.int32)


def _sample_non_edges(edges: np.ndarray, node_count: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` distinct unlinked pairs by rejection sampling. At least half of all pairs are unlinked."""
    edge_keys = edges[:, 0].astype(np.int64) * node_count + edges[:, 1]
    sampled_keys = np.empty(0, np.int64)
    while len(sampled_keys) < count:
        low, high = np.sort(
            rng.integers(node_count, size=(2, (count - len(sampled_keys)) * 5 // 4 + 64)), axis=0
        )
        keys = np.concatenate([edge_keys, sampled_keys, (low * node_count + high)[low != high]])
        sampled_keys = pd.unique(keys)[len(edge_keys) :]
    return np.column_stack(np.divmod(sampled_keys[:count], node_count)).astype(np.int32)
