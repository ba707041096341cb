"""The `.ncore` file format for graphs. Version 2 added node kinds, relations and provenance, and 3 vectors.

Every key of the format is a string literal in this module, so renaming a Python attribute cannot change it.
"""

import io
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
lazy from pyarrow import csv

from ncore.core.features import FeatureKind, Features
from ncore.core.graph import Graph, GraphMetadata
from ncore.core.limits import check_size
from ncore.core.provenance import Provenance
from ncore.core.relations import Relation
from ncore.core.splits import Split
from ncore.data.archive import Archive, ArchiveFormat

SUFFIX = ".ncore"
VERSION = 3
FORMAT = ArchiveFormat("graph", VERSION)
_NAMES_MEMBER = "names.json"
# The dtype and shape of each array in version 1, whose header does not list them.
_VERSION_1_ARRAYS = {
    "edges": ("<i4", [-1, 2]),  # the arcs of a directed graph, or else each edge once
    "weights": ("<f4", [-1]),
    "labels": ("<i4", [-1]),
    "feature_values": ("<f4", [-1]),
    "feature_columns": ("<i4", [-1]),
    "feature_starts": ("<i4", [-1]),
    "feature_kinds": ("i1", [-1]),
    "splits": ("i1", [-1]),  # [splits, nodes]: 0 for train, 1 for validation, 2 for test, -1 for none
}


def save_graph(graph: Graph, path: str | PathLike[str] | io.BytesIO) -> None:
    """Write a graph to a `.ncore` file, atomically: a failure leaves any existing file unchanged.

    Parameters
    ----------
    graph : Graph
        The graph to save.
    path : str, path-like or io.BytesIO
        The destination. Missing parent directories are created.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> buffer = io.BytesIO()
    >>> save_graph(Graph.from_arrays([[0, 1]]), buffer)
    >>> buffer.getvalue()[:2]
    b'PK'
    """
    edges = (sp.triu(graph.adjacency) if graph.arcs is None else graph.arcs).tocoo()
    split_codes = np.full((len(graph.fixed_splits), graph.num_nodes), -1, np.int8)
    for row, split in zip(split_codes, graph.fixed_splits, strict=True):
        row[split.train], row[split.val], row[split.test] = 0, 1, 2
    arrays = {
        "edges": np.column_stack(edges.coords).astype(np.int32, copy=False),
        "weights": edges.data,
        "labels": graph.labels.astype(np.int32),
        "splits": split_codes,
        "kind_of": graph.kind_indices,
        "bystanders": graph.context_mask,
        "coordinates": graph.coordinates,
    }
    names: dict[str, Any] = {
        "ids": graph.ids.tolist(),
        "titles": None if graph.titles is None else graph.titles.fillna("").tolist(),
        "classes": graph.classes,
        "kinds": graph.kinds,
        "relations": [(relation.name, relation.directed) for relation in graph.relations],
        "from_tables": graph.provenance.from_tables,
        "schema": graph.provenance.schema,
        "warnings": graph.provenance.warnings,
        "trusted": graph.provenance.trusted,
        "texts": {column: texts.tolist() for column, texts in graph.provenance.texts.items()},
    }
    if (rows := graph.provenance.select_saved_rows()) is not None:
        names["source_columns"] = rows.columns.tolist()
        arrays |= {"source_nodes": rows.index.to_numpy(np.int64), "source_cells": _encode_cells(rows)}
    tables = {"feature": graph.features, "set_aside": graph.provenance.set_aside}
    for index, relation in enumerate(graph.relations):
        arrays |= {f"relation{index}_ends": relation.edges, f"relation{index}_weights": relation.weights}
        tables[f"relation{index}_attribute"] = relation.attributes
    for prefix, table in tables.items():
        if table is not None:
            names |= {f"{prefix}s": table.names, f"{prefix}_sources": table.columns}
            arrays |= {
                f"{prefix}_values": table.matrix.data,
                f"{prefix}_columns": table.matrix.indices,
                f"{prefix}_starts": table.matrix.indptr,
                f"{prefix}_kinds": table.kinds,
            }
            for name, values in table.exact_dates.items():
                arrays[f"{prefix}_dates{table.names.index(name)}"] = values
    header = {
        "sizes": {
            "nodes": graph.num_nodes,
            "edges": graph.num_edges,
            "classes": len(graph.classes),
            "features": len(graph.features),
        },
        "directed": graph.directed,
        "about": {
            "name": graph.about.name,
            "description": graph.about.description,
            "credit": graph.about.credit,
            "generated": graph.about.generated,
            "metric": graph.about.metric,
        },
    }
    present_arrays = {name: array for name, array in arrays.items() if array is not None}
    FORMAT.write(path, header, present_arrays, {_NAMES_MEMBER: names})


