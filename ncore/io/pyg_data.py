"""Convert PyG's `Data` and `HeteroData` to a Graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
lazy import torch

from ncore.core.errors import InputError, make_unknown_error
from ncore.core.features import FeatureKind, Features
from ncore.core.graph import Graph, GraphMetadata
from ncore.core.limits import check_size
from ncore.core.relations import Relation, merge_relation_edges
from ncore.core.splits import SPLIT_PARTS, Split, convert_masks_to_splits
from ncore.io.building.edges import normalize_weights
from ncore.io.features.blocks import FeatureBlock
from ncore.io.features.encoding import join_kind_blocks
from ncore.io.report import Report


def read_data(
    data: Any,
    directed: bool | None,
    classes: Sequence[str] | None,
    feature_names: Sequence[str] | None,
    report: Report,
) -> Graph:
    node_count = _count_nodes(data, "The data")
    labels, classes = _encode_labels(_get_array(data, "y"), node_count, classes)
    all_edges = _read_relation("links", data, (node_count, node_count), report)
    is_directed = not _is_symmetric(all_edges.edges) if directed is None else directed
    graph = Graph.from_arrays(
        all_edges.edges,
        _read_features(_get_array(data, "x"), node_count, feature_names),
        labels,
        directed=is_directed,
        weights=all_edges.weights,
        classes=classes,
        splits=_read_splits(data, node_count),
        about=GraphMetadata("your graph"),
    )
    edge_types = _get_array(data, "edge_type")
    if edge_types is None and not len(all_edges.attributes):
        return graph
    parts = [
        _read_relation(f"type {kind}", data, (node_count, node_count), Report(), edge_types == kind)
        for kind in (() if edge_types is None else np.unique(edge_types))
    ] or [all_edges]
    return replace(graph, relations=tuple(_deduplicate_edges(part, directed) for part in parts))


def read_hetero_data(
    data: Any,
    target: str | None,
    directed: bool | None,
    classes: Sequence[str] | None,
    feature_names: Sequence[str] | None,
    report: Report,
) -> Graph:
    """Convert a `HeteroData`. The `target` node type comes first, so that its node indices are
    also its ids.
    """
    labelled = [kind for kind in data.node_types if "y" in data[kind]]
    if target is not None and target not in data.node_types:
        raise make_unknown_error("node type", target, data.node_types)
    if target is None and len(labelled) > 1:
        raise InputError(
            f"{' and '.join(labelled)} each have labels. Choose the type to predict, with target=."
        )
    if not data.node_types:
        raise InputError("The graph has no nodes.")
    target = target or next(iter(labelled), data.node_types[0])
    kinds = sorted(data.node_types, key=lambda kind: kind != target)
    sizes = {kind: _count_nodes(data[kind], f"The node type {kind!r}") for kind in kinds}
    offsets = dict(zip(kinds, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    node_count = sum(sizes.values())
    check_size(nodes=node_count)
    labels, classes = _encode_labels(_get_array(data[target], "y"), sizes[target], classes)

    relations = _read_hetero_relations(data, sizes, offsets, directed, report)
    is_directed = any(relation.directed for relation in relations)
    edges, weights = merge_relation_edges(relations, is_directed)
    blocks = [
        (
            kind,
            offsets[kind],
            _read_feature_blocks(
                kind, _get_array(data[kind], "x"), sizes[kind], feature_names if kind == target else None
            ),
        )
        for kind in kinds
    ]
    graph = Graph.from_arrays(
        edges,
        join_kind_blocks(blocks, node_count),
        np.pad(labels, (0, node_count - len(labels)), constant_values=-1),
        directed=is_directed,
        weights=weights,
        ids=[
            f"{'' if kind == target else f'{kind}:'}{node}" for kind in kinds for node in range(sizes[kind])
        ],
        classes=classes,
        splits=_read_splits(data[target], sizes[target]),
        about=GraphMetadata("your graph"),
    )
    if len(kinds) == 1:
        return replace(graph, relations=tuple(relations))
    kind_indices = np.repeat(np.arange(len(kinds), dtype=np.int16), list(sizes.values()))
    context_mask = kind_indices > 0 if graph.classes else None
    return replace(
        graph,
        relations=tuple(relations),
        kinds=tuple(kinds),
        kind_indices=kind_indices,
        context_mask=context_mask,
    )


def _read_hetero_relations(
    data: Any, sizes: dict[str, int], offsets: dict[str, int], directed: bool | None, report: Report
) -> list[Relation]:
    """Return a relation for each edge type, except one between two node types that reverses an
    earlier one.
    """
    relations: list[Relation] = []
    edge_names = [edge_name for _, edge_name, _ in data.edge_types]
    for source, edge_name, target in data.edge_types:
        for kind in {source, target} - sizes.keys():
            raise InputError(
                f"The edge type {edge_name!r} links the node type {kind!r}, which has no num_nodes or x."
            )
        name = (
            edge_name
            if edge_names.count(edge_name) == 1 and edge_name != "to"
            else f"{source} {edge_name} {target}"
        )
        relation = _read_relation(
            name, data[source, edge_name, target], (sizes[source], sizes[target]), report
        )
        relation = replace(
            relation, edges=relation.edges + np.array([offsets[source], offsets[target]], np.int32)
        )
        if source == target:
            relations.append(_deduplicate_edges(relation, directed))
        elif not any(_is_reverse_of(relation, earlier) for earlier in relations):
            relations.append(replace(relation, directed=bool(directed)))
    return relations


def _get_array(store: Any, name: str) -> Any:
    """Return the attribute `name` as a NumPy or SciPy array, from a tensor of any dtype or
    layout, or None.
    """
    value = getattr(store, name, None)
    if value is None or sp.issparse(value):
        return value
    if hasattr(value, "to_torch_sparse_coo_tensor"):  # a torch-sparse SparseTensor
        value = value.to_torch_sparse_coo_tensor()
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = (value.as_tensor() if hasattr(value, "as_tensor") else value).detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sp.coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), tuple(entries.shape))


def _count_nodes(store: Any, description: str) -> int:
    arrays = [array for name in ("x", "y") if (array := _get_array(store, name)) is not None and array.ndim]
    count = arrays[0].shape[0] if arrays and "num_nodes" not in store else store.num_nodes
    if count is None:
        raise InputError(f"{description} has no node count. Set its num_nodes.")
    return int(count)


def _read_relation(
    name: str, store: Any, sizes: tuple[int, int], report: Report, edge_mask: np.ndarray | None = None
) -> Relation:
    """Return a store's edges, or those in `edge_mask`, with node indices local to each node type."""
    edge_index, raw_weights = _get_array(store, "edge_index"), _get_array(store, "edge_weight")
    if edge_index is None and (matrix := _get_adjacency(store)) is not None:  # set by ToSparseTensor
        edge_index, raw_weights = np.array(matrix.coords), None if (matrix.data == 1).all() else matrix.data
    edge_index = np.empty((2, 0), int) if edge_index is None else edge_index
    if edge_index.ndim != 2 or len(edge_index) != 2 or (edge_index % 1).any():
        raise InputError(f"edge_index must be integers of shape [2, edges], got {list(edge_index.shape)}.")
    for endpoints, size in zip(edge_index, sizes, strict=True):
        if len(endpoints) and not 0 <= endpoints.min() <= endpoints.max() < size:
            invalid_node = endpoints.min() if endpoints.min() < 0 else endpoints.max()
            raise InputError(
                f"An edge of {name!r} names node {invalid_node}, but there are only {size:,}, counted from 0."
            )
    edge_count, values = edge_index.shape[1], _get_array(store, "edge_attr")
    for description, part in (("edge_weight", raw_weights), ("edge_attr", values), ("edge_type", edge_mask)):
        if part is not None and part.shape[0] != edge_count:
            raise InputError(
                f"{description} has {part.shape[0]:,} rows for {edge_count:,} edges; each edge needs one."
            )
    values = (
        np.empty((edge_count, 0))
        if values is None
        else values.reshape(edge_count, int(np.prod(values.shape[1:])))
    )
    column_names = [f"edge attribute {column}" for column in range(values.shape[1])]
    weights = None if raw_weights is None else normalize_weights(raw_weights.astype(float).ravel(), report)
    if raw_weights is not None and (raw_weights < 0).any():
        values, column_names = np.column_stack([raw_weights, values]), ["weight", *column_names]
    relation = Relation(
        name,
        edge_index.T.astype(np.int32),
        True,
        Features.from_matrix(values, edge_count, column_names),
        weights,
    )
    keep_mask = np.ones(edge_count, bool) if edge_mask is None else edge_mask
    return relation.select_edges(keep_mask if weights is None else keep_mask & (weights > 0))


