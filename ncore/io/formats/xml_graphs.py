"""GraphML and GEXF, of any version.

NetworkX's readers are not used: they reject the repeated edges and newer namespaces that Gephi writes.
"""

import io
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, iterparse

from ncore.core.errors import InputError
from ncore.io.formats.graph_builder import GraphBuilder
from ncore.io.table import Table

# The XML attributes of <node> and <edge> that hold data, and their column names.
_BUILTIN_COLUMNS = {
    "label": "label",
    "weight": "weight",
    "kind": "relation",
    "start": "start time",
    "end": "end time",
    "timestamp": "timestamp",
}
# The values of GEXF's `type` and `defaultedgetype`, and of GraphML's `directed` and `edgedefault`.
_DIRECTED_VALUES = {"directed", "true", "1"}
_WARNINGS = {
    "hyperedges": "skipped {count:,} of its hyperedges, since an edge must have two endpoints.",
    "other graphs": "only the first <graph> is read, and {count:,} more skipped. Save each in its own file.",
    "nested graphs": "{count:,} of its nodes contain other nodes. They are read as ordinary nodes.",
    "dynamic values": "attributes that change over time keep only their last value ({count:,} replaced).",
}


def read_xml(name: str, data: bytes) -> list[Table]:
    """Return the node and edge tables of the first top-level <graph>."""
    builder = GraphBuilder(name)
    column_names: dict[str, dict[str, str]] = {"node": {}, "edge": {}}  # by key id
    defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}  # by column name
    losses: Counter[str] = Counter()
    is_graph_read = False
    for tag, element, ancestors in _iterate_elements(name, data):
        parent = ancestors[-1]
        if tag == "graph" and len(ancestors) <= 2:
            losses["other graphs"] += is_graph_read
            is_graph_read = True
            builder.directed |= not losses["other graphs"] and _get_default_direction(element) is True
        elif tag in ("key", "attribute") and not is_graph_read:
            domain, key = element.get("for") or parent.get("class") or "all", element.get("id", "")
            column = "" if "yfiles.type" in element.attrib else _get_column_name(element)
            for kind in (kind for kind in column_names if domain in (kind, "all")):
                column_names[kind][key] = column
                if column and (default := element.findtext("{*}default")):
                    defaults[kind][column] = default
        elif tag in ("node", "edge", "hyperedge"):
            if tag == "hyperedge" or is_graph_read:
                losses["hyperedges"] += not is_graph_read
            elif tag == "node":
                losses["nested graphs"] += any(_get_tag(child) in ("graph", "nodes") for child in element)
                values = _read_attributes(element, column_names[tag], losses)
                builder.add_node(element.get("id"), defaults[tag] | values)
            else:
                own = element.get("type") or element.get("directed")
                directed = own in _DIRECTED_VALUES if own else _get_default_direction(parent)
                values = _read_attributes(element, column_names[tag], losses)
                builder.add_edge(
                    element.get("source"), element.get("target"), defaults[tag] | values, directed
                )
            del parent[:]  # otherwise the whole document stays in memory
    if not builder.nodes.count + builder.edges.count:
        raise InputError(f"{name} is XML, but has no GraphML or GEXF nodes.")
    for topic, count in losses.items():
        builder.report.add(
            "ignored", topic, count, f"{name}: {_WARNINGS[topic].format(count=count)}", warning=True
        )
    builder.drop_layout_columns()
    return builder.build_tables()


def _get_tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _get_column_name(declaration: Element) -> str:
    return declaration.get("attr.name") or declaration.get("title") or declaration.get("id", "")


def _get_default_direction(graph: Element) -> bool | None:
    default = graph.get("edgedefault") or graph.get("defaultedgetype")
    return default in _DIRECTED_VALUES if default else None


def _read_attributes(element: Element, column_names: dict[str, str], losses: Counter[str]) -> dict[str, str]:
    """Return the values of a <node> or <edge> by column name. An empty name marks a yEd graphics key."""
    values = {_BUILTIN_COLUMNS[key]: value for key, value in element.items() if key in _BUILTIN_COLUMNS}
    keys = []
    for child in element.iter():
        tag = _get_tag(child)
        if tag in ("data", "attvalue"):
            key = child.get("key") or child.get("for") or child.get("id", "")
            keys.append(key)
            if column := column_names.get(key, key):
                values[column] = child.get("value", child.text) or ""
        elif tag in ("NodeLabel", "EdgeLabel") and child.text and child.text.strip():
            values.setdefault("label", child.text.strip())
        elif tag == "spell":  # several spells give the first start and the last end
            values.setdefault("start time", child.get("start") or child.get("timestamp", ""))
            values["end time"] = child.get("end") or child.get("timestamp", "")
    if len(keys) > 1:
        losses["dynamic values"] += len(keys) - len(set(keys))
    return values


def _iterate_elements(name: str, data: bytes) -> Iterator[tuple[str, Element, list[Element]]]:
    """Yield each element at its end tag: its tag without the namespace, the element, and its ancestors."""
    if any("<!ENTITY".encode(encoding) in data for encoding in ("utf-8", "utf-16-le", "utf-16-be")):
        raise InputError(f"{name} declares XML entities, which graph files do not need and ncore refuses.")
    ancestors = [Element("document")]
    try:
        for event, element in iterparse(io.BytesIO(data.lstrip()), ("start", "end")):
            if event == "start":
                ancestors.append(element)
            else:
                yield _get_tag(ancestors.pop()), element, ancestors
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{name} is not well-formed XML: {error}.") from error
