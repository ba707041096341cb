"""CSR kernels. Results do not depend on the number of threads."""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.numerics.kernels.blocks import CACHE_LINE_FLOATS, TILE_WIDTHS, allocate_block, to_block
from ncore.numerics.kernels.simd import (
    load_vector,
    make_zero_vector,
    multiply_add,
    prefetch_element,
    store_vector,
)
from ncore.runtime import threads

# The sizes below are judgement calls about caches and thread overhead.
_PREFETCH_ENTRIES, _PREFETCH_ROWS = 64, 4  # prefetch distances
_SUM_CHUNK_SIZE = 256  # entries per partial sum, which keeps high-degree rows accurate in float32
_MAX_CACHED_FLOATS = 1 << 19  # a larger block is prefetched
_MAX_CACHED_ENTRIES = 1 << 21  # a matrix with more entries is prefetched
_MIN_PARALLEL_MULTIPLICATIONS = 1 << 24
_NUM_PARTIAL_SUMS = 8  # independent of the thread count, because it fixes the summation order
# For a block wider than one tile, BLAS on densified rows is faster from this fraction of stored entries:
# 3 to 4 times as fast for a full matrix, and about as fast at 0.25.
_MIN_BLAS_DENSITY = 0.4
_BLAS_BATCH_SIZE = 512  # rows that are densified at once
_ALL_ROWS = np.empty(0, np.int32)


def multiply_block(
    matrix: sp.csr_array,
    block: np.ndarray,
    rows: np.ndarray | None = None,
    blend: tuple[float, np.ndarray] | None = None,
) -> np.ndarray:
    """Return `(matrix @ block)[rows]`, with `rows` int32. About 3 times as fast as SciPy.

    With `blend` = (fraction, other), return (1 − fraction) × product + fraction × `other[rows]`.
    """
    width = block.shape[1]
    out = allocate_block(matrix.shape[0] if rows is None else len(rows), width)
    if blend is None and _should_use_blas(matrix, width):
        threads.parallel_map(
            lambda batch: np.matmul(_densify_rows(matrix, rows, batch), block, out=out[batch]),
            _list_batches(len(out)),
        )
        return out
    blend_fraction, other = blend or (0.0, block)
    kernel, selected_rows = _compile_gather(*_choose_tiling(width)), _ALL_ROWS if rows is None else rows
    csr = matrix.indptr, matrix.indices, matrix.data
    num_chunks = 4 * threads.count_available_threads() if _should_parallelize(matrix, out) else 1
    _run_in_chunks(
        lambda start, stop: kernel(*csr, selected_rows, block, blend_fraction, other, out, start, stop),
        len(out),
        num_chunks,
    )
    return out


