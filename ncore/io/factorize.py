"""Dictionary encoding of text columns, in time that stays linear for millions of distinct values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MAX_CACHED_VALUES = 200_000  # the largest hash table that is assumed to fit the processor's cache
_BLOCK_ROWS = 1 << 15  # rows whose temporary arrays fit that cache
_SAMPLE_SIZE = 5000
_MAX_WORDS = 12  # of eight bytes each; columns of longer values use Arrow's hash table
# 0xFF padding for a word, by its used bytes. UTF-8 has no such byte, so padded values stay distinct.
_PADDING = np.array([(1 << 64) - (1 << 8 * used) for used in range(9)], np.uint64)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def factorize(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return a large-string column's distinct values in order of appearance, and each row's index, or -1.

    Arrow's hash table misses the processor's cache on every row once it has a million values, so such columns
    are encoded by sorting their hashes. For 4 million rows of 1 million ids that took 0.6 s against 1.5 s,
    and
    11 times as long as for a tenth of the data against 34 times.
    """
    word_count = _choose_word_count(column)
    if not word_count:
        encoded = column.dictionary_encode()
        return encoded.dictionary, to_index_array(encoded.indices)
    words, is_unresolved = _pack_words(column, word_count)
    first_rows = _find_first_equal_hashes(words)
    for start in range(0, len(column), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        is_unresolved[block] |= (words.take(first_rows[block], axis=0) != words[block]).any(1)
    del words
    is_valid = to_mask(column.is_valid())
    unresolved_rows = np.flatnonzero(
        is_unresolved & is_valid
    )  # values that are too long, and hash collisions
    local_codes = column.take(unresolved_rows).dictionary_encode().indices.to_numpy()
    first_rows[unresolved_rows] = unresolved_rows[
        np.diff(np.maximum.accumulate(local_codes), prepend=-1) > 0
    ][local_codes]
    is_first = is_valid & (first_rows == np.arange(len(column), dtype=np.int32))
    codes = (np.cumsum(is_first, dtype=np.int32) - 1)[first_rows]
    codes[~is_valid] = -1
    return column.filter(is_first), codes


def find_indices(values: pa.Array, candidates: pa.Array) -> np.ndarray:
    """Return the index of each value's first occurrence in `candidates`, or -1."""
    if (
        min(len(values), len(candidates)) <= _MAX_CACHED_VALUES
        or not values.type == candidates.type == pa.large_string()
    ):
        return to_index_array(pc.index_in(values, candidates))
    distinct, codes = factorize(pa.concat_arrays([candidates, values]))
    indices = np.full(len(distinct) + 1, -1, np.int32)
    indices[codes[: len(candidates)][::-1]] = np.arange(len(candidates))[::-1]
    return indices[codes[len(candidates) :]]


def to_index_array(indices: pa.Array) -> np.ndarray:
    """Convert Arrow indices to writable int32, with -1 for null."""
    return indices.cast(pa.int32()).fill_null(-1).to_numpy(zero_copy_only=False, writable=True)


def get_string_buffers(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return a large-string column's bytes, and its offsets, which need not start at 0."""
    if not len(column):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[column.offset : column.offset + len(column) + 1]
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets


def to_mask(mask: pa.Array) -> np.ndarray:
    """Convert Arrow booleans to NumPy, with False for null."""
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def _choose_word_count(column: pa.Array) -> int:
    """Return how many 8-byte words hold 98% of the values, or 0 if they are too few or too long to sort."""
    if len(column) <= _MAX_CACHED_VALUES:
        return 0
    sample = pc.value_counts(column[:: len(column) // _SAMPLE_SIZE].drop_null())
    counts = sample.field("counts").to_numpy()
    rare_counts = counts[counts <= 2]  # a few frequent values do not indicate the number of others
    # A sample of n from d distinct values has about n² / 2d equal pairs.
    if rare_counts.sum() ** 2 <= 2 * _MAX_CACHED_VALUES * (rare_counts == 2).sum():
        return 0
    word_count = int(np.ceil(np.quantile(pc.binary_length(sample.field("values")), 0.98) / 8))
    return word_count if word_count <= _MAX_WORDS else 0


def _pack_words(column: pa.Array, word_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's bytes as `word_count` integers, and a mask of the rows that are blank or
    too long.
    """
    words, is_unpacked = np.empty((len(column), word_count), np.uint64), to_mask(column.is_null())
    for start in range(0, len(column), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        data, offsets = get_string_buffers(column[block])
        data = np.append(data, np.zeros(8 * word_count, np.uint8))
        word_at_byte, lengths = np.ndarray(len(data) - 7, "<u8", data, strides=(1,)), np.diff(offsets)
        for index in range(word_count):
            padding = _PADDING[np.clip(lengths - 8 * index, 0, 8)]
            words[block, index] = word_at_byte[offsets[:-1] + (8 * index - offsets[0])] | padding
        is_unpacked[block] |= (lengths > 8 * word_count) | (lengths == 0)
    words[is_unpacked] = _PADDING[0]
    return words, is_unpacked


def _find_first_equal_hashes(words: np.ndarray) -> np.ndarray:
    """Return, for each row, the first row with the same hash."""
    row_bits = len(words).bit_length()
    keys = np.arange(len(words), dtype=np.uint64)  # the hash in the high bits, the row in the low bits
    for start in range(0, len(words), _BLOCK_ROWS):
        hashes = np.uint64(0)
        for word in words[start : start + _BLOCK_ROWS].T:
            hashes = ((hashes ^ word) * _HASH_MULTIPLIER).byteswap()
        keys[start : start + _BLOCK_ROWS] |= (hashes * _HASH_MULTIPLIER) >> row_bits << row_bits
    keys.sort()
    rows = keys.astype(np.int32)
    rows &= (1 << row_bits) - 1
    keys >>= row_bits
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    first_rows = keys.view(np.int32)[: len(rows)]  # reuses memory: page faults cost more than the writes
    first_rows[rows] = np.repeat(rows[starts], np.diff(starts, append=len(rows)))
    return first_rows
