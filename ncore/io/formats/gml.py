"""GML. NetworkX's reader is not used: it rejects repeated edges, which Gephi writes."""

import html
import re
from html.entities import html5

from ncore.core.errors import InputError
from ncore.io.formats.graph_builder import GraphBuilder
from ncore.io.table import Table

_TOKEN = re.compile(r'"[^"]*"|[\[\]]|#[^\n]*|[^\s\[\]"]+|"')
_ENTITY = re.compile(r"&(#?\w+;)")
_SCALAR_KEYS = ("id", "source", "target", "label")
_NETWORKX_LIST_MARKER = "_networkx_list_start"


def read_gml(name: str, text: str) -> list[Table]:
    """Return the node and edge tables. A key that repeats within a node or an edge is a list."""
    builder = GraphBuilder(name)
    stack: list[tuple[str, dict[str, str]]] = [("", {})]  # the key and the values of each open bracket
    key = None
    for token in (match.group() for match in _TOKEN.finditer(text)):
        if token == '"' or (token == "[" and key is None) or (token == "]" and (key or len(stack) == 1)):
            raise InputError(f"{name} is not valid GML: a stray {token} after {builder.nodes.count:,} nodes.")
        if token == "]":
            _add_record(builder, *stack.pop(), depth=len(stack))
        elif key is None:
            key = None if token.startswith("#") else token
        elif token == "[":
            stack.append((key.lower(), {}))
            key = None
        else:
            value, values = _ENTITY.sub(_decode_entity, token.strip('"')), stack[-1][1]
            if key in values and key not in _SCALAR_KEYS:
                value = f"[{values[key].strip('[]')}, {value}]".replace(f"{_NETWORKX_LIST_MARKER}, ", "")
            values[key], key = value, None
    if len(stack) > 1:
        raise InputError(f"{name} is not valid GML: it ends inside a list, so it may have been cut short.")
    builder.drop_layout_columns()
    return builder.build_tables()


def _add_record(builder: GraphBuilder, kind: str, values: dict[str, str], depth: int) -> None:
    if kind == "graph":
        builder.directed = values.get("directed") == "1"
    elif kind == "node" and depth == 2:
        builder.add_node(values.pop("id", ""), values)
    elif kind == "edge" and depth == 2:
        values.pop("id", None)
        if "value" in values and "weight" not in values:  # Gephi's name for the weight
            values["weight"] = values.pop("value")
        directed = values.pop("directed") == "1" if "directed" in values else None
        builder.add_edge(values.pop("source", ""), values.pop("target", ""), values, directed)


def _decode_entity(match: re.Match[str]) -> str:
    """Decode a complete entity. `html.unescape` alone would also turn "&notes" into "¬es"."""
    return html.unescape(match[0]) if match[1].startswith("#") else html5.get(match[1], match[0])