def _get_adjacency(store: Any) -> sp.coo_array | None:
    for name in ("adj_t", "adj"):
        if (matrix := _get_array(store, name)) is not None:
            return sp.coo_array(matrix.T if name == "adj_t" else matrix)
    return None


def _encode_edges(edges: np.ndarray) -> np.ndarray:
    """Return one sorted integer key for each edge."""
    return np.sort(edges[:, 0].astype(np.int64) << 32 | edges[:, 1])


def _is_symmetric(edges: np.ndarray) -> bool:
    return np.array_equal(np.unique(_encode_edges(edges)), np.unique(_encode_edges(edges[:, ::-1])))


def _is_reverse_of(relation: Relation, other: Relation) -> bool:
    return len(relation.edges) > 0 and np.array_equal(
        _encode_edges(relation.edges), _encode_edges(other.edges[:, ::-1])
    )


def _deduplicate_edges(relation: Relation, directed: bool | None) -> Relation:
    """Drop self-loops, and the reverse of each edge if all edges are listed both ways with equal
    attributes.
    """
    sources, targets = relation.edges.T
    if directed or not _is_symmetric(relation.edges):
        return replace(relation.select_edges(sources != targets), directed=directed is not False)
    forward, backward = (
        relation.select_edges(edge_mask) for edge_mask in (sources < targets, sources > targets)
    )
    orders = np.lexsort(forward.edges.T), np.lexsort(backward.edges[:, ::-1].T)
    values = [part.attributes.matrix[order] for part, order in zip((forward, backward), orders, strict=True)]
    has_equal_attributes = np.array_equal(values[0].indices, values[1].indices) and np.array_equal(
        values[0].data, values[1].data, True
    )
    return replace(
        forward if has_equal_attributes else relation.select_edges(sources != targets), directed=False
    )


