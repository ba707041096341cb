"""Feature encodings for linear models and networks.

An Encoder is fitted on all nodes without labels, and then encodes any matrix with the same columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numba import njit
from scipy.special import ndtri

from ncore.core.arrays import invert_indices
from ncore.core.errors import InputError
from ncore.core.features import TABULAR_KINDS, FeatureKind, Features, to_compact_csr
from ncore.numerics.kernels.binning import digitize_columns
from ncore.numerics.kernels.sparse import multiply_vector, replace_values

# The sizes and thresholds below are judgement calls.
NUM_SEGMENTS = 8  # of a piecewise-linear basis
MAX_TABULAR_NUMERIC_FEATURES = 32  # more numeric features than this are treated as an embedding
_NUM_QUANTILES = 33
_QUANTILE_SAMPLE_SIZE = 5_000  # nodes
_MIN_DENSE_FRACTION = 0.05  # a numeric feature that is non-zero on fewer nodes is encoded as a flag
_MAX_VECTOR_VALUE = 10  # in root-mean-square norms; bounds outliers
_NORMAL_SCORES = ndtri(np.linspace(0.01, 0.99, 16_385)) / 2  # a lookup table by rank


@dataclass(frozen=True, eq=False)
class EncodedMatrix:
    """Encoded columns `matrix` [nodes, columns], and the raw feature index `sources` [columns] of each."""

    matrix: sp.csr_array
    sources: np.ndarray

    @classmethod
    def from_parts(cls, parts: Sequence[EncodedMatrix]) -> EncodedMatrix:
        non_empty = [part for part in parts if len(part.sources)] or [parts[0]]
        if len(non_empty) == 1:
            return non_empty[0]
        matrix = sp.hstack([part.matrix for part in non_empty], format="csr")
        return cls(to_compact_csr(matrix), np.concatenate([part.sources for part in non_empty]))

    @cached_property
    def means(self) -> np.ndarray:
        return multiply_vector(np.ones(self.matrix.shape[0]), self.matrix) / self.matrix.shape[0]

    def select_columns(self, mask: np.ndarray) -> EncodedMatrix:
        return EncodedMatrix(_select_columns(self.matrix, np.flatnonzero(mask)), self.sources[mask])

    def scale_values(self, factor: float) -> EncodedMatrix:
        if factor == 1:
            return self
        return EncodedMatrix(replace_values(self.matrix, self.matrix.data * np.float32(factor)), self.sources)


@dataclass(frozen=True, eq=False)
class QuantileTransformer:
    """Maps each numeric column to 0..1 by interpolating between its quantiles."""

    knots: np.ndarray  # [columns, knots], ascending, padded with infinity
    counts: np.ndarray  # [columns]: the number of finite knots

    def __post_init__(self) -> None:
        if (
            self.knots.shape != (len(self.counts), _NUM_QUANTILES + 1)
            or (self.counts > _NUM_QUANTILES + 1).any()
        ):
            raise ValueError("the quantiles do not match their counts")

    @classmethod
    def fit(cls, values: np.ndarray) -> QuantileTransformer:
        knots, counts = np.full((values.shape[1], _NUM_QUANTILES + 1), np.inf, np.float32), []
        for row, column in zip(knots, np.sort(values.T), strict=True):
            # Zero gets a single knot, so that a sparse column spends its knots on non-zero values.
            nonzero = column[(column != 0) & ~np.isnan(column)]
            indices = np.linspace(0, len(nonzero) - 1, min(_NUM_QUANTILES, len(nonzero))).round().astype(int)
            column_knots = np.unique(np.concatenate([nonzero[indices], column[column == 0][:1]]))
            row[: len(column_knots)] = column_knots
            counts.append(len(column_knots))
        return cls(knots, np.array(counts, np.int64))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the float32 ranks of `values` [nodes, columns]. NaN stays NaN."""
        if values.shape[1] != len(self.counts):  # the kernel has no bounds checks
            raise InputError("The model is damaged: its quantiles do not match its columns.")
        values = np.ascontiguousarray(values, np.float32)
        return _interpolate_ranks(values, digitize_columns(values, self.knots, 0), self.knots, self.counts)


def encode_piecewise_linear(
    ranks: np.ndarray, sources: np.ndarray, num_segments: int = NUM_SEGMENTS
) -> EncodedMatrix:
    """Expand `ranks` [nodes, columns] into linear B-splines (hat functions) and a missing indicator."""
    num_nodes, columns = ranks.shape
    values, indices = _evaluate_hat_basis(ranks, num_segments)
    indptr = np.arange(num_nodes + 1) * 2 * columns
    matrix = sp.csr_array(
        (values, indices, indptr.astype(np.int32)), (num_nodes, columns * (num_segments + 2))
    )
    return EncodedMatrix(matrix, np.repeat(sources, num_segments + 2))


