"""Collect the nodes and edges of a graph file or a NetworkX graph into a node table and an edge table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ncore.core.limits import check_size
from ncore.io.formats.frames import to_arrow_array
from ncore.io.limits import check_shape
from ncore.io.report import Note, Report, format_count
from ncore.io.table import Table, attach_notes

_GEPHI_LAYOUT_COLUMNS = ("r", "g", "b", "x", "y", "z", "size")
_LIMIT_CHECK_INTERVAL = 1024  # records


class _Records:
    """Node or edge records, stored by column."""

    def __init__(self, name: str, role: str, id_columns: tuple[str, ...]) -> None:
        self.name, self.role, self.id_columns, self.count = name, role, id_columns, 0
        self.columns: dict[str, list[Any]] = {column: [] for column in id_columns}

    def append(self, ids: tuple[object, ...], attributes: Mapping[Any, object]) -> None:
        for key, value in zip(self.id_columns, ids, strict=True):
            self.columns[key].append(None if value is None else str(value))
        for key, value in attributes.items():
            column = self.columns.setdefault(f"{key} attribute" if key in self.id_columns else str(key), [])
            if len(column) != self.count:  # earlier records lack the attribute, or this one repeats it
                column[self.count :] = [None] * (self.count - len(column))
            column.append(value)
        self.count += 1
        if self.count % _LIMIT_CHECK_INTERVAL == 0:
            check_size(**{self.role: self.count})
            check_shape(self.name, self.count, len(self.columns))

    def build_columns(self) -> dict[str, pa.Array]:
        return {
            key: to_arrow_array(values + [None] * (self.count - len(values)))
            for key, values in self.columns.items()
        }


class GraphBuilder:
    """Accumulates nodes and edges. `directed` applies to the edges that state no direction of their own."""

    def __init__(self, name: str, directed: bool = False) -> None:
        self.name, self.directed, self.report = name, directed, Report()
        self.nodes = _Records(name, "nodes", ("id",))
        self.edges = _Records(name, "edges", ("source", "target"))
        self._directions: list[bool | None] = []

    def add_node(self, node: object, attributes: Mapping[Any, object]) -> None:
        self.nodes.append((node,), attributes)

    def add_edge(
        self, source: object, target: object, attributes: Mapping[Any, object], directed: bool | None = None
    ) -> None:
        self.edges.append((source, target), attributes)
        self._directions.append(directed)

    def drop_layout_columns(self) -> None:
        """Drop the colours, coordinates and sizes that Gephi exports as attributes."""
        for records in (self.nodes, self.edges):
            if records.columns.keys() >= {"r", "g", "b"}:
                dropped = [key for key in _GEPHI_LAYOUT_COLUMNS if records.columns.pop(key, None)]
                message = f"{self.name}: ignored how {records.role} are drawn ({', '.join(dropped)})."
                self.report.add("ignored", "drawing", len(dropped), message)

    def build_tables(self) -> list[Table]:
        """Return the node and edge tables. In a mixed graph, an undirected edge becomes two opposite arcs."""
        is_directed = np.array([self.directed if own is None else own for own in self._directions], bool)
        directed = bool(is_directed.any()) if len(is_directed) else self.directed
        columns = self.nodes.build_columns(), self.edges.build_columns()
        nodes, edges = build_graph_tables(self.name, *columns, directed)
        if directed and len(undirected_rows := np.flatnonzero(~is_directed)):
            swapped = {
                column: pa.concat_arrays([edges.columns[column], edges.columns[other].take(undirected_rows)])
                for column, other in (("source", "target"), ("target", "source"))
            }
            edges = edges.take(np.r_[: len(edges), undirected_rows])
            edges = replace(edges, columns=edges.columns | swapped)
            message = (
                f"{self.name} mixes {format_count(int(is_directed.sum()), 'directed edge')} with "
                f"{format_count(len(undirected_rows), 'undirected edge')}. The graph is read as directed, "
                "and each "
                "undirected edge runs both ways."
            )
            self.report.add("changed", "mixed directions", len(undirected_rows), message, warning=True)
        return [nodes, replace(edges, notes=tuple(self.report.notes))]


def convert_networkx(name: str, network: Any) -> list[Table]:
    """Return the node and edge tables of a NetworkX graph, with its attributes as columns."""
    builder = GraphBuilder(name, network.is_directed())
    for node, attributes in network.nodes(data=True):
        builder.add_node(node, attributes)
    for source, target, attributes in network.edges(data=True):
        builder.add_edge(source, target, attributes)
    return builder.build_tables()


def build_graph_tables(
    name: str, nodes: dict[str, pa.Array], edges: dict[str, pa.Array], directed: bool, format_name: str = ""
) -> list[Table]:
    """Return the node and edge tables. `format_name` is noted in the report if the format was inferred."""
    node_table, edge_table = (
        Table(f"{name}, {role}", columns, np.arange(len(columns[key])) + 1, role=role, directed=directed)
        for role, key, columns in (("nodes", "id", nodes), ("edges", "source", edges))
    )
    note = Note("assumed", "format", int(bool(format_name)), f"{name} was read as {format_name}.")
    return [node_table, *attach_notes([edge_table], note)]