def _read_features(values: Any, node_count: int, names: Sequence[str] | None) -> Features:
    return Features.from_matrix(
        values[:, None] if values is not None and values.ndim == 1 else values, node_count, names
    )


def _read_feature_blocks(
    kind: str, values: Any, node_count: int, names: Sequence[str] | None
) -> list[FeatureBlock]:
    features = _read_features(values, node_count, names)
    column_names = np.array([name if names else f"{kind} {name}" for name in features.names], object)
    columns = {
        FeatureKind(feature_kind): np.flatnonzero(features.kinds == feature_kind)
        for feature_kind in np.unique(features.kinds)
    }
    return [
        FeatureBlock("", "", features.matrix[:, indices].tocsc(), list(column_names[indices]), feature_kind)
        for feature_kind, indices in columns.items()
    ]


def _read_splits(store: Any, node_count: int) -> tuple[Split, ...]:
    masks = [_get_array(store, f"{part}_mask") for part in SPLIT_PARTS]
    if any(mask is not None and len(mask) != node_count for mask in masks):
        raise InputError(f"Each mask needs shape [nodes] or [nodes, splits], with {node_count:,} nodes.")
    complete_masks = [np.zeros(node_count, bool) if mask is None else mask for mask in masks]
    return () if masks[0] is None else convert_masks_to_splits(*complete_masks)


def _encode_labels(
    y: np.ndarray | None, node_count: int, classes: Sequence[str] | None
) -> tuple[np.ndarray, Sequence[str] | None]:
    if y is None:
        return np.full(node_count, -1), classes
    if len(y) != node_count:
        raise InputError(f"y has {len(y):,} labels for {node_count:,} nodes; each node needs one.")
    values = y.reshape(node_count, -1).astype(float)
    if values.shape[1] > 1:
        if not np.isin(values, (0, 1)).all() or (values.sum(1) > 1).any():
            raise InputError("y gives several labels to a node; ncore predicts one class for each.")
        return np.where(values.any(1), values.argmax(1), -1), classes
    labels = values[:, 0]
    is_signed = set(np.unique(labels[~np.isnan(labels)])) == {-1, 1}
    is_labelled = ~np.isnan(labels) & (is_signed | (labels >= 0))
    if classes is not None and not is_signed:
        return np.where(is_labelled, labels, -1), classes
    distinct = np.unique(labels[is_labelled])
    if (distinct % 1).any():
        raise InputError("y holds fractions; class labels must be integers.")
    return np.where(is_labelled, np.searchsorted(distinct, labels), -1), classes or [
        str(int(value)) for value in distinct
    ]
