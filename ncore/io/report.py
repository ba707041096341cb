"""The import report: everything that the reader merged, added, dropped, ignored or assumed."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from ncore.core.graph import Graph
from ncore.io.schema import Schema

type Action = Literal["merged", "added", "dropped", "ignored", "changed", "assumed"]
_MAX_PRINTED_COLUMNS = 40
_MAX_LISTED_SIZES = 8


@dataclass(frozen=True)
class Note:
    """One entry of the report. `topic` is a stable key for programs, and a `warning` can affect scores."""

    action: Action
    topic: str
    count: int
    text: str
    warning: bool = False


@dataclass(frozen=True)
class ColumnUse:
    """How a column is used: a role such as "label", a feature type, or "left out"."""

    table: str
    name: str
    use: str
    detail: str = ""


@dataclass(frozen=True)
class KeyMatch:
    """How well a foreign key of `table` matched `referenced_table`."""

    table: str
    columns: tuple[str, ...]
    referenced_table: str
    count: int  # rows with a value
    fraction: float | None  # of those whose value is a row's id; None for an implicit table, or without rows


@dataclass
class Report:
    """What the reader made of the tables. Printing it gives a summary.

    Attributes
    ----------
    summary : str
        The numbers of nodes, edges, features and labels.
    notes : list of Note
        Everything that was merged, added, dropped, ignored, changed or assumed.
    columns : list of ColumnUse
        What each column became.
    schema : Schema or None
        The schema that was used. None for a saved graph.
    row_counts : dict of str to int
        The rows of each table in `schema`, counting those with one primary key once.
    keys : list of KeyMatch
        The match fraction of each foreign key that gave edges.
    relations : dict
        Whether each relation is directed, by name, under its edge table or "TABLE.COLUMN" for a foreign key.
    """

    summary: str = ""
    notes: list[Note] = field(default_factory=list)
    columns: list[ColumnUse] = field(default_factory=list)
    schema: Schema | None = None
    row_counts: dict[str, int] = field(default_factory=dict)
    keys: list[KeyMatch] = field(default_factory=list)
    relations: dict[str, dict[str, bool]] = field(default_factory=dict)

    @classmethod
    def from_graph(cls, graph: Graph) -> Report:
        """Return the summary and warnings of a saved graph."""
        return cls(
            summarize_graph(graph),
            [Note("assumed", "saved", 1, text, True) for text in graph.provenance.warnings],
        )

    def add(self, action: Action, topic: str, count: int, message: str, *, warning: bool = False) -> None:
        """Record an event that occurred `count` times. Nothing is recorded if `count` is 0."""
        if count:
            self.notes.append(Note(action, topic, int(count), message, warning))

    def record_column(self, table: str, name: str, use: str, detail: str = "") -> None:
        self.columns.append(ColumnUse(table, name, use, detail))

    def count(self, topic: str) -> int:
        return sum(note.count for note in self.notes if note.topic == topic)

    @property
    def warnings(self) -> list[str]:
        return [note.text for note in self.notes if note.warning]

    def emit_warnings(self) -> None:
        """Issue `warnings` as Python warnings, attributed to the caller of the public function."""
        for text in self.warnings:
            warnings.warn(text, stacklevel=3)

    def __str__(self) -> str:
        columns_by_use: dict[str, list[str]] = {}
        for column in self.columns:
            reason = f" ({column.detail})" if column.use == "left out" else ""
            columns_by_use.setdefault(column.use, []).append(column.name + reason)
        lines = [self.summary]
        for use, names in columns_by_use.items():
            suffix = (
                f" and {len(names) - _MAX_PRINTED_COLUMNS:,} more"
                if len(names) > _MAX_PRINTED_COLUMNS
                else ""
            )
            lines.append(f"  {use}: {', '.join(names[:_MAX_PRINTED_COLUMNS])}{suffix}")
        lines += [f"  - {note.text}" for note in self.notes if not note.warning]
        return "\n".join(lines + [f"Warning: {text}" for text in self.warnings])


class ImportResult(NamedTuple):
    graph: Graph
    report: Report


def summarize_graph(graph: Graph) -> str:
    parts = [
        format_count(graph.num_nodes, "node"),
        format_count(graph.num_edges, "edge"),
        format_count(len(graph.features), "feature"),
    ]
    labelled_count = int((graph.labels >= 0).sum())
    classes = f"{len(graph.classes):,} class{'' if len(graph.classes) == 1 else 'es'}"
    unlabelled_count = int((graph.targets & (graph.labels < 0)).sum())
    labels = (
        f"{labelled_count:,} labelled in {classes}, {unlabelled_count:,} to predict"
        if graph.classes
        else "no labels"
    )
    summary = f"{', '.join(parts)}; {labels}."
    for title, counts in (("Kinds", graph.kind_sizes), ("Relations", graph.relation_sizes)):
        if len(counts) > 1:
            summary += f" {title}: {format_sizes(counts)}"
    return summary


def format_sizes(counts: Mapping[str, int]) -> str:
    """Return the first few counts, as in "paper (40), author (12)." """
    items = [f"{name} ({count:,})" for name, count in islice(counts.items(), _MAX_LISTED_SIZES)]
    return ", ".join(items) + (", …" if len(counts) > _MAX_LISTED_SIZES else ".")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_examples(values: Iterable[object], max_count: int = 3) -> str:
    """Return the first `max_count` values, quoted and truncated, for a message."""
    texts = [str(value) for value in islice(values, max_count + 1)]
    quoted = [repr(text if len(text) <= 60 else text[:59] + "…") for text in texts[:max_count]]
    return ", ".join(quoted + ["…"] * (len(texts) > max_count))
