"""A schema as a Graphviz diagram. Streamlit bundles the layout engine, so nothing is fetched."""

import html
from collections.abc import Iterator, Mapping

from ncore.io.report import Report, format_count
from ncore.io.schema import ForeignKey, TableSchema
from ncore.io.stored_schema import name_edge_source
from ncore.output.figures.theme import ACCENT, ERROR_COLOUR, NEUTRAL

_MAX_NAME_LENGTH = 40  # characters; a judgement call
_MIN_MATCH_FRACTION = 0.9  # below this, a key's arrow has the error colour; a judgement call
_FILL_OPACITY = "24"  # hexadecimal; text stays legible on it in both themes
_DEFAULTS = (
    'graph [rankdir=LR bgcolor=transparent nodesep=0.25 ranksep=0.35 pad=0.05 tooltip=" "]',
    'node [shape=box fontname=Helvetica fontsize=10 margin="0.14,0.08" tooltip=" "]',
    'edge [fontname=Helvetica fontsize=9 arrowsize=0.8 tooltip=" "]',
)


def build_schema_diagram(
    tables: Mapping[str, TableSchema], row_counts: Mapping[str, int], report: Report
) -> str:
    """Return DOT source with a box for each table and an arrow for each foreign key.

    `tables` need not form a valid schema. A referenced name that is not among them is drawn as an implicit
    table. `report` supplies match fractions and directions, and is empty if no graph could be built.
    """
    references = [
        (name, key, target)
        for name, table in tables.items()
        if table.role != "unused"
        for key in table.edge_keys
        for target in (key.table, *key.other_tables)
    ]
    names = dict.fromkeys([*tables, *(target for *_, target in references)])
    indices = {name: index for index, name in enumerate(names)}  # so that no user text is a DOT identifier
    connected = {end for name, _, target in references if name != target for end in (name, target)}
    statements = list(_DEFAULTS)
    for name, index in indices.items():
        if table := tables.get(name):
            lines = list(_describe_table(name, table, row_counts.get(name), report))
            colour, style = (ACCENT, "filled") if table.role == "nodes" else (NEUTRAL, "filled,rounded")
        else:
            lines, colour, style = ["nodes without a table"], NEUTRAL, "dashed"
        if name not in connected and len(names) > 1:
            lines, colour, style = [*lines, "⚠ connected to nothing"], ERROR_COLOUR, "filled,dashed,bold"
        label = "<br/>".join([f"<b>{_escape_text(_shorten_name(name))}</b>", *map(_escape_text, lines)])
        statements.append(
            f'{index} [label=<{label}> style="{style}" color="{colour}" fillcolor="{colour}{_FILL_OPACITY}"]'
        )
    fractions = {
        (match.table, match.columns, match.referenced_table): match.fraction for match in report.keys
    }
    for name, key, target in references:
        fraction = fractions.get((name, key.columns, key.table))
        label = "<br/>".join(map(_escape_text, _describe_key(name, tables[name], key, fraction, report)))
        colour = ERROR_COLOUR if fraction is not None and fraction < _MIN_MATCH_FRACTION else NEUTRAL
        statements.append(f'{indices[name]} -> {indices[target]} [label=<{label}> color="{colour}"]')
    return "digraph {\n" + "\n".join(statements) + "\n}"


def _describe_table(name: str, table: TableSchema, row_count: int | None, report: Report) -> Iterator[str]:
    role = {"nodes": "nodes", "edges": "links", "unused": "not used"}[table.role]
    yield role if row_count is None else f"{format_count(row_count, 'row')}: {role}"
    if table.role == "edges" and (direction := _describe_direction(report, name)):
        endpoints = " → ".join(_shorten_name(key.name) for key in table.edge_keys)
        yield f"directed: {endpoints}" if direction == "directed" else direction
    columns = {
        "key": ", ".join(table.primary_key),
        "time": table.time_column,
        "label": table.label_column,
        "linked on": ", ".join(table.link_on),
    }
    for use, column in columns.items():
        if column and table.role != "unused":
            yield f"{use}: {_shorten_name(column)}"


def _describe_key(
    name: str, table: TableSchema, key: ForeignKey, fraction: float | None, report: Report
) -> Iterator[str]:
    yield _shorten_name(key.name)
    if fraction is not None:  # only a complete match reads as 100%
        yield f"{min(fraction, 0.999) if fraction < 1 else 1:.1%} match".replace(".0%", "%")
    if table.role == "nodes" and (direction := _describe_direction(report, name_edge_source(name, key))):
        yield direction


def _describe_direction(report: Report, source_name: str) -> str:
    directions = list(report.relations.get(source_name, {}).values())
    if len(set(directions)) > 1:
        return f"{sum(directions)} of {len(directions)} relations directed"
    return "" if not directions else "directed" if directions[0] else "undirected"


def _shorten_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def _escape_text(text: str) -> str:
    """Escape `text` for an HTML-like label, which rejects control characters and expands backslash codes."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return html.escape(printable or " ").replace("\\", "\\\\")
