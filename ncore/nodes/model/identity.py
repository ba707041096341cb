"""Node identity across graphs: the node's id, or a hash of its features if its table has no id column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.graph import Graph
from ncore.core.splits import shuffle_keys
from ncore.io.stored_schema import has_node_ids
from ncore.validation.subsets import drop_features


def compute_node_identities(graph: Graph, schema: Mapping[str, Any] | None) -> pd.Index:
    """Row 7 of another file is another node, so rows without ids go by a hash of their values."""
    if has_node_ids(schema):
        return graph.ids
    features = graph.features
    # The last bits of an embedding depend on the device and the batch. The text's words identify it instead.
    embedded = [
        index for column in graph.provenance.texts for index in features.vector_columns.get(column, ())
    ]
    matrix = drop_features(features, np.isin(np.arange(len(features)), embedded)).matrix
    bits = np.where(np.isnan(matrix.data), np.float32(np.inf), matrix.data).view(np.uint32)
    entry_hashes = shuffle_keys(matrix.indices.astype(np.uint64) << np.uint64(32) | bits, 0)
    cumulative_hashes = np.r_[np.uint64(0), entry_hashes.cumsum(dtype=np.uint64)]
    hashes = pd.Series(cumulative_hashes[matrix.indptr[1:]] - cumulative_hashes[matrix.indptr[:-1]])
    occurrences = hashes.groupby(hashes).cumcount().to_numpy(np.uint64)  # distinguishes equal rows
    return pd.Index(hashes + shuffle_keys(occurrences, 0)).astype(str)
