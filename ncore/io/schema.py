"""`Schema`: the tables, keys, column types and directions from which a graph is built, and its TOML form."""

import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from ncore.core.errors import InputError, make_unknown_error
from ncore.runtime.paths import write_file

VERSION = 1
SUFFIX = ".toml"
ROLES = ("nodes", "edges", "unused")
SEPARATORS = ("", ";", "|", ",")
FEATURE_TYPES = ("number", "date", "duration", "category", "yes/no", "tags", "text", "vector", "identifier")
# A "currency" column is a category that also gives the unit of the amounts in its table.
ALL_TYPES = (*FEATURE_TYPES, "currency", "excluded", "empty", "nested")


@dataclass(frozen=True)
class ForeignKey:
    """Columns whose values identify rows of a table.

    Attributes
    ----------
    columns : tuple of str
        The referencing columns, in the order of the referenced ones.
    table : str
        The referenced table, or one of the schema's `implicit_tables`.
    referenced_columns : tuple of str
        Unique columns of `table`. By default its primary key.
    other_tables : tuple of str
        Further tables in which a value is looked up.
    kinds : tuple of str
        If given, values are looked up among these kinds of node only.
    kind_column : str or None
        A column that gives the referenced node's kind in each row.
    separator : str
        The character between ids, if a cell can list several.
    null_values : tuple of str
        Sentinels, such as "-1", that refer to no row.
    directed : bool
        In a node table, whether the edges from the key have a direction.
    """

    columns: tuple[str, ...]
    table: str
    referenced_columns: tuple[str, ...] = ()
    other_tables: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    kind_column: str | None = None
    separator: str = ""
    null_values: tuple[str, ...] = ()
    directed: bool = False

    @property
    def name(self) -> str:
        return ", ".join(self.columns)


@dataclass(frozen=True)
class TableSchema:
    """One table of a `Schema`. The attributes are the keys of `[tables.NAME]` in the TOML file.

    Attributes
    ----------
    path : str or tuple of str
        The file, directory or database. Several are concatenated, or joined on the primary key if they have
        different columns for the same rows.
    source_tables : tuple of str
        The sheets or database tables to read, where `path` holds several.
    role : {"nodes", "edges", "unused"}
        Whether each row is a node, with an edge for each foreign key, or an edge from the first foreign key
        to the second.
    header : bool
        False if the first row is data. The columns are then "column 1", "column 2" and so on.
    primary_key : tuple of str
        Rows with the same values in these columns count once.
    key_aliases : tuple of str
        Other names of a one-column primary key, in some files of `path`.
    time_column : str or None
        When each row came to exist.
    foreign_keys : tuple of ForeignKey
    kind : str or None
        The name of the kind of node, or of the relation. By default the table's name.
    kind_column, label_column, title_column : str or None
        In a node table, the columns with each node's kind, class and display name.
    split_columns : tuple of str
        One column of train, val and test, or the masks `train_mask`, `val_mask` and `test_mask`.
    link_on : tuple of str
        Rows that share a value in one of these columns are linked.
    directed : bool or None
        In an edge table, whether edges have a direction. None is inferred on reading.
    weight_column, relation_column : str or None
        In an edge table, the columns with each edge's weight and relation.
    keep : tuple of str
        Columns that a model uses even if they look like identifiers or data leakage.
    columns : mapping of str to str
        Each column's type. A column that is not listed gets an inferred type on reading.
    """

    path: str | tuple[str, ...] = ()
    source_tables: tuple[str, ...] = ()
    role: str = "nodes"
    header: bool = True
    primary_key: tuple[str, ...] = ()
    key_aliases: tuple[str, ...] = ()
    time_column: str | None = None
    foreign_keys: tuple[ForeignKey, ...] = ()
    kind: str | None = None
    kind_column: str | None = None
    label_column: str | None = None
    title_column: str | None = None
    split_columns: tuple[str, ...] = ()
    link_on: tuple[str, ...] = ()
    directed: bool | None = None
    weight_column: str | None = None
    relation_column: str | None = None
    keep: tuple[str, ...] = ()
    columns: frozendict[str, str] = frozendict()

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def edge_keys(self) -> tuple[ForeignKey, ...]:
        """The foreign keys that give edges. In an edge table, those after the second are attributes."""
        return self.foreign_keys[:2] if self.role == "edges" else self.foreign_keys

    @property
    def structural_columns(self) -> list[str]:
        """The columns that nodes and edges are made from."""
        key_columns = [name for key in self.edge_keys for name in (*key.columns, key.kind_column)]
        others = self.kind_column, self.weight_column, self.relation_column
        return list(filter(None, (*self.primary_key, *key_columns, *self.link_on, *others)))


