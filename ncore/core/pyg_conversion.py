"""Conversion of a graph's arrays to PyTorch Geometric's `Data`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
lazy import torch

from ncore.core.errors import InputError
lazy from ncore.pyg import Data

_MAX_DENSE_VALUES = 2 * 10**9  # entries of the dense `x`, which is 8 GB of float32; a judgement call


def build_pyg_data(
    features: sp.csr_array, arcs: sp.coo_array, labels: np.ndarray, masks: Mapping[str, np.ndarray]
) -> Any:
    """Return a `Data` with a dense `x`, in which each missing value is replaced by its column's mean."""
    node_count, feature_count = features.shape
    if node_count * feature_count > _MAX_DENSE_VALUES:
        raise InputError(
            f"{node_count:,} nodes × {feature_count:,} features are too many for a dense x. "
            "Build it from the sparse graph.features.matrix instead."
        )
    x = features.toarray()
    is_missing = np.isnan(x)
    x[is_missing] = 0
    np.copyto(x, x.sum(0, np.float64) / np.maximum(node_count - is_missing.sum(0), 1), where=is_missing)
    arrays = {"x": x, "edge_index": np.array(arcs.coords, np.int64), "y": labels.astype(np.int64), **masks}
    if (arcs.data != 1).any():
        arrays["edge_weight"] = arcs.data.copy()
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})
