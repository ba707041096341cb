"""Row-wise concatenation of tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ncore.io import names
from ncore.io.table import Table
from ncore.io.text import cast_to_cells


@dataclass(frozen=True, eq=False)
class ConcatenatedTable(Table):
    """A concatenation whose messages name each row by its own file and row number."""

    files: tuple[str, ...] = ()
    file_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))

    def take(self, indices: np.ndarray) -> Self:
        return replace(super().take(indices), file_indices=self.file_indices[indices])

    def format_location(self, indices: Sequence[int] | np.ndarray) -> str:
        rows, files = self.row_numbers[indices], self.file_indices[indices]
        parts = [Table(self.files[file], {}, rows[files == file]) for file in np.unique(files)[:3]]
        return " and ".join(part.format_location(np.arange(len(part))) for part in parts)


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Concatenate rows, under the first spelling of each column name. A column that a table lacks is null
    there.
    """
    if len(tables) == 1:
        return tables[0]
    spellings: dict[str, str] = {}
    for table in tables:
        spellings = {names.normalize_name(name): name for name in table.column_names} | spellings
    name_maps = [
        {
            (name if name in tables[0].columns else spellings[names.normalize_name(name)]): name
            for name in table.column_names
        }
        for table in tables
    ]
    columns = {}
    for name in dict.fromkeys(name for name_map in name_maps for name in name_map):
        parts = [
            table.columns[name_map[name]] if name in name_map else None
            for table, name_map in zip(tables, name_maps, strict=True)
        ]
        column_type = next(part.type for part in parts if part is not None)
        columns[name] = concatenate_columns(
            [
                pa.nulls(len(table), column_type) if part is None else part
                for table, part in zip(tables, parts, strict=True)
            ]
        )
    files = [table.files if isinstance(table, ConcatenatedTable) else (table.name,) for table in tables]
    file_offsets = np.cumsum([0, *map(len, files)])
    file_indices = [
        offset
        + (table.file_indices if isinstance(table, ConcatenatedTable) else np.zeros(len(table), np.int32))
        for offset, table in zip(file_offsets, tables, strict=False)
    ]
    return ConcatenatedTable(
        " and ".join(dict.fromkeys(table.name for table in tables)),
        columns,
        np.concatenate([table.row_numbers for table in tables]),
        directed=tables[0].directed,
        delimiter=tables[0].delimiter,
        header=tables[0].header,
        files=sum(files, ()),
        file_indices=np.concatenate(file_indices).astype(np.int32),
    )


def rename_columns(table: Table, mapping: dict[str, str]) -> Table:
    if all(old == name for old, name in mapping.items()):
        return table
    return replace(table, columns={mapping.get(name, name): values for name, values in table.columns.items()})


def concatenate_columns(parts: Sequence[pa.Array]) -> pa.Array:
    """Concatenate `parts`, as text if their types differ."""
    has_same_type = len({part.type for part in parts}) == 1 and not pa.types.is_dictionary(parts[0].type)
    return pa.concat_arrays(list(parts) if has_same_type else list(map(cast_to_cells, parts)))