@dataclass(frozen=True)
class Schema:
    """How tables become a graph. Get one from `infer_schema` or `load_schema`.

    It is immutable: edit the TOML file, or use `replace_table`.

    Attributes
    ----------
    tables : mapping of str to TableSchema
    implicit_tables : tuple of str
        Kinds of node without a table. Their nodes are the ids that foreign keys mention.
    one_way, both_ways : tuple of str
        Relations that are directed, or undirected, whatever their table says.
    unlabelled, as_class : tuple of str
        Label values that mean unknown, and values such as "NA" that are classes.
    check_label : bool
        Whether to refuse a label column that looks like a quantity or holds several labels in a cell.
    encoding : str or None
        The text encoding of the files.
    day_first : bool or None
        Whether 01/02/2024 is in February.
    decimal : {".", ",", None}
        The decimal mark.
    text_model : str or None
        The sentence-transformers model that embeds the nodes' text columns: a directory, or the name of a
        model that has been downloaded.

    Examples
    --------
    >>> schema = parse_schema('version = 1\\n[tables.users]\\nprimary_key = ["user_id"]')
    >>> schema.tables["users"].primary_key
    ('user_id',)
    """

    tables: frozendict[str, TableSchema]
    implicit_tables: tuple[str, ...] = ()
    one_way: tuple[str, ...] = ()
    both_ways: tuple[str, ...] = ()
    unlabelled: tuple[str, ...] = ()
    as_class: tuple[str, ...] = ()
    check_label: bool = True
    encoding: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    text_model: str | None = None
    # The loaded tables that came from frames or uploads, which no path leads back to. They are not saved.
    in_memory_tables: Mapping[str, Any] = field(default=frozendict(), compare=False, repr=False)

    def __post_init__(self) -> None:
        _check_choice("decimal", "decimal mark", self.decimal or ".", (".", ","))
        for name, table in self.tables.items():
            self._check_table(f"tables.{name}", table)

    def _check_table(self, location: str, table: TableSchema) -> None:
        _check_choice(f"{location}.role", "role", table.role, ROLES)
        for column, type_name in table.columns.items():
            _check_choice(f"{location}.columns.{column}", "column type", type_name, ALL_TYPES)
        if table.role == "edges" and len(table.foreign_keys) < 2:
            raise InputError(f"{location}.foreign_keys: an edge table needs two, its source and its target.")
        for index, key in enumerate(table.foreign_keys):
            key_location = f"{location}.foreign_keys[{index}]"
            _check_choice(f"{key_location}.separator", "separator", key.separator, SEPARATORS)
            for name in (key.table, *key.other_tables):
                _check_choice(f"{key_location}.table", "table", name, [*self.tables, *self.implicit_tables])
            referenced = self.tables.get(key.table)
            if referenced and not referenced.primary_key:
                raise InputError(f"{key_location}.table: {key.table!r} needs a primary_key.")
            expected = key.referenced_columns or (referenced.primary_key if referenced else key.columns)
            if not key.columns or len(key.columns) != len(expected):
                raise InputError(
                    f"{key_location}.columns: expected one column for each of {list(expected)} in "
                    f"{key.table!r}, got {list(key.columns)}."
                )

    def get_kind(self, name: str) -> str:
        """Return the name of the kind of node, or of the relation, that table `name` holds."""
        return (name in self.tables and self.tables[name].kind) or name

    def select_tables(self, *roles: str) -> dict[str, TableSchema]:
        """Return the tables that have one of `roles`."""
        return {name: table for name, table in self.tables.items() if table.role in roles}

    def replace_table(self, name: str, **changes: Any) -> Schema:
        """Return a copy in which some attributes of one table are changed.

        Parameters
        ----------
        name : str
            A key of `tables`.
        **changes
            Attributes of `TableSchema`.

        Returns
        -------
        Schema

        Raises
        ------
        InputError
            If there is no such table, or the result is not a valid schema.
        """
        _check_choice("tables", "table", name, self.tables)
        return replace(self, tables=self.tables | {name: replace(self.tables[name], **changes)})

    def to_dict(self) -> dict[str, Any]:
        """Return the TOML document as plain values, without the keys that have their defaults."""
        return {"version": VERSION, **_to_plain_value(self)}

    def to_toml(self) -> str:
        """Return the TOML document, with paths as they are."""
        return tomlkit.dumps(self.to_dict())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema as TOML, with the tables' paths relative to the file.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        file = Path(path).expanduser().resolve()

        def make_relative(source: Path) -> str:
            has_same_anchor = source.anchor == file.anchor  # no relative path crosses Windows drives
            return (source.relative_to(file.parent, walk_up=True) if has_same_anchor else source).as_posix()

        schema = _map_paths(self, make_relative)
        if self.text_model and (directory := Path(self.text_model).expanduser()).is_dir():
            schema = replace(schema, text_model=make_relative(directory.resolve()))
        write_file(file, schema.to_toml().encode())