def open_graph(source: str | PathLike[str] | bytes, name: str = "The file") -> Graph:
    """Read and validate a graph that `save_graph` wrote.

    Parameters
    ----------
    source : str, path-like or bytes
        The path of the file, or its content.
    name : str, optional
        The file name for error messages, if `source` is bytes.

    Returns
    -------
    Graph

    Raises
    ------
    InputError
        If the file is unreadable, corrupt, compressed, over a size limit or of a newer format version.

    Examples
    --------
    >>> buffer = io.BytesIO()
    >>> save_graph(Graph.from_arrays([[0, 1]], ids=["a", "b"]), buffer)
    >>> list(open_graph(buffer.getvalue()).ids)
    ['a', 'b']
    """
    with FORMAT.open(source, name) as archive:
        sizes = archive.header["sizes"]
        check_size(**{key: sizes.get(key, 0) for key in ("nodes", "edges", "classes", "features")})
        archive.header.setdefault("arrays", _VERSION_1_ARRAYS)
        names = archive.read_json(_NAMES_MEMBER)
        graph = replace(
            _read_base_graph(archive, names),
            relations=_read_relations(archive, names),
            kinds=tuple(map(str, names.get("kinds", ()))),
            kind_indices=_read_optional_array(archive, "kind_of"),
            context_mask=_read_optional_array(archive, "bystanders"),
            provenance=_read_provenance(archive, names),
            coordinates=_read_optional_array(archive, "coordinates"),
        )
        if graph.coordinates is not None and graph.coordinates.shape != (graph.num_nodes, 2):
            raise ValueError("coordinates must have one row of two values per node")
        _check_indices(graph)
        return graph


def _read_base_graph(archive: Archive, names: dict[str, Any]) -> Graph:
    """Read the parts that version 1 also has."""
    node_count, about = archive.header["sizes"]["nodes"], archive.header["about"]
    split_codes = archive.read_array("splits").reshape(-1, node_count)
    return Graph.from_arrays(
        archive.read_array("edges"),
        _read_features(archive, names, "feature", node_count),
        archive.read_array("labels"),
        directed=archive.header["directed"],
        weights=archive.read_array("weights"),
        ids=names["ids"],
        titles=names["titles"],
        classes=names["classes"],
        splits=[Split(row == 0, row == 1, row == 2) for row in split_codes],
        about=GraphMetadata(
            name=about.get("name", "graph"),
            description=about.get("description", ""),
            credit=about.get("credit", ""),
            generated=about.get("generated", False),
            metric=about.get("metric"),
        ),
    )


def _read_relations(archive: Archive, names: dict[str, Any]) -> tuple[Relation, ...]:
    relations = []
    for index, (name, directed) in enumerate(names.get("relations", ())):
        edges = archive.read_array(f"relation{index}_ends")
        attributes = _read_features(archive, names, f"relation{index}_attribute", len(edges))
        weights = _read_optional_array(archive, f"relation{index}_weights")
        relations.append(Relation(str(name), edges, bool(directed), attributes, weights))
    return tuple(relations)


