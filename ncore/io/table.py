"""A loaded table, before its columns have roles or types. Cells from text files are still text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ncore.core.errors import InputError, make_unknown_error
from ncore.io.names import normalize_name
from ncore.io.report import Note
from ncore.io.text import NUMERIC_MARKER, TEXT, WHITESPACE, TextColumn, cast_to_text, match_pattern

_DECIMAL_SAMPLE_SIZE = 200  # the rows and columns that are searched for decimal marks


@dataclass(frozen=True)
class DeclaredForeignKey:
    """A database's foreign key. `table` is the `Table.key` of the referenced table."""

    columns: tuple[str, ...]
    table: str
    referenced_columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Table:
    """Named Arrow columns, with what the source says about them."""

    name: str  # for messages: the file, and the sheet or database table
    columns: dict[str, pa.Array]
    row_numbers: np.ndarray  # each row's number, as a spreadsheet shows it
    sheet: str = ""
    role: str = ""  # "nodes" or "edges", if the format distinguishes them
    directed: bool | None = None
    delimiter: str = ""
    header: str = "known"  # or "guessed", or "none"
    notes: tuple[Note, ...] = ()
    key: str = ""  # the table's name in its database or directory
    path: str = ""  # its file or part directory, if it was loaded from a directory of tables
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[DeclaredForeignKey, ...] = ()

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def column_names(self) -> list[str]:
        return list(self.columns)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that are unambiguously decimal in some cell of the first rows."""
        columns = list(self.columns.values())[:_DECIMAL_SAMPLE_SIZE]
        texts = [column[:_DECIMAL_SAMPLE_SIZE] for column in columns if column.type == TEXT]
        cells = pa.concat_arrays([pa.array([], TEXT), *texts])
        decimal_pattern = r"-?(0{0}\d+|[\d., ]*\d{0}(\d\d?|\d{{4,}}))"
        numbers = cells.filter(
            ~match_pattern(cells, r"\d+([.,]\d+){2,}") | match_pattern(cells, r".*(\..*,|,.*\.).*")
        )
        return {mark for mark in ".," if match_pattern(numbers, decimal_pattern.format(f"[{mark}]")).any()}

    def find_column(self, name: object) -> str | None:
        """Return the column that `name` refers to, in any spelling or by its number from 1, or None."""
        requested = str(name)
        if requested in self.columns:
            return requested
        matches = [column for column in self.columns if normalize_name(column) == normalize_name(requested)]
        if not matches and requested.isdecimal() and 1 <= int(requested) <= len(self.columns):
            return self.column_names[int(requested) - 1]
        return matches[0] if matches else None

    def find_first_column(self, candidates: Iterable[str]) -> str | None:
        """Return the first of `candidates` that the table has, or None."""
        return next(filter(None, map(self.find_column, candidates)), None)

    def require_column(self, name: object) -> str:
        """Return the result of `find_column`, or raise InputError if there is none."""
        column = self.find_column(name)
        if column is None and self.header == "none":
            raise InputError(
                f"{self.name} has no header row, so no column is called {name!r}. "
                f"Give the column's number, from 1 to {len(self.columns)}, or add a header."
            )
        if column is None:
            raise InputError(f"{self.name}: {make_unknown_error('column', name, self.columns)}")
        return column

    def get_text(self, name: str) -> TextColumn:
        if name not in self._texts:
            self._texts[name] = TextColumn.from_array(self.columns[name])
        return self._texts[name]

    def get_head_text(self, name: str, row_count: int) -> TextColumn:
        """Return `get_text` for the first `row_count` rows, without encoding the whole column."""
        return TextColumn.from_array(self.columns[name][:row_count])

    @cached_property
    def _texts(self) -> dict[str, TextColumn]:
        return {}

    def take(self, indices: np.ndarray) -> Self:
        columns = {name: values.take(indices) for name, values in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[indices])

    def format_location(self, indices: Sequence[int] | np.ndarray) -> str:
        """Return the table's name and the first row numbers at `indices`, as the prefix of a message."""
        numbers = ", ".join(map(str, self.row_numbers[indices[:5]]))
        suffix = f" and {len(indices) - 5:,} more" if len(indices) > 5 else ""
        return f"{self.name}, row{'s' * (len(indices) > 1)} {numbers}{suffix}"

    def demote_header(self) -> Table:
        """Return the table with its column names as its first row, and numbered columns."""
        columns = {
            f"column {number}": pa.concat_arrays([pa.array([name], TEXT), cast_to_text(values)])
            for number, (name, values) in enumerate(self.columns.items(), 1)
        }
        first = self.row_numbers[0] - 1 if len(self) else 1
        return replace(self, columns=columns, row_numbers=np.r_[first, self.row_numbers], header="none")

    def build_preview(self, row_count: int = 8, column_count: int = 50) -> pd.DataFrame:
        cells = {
            name: cast_to_text(self.columns[name][:row_count]).to_pylist()
            for name in self.column_names[:column_count]
        }
        return (
            pd.DataFrame(cells, index=self.row_numbers[:row_count])
            .fillna("")
            .replace(NUMERIC_MARKER, "", regex=True)
        )


def attach_notes(tables: list[Table], *notes: Note) -> list[Table]:
    """Add to the first of a file's `tables` those of `notes` whose count is not 0."""
    notes = tuple(note for note in notes if note.count)
    return [replace(table, notes=table.notes + notes) for table in tables[:1]] + tables[1:]


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return unique column names. A blank name becomes "column" and its number."""
    seen: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        text = " ".join(name.strip(WHITESPACE).split()) or f"column {number}"
        seen[f"{text} ({number})" if text in seen else text] = None
    return list(seen)