def encode_normal_scores(ranks: np.ndarray, sources: np.ndarray) -> EncodedMatrix:
    """Map `ranks` [nodes, columns] to normal scores with standard deviation 0.5. NaN becomes 0."""
    scores = _interpolate_table(ranks.ravel(), _NORMAL_SCORES)
    return EncodedMatrix(_to_full_csr(scores.reshape(ranks.shape)), sources)


def _to_full_csr(values: np.ndarray) -> sp.csr_array:
    """Return a CSR matrix that stores every element of `values`, zeros included."""
    num_nodes, columns = values.shape
    pattern = (
        np.tile(np.arange(columns, dtype=np.int32), num_nodes),
        np.arange(num_nodes + 1, dtype=np.int32) * columns,
    )
    return sp.csr_array((values.ravel(), *pattern), values.shape)


def sample_nodes(keys: np.ndarray, max_count: int = _QUANTILE_SAMPLE_SIZE) -> np.ndarray | slice:
    """Return the indices of the `max_count` smallest hash `keys`, a sample that ignores row order."""
    return np.argpartition(keys, max_count)[:max_count] if len(keys) > max_count else slice(None)


@dataclass(frozen=True, eq=False)
class VectorScaler:
    """Centres one vector column, and scales it to a mean squared norm of 1.

    An embedding has one scale, which keeps its geometry. A short vector may hold measurements in different
    units, so each of its dimensions is standardised.
    """

    features: np.ndarray  # the indices of its dimensions
    means: np.ndarray
    scales: np.ndarray

    def __post_init__(self) -> None:
        if not (self.features.shape == self.means.shape == self.scales.shape and (self.scales > 0).all()):
            raise ValueError("a vector needs a mean and a positive scale for each dimension")

    @classmethod
    def fit(cls, matrix: sp.csr_array, features: np.ndarray, keys: np.ndarray) -> VectorScaler:
        rows = np.flatnonzero(_mask_present_rows(matrix, features))
        values = extract_dense_columns(matrix, features, rows[sample_nodes(keys[rows])]).astype(np.float64)
        means = np.nansum(values, 0) / np.maximum(np.count_nonzero(~np.isnan(values), 0), 1)
        variances = np.nansum((values - means) ** 2, 0) / max(len(values), 1)
        if len(features) > MAX_TABULAR_NUMERIC_FEATURES:
            variances[:] = variances.mean()
        scales = np.sqrt(len(features) * variances).astype(np.float32)
        return cls(features, means.astype(np.float32), np.where(scales > 0, scales, np.float32(1)))

    def mask_present_rows(self, matrix: sp.csr_array) -> np.ndarray:
        return _mask_present_rows(matrix, self.features)

    def transform(self, matrix: sp.csr_array, rows: np.ndarray) -> np.ndarray:
        """Return float32 [rows, dimensions]. A missing value becomes 0."""
        values = (extract_dense_columns(matrix, self.features, rows) - self.means) / self.scales
        return np.nan_to_num(values, copy=False).clip(-_MAX_VECTOR_VALUE, _MAX_VECTOR_VALUE)


@dataclass(frozen=True, eq=False)
class Encodings:
    """Five encodings of the same nodes. An encoding with no applicable feature has no columns."""

    presence: EncodedMatrix  # word presence times frequency^0.25, L2-normalised
    tfidf: EncodedMatrix  # √count times inverse document frequency, L2-normalised
    curves: EncodedMatrix  # a piecewise-linear basis for each numeric feature, and the flags
    linear: EncodedMatrix  # a normal score for each numeric feature, and the flags
    vectors: EncodedMatrix  # the vector columns, centred and scaled
    word_statistics: dict[str, np.ndarray]  # [nodes] each: word count and mean IDF, lost by normalisation


