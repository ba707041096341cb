"""Groups of labelled rows, such as one customer's, that the unlabelled rows do not belong to.

A model can score well by recognising a group without generalising, so groups are held out whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from ncore.core.errors import InputError, make_unknown_error
from ncore.core.features import FeatureKind, Features
from ncore.core.findings import Finding
from ncore.core.graph import Graph
from ncore.io.names import normalize_name
from ncore.numerics.encoding import extract_dense_columns
from ncore.validation.subsets import (
    draw_node_sample,
    get_unlabelled_targets,
    group_features_by_column,
    hash_to_uniform,
    select_feature_rows,
    standardise_features,
)

# The thresholds are judgement calls.
_MIN_GROUP_COUNT = 3  # one each for training, the gate and the test
# Categories that identify no entity.
_PLACEHOLDER_SUFFIXES = (
    " is missing",
    " is a rare value",
)
_MAX_NUMERIC_COLUMNS = 40  # numeric columns that are tested as entity identifiers
_QUERY_COUNT, _REFERENCE_COUNT = 600, 20_000  # sample sizes of the nearest-neighbour search
_PROJECTION_DIMENSIONS = 16
_REFERENCE_RANK = 20  # a near-duplicate is much closer than the neighbour of this rank
_MIN_Z_SCORE = 4.5  # of the two-proportion z-tests


@dataclass(frozen=True, eq=False)
class EntityGroups:
    codes: np.ndarray  # a group for each labelled node, in node order
    columns: tuple[str, ...] = ()  # that identify the entities; empty for near-duplicates
    finding: Finding | None = None  # set if a test detected the groups

    @property
    def description(self) -> str:
        return " and ".join(self.columns) or "groups of near-duplicate rows"


def list_group_columns(graph: Graph) -> list[str]:
    """Return the names of the columns that rows can be grouped by."""
    tables = filter(None, (graph.provenance.set_aside, graph.features))
    return list(
        dict.fromkeys(
            name
            for table in tables
            for name in _find_entity_features(table, graph.provenance.set_aside is table)
        )
    )


def group_by_column(graph: Graph, labelled: np.ndarray, name: str) -> EntityGroups:
    """Group the `labelled` nodes by their value in the column `name`."""
    for table in filter(None, (graph.provenance.set_aside, graph.features)):
        for column, members in group_features_by_column(table).items():
            if normalize_name(column) == normalize_name(name) and table.kinds[members[0]] != FeatureKind.WORD:
                codes = _assign_singletons(pd.factorize(_encode_column(table, members, labelled))[0])
                if len(np.unique(codes)) < _MIN_GROUP_COUNT:
                    raise InputError(
                        f"Labelled nodes need three different values of {name!r} to be grouped by it."
                    )
                return EntityGroups(codes, (column,))
    raise make_unknown_error("column to group by", name, list_group_columns(graph))


def detect_groups(graph: Graph, labelled: np.ndarray, by_date: bool) -> EntityGroups | None:
    """Return entities that only `labelled` rows share, or else their groups of near-duplicates.

    Simultaneous rows usually share measurements, so with `by_date` numeric features form no groups.
    """
    others = draw_node_sample(graph, get_unlabelled_targets(graph), _REFERENCE_COUNT)
    if not len(others):
        return None
    merged = None
    for groups in sorted(
        _detect_entity_groups(graph, labelled, others, by_date),
        key=lambda candidate: len(np.unique(candidate.codes)),
    ):
        if merged is None:
            merged = groups
            continue
        codes = _merge_groupings(merged.codes, groups.codes)
        is_coarser = len(np.unique(codes)) < 0.9 * len(np.unique(merged.codes))
        if is_coarser and np.bincount(codes).max() <= len(labelled) / 5:
            merged = replace(merged, codes=codes, columns=merged.columns + groups.columns)
    return merged or (None if by_date else _detect_near_duplicates(graph, labelled, others))


def _find_entity_features(table: Features, is_identifier_table: bool) -> dict[str, np.ndarray]:
    candidates, numeric_count = {}, 0
    for column, members in group_features_by_column(table).items():
        kind = table.kinds[members[0]]
        if kind == FeatureKind.FLAG and len(members) >= _MIN_GROUP_COUNT:
            candidates[column] = members
        elif (
            kind == FeatureKind.NUMBER
            and len(members) == 1
            and (is_identifier_table or numeric_count < _MAX_NUMERIC_COLUMNS)
        ):
            candidates[column], numeric_count = members, numeric_count + 1
    return candidates


def _encode_column(table: Features, members: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a number that identifies each row's value in the column with features `members`, or NaN."""
    if len(members) == 1:
        return extract_dense_columns(table.matrix, members, rows)[:, 0]
    category_codes = np.zeros(len(table), np.float32)
    categories = [member for member in members if not table.names[member].endswith(_PLACEHOLDER_SUFFIXES)]
    category_codes[categories] = 1 + np.arange(len(categories))
    matrix = table.matrix[rows]
    matrix.data = np.nan_to_num(matrix.data, copy=False)
    values = matrix @ category_codes
    return np.where(values > 0, values, np.nan)


