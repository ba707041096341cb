"""Adjacency matrices: Matrix Market files, and tables whose columns are named after their rows."""

import io
import re

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
lazy from scipy.io import mminfo, mmread

from ncore.core.errors import InputError
from ncore.core.limits import check_size
from ncore.io.formats.graph_builder import build_graph_tables
from ncore.io.options import Options
from ncore.io.parsing.numbers import parse_numbers
from ncore.io.report import format_examples
from ncore.io.table import Table
from ncore.io.text import TEXT, cast_to_text, find_normalized_indices, match_pattern, trim_whitespace

# If a larger fraction of the rows has a column of the same name, the table is a matrix with columns missing.
_MIN_MATCHED_ROW_FRACTION = 0.8  # a judgement call


def read_matrix_market(name: str, text: str) -> list[Table]:
    """Return the node and edge tables. Ids count from 1, as in the file.

    A rectangular matrix is a bipartite graph, in which column 7 has the id "column:7".
    """
    banner, *rest = re.split(r"[\r\n]", text.strip(), maxsplit=1)
    body = re.sub(r"%[^\r\n]*", "", "".join(rest)).replace("\r", "\n").strip()
    if invalid := re.search(r"[^-+.0-9eE \t\n]", body):  # SciPy's parser can crash the process on these
        raise InputError(f"{name} is a Matrix Market file, but has {invalid.group()!r} among its numbers.")
    content = f"%%{banner.lstrip('%')}\n{body}\n".encode()
    try:
        row_count, column_count, entry_count, _, field, _ = mminfo(io.BytesIO(content))
        node_count = row_count if row_count == column_count else row_count + column_count
        check_size(nodes=node_count, edges=entry_count)
        if field == "complex":
            raise ValueError("edge weights must be real numbers, not complex.")
        matrix = sp.csr_array(mmread(io.BytesIO(content), spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} cannot be read as a Matrix Market file: {error}") from error
    ids = pa.array(np.arange(row_count) + 1).cast(TEXT)
    if row_count == column_count:
        return _convert_matrix(name, {"id": ids}, matrix)
    column_ids = pa.array((f"column:{number + 1}" for number in range(column_count)), TEXT)
    nodes = {
        "id": pa.concat_arrays([ids, column_ids]),
        "node type": pa.array(["row"] * row_count + ["column"] * column_count, TEXT),
    }
    square = sp.block_array([[None, matrix], [sp.csr_array((column_count, row_count)), None]], format="csr")
    return _convert_matrix(name, nodes, square, "a bipartite graph of rows and columns")


def convert_adjacency_table(table: Table) -> list[Table]:
    """Return the node and edge tables of `table` if it is an adjacency matrix, else an empty list.

    Each row has a column with its name, and any other column is a node attribute. A matrix without row names
    must be square, and either symmetric or zero on its diagonal.
    """
    count, names = len(table), table.column_names
    if table.role or count < 2 or len(names) < max(count, 3):
        return []
    first_cells = {name: column[0].as_py() for name, column in table.columns.items() if column.type == TEXT}
    id_candidates = [
        name for name, cell in first_cells.items() if cell in table.columns and not cell.isdigit()
    ]
    id_column, has_ids = (id_candidates or names)[0], bool(id_candidates) or len(names) > count
    if has_ids:
        ids = trim_whitespace(cast_to_text(table.columns[id_column])).fill_null("")
        indices = _match_rows_to_columns(table, ids)
    else:
        ids = pa.array(map(str, range(count)) if table.header == "none" else names, TEXT)
        indices = np.arange(count)
    if indices.min() < 0 or len(set(indices)) < count or (not has_ids and count < 4):
        return []
    columns = []
    for name in (names[index] for index in indices):
        parsed = parse_numbers(table, name, Options(decimal="," if "," in table.decimal_marks else "."))
        if parsed is None and len(table.get_text(name).mask_tokens().values):
            return []
        columns.append(sp.csc_array((count, 1) if parsed is None else np.nan_to_num(parsed.values)[:, None]))
    matrix = sp.hstack(columns, format="csr")
    if len(names) != count + 1 and matrix.diagonal().any() and (matrix != matrix.T).nnz:
        return []
    attributes = {
        name: table.columns[name] for name in np.delete(names, indices).tolist() if name != id_column
    }
    return _convert_matrix(table.name, attributes | {"id": ids}, matrix)


def _match_rows_to_columns(table: Table, ids: pa.Array) -> np.ndarray:
    """Return the index of the column that is named after each of `ids`, or -1."""
    names, count = table.column_names, len(table)
    indices = find_normalized_indices(ids, names)
    if indices.max() < 0 and len(names) == count + 1:  # R names column 7 "V7" or "X7"
        indices = find_normalized_indices(ids, [re.sub(r"^[VX](?=\d+$)", "", name) for name in names])
    if _MIN_MATCHED_ROW_FRACTION < (indices >= 0).mean() < 1 and not match_pattern(ids, r"\d+").all():
        raise InputError(
            f"{table.name} looks like an adjacency matrix, but has no column for the row "
            f"{format_examples(ids.filter(indices < 0).to_pylist())}."
        )
    return indices


def _convert_matrix(
    name: str, nodes: dict[str, pa.Array], matrix: sp.csr_array, format_name: str = "an adjacency matrix"
) -> list[Table]:
    """Return the node and edge tables. A symmetric or triangular `matrix` is undirected."""
    matrix.eliminate_zeros()
    symmetric = not (matrix != matrix.T).nnz
    directed = not symmetric and sp.triu(matrix, 1).nnz > 0 and sp.tril(matrix, -1).nnz > 0
    entries = sp.triu(matrix) if symmetric else matrix.tocoo()
    edges = {"source": nodes["id"].take(entries.row), "target": nodes["id"].take(entries.col)}
    if (entries.data != 1).any():
        edges["weight"] = pa.array(entries.data)
    return build_graph_tables(name, nodes, edges, directed, format_name)
