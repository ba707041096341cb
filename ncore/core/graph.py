"""The graph type that every layer works on: sparse, immutable and validated on construction."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ncore.core import array_validation
from ncore.core.derived import Memoizing
from ncore.core.display import Displayable
from ncore.core.errors import InputError
from ncore.core.features import Features, to_compact_csr
from ncore.core.limits import check_size
from ncore.core.provenance import Provenance
from ncore.core.pyg_conversion import build_pyg_data
from ncore.core.relations import Relation
from ncore.core.splits import SEEDED_SPLIT_COUNT, SPLIT_PARTS, Split, make_stratified_split


@dataclass(frozen=True)
class GraphMetadata:
    """A graph's name and source. `metric` is the metric that its source reports, if there is one."""

    name: str = "graph"
    description: str = ""
    credit: str = ""
    generated: bool = False
    metric: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Memoizing, Displayable):
    """An immutable graph with node features and labels.

    Create one with `Graph.from_arrays`, `ncore.load` or a reader such as `ncore.read_graph`. They validate
    their input, and the constructor does not.

    Attributes
    ----------
    adjacency : scipy.sparse.csr_array
        Symmetric, without self-loops. The values are edge weights, or 1.
    arcs : scipy.sparse.csr_array or None
        The directed edges, with sources as rows. None if the graph is undirected.
    features : Features
        The sparse feature matrix, with each column's name and kind.
    labels : numpy.ndarray
        Each node's index in `classes`, or -1 if it is unknown.
    classes : tuple of str
        The class names.
    ids : pandas.Index
        A unique string for each node.
    titles : pandas.Index or None
        Display names, which need not be unique.
    fixed_splits : tuple of Split
        The splits that came with the data. See `splits`.
    about : GraphMetadata
        The graph's name, description and source.
    relations : tuple of Relation
        The edge types. Empty if there is one type and its edges have at most a weight.
    kinds : tuple of str
        The node types. Empty if there is one type.
    kind_indices : numpy.ndarray or None
        Each node's index in `kinds`.
    context_mask : numpy.ndarray or None
        True for nodes that propagate evidence but are not predicted.
    provenance : Provenance
        How the graph was read from tables, if it was.
    coordinates : numpy.ndarray or None
        Each node's longitude and latitude in degrees, or NaN. They position it on maps, and are not features.

    Examples
    --------
    >>> graph = Graph.from_arrays([[0, 1], [1, 2]], labels=[0, 1, -1], ids=["a", "b", "c"])
    >>> graph
    <Graph graph: 3 nodes, 2 edges, 0 features, 2 classes>
    >>> graph.neighbours(graph.index("b")).tolist()
    [0, 2]
    """

    adjacency: sp.csr_array
    arcs: sp.csr_array | None
    features: Features
    labels: np.ndarray
    classes: tuple[str, ...]
    ids: pd.Index
    titles: pd.Index | None = None
    fixed_splits: tuple[Split, ...] = ()
    about: GraphMetadata = GraphMetadata()
    relations: tuple[Relation, ...] = ()
    kinds: tuple[str, ...] = ()
    kind_indices: np.ndarray | None = None
    context_mask: np.ndarray | None = None
    provenance: Provenance = Provenance()  # noqa: RUF009 (it is frozen)
    coordinates: np.ndarray | None = None

    @classmethod
    def from_arrays(
        cls,
        edges: ArrayLike | None,
        features: ArrayLike | sp.sparray | Features | None = None,
        labels: ArrayLike | None = None,
        *,
        directed: bool = False,
        weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        titles: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        feature_names: Sequence[str] | None = None,
        splits: Sequence[Split] = (),
        about: GraphMetadata | None = None,
    ) -> Self:
        """Build a graph from arrays in which nodes and classes are integer indices.

        Parameters
        ----------
        edges : array_like of shape (E, 2) or None
            Source and target indices. Self-loops are dropped.
        features : array_like, sparse matrix, DataFrame or Features, optional
            One row per node. NaN is a missing value.
        labels : array_like of int, optional
            Each node's class index, or -1 if it is unknown.
        directed : bool, default False
            Whether to keep the edge directions in `arcs`.
        weights : array_like of shape (E,), optional
            Positive edge weights. Duplicate arcs sum their weights, and an undirected edge takes the larger
            weight of its two directions.
        ids, titles : array_like, optional
            A unique id and a display name for each node. The default ids are the node indices.
        classes, feature_names : sequence of str, optional
            Names for the class indices and for the feature columns.
        splits : sequence of Split, optional
            Fixed splits. Without them, the graph gets ten seeded ones.
        about : GraphMetadata, optional
            The graph's name, description and source.

        Returns
        -------
        Graph

        Raises
        ------
        InputError
            If an argument has the wrong shape or values, or the graph exceeds a size limit.

        Examples
        --------
        >>> Graph.from_arrays([[0, 1], [1, 0]], weights=[2, 3]).adjacency.toarray().tolist()
        [[0.0, 3.0], [3.0, 0.0]]
        """
        edges = array_validation.validate_edges(edges)
        node_count = array_validation.count_nodes(edges, features, labels=labels, ids=ids, titles=titles)
        labels, classes = array_validation.validate_labels(labels, node_count, classes)
        arcs = array_validation.build_arc_matrix(edges, weights, node_count)
        adjacency = to_compact_csr(arcs.maximum(arcs.T))
        check_size(edges=adjacency.nnz // 2)
        if not isinstance(features, Features):
            features = Features.from_matrix(features, node_count, feature_names)
        graph = cls(
            adjacency,
            arcs if directed else None,
            features,
            labels,
            classes,
            array_validation.validate_ids(ids, node_count),
            None if titles is None else array_validation.to_string_index(titles).fillna(""),
            tuple(splits),
            about or GraphMetadata(),
        )
        for split in graph.fixed_splits:
            graph.split(split)
        return graph

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return len(self.labels)

    @property
    def num_edges(self) -> int:
        """The number of undirected edges."""
        return int(self.adjacency.nnz) // 2

    @property
    def directed(self) -> bool:
        """Whether the edges have directions."""
        return self.arcs is not None

    @property
    def needs_leakage_screening(self) -> bool:
        """Whether to test the features for label leakage. Prepared matrices are used as they are."""
        return self.provenance.from_tables

    @cached_property
    def degrees(self) -> np.ndarray:
        """Each node's number of neighbours."""
        return np.diff(self.adjacency.indptr)

    @cached_property
    def targets(self) -> np.ndarray:
        """A mask of the nodes that are predicted and ranked."""
        return np.ones(self.num_nodes, bool) if self.context_mask is None else ~self.context_mask

    @cached_property
    def kind_sizes(self) -> dict[str, int]:
        """The number of nodes of each kind."""
        if self.kind_indices is None:
            return {"node": self.num_nodes}
        counts = np.bincount(self.kind_indices, minlength=len(self.kinds))
        return dict(zip(self.kinds, counts.tolist(), strict=True))

    @property
    def relation_sizes(self) -> dict[str, int]:
        """The number of edges in each relation, including the duplicates that `adjacency` merges."""
        return {relation.name: len(relation.edges) for relation in self.relations} or {
            "links": self.num_edges
        }

    @cached_property
    def keys(self) -> np.ndarray:
        """A uint64 hash of each node's id."""
        return _hash_strings(self.ids)

    @cached_property
    def splits(self) -> tuple[Split, ...]:
        """`fixed_splits`, or if there are none, ten seeded and stratified 48/32/20 splits."""
        return self.fixed_splits or tuple(
            make_stratified_split(self.keys, self.labels, seed) for seed in range(SEEDED_SPLIT_COUNT)
        )

    @cached_property
    def unlabelled(self) -> Graph:
        """A copy without labels or splits. Scorers receive this, so they cannot read held-out labels."""
        graph = replace(self, labels=np.full(self.num_nodes, -1), fixed_splits=())
        vars(graph)["keys"] = self.keys  # avoids hashing the same ids again
        return graph

    @cached_property
    def digest(self) -> str:
        """A SHA-256 hash of the graph's content, for use in cache keys."""
        provenance = self.provenance
        tables = [self.features, *(relation.attributes for relation in self.relations)]
        tables += [] if provenance.set_aside is None else [provenance.set_aside]
        title_hashes = None if self.titles is None else _hash_strings(self.titles)
        arrays = [self.labels, self.keys, title_hashes, self.kind_indices, self.context_mask]
        for matrix in (self.adjacency, self.arcs, *(table.matrix for table in tables)):
            arrays += [None] if matrix is None else [matrix.indptr, matrix.indices, matrix.data]
        arrays += [table.kinds for table in tables]
        arrays += map(_hash_strings, provenance.texts.values())
        arrays += [array for relation in self.relations for array in (relation.edges, relation.weights)]
        arrays += [getattr(split, part) for split in self.fixed_splits for part in SPLIT_PARTS]
        arrays += [] if self.coordinates is None else [self.coordinates]
        header = (
            [None if array is None else len(array) for array in arrays],
            [(table.names, table.columns) for table in tables],
            [(relation.name, relation.directed) for relation in self.relations],
            (self.classes, self.kinds, self.about),
            (provenance.from_tables, provenance.trusted, provenance.warnings),
            json.dumps(provenance.schema, sort_keys=True),
        )
        hasher = hashlib.sha256(repr(header).encode())
        for array in arrays:
            if array is not None:
                hasher.update(np.ascontiguousarray(array).data)
        return hasher.hexdigest()

    def with_provenance(self, **changes: Any) -> Self:
        """Return a copy in which the given fields of `provenance` are replaced."""
        return replace(self, provenance=replace(self.provenance, **changes))

    def split(self, split: int | Split) -> Split:
        """Return `splits[split]`, or validate a given `Split` against this graph and return it.

        Raises
        ------
        InputError
            If the split number or one of the split's node indices is out of range.
        """
        if isinstance(split, Split):
            max_index = max(getattr(split, part).max(initial=0) for part in SPLIT_PARTS)
            if max_index >= self.num_nodes:
                raise InputError(
                    f"The split names node {max_index}, but the graph has {self.num_nodes:,} nodes."
                )
            return split
        split_count = len(self.fixed_splits) or SEEDED_SPLIT_COUNT
        if not isinstance(split, int | np.integer) or not 0 <= split < split_count:
            raise InputError(f"Unknown split {split!r}: {self.about.name} has splits 0 to {split_count - 1}.")
        if self.fixed_splits or "splits" in vars(self):
            return self.splits[split]
        return make_stratified_split(self.keys, self.labels, split)

    def index(self, node: int | str) -> int:
        """Return the index of `node`, which is an id if it is a string and an index otherwise.

        Raises
        ------
        InputError
            If the graph has no such node.
        """
        if isinstance(node, str):
            matches = np.flatnonzero(self.ids == node)
            if len(matches):
                return int(matches[0])
            raise InputError(f"Unknown node {node!r}. Ids in this graph look like {self.ids[0]!r}.")
        if not isinstance(node, int | np.integer) or not 0 <= node < self.num_nodes:
            raise InputError(f"Unknown node {node}: indices run from 0 to {self.num_nodes - 1}.")
        return int(node)

    def node_name(self, node: int) -> str:
        """Return the display name of the node at index `node`: "title (kind id)", or the parts it has."""
        title = "" if self.titles is None else self.titles[node]
        return _format_node_name(self.ids[node], self.get_kind_name(node), title)

    def list_node_names(self, nodes: np.ndarray) -> list[str]:
        """Return the `node_name` of each of the indices `nodes`."""
        titles = [""] * len(nodes) if self.titles is None else self.titles[nodes].tolist()
        kinds = map(self.get_kind_name, nodes)
        return list(map(_format_node_name, self.ids[nodes].tolist(), kinds, titles, strict=True))

    def get_kind_name(self, node: int) -> str:
        """Return the kind of the node at index `node`, or "" if the graph has only one kind."""
        return "" if self.kind_indices is None else self.kinds[self.kind_indices[node]]

    def list_relations_between(self, node: int, other: int) -> tuple[str, ...]:
        """Return the relations that link two nodes, with directions relative to `node`: "pays (incoming)"."""
        names = []
        for relation, arcs in zip(self.relations, self.derived(build_relation_matrices), strict=True):
            is_outgoing, is_incoming = bool(arcs[node, other]), bool(arcs[other, node])
            direction = (
                "both ways" if is_outgoing and is_incoming else "outgoing" if is_outgoing else "incoming"
            )
            if is_outgoing or is_incoming:
                names.append(f"{relation.name} ({direction})" if relation.directed else relation.name)
        return tuple(names)

    def neighbours(self, node: int) -> np.ndarray:
        """Return the indices of the nodes adjacent to the node at index `node`, in either direction."""
        return self.adjacency.indices[self.adjacency.indptr[node] : self.adjacency.indptr[node + 1]]

    def to_pyg(self, split: int | Split | None = None) -> Any:
        """Convert the graph to PyTorch Geometric, keeping the order of nodes and classes.

        Parameters
        ----------
        split : int or Split, optional
            The split that the masks describe, with shape [nodes]. By default they have shape [nodes, splits].

        Returns
        -------
        torch_geometric.data.Data
            A missing feature value becomes its column's mean, and an unknown label is -1.

        Raises
        ------
        InputError
            If `split` is invalid, or a dense feature matrix would be too large.
        """
        masks, is_labelled = {}, self.labels >= 0
        if is_labelled.any():
            splits, nodes = self.splits if split is None else [self.split(split)], np.arange(self.num_nodes)
            for part in SPLIT_PARTS:
                columns = [np.isin(nodes, getattr(member, part)) & is_labelled for member in splits]
                masks[f"{part}_mask"] = np.column_stack(columns) if split is None else columns[0]
        arcs = self.adjacency if self.arcs is None else self.arcs
        return build_pyg_data(self.features.matrix, arcs.tocoo(), self.labels, masks)

    def __repr__(self) -> str:
        sizes = f"{self.num_nodes:,} nodes, {self.num_edges:,} edges, {len(self.features):,} features"
        return f"<Graph {self.about.name}: {sizes}, {len(self.classes)} classes>"


def check_is_graph(value: object) -> None:
    """Raise InputError unless `value` is a Graph."""
    if not isinstance(value, Graph):
        raise InputError(
            f"Expected an ncore graph, not a {type(value).__name__}. Get one from ncore.load, from_pandas, "
            "from_pyg or from_networkx, or from `graph, report = ncore.read_graph(...)`."
        )


def build_relation_matrices(graph: Graph) -> list[sp.csr_array]:
    """Return each relation's unweighted adjacency matrix, with sources as rows."""
    return [
        array_validation.build_arc_matrix(relation.edges, None, graph.num_nodes)
        for relation in graph.relations
    ]


def _format_node_name(node_id: str, kind: str, title: str) -> str:
    name = node_id if node_id.casefold().startswith(kind.casefold()) else f"{kind} {node_id}"
    return f"{title} ({name})" if title and title != node_id else name


def _hash_strings(strings: pd.Index) -> np.ndarray:
    return pd.util.hash_array(strings.to_numpy(object), categorize=False)