@dataclass(frozen=True, eq=False)
class Encoder:
    """Fitted encoding constants. `words`, `numbers`, `flags` and `vectors` partition the feature indices."""

    words: np.ndarray
    idf: np.ndarray
    presence_weights: np.ndarray
    numbers: np.ndarray
    ranker: QuantileTransformer
    flags: np.ndarray  # includes numeric features that are nearly always 0
    flag_scales: np.ndarray
    nonzero_fractions: np.ndarray  # [features]
    vectors: tuple[VectorScaler, ...] = ()

    def __post_init__(self) -> None:
        dimensions = (scaler.features for scaler in self.vectors)
        columns = np.sort(np.concatenate([self.words, self.numbers, self.flags, *dimensions]))
        sizes = [len(part) for part in (self.idf, self.presence_weights, self.flag_scales)]
        if sizes != [len(self.words), len(self.words), len(self.flags)]:
            raise ValueError("the encoder's scales do not match its columns")
        if not np.array_equal(columns, np.arange(len(self.nonzero_fractions))):
            raise ValueError("the encoder does not read each feature once")

    @classmethod
    def fit(cls, features: Features, keys: np.ndarray) -> Encoder:
        matrix, kinds = features.matrix, features.kinds
        num_nodes = matrix.shape[0]
        counts = np.bincount(matrix.indices, minlength=len(features))
        is_tabular = np.isin(kinds, TABULAR_KINDS)
        is_number = is_tabular & (kinds <= FeatureKind.DATE) & (counts >= _MIN_DENSE_FRACTION * num_nodes)
        words, numbers = np.flatnonzero(kinds == FeatureKind.WORD), np.flatnonzero(is_number)
        flags = np.flatnonzero(is_tabular & ~is_number)
        idf = (np.log((1 + num_nodes) / (1 + counts[words])) + 1).astype(np.float32)
        presence_weights = ((1 + counts[words]) ** 0.25).astype(np.float32)
        ranker = QuantileTransformer.fit(
            extract_dense_columns(matrix, numbers, np.arange(num_nodes)[sample_nodes(keys)])
        )
        flag_matrix = _select_columns(matrix, flags)
        sizes = np.bincount(flag_matrix.indices, np.nan_to_num(np.abs(flag_matrix.data)), len(flags))
        flag_scales = np.where(sizes > 0, sizes / np.maximum(counts[flags], 1), 1)
        vectors = tuple(VectorScaler.fit(matrix, each, keys) for each in features.vector_columns.values())
        return cls(
            words, idf, presence_weights, numbers, ranker, flags, flag_scales, counts / num_nodes, vectors
        )

    def encode(self, matrix: sp.csr_array) -> Encodings:
        column_lookup = invert_indices(matrix.shape[1], self.words)
        indptr, columns, presence, tfidf, mean_idf = _encode_words(
            matrix.indptr, matrix.indices, matrix.data, column_lookup, self.presence_weights, self.idf
        )
        words = sp.csr_array((presence, columns, indptr), (matrix.shape[0], len(self.words)))
        word_statistics = {
            "number of {}": np.diff(indptr),
            "mean rarity of {}": mean_idf,
        }  # see describe_words
        flag_matrix = _select_columns(matrix, self.flags)
        scaled = np.clip(np.nan_to_num(flag_matrix.data) / self.flag_scales[flag_matrix.indices], -3, 3)
        flags = EncodedMatrix(replace_values(flag_matrix, scaled), self.flags)
        ranks = self.ranker.transform(extract_dense_columns(matrix, self.numbers, np.arange(matrix.shape[0])))
        rows = np.arange(matrix.shape[0])
        vectors = [
            EncodedMatrix(_to_full_csr(scaler.transform(matrix, rows)), scaler.features)
            for scaler in self.vectors
        ]
        return Encodings(
            EncodedMatrix(words, self.words),
            EncodedMatrix(replace_values(words, tfidf), self.words),
            EncodedMatrix.from_parts([encode_piecewise_linear(ranks, self.numbers), flags]),
            EncodedMatrix.from_parts([encode_normal_scores(ranks, self.numbers), flags]),
            EncodedMatrix.from_parts(
                vectors or [EncodedMatrix(_to_full_csr(ranks[:, :0]), self.numbers[:0])]
            ),
            word_statistics if len(self.words) else {},
        )


