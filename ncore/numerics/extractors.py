"""Feature extractors, which map nodes to named, unscaled inputs for trees and networks."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit

from ncore.core.features import TABULAR_KINDS, FeatureKind, Features
from ncore.core.graph import Graph
from ncore.core.typical import build_median_lookup
from ncore.numerics.routes import Route


@dataclass(frozen=True, eq=False)
class InputColumn:
    """One output column of an extractor. A categorical column's values are indices into `features`."""

    name: str
    kind: FeatureKind = FeatureKind.NUMBER
    features: tuple[int, ...] = ()  # the node's own features that it reads; several for a category
    route: Route | None = None  # the links that it aggregates
    get_source_nodes: Callable[[int], tuple[int, ...]] = lambda node: ()  # the nodes that it aggregates
    is_belief: bool = False  # a predicted probability, not observed data
    missing: str = ""  # the text for an aggregate that is NaN
    get_median: Callable[[], float] = lambda: np.nan  # over the predicted nodes

    @property
    def is_category(self) -> bool:
        return len(self.features) > 1


class FeatureExtractor(ABC):
    """A frozen dataclass, stored in model files. It reads any graph with the training graph's columns."""

    @abstractmethod
    def list_inputs(self, graph: Graph) -> list[InputColumn]: ...

    @abstractmethod
    def extract_values(self, graph: Graph, nodes: np.ndarray) -> np.ndarray:
        """Return float32 [nodes, inputs], with NaN for a missing value."""


@dataclass(frozen=True)
class OwnColumns(FeatureExtractor):
    """A node's non-word features. One-hot groups become categorical columns, most frequent value first."""

    columns: tuple[tuple[int, ...], ...]  # the feature indices of each column

    def __post_init__(self) -> None:
        if not all(self.columns):
            raise ValueError("a column has no features")

    @classmethod
    def from_features(
        cls, features: Features, sample: np.ndarray, nonzero_fractions: np.ndarray, max_columns: int
    ) -> OwnColumns:
        """Group the flags of one table column into a category, if they are mutually exclusive on `sample`."""
        grouped = defaultdict(list)
        for feature in np.flatnonzero(np.isin(features.kinds, TABULAR_KINDS)).tolist():
            grouped[
                features.columns[feature] if features.kinds[feature] == FeatureKind.FLAG else feature
            ].append(feature)
        rows, columns = features.matrix[sample], []
        for members in list(grouped.values())[:max_columns]:
            if len(members) > 1 and np.diff(rows[:, members].indptr).max() <= 1:
                columns.append(tuple(sorted(members, key=lambda feature: -nonzero_fractions[feature])))
            else:
                columns += [(feature,) for feature in members]
        return cls(tuple(columns[:max_columns]))

    def list_inputs(self, graph: Graph) -> list[InputColumn]:
        features = graph.features
        return [
            InputColumn(
                (features.columns if others else features.names)[first],
                FeatureKind(features.kinds[first]),
                (first, *others),
                get_median=partial(graph.derived(build_median_lookup), first),
            )
            for first, *others in self.columns
        ]

    def extract_values(self, graph: Graph, nodes: np.ndarray) -> np.ndarray:
        column_lookup, codes = np.full((2, len(graph.features)), -1, np.int32)
        values = np.zeros((len(nodes), len(self.columns)), np.float32)
        for index, members in enumerate(self.columns):
            column_lookup[list(members)] = index
            if len(members) > 1:
                codes[list(members)], values[:, index] = range(len(members)), np.nan
        matrix, rows = graph.features.matrix, np.ascontiguousarray(nodes, np.int64)
        _scatter_entries(matrix.indptr, matrix.indices, matrix.data, rows, column_lookup, codes, values)
        return values


@njit(cache=True, nogil=True)
def _scatter_entries(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    column_lookup: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write each entry of the CSR `rows`, or its feature's code if it has one, to its column of `values`."""
    for position, row in enumerate(rows):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            feature = np.uint64(indices[entry])
            if column_lookup[feature] >= 0:
                values[position, column_lookup[feature]] = (
                    data[entry] if codes[feature] < 0 else codes[feature]
                )
