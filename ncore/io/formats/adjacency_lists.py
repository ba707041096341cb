"""Adjacency lists and Cytoscape's SIF, in which each line has a node and then its neighbours."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.io.factorize import find_indices, to_mask
from ncore.io.formats.graph_builder import build_graph_tables
from ncore.io.names import count_header_names
from ncore.io.table import Table
from ncore.io.text import TextColumn, mask_digits, match_pattern, trim_whitespace

_SAMPLE_SIZE = 1000
# Judgement calls: a table has few row lengths, and most neighbours are nodes that have a line of their own.
_MAX_TABLE_ROW_LENGTHS, _MIN_NODE_FRACTION = 4, 0.8
_NUMBER = r"[-+]?\d[\d.,]*(e[-+]?\d+)?"


def may_be_adjacency_list(
    name: str, sample: list[str], delimiter: str, expected_names: Sequence[str]
) -> bool:
    """Return whether the `sample` lines differ in length, start with distinct nodes and have no header."""
    rows = [line.replace('"', "").strip(delimiter).split(delimiter) for line in sample]
    lengths = set(map(len, rows))
    if _has_suffix(name, ".sif"):
        return lengths != {3}
    has_unique_heads = len({row[0] for row in rows}) == len(rows)
    id_patterns = {mask_digits(row[0]) for row in rows[1:]}
    first_differs = len(rows) > 2 and len(id_patterns) == 1 and mask_digits(rows[0][0]) not in id_patterns
    has_header = first_differs or count_header_names(rows[0], expected_names)
    return _has_suffix(name, ".adjlist") or (
        has_unique_heads and len(lengths) > 1 and max(lengths) > 2 and not has_header
    )


def convert_adjacency_list(
    name: str, cells: pa.Array, rows: np.ndarray, expected_names: Sequence[str]
) -> list[Table]:
    """Return the node and edge tables, or an empty list if the lines are rows of a table.

    `cells` are in row-major order, and `rows` has the row of each. In SIF, a line's second cell is the
    relation.
    """
    cells = pc.utf8_rtrim(trim_whitespace(cells), ":")
    is_filled = to_mask(pc.not_equal(cells, ""))
    cells, rows = cells.filter(is_filled), rows[is_filled]
    head_indices = np.searchsorted(rows, rows)
    positions, is_sif = np.arange(len(rows)) - head_indices, _has_suffix(name, ".sif")
    if not (
        is_sif
        or _has_suffix(name, ".adjlist")
        or _are_cells_neighbours(name, cells, positions, expected_names)
    ):
        return []
    is_neighbour = positions > is_sif
    edges = {"source": cells.take(head_indices[is_neighbour]), "target": cells.filter(is_neighbour)}
    if is_sif:
        edges["relation"] = cells.take(head_indices[is_neighbour] + 1)
    ids = TextColumn.from_array(pa.concat_arrays([cells.filter(positions == 0), edges["target"]])).values
    return build_graph_tables(name, {"id": ids}, edges, False, "SIF" if is_sif else "an adjacency list")


def _has_suffix(name: str, suffix: str) -> bool:
    return suffix in PurePath(name.lower()).suffixes[-2:]


def _are_cells_neighbours(
    name: str, cells: pa.Array, positions: np.ndarray, expected_names: Sequence[str]
) -> bool:
    """Return whether the cells after each line's first are nodes. `positions` is each cell's index in its
    line.
    """
    heads, extra_cells = cells.filter(positions == 0), cells.filter(positions > 1)
    lengths = np.diff(np.flatnonzero(positions == 0), append=len(positions))
    if (
        len(np.unique(lengths)) > _MAX_TABLE_ROW_LENGTHS
        and match_pattern(heads[:_SAMPLE_SIZE], r".*\d.*").all()
    ):
        patterns = [
            pc.replace_substring_regex(part[:_SAMPLE_SIZE], r"\d+", "0")
            for part in (cells.filter(positions > 0), heads)
        ]
        return bool((find_indices(*patterns) >= 0).mean() > _MIN_NODE_FRACTION)
    nodes = find_indices(cells, heads)
    is_node = nodes >= 0
    if (
        not len(extra_cells)
        or min(is_node[positions > 0].mean(), is_node[positions > 1].mean()) <= _MIN_NODE_FRACTION
    ):
        return False
    if (
        not match_pattern(extra_cells, _NUMBER).all()
        or match_pattern(heads.filter(lengths == 1), _NUMBER).any()
    ):
        return True  # a weight is a number, and an edge has two endpoints
    # An edge with an optional weight or time has the same form as a node with one or two neighbours.
    sources, targets = np.cumsum(positions == 0)[positions > 0] - 1, nodes[positions > 0].astype(np.int64)
    if is_node.all() and np.isin(targets * len(heads) + sources, sources * len(heads) + targets).all():
        return True  # the adjacency is symmetric
    if (
        "3" in expected_names
        or not is_node[positions > 1].all()
        or len(pc.unique(extra_cells)) <= min(len(extra_cells), len(heads)) / 2
    ):
        return False
    raise InputError(
        f"{name}: the numbers after the second on a line could be more neighbours, or a link's weight. "
        "If they are weights, add a header or say so (--weight 3). If it is an adjacency list, end its "
        "name in .adjlist."
    )