def extract_dense_columns(matrix: sp.csr_array, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `matrix[rows][:, columns]` as dense float32. At least 1.4 times as fast as SciPy."""
    values = np.empty((len(rows), len(columns)), np.float32)
    if len(columns):
        _fill_dense(
            matrix.indptr,
            matrix.indices,
            matrix.data,
            invert_indices(matrix.shape[1], columns),
            np.ascontiguousarray(rows, np.int64),
            values,
        )
    return values


def _mask_present_rows(matrix: sp.csr_array, features: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that have the vector at `features`, judged by its first dimension."""
    return ~np.isnan(extract_dense_columns(matrix, features[:1], np.arange(matrix.shape[0]))[:, 0])


def _select_columns(matrix: sp.csr_array, columns: np.ndarray) -> sp.csr_array:
    if not len(columns):
        return sp.csr_array((matrix.shape[0], 0), dtype=np.float32)
    return matrix if len(columns) == matrix.shape[1] else to_compact_csr(matrix[:, columns])


@njit(cache=True, nogil=True)
def _fill_dense(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    column_lookup: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    width = out.shape[1]
    buffer = np.zeros(width + 1, np.float32)  # slot 0 absorbs unselected columns, which avoids a branch
    for position, row in enumerate(rows):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            buffer[np.uint64(column_lookup[np.uint64(indices[entry])] + 1)] = data[entry]
        for column in range(width):
            out[position, column], buffer[column + 1] = buffer[column + 1], 0


@njit(cache=True, nogil=True)
def _encode_words(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    column_lookup: np.ndarray,
    presence_weights: np.ndarray,
    idf: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the words' CSR indptr and indices, their presence and TF-IDF values, and each row's mean IDF."""
    capacity = len(data) if len(idf) else 0
    word_indptr, columns = np.zeros_like(indptr), np.empty(capacity, np.int32)
    mean_idf = np.zeros(len(indptr) - 1)
    presence, tfidf, end = np.empty(capacity, np.float32), np.empty(capacity, np.float32), np.uint64(0)
    for row in range(len(mean_idf) if capacity else 0):
        start, presence_square, tfidf_square, idf_total = end, 0.0, 0.0, 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            index = column_lookup[np.uint64(indices[entry])]
            if index >= 0:
                word = np.uint64(index)
                presence_value, tfidf_value = presence_weights[word], np.sqrt(data[entry]) * idf[word]
                columns[end], presence[end], tfidf[end] = index, presence_value, tfidf_value
                presence_square += presence_value * presence_value
                tfidf_square += np.float64(tfidf_value) * tfidf_value
                idf_total += idf[word]
                end += np.uint64(1)
        word_indptr[row + 1] = end
        if end > start:
            mean_idf[row] = idf_total / (end - start)
            presence_scale, tfidf_scale = np.float32(presence_square**-0.5), np.float32(tfidf_square**-0.5)
            for entry in range(start, end):
                presence[entry] *= presence_scale
                tfidf[entry] *= tfidf_scale
    return word_indptr, columns[:end], presence[:end], tfidf[:end], mean_idf


@njit(cache=True, nogil=True)
def _interpolate_ranks(
    values: np.ndarray, bin_indices: np.ndarray, knots: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Interpolate each value between its two knots. 5-9 times as fast as `np.interp` by column."""
    ranks = np.empty_like(values)
    for node in range(len(values)):
        for column in range(len(counts)):
            value, last = values[node, column], counts[column] - 1
            if np.isnan(value):
                ranks[node, column] = value
            elif last < 1:
                ranks[node, column] = 0.5
            else:
                segment = min(max(int(bin_indices[column, node]) - 1, 0), last - 1)
                low, high = np.float64(knots[column, segment]), np.float64(knots[column, segment + 1])
                ranks[node, column] = (segment + min(max((value - low) / (high - low), 0.0), 1.0)) / last
    return ranks


@njit(cache=True, nogil=True)
def _interpolate_table(ranks: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Interpolate `table`, an even grid on 0..1, at `ranks`. NaN gives 0.

    Over 15 times as fast as `np.interp` on Pubmed and Tolokers.
    """
    result, num_segments = np.zeros(len(ranks), np.float32), len(table) - 1
    for index, rank in enumerate(ranks):
        if rank == rank:
            position = np.float64(rank) * num_segments
            segment = min(max(int(position), 0), num_segments - 1)
            result[index] = table[segment] + (position - segment) * (table[segment + 1] - table[segment])
    return result


@njit(cache=True, nogil=True)
def _evaluate_hat_basis(ranks: np.ndarray, num_segments: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the basis as CSR values and indices, two entries per rank. 3-6 times as fast as NumPy."""
    values, indices = np.empty(2 * ranks.size, np.float32), np.empty(2 * ranks.size, np.int32)
    entry = 0
    for node in range(len(ranks)):
        for column in range(ranks.shape[1]):
            position = ranks[node, column] * num_segments
            segment, fraction = num_segments, 1.0  # NaN: all weight on the missing indicator
            if not np.isnan(position):
                segment = min(int(position), num_segments - 1)
                fraction = position - segment
            values[entry], values[entry + 1] = 1 - fraction, fraction
            indices[entry] = column * (num_segments + 2) + segment
            indices[entry + 1] = indices[entry] + 1
            entry += 2
    return values, indices