def _read_provenance(archive: Archive, names: dict[str, Any]) -> Provenance:
    schema, node_count = names.get("schema"), archive.header["sizes"]["nodes"]
    texts = {column: pd.Index(values, dtype=str) for column, values in names.get("texts", {}).items()}
    if any(values.shape != (node_count,) or values.hasnans for values in texts.values()):
        raise ValueError("the texts do not match the nodes")
    return Provenance(
        texts=texts,
        from_tables=bool(names.get("from_tables", schema is not None)),  # older files lack the key
        schema=None if schema is None else dict(schema),
        warnings=tuple(map(str, names.get("warnings", ()))),
        trusted=tuple(map(str, names.get("trusted", ()))),
        set_aside=_read_features(archive, names, "set_aside", node_count) if "set_asides" in names else None,
        source_rows=_read_source_rows(archive, names["source_columns"])
        if "source_columns" in names
        else None,
    )


def _encode_cells(rows: pd.DataFrame) -> np.ndarray:
    """Return the bytes of `rows` as CSV, without a header."""
    buffer = io.BytesIO()
    csv.write_csv(
        pa.Table.from_pandas(rows, preserve_index=False), buffer, csv.WriteOptions(include_header=False)
    )
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _read_source_rows(archive: Archive, columns: list[str]) -> pd.DataFrame:
    cells, nodes = archive.read_array("source_cells"), pd.Index(archive.read_array("source_nodes"))
    if not nodes.is_unique:
        raise ValueError("a node has several source rows")
    if nodes.empty:
        return pd.DataFrame()
    table = csv.read_csv(
        pa.BufferReader(cells),
        csv.ReadOptions(column_names=columns, block_size=min(cells.nbytes + 1, 2**30)),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.large_string())),
    )
    return table.to_pandas().set_axis(nodes)


def _read_optional_array(archive: Archive, name: str) -> np.ndarray | None:
    return archive.read_array(name) if name in archive.header["arrays"] else None


def _read_features(archive: Archive, names: dict[str, Any], prefix: str, row_count: int) -> Features:
    feature_names, columns = names[f"{prefix}s"], names.get(f"{prefix}_sources")
    csr_arrays = tuple(archive.read_array(f"{prefix}_{key}") for key in ("values", "columns", "starts"))
    matrix = sp.csr_array(csr_arrays, shape=(row_count, len(feature_names)))
    matrix.check_format()  # the compiled kernels do not check bounds
    kinds = archive.read_array(f"{prefix}_kinds")
    if not np.isin(kinds, list(FeatureKind)).all():
        raise ValueError("a feature has an unknown kind")
    if columns is not None and len(columns) != len(feature_names):
        raise ValueError("the features do not match their columns")
    features = Features.from_matrix(
        matrix, row_count, feature_names, kinds, columns and list(map(str, columns))
    )
    exact_dates = {
        features.names[index]: values.reshape(row_count)
        for index in np.flatnonzero(kinds == FeatureKind.DATE)
        if (values := _read_optional_array(archive, f"{prefix}_dates{index}")) is not None
    }
    return replace(features, exact_dates=exact_dates)


def _is_index_array(array: np.ndarray, shape: tuple[int, ...], stop: int) -> bool:
    """Return whether `array` has this `shape` and only integers in `range(stop)`."""
    return array.dtype.kind in "iu" and array.shape == shape and bool(((array >= 0) & (array < stop)).all())


def _check_indices(graph: Graph) -> None:
    """Raise ValueError if the parts that `Graph.from_arrays` does not validate are inconsistent."""
    node_shape, kind_indices, context_mask = (graph.num_nodes,), graph.kind_indices, graph.context_mask
    has_valid_kinds = (
        not graph.kinds
        if kind_indices is None
        else _is_index_array(kind_indices, node_shape, len(graph.kinds))
    )
    if not has_valid_kinds:
        raise ValueError("the kinds do not match the nodes")
    if context_mask is not None and (context_mask.dtype != bool or context_mask.shape != node_shape):
        raise ValueError("the 'bystanders' mask does not match the nodes")
    for relation in graph.relations:
        edges, weights = relation.edges, relation.weights
        if edges.dtype != np.int32 or not _is_index_array(edges, (len(edges), 2), graph.num_nodes):
            raise ValueError(f"{relation.name!r} names nodes that do not exist")
        if weights is not None and (
            weights.shape != (len(edges),) or not ((weights > 0) & (weights < np.inf)).all()
        ):
            raise ValueError(f"the weights of {relation.name!r} do not match its edges")
