"""`score_key`: how strongly the name, uniqueness and containment of a column say that it refers to a key.

Every threshold here is a judgement call, checked against the tests' generated tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.io import names
from ncore.io.factorize import find_indices
from ncore.io.rows import count_distinct_rows, get_key_text, list_value_columns
from ncore.io.table import Table
from ncore.io.text import TextColumn, match_pattern

_SAMPLE_SIZE = 1000  # distinct values on which the containment of text ids is measured
_MAX_SCANNED_ROWS = 200_000  # a longer table is sampled
_MIN_UNIQUE_ROWS = 11  # in fewer rows, any column may be unique by chance
_COPY_SAMPLE_SIZE = 200  # repeated values whose rows are compared
_MIN_COPY_FRACTION = 0.8  # distinct values per distinct row among those
_MIN_DENSITY = 0.05  # integers that fill this much of their range contain other integers by chance
_MIN_DENSE_CONTAINMENT, _MIN_SPARSE_CONTAINMENT = 0.5, 0.02  # below these, an overlap is no evidence
_MAX_CHANCE = 1e-4  # of all of a column's values falling on a key's by coincidence
_INTEGER = r"-?\d{1,18}([.,]0)?"
_DOTTED_ID = r"\d{1,3}(\.\d{1,3}){3}|\d{4}\.\d{4,5}"  # IP addresses and arXiv ids
_MEASUREMENT = (
    r"[-+]?[\d.,]*[.,](\d\d+|[1-9])(e[-+]?\d+)?|\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d\d+.*|true|false"
)


@dataclass(frozen=True, eq=False)
class IdSet:
    """The distinct values of a column."""

    values: pa.Array

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def sample(self) -> pa.Array:
        return self.values[:: len(self) // _SAMPLE_SIZE + 1]

    @cached_property
    def integers(self) -> np.ndarray | None:
        """The values as integers, or None if any is something else."""
        if not len(self) or not all(
            match_pattern(each, _INTEGER).all() for each in (self.sample, self.values)
        ):
            return None
        return pc.replace_substring_regex(self.values, r"[.,]0$", "").cast(pa.int64()).to_numpy()

    @cached_property
    def density(self) -> float:
        """The fraction of their range that integer values fill; 0 for text."""
        return 0.0 if self.integers is None else len(self) / (float(np.ptp(self.integers)) + 1)

    @property
    def is_dense(self) -> bool:
        return self.density > _MIN_DENSITY

    def compute_containment(self, other: IdSet) -> float:
        """Return the fraction of these values that `other` has."""
        if self.integers is not None and other.integers is not None:
            return float(np.isin(self.integers, other.integers).mean())
        return int(np.count_nonzero(find_indices(other.values, self.sample) >= 0)) / max(len(self.sample), 1)

    def compute_similarity(self, other: IdSet) -> float:
        """Return the fraction of the larger set that both sets have."""
        return min(self.compute_containment(other), other.compute_containment(self))


@dataclass(eq=False)
class Key:
    """Values that a foreign key can refer to."""

    ids: IdSet
    table: str  # empty if only foreign keys mention these ids
    entity_names: set[str]  # the nouns by which a column can name it
    columns: tuple[str, ...] = ()
    uniqueness: float = 1.0  # distinct values per row

    def is_named_by(self, column_name: str) -> bool:
        entity_name = names.extract_entity_name(column_name)
        return any(names.is_same_entity(entity_name, name) for name in self.entity_names)


class Evidence(IntEnum):
    """Why a column may refer to a key, from the weakest reason."""

    NONE = 0
    DENSE_OVERLAP = 1  # small integers, which overlap by chance
    SPARSE_OVERLAP = 2
    ENTITY_NAME = 3  # "from_account" for accounts.id
    EXACT_NAME = 4  # "customer_id" for customers.customer_id


class KeyScore(NamedTuple):
    """Compares as a tuple, so a name outranks an overlap, and containing every value outranks most."""

    evidence: Evidence
    is_complete: bool  # the key is unique, and contains every value of the column
    containment: float


def score_key(column_name: str, ids: IdSet, key: Key) -> KeyScore:
    """Score the hypothesis that the column `column_name`, with the values `ids`, refers to `key`."""
    containment = ids.compute_containment(key.ids)
    # Small integers are evidence too if many of them all fall on a key that has gaps.
    is_coincidence = containment < 1 or key.ids.density > 0.5 or key.ids.density ** len(ids) > _MAX_CHANCE
    if not containment:
        evidence = Evidence.NONE
    elif names.is_same_key_name(column_name, ", ".join(key.columns)):
        evidence = Evidence.EXACT_NAME
    elif key.is_named_by(column_name) and names.is_entity_key_name(column_name):
        evidence = Evidence.ENTITY_NAME
    elif key.ids.is_dense and is_coincidence:
        evidence = Evidence.DENSE_OVERLAP if containment > _MIN_DENSE_CONTAINMENT else Evidence.NONE
    else:
        evidence = Evidence.SPARSE_OVERLAP if containment > _MIN_SPARSE_CONTAINMENT else Evidence.NONE
    return KeyScore(evidence, containment == 1 and key.uniqueness > 0.99, containment)


@dataclass(frozen=True, eq=False)
class KeyColumn:
    """One or more columns that may refer to one of `keys`. Each statistic is computed on first use."""

    table: Table
    columns: tuple[str, ...]
    keys: Sequence[Key] = ()

    @property
    def name(self) -> str:
        return ", ".join(self.columns)

    @cached_property
    def text(self) -> TextColumn:
        """Every row's value."""
        return get_key_text(self.table, self.columns)

    @cached_property
    def all_ids(self) -> IdSet:
        return IdSet(self.text.values)

    @cached_property
    def _sample(self) -> TextColumn:
        step = len(self.table) // _MAX_SCANNED_ROWS + 1
        is_sampled = step > 1 and len(self.columns) == 1
        return TextColumn.from_array(self.table.columns[self.name][::step]) if is_sampled else self.text

    @cached_property
    def ids(self) -> IdSet:
        """The values in a sample of the rows."""
        return IdSet(self._sample.values)

    @cached_property
    def is_unique(self) -> bool:
        """True of a row number, and of the table's own id."""
        samples = self._sample, self.table.get_head_text(self.columns[-1], _SAMPLE_SIZE)
        min_row_count = 1 if names.normalize_name(self.name) == "id" else _MIN_UNIQUE_ROWS
        if all(len(text.values) == len(text.codes) for text in samples):
            return len(self.table) >= min_row_count
        return (
            names.is_id_name(self.name) and len(self.ids) >= min_row_count and self._repeats_only_in_copies()
        )

    def _repeats_only_in_copies(self) -> bool:
        """Return whether the rows that share a value are mostly identical, as in a cumulative export."""
        rows = np.flatnonzero(self.text.expand_to_rows(self.text.counts > 1, False))
        codes = self.text.codes[rows]
        rows = rows[np.isin(codes, codes[:_COPY_SAMPLE_SIZE])][: 10 * _COPY_SAMPLE_SIZE]
        columns = list_value_columns(self.table)[:30]
        sample = Table("", {name: self.table.columns[name].take(rows) for name in columns}, rows)
        return len(set(self.text.codes[rows])) > _MIN_COPY_FRACTION * count_distinct_rows(sample, columns)

    @cached_property
    def matches(self) -> dict[Key, Evidence]:
        """The keys that the column may refer to."""
        scores = {key: score_key(self.name, self.ids, key) for key in self.keys}
        return {key: score.evidence for key, score in scores.items() if score.evidence}

    @property
    def evidence(self) -> Evidence:
        return max(self.matches.values(), default=Evidence.NONE)

    @property
    def matches_sparse_key(self) -> bool:
        return any(not key.ids.is_dense for key in self.matches)

    @property
    def has_key_name(self) -> bool:
        return self.table.header != "none" and (
            names.is_key_name(self.name) or names.is_entity_key_name(self.name)
        )


def can_hold_ids(table: Table, name: str) -> bool:
    """Return whether the column has values, and they are not measurements, dates or nested."""
    if pa.types.is_nested(table.columns[name].type):
        return False
    head = table.get_head_text(name, 200).values
    return len(head) > 0 and (
        match_pattern(head, _MEASUREMENT).mean() < 0.2 or match_pattern(head, _DOTTED_ID).mean() > 0.8
    )