def _detect_entity_groups(
    graph: Graph, labelled: np.ndarray, unlabelled: np.ndarray, by_date: bool
) -> Iterator[EntityGroups]:
    """Yield the columns whose values recur within the labelled rows more than in the unlabelled rows."""
    sampled, tested_columns = draw_node_sample(graph, labelled, 2 * _REFERENCE_COUNT), set()
    rows = np.concatenate([sampled, unlabelled])
    for table in filter(None, (graph.provenance.set_aside, graph.features)):
        sample, is_identifier_table = select_feature_rows(table, rows), table is graph.provenance.set_aside
        for column, members in _find_entity_features(table, is_identifier_table).items():
            if column in tested_columns or (by_date and not is_identifier_table and len(members) == 1):
                continue
            tested_columns.add(column)
            values = _encode_column(sample, members, np.arange(len(rows)))
            labelled_codes, unlabelled_codes = np.split(pd.factorize(values)[0], [len(sampled)])
            counts = np.append(np.bincount(labelled_codes[labelled_codes >= 0], minlength=len(rows)), 0)
            if (unlabelled_codes >= 0).mean() < 0.5 and not is_identifier_table:
                continue
            shared_fraction, overlap_fraction = (
                np.mean(counts[labelled_codes] > 1),
                np.mean(counts[unlabelled_codes] > 0),
            )
            sampling_rate = len(sampled) / len(labelled)
            # Numeric values also repeat by chance, so their thresholds are stricter.
            min_shared, max_overlap_ratio = (
                (0.1, 0.7) if is_identifier_table or len(members) > 1 else (0.5, 0.25)
            )
            if (
                shared_fraction < min_shared * sampling_rate
                or overlap_fraction > max_overlap_ratio * shared_fraction
                or not _is_proportion_higher(shared_fraction, len(sampled), overlap_fraction, len(unlabelled))
            ):
                continue
            # A value that most unlabelled rows share, in a column that determines the class, is a status.
            has_dominant_value = np.bincount(unlabelled_codes + 1)[1:].max(initial=0) > len(unlabelled) / 2
            if has_dominant_value and _compute_purity(labelled_codes, graph.labels[sampled]) > 0.98:
                continue
            all_values = pd.factorize(_encode_column(table, members, labelled))[0]
            # Ungroup as many entities as overlap with the unlabelled rows, so held-out rows overlap equally.
            is_ungrouped = (
                hash_to_uniform(compute_group_keys(all_values + 1, graph.keys[labelled])[all_values + 1], 1)
                < overlap_fraction / shared_fraction
            )
            codes = _assign_singletons(np.where(is_ungrouped, -1, all_values))
            if len(np.unique(codes)) >= _MIN_GROUP_COUNT and np.bincount(codes).max() <= 0.6 * len(labelled):
                yield EntityGroups(
                    codes,
                    (column,),
                    Finding("shared_entities", column, None, shared_fraction, overlap_fraction),
                )


