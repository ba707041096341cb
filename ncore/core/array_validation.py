"""Validation and conversion of the arguments of `Graph.from_arrays`. Invalid input raises InputError."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.features import Features, to_compact_csr
from ncore.core.limits import WEIGHT_RANGE, check_size


def validate_edges(edges: Any) -> np.ndarray:
    """Return `edges` as an int64 array of shape [E, 2]. None means no edges."""
    array = _to_integer_array([] if edges is None else edges, "Edge endpoints")
    if not array.size:
        return np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"edges must have shape [E, 2], got {list(array.shape)}. Transpose an edge_index.")
    if array.min() < 0:
        raise InputError(f"An edge names node {array.min()}; node indices start at 0.")
    return array


def count_nodes(edges: np.ndarray, features: Any, **node_arrays: Any) -> int:
    """Return the common length of `features` and `node_arrays`, or without them the largest index plus 1."""
    node_arrays["feature rows"] = features.matrix if isinstance(features, Features) else features
    lengths = {}
    for name, values in node_arrays.items():
        if values is None:
            continue
        if not hasattr(values, "__len__"):
            raise InputError(f"Expected an array of {name} with one entry per node, got {values!r}.")
        lengths[name] = values.shape[0] if sp.issparse(values) else len(values)
    if len(set(lengths.values())) > 1:
        summary = " and ".join(f"{length:,} {name}" for name, length in lengths.items())
        raise InputError(f"There are {summary}; each node needs one of each.")
    max_index = int(edges.max(initial=-1))
    node_count = next(iter(lengths.values()), max_index + 1)
    if not node_count:
        raise InputError("The graph has no nodes.")
    if max_index >= node_count:
        raise InputError(
            f"An edge names node {max_index}, but there are only {node_count:,} nodes, indexed from 0."
        )
    check_size(nodes=node_count)
    return node_count


def validate_labels(
    labels: Any, node_count: int, classes: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the labels as a read-only int64 array, and the class names."""
    array = (
        np.full(node_count, -1) if labels is None else _to_integer_array(labels, "Labels (-1 for unknown)")
    )
    if array.ndim != 1 or array.min() < -1:
        raise InputError("labels must be a 1-D array of class indices from 0, with -1 for unknown.")
    class_count = int(array.max()) + 1
    check_size(classes=class_count)
    if classes is not None and len(classes) < class_count:
        raise InputError(f"A node has label {class_count - 1}, but only {len(classes)} classes are named.")
    class_names = tuple(map(str, range(class_count) if classes is None else classes))
    if len(set(class_names)) < len(class_names):
        raise InputError(f"The class name {max(class_names, key=class_names.count)!r} is used twice.")
    check_size(nodes=node_count, classes=len(class_names))
    array.flags.writeable = False
    return array, class_names


def to_string_index(values: Any) -> pd.Index:
    """Convert a sequence or a tensor to an Index of strings. Missing values stay missing."""
    return pd.Index(values.numpy() if hasattr(values, "numpy") else values).astype(str)


def validate_ids(ids: Any, node_count: int) -> pd.Index:
    """Return `ids` as unique strings. The default ids are the node indices."""
    index = to_string_index(range(node_count) if ids is None else ids)
    if index.hasnans:
        raise InputError(f"Node {index.isna().argmax()} has no id.")
    if ids is not None and len(index.unique()) < node_count:
        raise InputError(f"The node id {index[index.duplicated()][0]!r} is used twice.")
    return index


def build_arc_matrix(edges: np.ndarray, weights: Any, node_count: int) -> sp.csr_array:
    """Return the directed adjacency matrix without self-loops. Duplicate arcs sum their `weights`, if any."""
    values = np.ones(len(edges), np.float32) if weights is None else _validate_weights(weights, len(edges))
    keep_mask = edges[:, 0] != edges[:, 1]
    edge_index = edges[keep_mask].T.astype(np.int32)
    arcs = sp.coo_array((values[keep_mask], tuple(edge_index)), shape=(node_count, node_count)).tocsr()
    np.minimum(arcs.data, 1 if weights is None else WEIGHT_RANGE, out=arcs.data)
    return to_compact_csr(arcs)


def _validate_weights(weights: Any, edge_count: int) -> np.ndarray:
    values = _to_array(weights, "Edge weights", np.float64)
    if values.shape != (edge_count,):
        raise InputError(f"There are {edge_count:,} edges, but {values.size:,} weights.")
    invalid_indices = np.flatnonzero(~((values >= 1 / WEIGHT_RANGE) & (values <= WEIGHT_RANGE)))
    if len(invalid_indices):
        raise InputError(
            f"Edge weights must be above 0, from {1 / WEIGHT_RANGE:.0e} to {WEIGHT_RANGE:.0e}; "
            f"edge {invalid_indices[0]} has {values[invalid_indices[0]]}."
        )
    return values.astype(np.float32)


def _to_array(values: Any, description: str, dtype: type | None = None) -> np.ndarray:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{description} cannot be converted to an array of numbers: {error}") from error


def _to_integer_array(values: Any, description: str) -> np.ndarray:
    array = _to_array(values, description)
    if not (array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.all(array % 1 == 0))):
        raise InputError(f"{description} must be whole numbers. For names, use ncore.from_pandas.")
    return array.astype(np.int64)
