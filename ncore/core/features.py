"""Node features before encoding: a sparse matrix whose columns have names and kinds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.limits import check_size

# The fewest sparse, non-negative columns that are inferred to be a bag of words; a judgement call.
_MIN_VOCABULARY_SIZE = 32


class FeatureKind(IntEnum):
    """The type of a feature column, which decides its encoding. Saved files store these integers."""

    VECTOR = -1  # one dimension of an embedding, which means nothing alone; NaN is missing
    NUMBER = 0  # a numeric value; an absent entry is 0 and a stored NaN is missing
    DATE = 1  # a NUMBER that counts days from 1970-01-01
    FLAG = 2  # 0 or 1: a boolean or a one-hot category value; a missing value is imputed with a mean
    WORD = 3  # a count or weight, at least 0, in a bag of words


SCALAR_KINDS = FeatureKind.NUMBER, FeatureKind.DATE
TABULAR_KINDS = (*SCALAR_KINDS, FeatureKind.FLAG)


@dataclass(frozen=True)
class Phrase:
    """How reasons cite a derived measurement, such as "no order for {} days", with its typical value."""

    template: str
    missing: str = ""  # the text for NaN
    low_template: str = ""  # replaces `template` for a value that is at most the typical one
    total: str | None = None  # the feature that this one is a part of; "{total}" marks where its value goes
    typical: float | None = None

    def format_value(self, value: float, total: float | None) -> str:
        is_low = self.typical is not None and value <= self.typical
        text = (is_low and self.low_template) or self.template
        text = text.replace("{total}", "" if total is None else f"{total:,.0f} ", 1)
        unit = "%" if "{}%" in text else ""
        typical = "" if self.typical is None else f" (typical: {_format_rounded(self.typical)}{unit})"
        return text.replace("{}", _format_rounded(value), 1) + typical


@dataclass(frozen=True, eq=False)
class Features:
    """`matrix` is float32 CSR, nodes × features, with sorted indices and no infinite value."""

    matrix: sp.csr_array
    names: tuple[str, ...]
    kinds: np.ndarray
    columns: tuple[str, ...]  # each feature's source column, which one-hot values and words have in common
    phrases: Mapping[str, Phrase] = frozendict()  # by feature name
    # By feature name, the float64 values of dates that float32 rounds (by up to 84 seconds in 2024).
    exact_dates: Mapping[str, np.ndarray] = frozendict()

    @classmethod
    def from_matrix(
        cls,
        values: Any,
        node_count: int,
        names: Sequence[str] | None = None,
        kinds: Sequence[FeatureKind] | np.ndarray | None = None,
        columns: Sequence[str] | None = None,
    ) -> Features:
        """Validate and convert a dense matrix, a sparse matrix or None. `kinds` are inferred by default.

        Without `columns`, the feature "colour = red" belongs to the column "colour", and a feature whose name
        has no " = " is its own column.
        """
        if names is None and isinstance(values, pd.DataFrame):
            names = list(values.columns)
        matrix = _to_csr(sp.csr_array((node_count, 0)) if values is None else values)
        row_count, feature_count = matrix.shape
        if row_count != node_count:
            raise InputError(f"The features have {row_count:,} rows, but the graph has {node_count:,} nodes.")
        check_size(features=feature_count)
        if names is None:
            names = [f"feature {column}" for column in range(feature_count)]
        kinds = _infer_kinds(matrix) if kinds is None else np.asarray(kinds, np.int8)
        if len(names) != feature_count or len(kinds) != feature_count:
            raise InputError(
                f"There are {feature_count} features, but {len(names)} names and {len(kinds)} kinds."
            )
        missing_indices = np.flatnonzero(np.isnan(matrix.data))
        matrix.data[missing_indices[kinds[matrix.indices[missing_indices]] >= FeatureKind.FLAG]] = 0
        matrix.eliminate_zeros()
        names = tuple(map(str, names))
        return cls(matrix, names, kinds, tuple(columns or (name.partition(" = ")[0] for name in names)))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def vector_columns(self) -> dict[str, np.ndarray]:
        """The indices of the VECTOR features, by source column."""
        indices = np.flatnonzero(self.kinds == FeatureKind.VECTOR)
        columns = np.array([self.columns[index] for index in indices], object)
        return {column: indices[columns == column] for column in dict.fromkeys(columns)}

    @cached_property
    def item_indices(self) -> np.ndarray | None:
        """[features]: maps the dimensions of each vector to its first. None if there is no vector."""
        if not self.vector_columns:
            return None
        result = np.arange(len(self))
        for indices in self.vector_columns.values():
            result[indices] = indices[0]
        return result

    def get_item_name(self, column: int) -> str:
        """Return the name of the feature at index `column`, or of the vector that it is part of."""
        is_vector = self.kinds[column] == FeatureKind.VECTOR
        return f"{self.columns[column]} as a whole" if is_vector else self.names[column]

    def select_columns(self, indices: np.ndarray) -> Features:
        """Return the features at `indices`, which must be sorted."""
        names, columns = (
            tuple(strings[index] for index in indices) for strings in (self.names, self.columns)
        )
        matrix = to_compact_csr(self.matrix[:, indices])
        exact_dates = {name: values for name, values in self.exact_dates.items() if name in names}
        return Features(matrix, names, self.kinds[indices], columns, self.phrases, exact_dates)

    def select_rows(self, rows: np.ndarray) -> Features:
        exact_dates = {name: values[rows] for name, values in self.exact_dates.items()}
        return replace(self, matrix=to_compact_csr(self.matrix[rows]), exact_dates=exact_dates)

    def get_row(self, node: int) -> np.ndarray:
        """Return the dense feature vector of `node`."""
        entries = slice(*self.matrix.indptr[node : node + 2])
        values = np.zeros(len(self), np.float32)
        values[self.matrix.indices[entries]] = self.matrix.data[entries]
        return values

    def format_value(self, column: int, value: float, total: float | None = None) -> str:
        """Return the feature at index `column` with `value` as display text, such as "account age = 3"."""
        if self.kinds[column] == FeatureKind.VECTOR:
            return self.get_item_name(column)
        phrase = self.phrases.get(self.names[column])
        if phrase and not math.isnan(value):
            return phrase.format_value(value, total)
        return (phrase and phrase.missing) or format_feature(
            self.names[column], int(self.kinds[column]), value
        )


def _format_rounded(value: float) -> str:
    return f"{value:,.0f}" if 10 <= abs(value) < 1e12 else f"{value:.2g}"


def format_feature(name: str, kind: int, value: float) -> str:
    """Return the display text for a feature of this FeatureKind that has `value`."""
    is_imputed = kind == FeatureKind.FLAG and 0 < value < 1
    if kind >= FeatureKind.FLAG and not is_imputed:
        return name if value else _negate_flag_name(name)
    if is_imputed or math.isnan(value):
        return f"{name} is missing"
    return f"{name} = {format_number(kind, value)}"


def format_number(kind: int, value: float) -> str:
    """Return the display text for `value`, a date or a number according to the FeatureKind `kind`."""
    if kind == FeatureKind.DATE:
        return str(np.datetime64(int(np.floor(value)), "D"))
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _negate_flag_name(name: str) -> str:
    if name.endswith(" is missing"):
        return f"{name.removesuffix('missing')}present"
    return name.replace(" = ", " ≠ ", 1) if " = " in name else f"not {name}"


def _to_csr(values: Any) -> sp.csr_array:
    try:
        with np.errstate(over="ignore"):
            if isinstance(values, pd.DataFrame):
                values = values.to_numpy(np.float32, na_value=np.nan)
            source = values if sp.issparse(values) else np.asarray(values, np.float32)
            if isinstance(source, np.ndarray) and source.ndim == 2:
                matrix = compress_rows(source)
            else:
                matrix = sp.csr_array(source, dtype=np.float32, copy=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"features must be a matrix of numbers with one row per node: {error}") from error
    if matrix.ndim != 2:
        raise InputError(f"features must have shape [nodes, features], got {list(matrix.shape)}.")
    matrix.sum_duplicates()
    matrix.data[np.isinf(matrix.data)] = np.nan
    matrix.eliminate_zeros()
    return to_compact_csr(matrix)


def compress_rows(values: np.ndarray) -> sp.csr_array:
    """Return `sp.csr_array(values)` for a 2-D array, without SciPy's detour through 64-bit coordinates."""
    is_stored = values != 0
    indices = np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)[is_stored]
    indptr = np.r_[0, np.count_nonzero(is_stored, 1).cumsum()].astype(np.int32)
    return sp.csr_array((values[is_stored], indices, indptr), values.shape)