def _detect_near_duplicates(
    graph: Graph, labelled: np.ndarray, unlabelled: np.ndarray
) -> EntityGroups | None:
    """Test whether labelled rows have near-duplicate labelled rows more often than unlabelled rows do."""
    if not len(graph.features) or min(len(labelled), len(unlabelled)) < 3 * _REFERENCE_RANK:
        return None
    references = draw_node_sample(graph, labelled, _REFERENCE_COUNT)
    points = _project_rows(graph, np.concatenate([references, unlabelled[:_QUERY_COUNT]]))
    labelled_points, unlabelled_points = np.split(points, [len(references)])
    (near, far), (unlabelled_near, unlabelled_far) = (
        _measure_neighbour_distances(labelled_points[:_QUERY_COUNT], labelled_points, 1),
        _measure_neighbour_distances(unlabelled_points, labelled_points, 0),
    )
    # Outliers lack near-duplicates for another reason, so they are excluded.
    is_inlier = unlabelled_far <= np.quantile(far, 0.95)
    if is_inlier.sum() < 2 * _REFERENCE_RANK:
        return None
    ratios, unlabelled_ratios = near / (far + 1e-9), (unlabelled_near / (unlabelled_far + 1e-9))[is_inlier]
    max_ratio = min(0.5, 0.6 * np.quantile(unlabelled_ratios, 0.1))
    shared_fraction, overlap_fraction = np.mean(ratios <= max_ratio), np.mean(unlabelled_ratios <= max_ratio)
    is_large = (
        shared_fraction >= 0.1 * len(references) / len(labelled) and overlap_fraction <= shared_fraction / 3
    )
    if not (
        is_large
        and _is_proportion_higher(shared_fraction, len(ratios), overlap_fraction, len(unlabelled_ratios))
    ):
        return None

    order = np.argsort(graph.keys[labelled])
    distinct, inverse = np.unique(_project_rows(graph, labelled[order]), axis=0, return_inverse=True)
    radius = 1.5 * np.quantile(near[ratios <= max_ratio], 0.95) + 1e-6
    nearest = KDTree(distinct).query(distinct, 8, distance_upper_bound=radius)[1]
    sources, ranks = np.nonzero(nearest < len(distinct))
    codes = _label_components(sources, nearest[sources, ranks], len(distinct))[inverse.ravel()][
        np.argsort(order)
    ]
    if np.bincount(codes).max() > len(labelled) / 5:
        return None
    return EntityGroups(
        codes, (), Finding("near_duplicates", reference=shared_fraction, observed=overlap_fraction)
    )


def _project_rows(graph: Graph, rows: np.ndarray) -> np.ndarray:
    """Return a random projection of the rows, which approximately preserves their distances."""
    matrix, sources = standardise_features(select_feature_rows(graph.features, rows))
    if matrix.shape[1] <= _PROJECTION_DIMENSIONS:
        return matrix.toarray()
    # Each feature's direction is a hash of its name, so column order does not matter.
    names = pd.util.hash_array(np.array(graph.features.names, object))[sources]
    directions = np.stack([hash_to_uniform(names, seed) for seed in range(_PROJECTION_DIMENSIONS)], 1) - 0.5
    return matrix @ directions.astype(np.float32)


def _measure_neighbour_distances(
    queries: np.ndarray, references: np.ndarray, self_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's distances to its nearest reference and to the one at `_REFERENCE_RANK`.

    `self_count` is 1 if the queries are among the references, and otherwise 0.
    """
    squared_norms = np.square(references).sum(1)
    squared_distances = queries @ (-2 * references.T)
    squared_distances += squared_norms
    squared_distances.partition(_REFERENCE_RANK + self_count)
    nearest = np.sort(squared_distances[:, : _REFERENCE_RANK + self_count + 1])[:, [self_count, -1]]
    nearest += np.square(queries).sum(1, keepdims=True)
    # Smaller distances are rounding errors.
    near, far = np.sqrt(np.where(nearest > 1e-5 * squared_norms.mean(), nearest, 0)).T
    return near, far


def _is_proportion_higher(proportion: float, size: int, other_proportion: float, other_size: int) -> bool:
    """Run a one-sided two-proportion z-test."""
    pooled = (proportion * size + other_proportion * other_size) / (size + other_size)
    return bool(
        proportion - other_proportion
        > _MIN_Z_SCORE * np.sqrt(pooled * (1 - pooled) * (1 / size + 1 / other_size))
    )


def _compute_purity(codes: np.ndarray, labels: np.ndarray) -> float:
    return float(pd.crosstab(codes, labels).max(axis=1).sum() / len(labels))


def compute_group_keys(codes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return a hash of each group's `keys` that does not depend on the order of rows."""
    group_keys = np.zeros(codes.max() + 1, np.uint64)
    np.bitwise_xor.at(group_keys, codes, keys)
    return group_keys


def _assign_singletons(codes: np.ndarray) -> np.ndarray:
    """Give each row with a negative code a group of its own."""
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def _merge_groupings(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the finest grouping that divides no group of `first` or `second`."""
    return _label_components(first, len(first) + second, 2 * len(first))[first]


def _label_components(sources: np.ndarray, targets: np.ndarray, size: int) -> np.ndarray:
    return connected_components(
        sp.coo_array((np.ones(len(sources)), (sources, targets)), (size, size)), False
    )[1]
