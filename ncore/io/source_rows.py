"""The cells of the user's node tables as text, so that exported predictions can include them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from ncore.core.graph import Graph
from ncore.io.schema import Schema
from ncore.io.table import Table
from ncore.io.text import NUMERIC_MARKER, cast_to_text


def convert_to_text(table: Table) -> pd.DataFrame:
    """Return every cell of `table` unparsed. A blank cell is ""."""
    return pd.DataFrame({name: _convert_column(column).fillna("") for name, column in table.columns.items()})


def _convert_column(column: pa.Array) -> pd.Series:
    if pa.types.is_timestamp(column.type):  # Arrow would pad a date with a time and microseconds
        return column.to_pandas().astype(str)
    return cast_to_text(column).to_pandas().str.removesuffix(NUMERIC_MARKER)


def attach_source_rows(graph: Graph, schema: Schema, tables: Mapping[str, Table]) -> Graph:
    """Return `graph` with `provenance.source_rows`. Its first nodes must be the node tables' rows."""
    frames, start = [], 0
    for name in schema.select_tables("nodes"):
        nodes = np.arange(start, start := start + len(tables[name]))
        if graph.targets[nodes].any():
            frames.append(convert_to_text(tables[name]).set_axis(nodes))
    types = (item for table in schema.select_tables("nodes").values() for item in table.columns.items())
    return graph.with_provenance(
        source_rows=pd.concat(frames).fillna("") if frames else pd.DataFrame(),
        excluded_columns=tuple(column for column, type_name in types if type_name == "excluded"),
    )