def load_schema(path: str | os.PathLike[str]) -> Schema:
    """Read a schema from a TOML file.

    Parameters
    ----------
    path : str or path-like
        A file written by hand, by `Schema.save` or by `ncore schema`. Paths in it are relative to it.

    Returns
    -------
    Schema

    Raises
    ------
    InputError
        If the file cannot be read or is invalid. The message gives the key and the nearest valid value.

    Examples
    --------
    >>> import ncore, pandas, tempfile
    >>> schema = ncore.infer_schema({"users": pandas.DataFrame({"user_id": [1, 2], "age": [30, 41]})})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     schema.save(f"{directory}/users.toml")
    ...     ncore.load_schema(f"{directory}/users.toml") == schema
    True
    """
    file = Path(path).expanduser().resolve()
    try:
        text = file.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    schema = parse_schema(text, file.name)
    if schema.text_model and (directory := file.parent / schema.text_model).is_dir():
        schema = replace(schema, text_model=os.path.normpath(directory))
    return _map_paths(schema, lambda source: os.path.normpath(file.parent / source.expanduser()))


def parse_schema(text: str, file_name: str = "The schema") -> Schema:
    """Return the schema in a TOML document. `file_name` starts each error message."""
    try:
        return convert_schema(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{file_name}: {error}") from error


def convert_schema(document: Mapping[str, Any]) -> Schema:
    """Return the schema whose `to_dict` is `document`."""
    values = dict(document)
    if (version := values.pop("version", None)) != VERSION:
        raise InputError(
            f"version: expected {VERSION}, got {'no version' if version is None else version!r}."
        )
    tables = values.get("tables")
    for name, table in tables.items() if isinstance(tables, dict) else ():
        keys = table.get("foreign_keys") if isinstance(table, dict) else None
        for index, key in enumerate(keys if isinstance(keys, list) else ()):
            _convert_record(key, ForeignKey, f"tables.{name}.foreign_keys[{index}]")
        _convert_record(table, TableSchema, f"tables.{name}")
    schema = _convert_record(values, Schema, "")
    if not schema.tables:
        raise InputError("tables: expected at least one table.")
    return schema


def _convert_record[T](value: object, record_type: type[T], location: str) -> T:
    """Convert one TOML table. msgspec alone would not name the dictionary key, nor suggest a near one."""
    valid_keys = [each.name for each in fields(record_type) if each.compare]  # type: ignore[arg-type]
    for key in value if isinstance(value, dict) else ():
        _check_choice(f"{location}.{key}".lstrip("."), "key", key, valid_keys)
    try:
        return msgspec.convert(value, record_type)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):  # raised by Schema.__post_init__
            raise error.__cause__ from None
        problem, _, key_path = str(error).partition(" - at `$")
        raise InputError(f"{(location + key_path).strip('.`') or 'top level'}: {problem}.") from error


def _check_choice(location: str, description: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{location}: {make_unknown_error(description, value, choices)}")


def _to_plain_value(value: Any) -> Any:
    if is_dataclass(value):
        changed = [
            each for each in fields(value) if each.compare and getattr(value, each.name) != each.default
        ]
        return {each.name: _to_plain_value(getattr(value, each.name)) for each in changed}
    if isinstance(value, Mapping):
        return {key: _to_plain_value(item) for key, item in value.items()}
    return list(map(_to_plain_value, value)) if isinstance(value, tuple | list) else value


def _map_paths(schema: Schema, convert_path: Callable[[Path], str]) -> Schema:
    tables = {}
    for name, table in schema.tables.items():
        paths = tuple(convert_path(Path(path)) for path in table.paths)
        tables[name] = replace(table, path=paths[0] if len(paths) == 1 else paths)
    return replace(schema, tables=frozendict(tables))
