"""The reader's options as command-line arguments. This module must not import NumPy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_TYPES = "number, date, duration, category, yes/no, tags, text, vector or identifier"
# The reader's option → its flag, type and help text.
READER_FLAGS: dict[str, tuple[str, Any, str]] = {
    "nodes": ("--nodes", list[str], "A table with a row for each node, or KIND=FILE. May be repeated."),
    "edges": ("--edges", list[str], "A table with a row for each link, or RELATION=FILE. May be repeated."),
    "label": ("--label", str, "The column that holds the known classes."),
    "id": ("--id", list[str], "The column of node ids."),
    "title": ("--title", str, "The column of display names."),
    "source": ("--source", list[str], "The column where an edge starts."),
    "target": ("--target", list[str], "The column where an edge ends."),
    "weight": ("--weight", list[str], "The column of edge weights."),
    "split": ("--split-column", str, "The column that says train, val or test."),
    "kind_column": ("--kind-column", list[str], "The column that says each node's kind."),
    "relation_column": ("--relation-column", list[str], "The column that says each link's relation."),
    "end_kinds": ("--end-kind", list[str], "The kind of node whose ids a column holds."),
    "types": ("--type", list[str], f"Read a column as {_TYPES}. May be repeated."),
    "exclude": ("--exclude", list[str], "A column to leave out. May be repeated."),
    "keep": ("--keep", list[str], "A column to use though it looks like an identifier or the label."),
    "unlabelled": ("--unlabelled", list[str], "A label value that means unknown. May be repeated."),
    "as_class": ("--as-class", list[str], "A value such as -1 or NA that is a class here, not unknown."),
    "link_on": ("--link-on", list[str], "Link rows that share a value in this column. May be repeated."),
    "directed": ("--directed/--undirected", bool, "Whether edges have a direction."),
    "one_way": ("--one-way", list[str], "A relation that has a direction. May be repeated."),
    "both_ways": ("--both-ways", list[str], "A relation that has none. May be repeated."),
    "day_first": ("--day-first/--month-first", bool, "How to read a date such as 01/02/2024."),
    "decimal": ("--decimal", str, "The decimal mark, '.' or ',', for a number such as 1,234."),
    "node_sheet": ("--node-sheet", list[str], "The workbook's sheet of nodes."),
    "edge_sheet": ("--edge-sheet", list[str], "The workbook's sheet of edges."),
    "encoding": ("--encoding", str, "The text encoding, such as cp1251."),
    "text_model": (
        "--text-model",
        str,
        "Embed text columns with this sentence-transformers model, such as all-MiniLM-L6-v2 (English, "
        "92 MB). A name is downloaded on first use.",
    ),
}


def build_reader_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a command's options to those of `read_graph`. "follows=a.csv" names a table."""

    def parse_source(argument: str) -> str | dict[str, str]:
        name, _, path = argument.partition("=")
        return (
            {name: path}
            if name and path and not Path(argument).exists() and Path(path).exists()
            else argument
        )

    arguments = {key: value for key, value in options.items() if value is not None}
    roles = arguments.keys() & {"nodes", "edges"}
    return arguments | {role: [parse_source(str(argument)) for argument in arguments[role]] for role in roles}


def build_source_arguments(names: Sequence[str], **options: Any) -> list[str]:
    """Return the command-line arguments that name these graphs and options again."""
    arguments = list(names)
    for key, value in options.items():
        flag = READER_FLAGS[key][0]
        if isinstance(value, bool):
            arguments.append(flag.split("/")[not value])
        elif isinstance(value, Mapping):
            arguments += [argument for pair in value.items() for argument in (flag, "=".join(pair))]
        elif value is not None:
            for item in value if isinstance(value, list | tuple) else [value]:
                arguments += [flag, str(item)]
    return arguments