def to_compact_csr(matrix: sp.csr_array) -> sp.csr_array:
    """Return `matrix` with float32 values and int32 indices, the types that the kernels are compiled for."""
    arrays = (matrix.data, np.float32), (matrix.indices, np.int32), (matrix.indptr, np.int32)
    return sp.csr_array(tuple(np.asarray(array, dtype) for array, dtype in arrays), shape=matrix.shape)


def _infer_kinds(matrix: sp.csr_array) -> np.ndarray:
    """Infer FLAG for 0/1 columns, WORD if enough columns are 0/1 or sparse and non-negative, else NUMBER."""

    def count_by_column(entry_mask: np.ndarray) -> np.ndarray:
        return np.bincount(matrix.indices[entry_mask], minlength=matrix.shape[1])

    is_present = ~np.isnan(matrix.data)
    is_binary = count_by_column(is_present & (matrix.data != 1)) == 0
    is_sparse = (count_by_column(matrix.data < 0) == 0) & (count_by_column(is_present) <= matrix.shape[0] / 2)
    kinds = np.where(is_binary, FeatureKind.FLAG, FeatureKind.NUMBER).astype(np.int8)
    if np.count_nonzero(is_binary | is_sparse) >= _MIN_VOCABULARY_SIZE:
        kinds[is_binary | is_sparse] = FeatureKind.WORD
    return kinds
