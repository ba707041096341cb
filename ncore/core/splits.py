"""Splits and cross-validation folds. Both depend on hashes of the node ids, and not on the row order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.errors import InputError

SPLIT_PARTS = ("train", "val", "test")
FOLD_COUNT = 5
SEEDED_SPLIT_COUNT = 10
SEEDED_FRACTIONS = (0.48, 0.32, 0.20)  # as in the fixed splits of the Geom-GCN benchmarks


@dataclass(frozen=True, eq=False)
class Split:
    """Disjoint training, validation and test nodes, stored as sorted, read-only index arrays.

    Parameters
    ----------
    train, val, test : array_like
        Node indices, or a boolean mask over all nodes. Training labels fit and tune the model, validation
        labels decide the gate, and test labels are only scored.

    Raises
    ------
    InputError
        If a set is not a 1-D array of distinct non-negative indices or a mask, or if two sets overlap.

    Examples
    --------
    >>> split = Split([2, 0], [False, True, False, False], [3])
    >>> split.train.tolist(), split.val.tolist()
    ([0, 2], [1])
    """

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def __post_init__(self) -> None:
        for part in SPLIT_PARTS:
            object.__setattr__(self, part, _to_sorted_indices(getattr(self, part), part))
        for first, second in combinations(SPLIT_PARTS, 2):
            overlap = np.intersect1d(getattr(self, first), getattr(self, second), assume_unique=True)
            if len(overlap):
                examples = ", ".join(map(str, overlap[:5]))
                location = (
                    f"{len(overlap):,} nodes, at positions such as"
                    if len(overlap) > 1
                    else "the node at position"
                )
                raise InputError(f"The {first} and {second} sets overlap in {location} {examples}.")


def convert_masks_to_splits(train: Any, val: Any, test: Any) -> tuple[Split, ...]:
    """Convert masks of shape [nodes] or [nodes, splits]. A 1-D mask is broadcast to every split."""
    masks = [np.asarray(mask, bool).reshape(len(mask), -1) for mask in (train, val, test)]
    try:
        columns = [mask.T for mask in np.broadcast_arrays(*masks)]
    except ValueError as error:
        raise InputError(f"The masks' shapes disagree: {[mask.shape for mask in masks]}.") from error
    return tuple(Split(*parts) for parts in zip(*columns, strict=True))


def shuffle_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """Rehash uint64 `keys` with `seed`, using the SplitMix64 finaliser."""
    mixed = keys + np.uint64((int(seed) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def assign_folds(
    keys: np.ndarray, labels: np.ndarray, seed: int = 0, fold_count: int = FOLD_COUNT
) -> np.ndarray:
    """Return a stratified fold index for each node, independent of how classes are numbered."""
    fold = np.empty(len(labels), np.int64)
    fold[np.concatenate(_shuffle_within_classes(keys, labels, seed))] = np.arange(len(labels)) % fold_count
    return fold


def make_stratified_split(
    keys: np.ndarray, labels: np.ndarray, seed: int, fractions: Sequence[float] = SEEDED_FRACTIONS
) -> Split:
    """Split each class by `fractions`, with at least one training node. Nodes with label -1 are excluded."""
    part_codes = np.full(len(labels), -1)
    labelled = np.flatnonzero(labels >= 0)
    boundaries = np.cumsum(fractions)[:2] / np.sum(fractions)
    for members in _shuffle_within_classes(keys[labelled], labels[labelled], seed):
        part_codes[labelled[members]] = np.searchsorted(
            boundaries, (np.arange(len(members)) + 0.5) / len(members)
        )
        part_codes[labelled[members[0]]] = 0
    return Split(part_codes == 0, part_codes == 1, part_codes == 2)


def _shuffle_within_classes(keys: np.ndarray, labels: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return each class's indices, sorted by rehashed key. Classes are ordered by their smallest key."""
    order = np.argsort(shuffle_keys(keys, seed))
    sorted_labels = labels[order]
    return [order[sorted_labels == label] for label in pd.unique(sorted_labels)]


def _to_sorted_indices(nodes: Any, part: str) -> np.ndarray:
    array = np.asarray(nodes)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise InputError(f"The {part} set must be a 1-D array of node indices, or a boolean mask.")
    indices = np.flatnonzero(array) if array.dtype == bool else np.sort(array).astype(np.int64)
    if (indices[1:] == indices[:-1]).any():
        raise InputError(f"The {part} set lists a node twice. If it is a mask, cast it to bool.")
    if len(indices) and indices[0] < 0:
        raise InputError(f"The {part} set has a negative node index: {indices[0]}.")
    indices.flags.writeable = False
    return indices
