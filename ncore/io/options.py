"""The reader's options. Each edits the inferred schema, or constrains its inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, TypedDict

from ncore.core.errors import InputError, make_unknown_error
from ncore.io.schema import FEATURE_TYPES

type Names = str | int | Sequence[str | int]
type Assignments = Mapping[str, str] | Mapping[int, str] | str | Sequence[str]


class ReadOptions(TypedDict, total=False):
    """The keyword options of `read_graph`, `infer_schema`, `from_pandas` and `from_networkx`.

    A column is given by its name, in any letter case, or by its number from 1. Where several can be given,
    each table takes the first that it has.

    Attributes
    ----------
    label : str or int
        The column with the known classes.
    id, source, target : str, int or a sequence of them
        A node table's primary key, and an edge table's endpoints.
    title, split : str or int
        The column of display names, and the one that says train, val or test.
    weight, relation_column, kind_column : str, int or a sequence of them
        The columns with each edge's weight and relation, and each node's kind.
    end_kinds : mapping of column to str
        The kind of node whose ids a column holds.
    exclude, keep : str, int or a sequence of them
        Columns to leave out, and columns to use even if they look like identifiers or data leakage.
    types : mapping of column to str
        "number", "date", "duration", "category", "yes/no", "tags", "text", "vector" or "identifier".
    link_on : str, int or a sequence of them
        Link the rows that share a value in one of these columns.
    unlabelled, as_class : str, int or a sequence of them
        Label values that mean unknown, and values such as "NA" that are classes.
    directed : bool
        Whether all edges have a direction.
    one_way, both_ways : str or a sequence of str
        Relations that are directed, or undirected, whatever `directed` says.
    day_first : bool
        Whether 01/02/2024 is in February.
    decimal : {".", ","}
        The decimal mark.
    node_sheet, edge_sheet : str or a sequence of str
        The sheets, or database tables, of nodes and of edges.
    encoding : str
        The text encoding, such as "cp1251".
    text_model : str or path-like
        A sentence-transformers model that embeds the nodes' text columns: a directory, or a name on the
        Hugging Face Hub, which is downloaded on first use. It needs the extra `ncore-graph[text]`.
    """

    label: str | int | None
    id: Names
    title: str | int | None
    source: Names
    target: Names
    weight: Names
    split: str | int | None
    kind_column: Names
    relation_column: Names
    end_kinds: Assignments
    exclude: Names
    keep: Names
    types: Assignments
    link_on: Names
    unlabelled: Names
    as_class: Names
    directed: bool | None
    one_way: Names
    both_ways: Names
    day_first: bool | None
    decimal: str | None
    node_sheet: Names
    edge_sheet: Names
    encoding: str | None
    text_model: str | PathLike[str] | None


@dataclass(frozen=True)
class Options:
    """`ReadOptions` in normal form: strings, tuples of strings and dictionaries."""

    label: str | None = None
    id: Sequence[str] = ()
    title: str | None = None
    source: Sequence[str] = ()
    target: Sequence[str] = ()
    weight: Sequence[str] = ()
    split: str | None = None
    kind_column: Sequence[str] = ()
    relation_column: Sequence[str] = ()
    end_kinds: Mapping[str, str] = field(default_factory=dict, hash=False)
    exclude: Sequence[str] = ()
    keep: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict, hash=False)
    link_on: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    as_class: Sequence[str] = ()
    directed: bool | None = None
    one_way: Sequence[str] = ()
    both_ways: Sequence[str] = ()
    day_first: bool | None = None
    decimal: str | None = None
    node_sheet: Sequence[str] = ()
    edge_sheet: Sequence[str] = ()
    encoding: str | None = None
    text_model: str | None = None

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type == Sequence[str]:
                value = tuple(
                    map(
                        str,
                        [value] if isinstance(value, str | int | float) else () if value is None else value,
                    )
                )
            elif option.type == Mapping[str, str]:
                value = _parse_assignments(value)
            elif option.type == str | None and value is not None:
                value = str(value)
            object.__setattr__(self, option.name, value)
        object.__setattr__(self, "types", {column: name.lower() for column, name in self.types.items()})
        for type_name in set(self.types.values()) - set(FEATURE_TYPES):
            raise make_unknown_error("column type", type_name, FEATURE_TYPES)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        option_names = [option.name for option in fields(cls)]
        for name in keywords.keys() - option_names:
            raise make_unknown_error("option", name, option_names)
        return cls(**keywords)

    @property
    def expected_names(self) -> list[str]:
        """The columns that the user named, which help to locate a header row."""
        options = "label", "id", "source", "target", "weight", "link_on"
        return [name for option in options for name in self.list_columns(option)]

    def list_columns(self, option: str) -> list[str]:
        """Return the columns that one option names."""
        value = getattr(self, option) or ()
        return [value] if isinstance(value, str) else list(value)

    def get_changed(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value not in (None, (), {})}


class AmbiguityError(InputError):
    """Inference stopped. `readings` maps a description of each reading to the options that select it."""

    def __init__(self, message: str, readings: Mapping[str, ReadOptions] = frozendict()) -> None:
        super().__init__(message)
        self.readings = readings


def _parse_assignments(value: Assignments | None) -> dict[str, str]:
    """Convert a mapping, or strings such as "code=category", to a dictionary."""
    if value is None or isinstance(value, Mapping):
        return {str(column): str(kind) for column, kind in (value or {}).items()}
    assignments = {}
    for item in [value] if isinstance(value, str) else value:
        column, _, kind = str(item).rpartition("=")
        if not column.strip() or not kind.strip():
            raise InputError(f"Expected COLUMN=KIND, such as 'merchant code=category', not {item!r}.")
        assignments[column.strip()] = kind.strip()
    return assignments