def multiply_transposed(
    matrix: sp.csr_array, block: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Return `matrix[rows].T @ block` without forming the transpose. 2-3 times as fast as SciPy."""
    width = block.shape[1]
    if _should_use_blas(matrix, width):
        batches = _list_batches(len(block))

        def multiply_batches(first: int) -> np.ndarray:
            total = np.zeros((matrix.shape[1], width), np.float32)
            for batch in batches[first::_NUM_PARTIAL_SUMS]:
                total += _densify_rows(matrix, rows, batch).T @ block[batch]
            return total

        sum_count = int(np.clip(len(batches), 1, _NUM_PARTIAL_SUMS))
        return to_block(reduce(np.add, threads.parallel_map(multiply_batches, range(sum_count))))
    kernel, selected_rows = _compile_scatter(*_choose_tiling(width)), _ALL_ROWS if rows is None else rows
    csr = matrix.indptr, matrix.indices, matrix.data
    is_large = _should_parallelize(matrix, block)
    if (
        is_large and matrix.shape[1] * width <= _MAX_CACHED_FLOATS
    ):  # each chunk of rows is summed into its own output

        def multiply_chunk(bounds: tuple[int, int]) -> np.ndarray:
            total, chunk = allocate_block(matrix.shape[1], width), slice(*bounds)
            chunk_rows = np.arange(*bounds, dtype=np.int32) if rows is None else rows[chunk]
            kernel(*csr, chunk_rows, block[chunk], total, 0, len(total))
            return total

        totals = threads.parallel_map(multiply_chunk, _split_range(len(block), _NUM_PARTIAL_SUMS))
        return to_block(reduce(np.add, totals))
    out = allocate_block(matrix.shape[1], width)
    # Each chunk reads every entry and writes its own range of `out`, so few chunks are useful.
    num_chunks = (
        min(threads.count_available_threads(), 4)
        if is_large and threads.count_available_threads() > 1 and matrix.has_sorted_indices
        else 1
    )
    _run_in_chunks(
        lambda start, stop: kernel(*csr, selected_rows, block, out, start, stop), len(out), num_chunks
    )
    return out


def _should_use_blas(matrix: sp.csr_array, width: int) -> bool:
    row_count, column_count = matrix.shape
    return width > TILE_WIDTHS[-1] and len(matrix.data) > _MIN_BLAS_DENSITY * row_count * column_count


def _list_batches(row_count: int) -> list[slice]:
    return [slice(start, start + _BLAS_BATCH_SIZE) for start in range(0, row_count, _BLAS_BATCH_SIZE)]


def _densify_rows(matrix: sp.csr_array, rows: np.ndarray | None, batch: slice) -> np.ndarray:
    """Return `matrix[rows][batch]` as a dense array."""
    if len(matrix.data) == matrix.shape[0] * matrix.shape[1] and matrix.has_canonical_format:
        return matrix.data.reshape(matrix.shape)[batch if rows is None else rows[batch]]
    selected_rows = np.arange(*batch.indices(matrix.shape[0])) if rows is None else rows[batch]
    return take_rows(matrix, selected_rows).toarray()


def _should_parallelize(matrix: sp.csr_array, block: np.ndarray) -> bool:
    """Return whether the product is large enough for threads. `block` has one row per selected row."""
    return len(matrix.data) * block.size > _MIN_PARALLEL_MULTIPLICATIONS * matrix.shape[0]


def _choose_tiling(width: int) -> tuple[int, bool]:
    """Return the tile width, and whether it spans the block (the width is then a compile-time constant)."""
    return (width, True) if width in TILE_WIDTHS else (32, False)


def _run_in_chunks(process_range: Callable[[int, int], None], size: int, num_chunks: int) -> None:
    if num_chunks == 1:
        process_range(0, size)
    else:
        threads.parallel_map(lambda bounds: process_range(*bounds), _split_range(size, num_chunks))


def _split_range(size: int, num_chunks: int) -> Iterator[tuple[int, int]]:
    return pairwise(size * chunk // num_chunks for chunk in range(num_chunks + 1))


@njit(cache=True, nogil=True, inline="always")
def prefetch_row(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, rows: np.ndarray, position: int
) -> None:
    """Prefetch the CSR entries of a row shortly after `rows[position]`."""
    last = len(rows) - 1
    prefetch_element(indptr, rows[min(position + 4 * _PREFETCH_ROWS, last)])
    row = rows[min(position + 2 * _PREFETCH_ROWS, last)]
    for entry in range(
        indptr[row],
        min(indptr[row + 1], indptr[row] + _SUM_CHUNK_SIZE),
        4 * CACHE_LINE_FLOATS // data.itemsize,
    ):
        prefetch_element(indices, entry)
        prefetch_element(data, entry)


@njit(cache=True, nogil=True, inline="always")
def _prefetch_lines(
    block: np.ndarray, indices: np.ndarray, first: int, end: int, width: int, column: int, tile: int
) -> None:
    """Prefetch one tile of each block row that `indices[first:end]` refers to."""
    for entry in range(first, min(end, first + _SUM_CHUNK_SIZE)):
        for line in range(0, tile, CACHE_LINE_FLOATS):
            prefetch_element(block, indices[np.uint64(entry)] * width + column + line)


@cache
def _compile_gather(tile: int, is_full_width: bool) -> Callable[..., None]:
    """Return the kernel of `multiply_block`, which writes `out[start:stop]`."""

    @njit(cache=True, nogil=True)
    def gather_rows(
        indptr: np.ndarray,
        indices: np.ndarray,
        data: np.ndarray,
        rows: np.ndarray,
        block: np.ndarray,
        blend_fraction: float,
        other: np.ndarray,
        out: np.ndarray,
        start: int,
        stop: int,
    ) -> None:
        width, prefetch_block = tile if is_full_width else block.shape[1], block.size > _MAX_CACHED_FLOATS
        has_selection, product_fraction = len(rows) > 0, np.float32(1 - blend_fraction)
        prefetch_matrix = has_selection and len(indices) > _MAX_CACHED_ENTRIES
        for position in range(start, stop):
            row = np.uint32(rows[np.uint64(position)] if has_selection else position)
            first, end = np.int64(indptr[row]), np.int64(indptr[row + np.uint32(1)])
            if prefetch_matrix:
                prefetch_row(indptr, indices, data, rows, position)
            for column in range(0, width, tile):
                if prefetch_block and not has_selection:  # rows are read in storage order
                    upcoming = first + _PREFETCH_ENTRIES
                    _prefetch_lines(
                        block,
                        indices,
                        upcoming,
                        min(end + _PREFETCH_ENTRIES, len(indices)),
                        width,
                        column,
                        tile,
                    )
                elif prefetch_block and position + _PREFETCH_ROWS < stop:
                    upcoming = rows[position + _PREFETCH_ROWS]
                    _prefetch_lines(
                        block, indices, indptr[upcoming], indptr[upcoming + 1], width, column, tile
                    )
                total, entry = make_zero_vector(tile), first
                while entry < end:
                    even, odd, chunk_end = (
                        make_zero_vector(tile),
                        make_zero_vector(tile),
                        min(entry + _SUM_CHUNK_SIZE, end),
                    )
                    # Two accumulators hide the latency of the multiply-add.
                    while entry + 1 < chunk_end:
                        even_entry, odd_entry = np.uint64(entry), np.uint64(entry + 1)
                        even = multiply_add(
                            data[even_entry],
                            load_vector(block, indices[even_entry] * width + column, tile),
                            even,
                        )
                        odd = multiply_add(
                            data[odd_entry],
                            load_vector(block, indices[odd_entry] * width + column, tile),
                            odd,
                        )
                        entry += 2
                    last = np.uint64(chunk_end - 1)
                    remainder = data[last] * np.float32(chunk_end - entry)
                    even = multiply_add(
                        remainder, load_vector(block, indices[last] * width + column, tile), even
                    )
                    total = multiply_add(product_fraction, multiply_add(1.0, odd, even), total)
                    entry = chunk_end
                if blend_fraction:
                    total = multiply_add(
                        blend_fraction, load_vector(other, row * width + column, tile), total
                    )
                store_vector(out, position * width + column, total)

    return gather_rows


@cache
def _compile_scatter(tile: int, is_full_width: bool) -> Callable[..., None]:
    """Return the kernel of `multiply_transposed`, which writes `out[start:stop]`."""

    @njit(cache=True, nogil=True)
    def scatter_rows(
        indptr: np.ndarray,
        indices: np.ndarray,
        data: np.ndarray,
        rows: np.ndarray,
        block: np.ndarray,
        out: np.ndarray,
        start: int,
        stop: int,
    ) -> None:
        width, prefetch_block = tile if is_full_width else block.shape[1], out.size > _MAX_CACHED_FLOATS
        prefetch_matrix = len(rows) > 0 and len(indices) > _MAX_CACHED_ENTRIES
        for offset in range(start * width, stop * width, tile):
            store_vector(out, offset, make_zero_vector(tile))
        for position in range(len(block)):
            row = np.uint32(rows[position] if len(rows) else position)
            if prefetch_matrix:
                prefetch_row(indptr, indices, data, rows, position)
            first, end = np.int64(indptr[row]), np.int64(indptr[row + np.uint32(1)])
            if stop - start < len(out):  # the indices are sorted, so this chunk's entries are contiguous
                num_before_start = num_before_stop = 0
                for entry in range(first, end):
                    num_before_start += indices[np.uint64(entry)] < start
                    num_before_stop += indices[np.uint64(entry)] < stop
                first, end = first + num_before_start, first + num_before_stop
            for column in range(0, width, tile):
                if prefetch_block and position + _PREFETCH_ROWS < len(block):
                    upcoming = rows[position + _PREFETCH_ROWS] if len(rows) else position + _PREFETCH_ROWS
                    for entry in range(indptr[upcoming], indptr[upcoming + 1]):
                        target = min(max(indices[np.uint64(entry)], start), stop - 1)
                        for line in range(0, tile, CACHE_LINE_FLOATS):
                            prefetch_element(out, target * width + column + line)
                source = load_vector(block, position * width + column, tile)
                for entry in range(first, end):
                    offset = indices[np.uint64(entry)] * width + column
                    store_vector(
                        out,
                        offset,
                        multiply_add(data[np.uint64(entry)], source, load_vector(out, offset, tile)),
                    )

    return scatter_rows


def multiply_vector(weights: np.ndarray, matrix: sp.csr_array) -> np.ndarray:
    """Return `weights @ matrix` in float64, skipping zero weights. 2-4 times as fast as SciPy."""
    return _multiply_vector(weights, matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def sum_rows(matrix: sp.csr_array, squared: bool = False) -> np.ndarray:
    """Return the float64 sum [rows] of each row's values or their squares. 3-4 times as fast as SciPy."""
    return _sum_rows(matrix.indptr, matrix.data, squared)


def take_rows(matrix: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """Return `matrix[rows]` without bounds checks, which dominate SciPy's time for a few rows."""
    arrays = _take_rows(matrix.indptr, matrix.indices, matrix.data, rows.astype(np.int64, copy=False))
    return sp.csr_array(arrays, (len(rows), matrix.shape[1]))


def replace_values(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """Return a matrix with the sparsity pattern of `matrix` and the given `values` [entries]."""
    return sp.csr_array((values.astype(np.float32, copy=False), matrix.indices, matrix.indptr), matrix.shape)


def divide_rows(matrix: sp.csr_array, divisors: np.ndarray) -> sp.csr_array:
    """Divide each row by its entry of `divisors` [rows]. A divisor of 0 gives a row of zeros."""
    return replace_values(matrix, _divide_rows(matrix.indptr, matrix.data, divisors))


def normalize_rows(matrix: sp.csr_array) -> sp.csr_array:
    """Scale each non-zero row to unit L2 norm."""
    return divide_rows(matrix, np.sqrt(sum_rows(matrix, squared=True)))


@njit(cache=True, nogil=True)
def _take_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(len(rows) + 1, indptr.dtype)
    for position, row in enumerate(rows):
        starts[position + 1] = starts[position] + indptr[row + 1] - indptr[row]
    values, columns, end = np.empty(starts[-1], data.dtype), np.empty(starts[-1], indices.dtype), np.uint64(0)
    for row in rows:
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            values[end], columns[end] = data[entry], indices[entry]
            end += np.uint64(1)
    return values, columns, starts


@njit(cache=True, nogil=True)
def _multiply_vector(
    weights: np.ndarray, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, width: int
) -> np.ndarray:
    product = np.zeros(width)
    for row in range(len(weights)):
        weight = weights[row]
        if weight:
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                product[np.uint64(indices[entry])] += weight * data[entry]
    return product


@njit(cache=True, nogil=True)
def _sum_rows(indptr: np.ndarray, data: np.ndarray, squared: bool) -> np.ndarray:
    sums = np.empty(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = np.float64(data[entry])
            total += value * value if squared else value
        sums[row] = total
    return sums


@njit(cache=True, nogil=True)
def _divide_rows(indptr: np.ndarray, data: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    divided = np.empty_like(data)
    for row in range(len(divisors)):
        factor = 1 / divisors[row] if divisors[row] else 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            divided[entry] = data[entry] * factor
    return divided
