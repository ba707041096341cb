"""JSON: a table as a list or lines of records, or a graph as NetworkX, D3, vis.js or Cytoscape writes it."""

import json
import re
from typing import Any

import pandas as pd
lazy import networkx as nx

from ncore.core.errors import InputError
from ncore.io.formats.frames import convert_frame
from ncore.io.formats.graph_builder import GraphBuilder, convert_networkx
from ncore.io.formats.unsupported import build_format_error
from ncore.io.limits import check_shape
from ncore.io.table import Table


def read_json(name: str, text: str) -> list[Table]:
    is_json_lines = re.match(r"\s*\{.*\}\s*\n\s*\{", text)
    try:
        data: Any = (
            [json.loads(line) for line in text.split("\n") if line.strip()]
            if is_json_lines
            else json.loads(text)
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error
    fields = data if isinstance(data, dict) else {"records": data}
    if "elements" in fields or ("nodes" in fields and fields.keys() & {"links", "edges", "adjacency"}):
        try:
            return _read_graph(name, fields)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{name} is not node-link JSON, in which each link has a 'source' and a 'target' ({error!r})."
            ) from error
    # A web API wraps its records in an object, as in {"data": [...], "next": null}.
    record_lists = [value for value in fields.values() if _is_record_list(value)]
    if len(record_lists) != 1:
        raise build_format_error(name, "JSON that holds neither a list of records nor 'nodes' and 'links'")
    (records,) = record_lists
    check_shape(name, len(records), len({key for record in records for key in record}))
    return [convert_frame(name, pd.DataFrame(records, dtype=object), "", first_row=1)]


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _read_graph(name: str, data: dict[str, Any]) -> list[Table]:
    if "adjacency" in data:
        return convert_networkx(name, nx.adjacency_graph(data))
    if "elements" in data:
        nodes, edges = (
            [element["data"] for element in data["elements"][part]] for part in ("nodes", "edges")
        )
    else:
        nodes, edges = data["nodes"], data["links" if "links" in data else "edges"]
    builder = GraphBuilder(name, bool(data.get("directed")))
    ids = [node.pop("id", index) for index, node in enumerate(nodes)]
    for node, attributes in zip(ids, nodes, strict=True):
        builder.add_node(node, attributes)
    # Older D3 files give an endpoint as an index into the node list.
    has_text_ids = all(isinstance(node, str) and not node.isdigit() for node in ids)
    for edge in edges:
        endpoints = [edge.pop(key) for key in (("source", "target") if "source" in edge else ("from", "to"))]
        source, target = (ids[end] if has_text_ids and isinstance(end, int) else end for end in endpoints)
        edge.pop("key", None)  # NetworkX's index among parallel edges
        builder.add_edge(source, target, edge)
    return builder.build_tables()
