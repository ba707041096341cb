"""A database as the event history of one kind of entity, found by following the schema's foreign keys."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.core.times import NEVER, to_microseconds
from ncore.forecasting.windows import WindowBounds, sort_events
from ncore.io.schema import Schema, TableSchema

MAX_JOIN_DEPTH = 2  # foreign keys in a row: enough for order_items -> orders -> customers


@dataclass(frozen=True, eq=False)
class EventColumn:
    """A column of an event table or of a table that it references. Row -1 is a missing value."""

    table: str
    values: pd.Series
    rows: np.ndarray  # for each event, its row in `values`

    @property
    def is_numeric(self) -> bool:
        return pd.api.types.is_numeric_dtype(self.values) and not pd.api.types.is_bool_dtype(self.values)

    def drop_unused_rows(self) -> EventColumn:
        """Return the column with no more values than events, so that work on it does not scan the table."""
        if len(self.values) <= len(self.rows):
            return self
        values = pd.Series(self.values.array.take(self.rows, allow_fill=True), name=self.values.name)
        return EventColumn(self.table, values, np.arange(len(values), dtype=np.int32))

    def to_numbers(self) -> np.ndarray:
        """Return each event's value, with NaN for a missing or infinite one."""
        numbers = self.values.to_numpy(float, na_value=np.nan)
        return np.append(np.where(np.isfinite(numbers), numbers, np.nan), np.nan)[self.rows]

    def to_codes(self) -> tuple[np.ndarray, pd.Index]:
        """Return each event's category code, -1 if missing, and the categories as text."""
        codes, categories = pd.factorize(self.values)
        return np.append(codes, -1).astype(np.int32)[self.rows], pd.Index(categories).astype(str)


@dataclass(frozen=True, eq=False)
class EventStream:
    """The events that one chain of foreign keys attaches to the entities, sorted by entity and time."""

    table: str
    role: str  # the foreign key column, if `table` reaches the entity in several ways, else ""
    offsets: np.ndarray  # entity e has the events offsets[e]:offsets[e + 1]
    times: np.ndarray
    columns: Mapping[str, EventColumn]
    counterparts: np.ndarray | None = None  # each event's other entity or -1, if the table links two entities

    @classmethod
    def from_events(
        cls, table: str, entities: np.ndarray, times: np.ndarray, entity_count: int
    ) -> EventStream:
        """Build a stream without columns from events in any order."""
        order, offsets = sort_events(entities, times, entity_count)
        return cls(table, "", offsets, times[order], {})

    @property
    def name(self) -> str:
        return f"{self.table} ({self.role})" if self.role else self.table

    @property
    def plural(self) -> str:
        """What sentences call these events."""
        return self.name.replace("_", " ")

    @property
    def singular(self) -> str:
        noun, separator, qualifier = re.split(r"( \(| with |$)", self.plural, maxsplit=1)
        return to_singular(noun) + separator + qualifier

    @property
    def entities(self) -> np.ndarray:
        return np.arange(len(self.offsets) - 1, dtype=np.int32).repeat(np.diff(self.offsets))

    @property
    def first_times(self) -> np.ndarray:
        """Each entity's first event time, or NEVER."""
        return np.where(np.diff(self.offsets) > 0, np.append(self.times, NEVER)[self.offsets[:-1]], NEVER)

    def count_events(self, time: int, length: int | None) -> np.ndarray:
        """Return each entity's event count in (time - length, time], or at any time up to `time`."""
        entities = np.arange(len(self.offsets) - 1)
        lengths = np.array([] if length is None else [length], np.int64)
        dates = np.full(len(entities), time)
        return WindowBounds.from_rows(self.offsets, self.times, entities, dates, lengths).counts[:, 0]

    def filter_events(self, mask: np.ndarray) -> EventStream:
        return self if mask.all() else self._take_events(mask, np.r_[0, mask.cumsum()][self.offsets])

    def slice_entities(self, start: int, stop: int, column_names: Iterable[str]) -> EventStream:
        """Return some columns of the events of the entities `start:stop`, which are then numbered from 0."""
        offsets = self.offsets[start : stop + 1]
        part = self._take_events(slice(offsets[0], offsets[-1]), offsets - offsets[0])
        return replace(part, columns={name: part.columns[name].drop_unused_rows() for name in column_names})

    def _take_events(self, events: np.ndarray | slice, offsets: np.ndarray) -> EventStream:
        # Columns of one table share their row array, and keep sharing it.
        rows = {id(column.rows): column.rows for column in self.columns.values()}
        rows = {key: indices[events] for key, indices in rows.items()}
        columns = {name: replace(column, rows=rows[id(column.rows)]) for name, column in self.columns.items()}
        counterparts = None if self.counterparts is None else self.counterparts[events]
        return EventStream(self.table, self.role, offsets, self.times[events], columns, counterparts)


@dataclass(frozen=True, eq=False)
class EntityHistory:
    """One entity table, and every dated event that refers to it."""

    table: str
    ids: pd.Index
    attributes: pd.DataFrame  # the entity table's columns, without its keys
    streams: tuple[EventStream, ...]
    undated_tables: tuple[str, ...] = ()  # these refer to the entity, but cannot be read as of a date

    @cached_property
    def first_times(self) -> np.ndarray:
        """Each entity's first event time in any table, or NEVER."""
        return np.min([stream.first_times for stream in self.streams], 0)

    @property
    def end_time(self) -> int:
        return max(int(stream.times.max(initial=-NEVER)) for stream in self.streams)

    def find_active(self, time: int, length: int | None) -> np.ndarray:
        """Return a mask of the entities for which `EventStream.count_events` finds an event."""
        return np.any([stream.count_events(time, length) > 0 for stream in self.streams], 0)

    def truncate_events(self, time: int) -> EntityHistory:
        """Return the history without the events after `time`."""
        return replace(self, streams=tuple(each.filter_events(each.times <= time) for each in self.streams))


@dataclass(frozen=True, eq=False)
class _Join:
    """A table that is reached from an event table along the foreign key columns `path`."""

    path: tuple[str, ...]
    table: str
    rows: np.ndarray


def build_history(schema: Schema, frames: Mapping[str, pd.DataFrame], entity: str) -> EntityHistory:
    """Collect the events of the table `entity` from `frames`, the typed tables of `schema`."""
    schema, frames = _add_implicit_tables(schema, frames)
    key = list(schema.tables[entity].primary_key)
    if not key:
        raise InputError(f"The entity table {entity!r} has no primary key. Declare one in the schema.")
    streams, undated = [], []
    for table in sorted(frames.keys() - {entity}):
        own_rows = _Join((), table, np.arange(len(frames[table]), dtype=np.int32))
        joins = list(_follow_keys(schema, frames, own_rows, entity))
        if any(join.table == entity for join in joins):
            table_streams = list(_build_streams(schema, frames, joins, entity))
            streams += table_streams
            undated += [] if table_streams else [table]
    if not streams:
        cause = f"{', '.join(map(repr, undated))} has no time column" if undated else "no table refers to it"
        raise InputError(
            f"A forecast needs dated events of {entity!r}, but {cause}. Declare the event table's "
            "time_column and foreign_keys in the schema."
        )
    ids = _join_key(frames[entity], key)
    return EntityHistory(entity, ids, _drop_keys(schema, frames, entity), tuple(streams), tuple(undated))


def to_singular(table: str) -> str:
    """Return a table's name as a singular English noun: "order_items" becomes "order item"."""
    return re.sub(r"(?<![sui])s$", "", re.sub(r"ies$", "y", table.replace("_", " ")))


def _add_implicit_tables(
    schema: Schema, frames: Mapping[str, pd.DataFrame]
) -> tuple[Schema, Mapping[str, pd.DataFrame]]:
    """Give each table that is only referred to a frame of the ids that occur."""
    tables, frames = dict(schema.tables), dict(frames)
    for name in schema.implicit_tables:
        references = [
            _join_key(frames[table], list(key.columns)).dropna().unique()
            for table in schema.tables.keys() & frames.keys()
            for key in schema.tables[table].foreign_keys
            if key.table == name
        ]
        frames[name] = pd.DataFrame({"id": pd.Index([], dtype=str).append(references).unique().sort_values()})
        tables[name] = TableSchema(primary_key=("id",))
    return replace(schema, tables=frozendict(tables), implicit_tables=()), frames


def _join_key(frame: pd.DataFrame, columns: list[str]) -> pd.Index:
    first, *rest = (frame[column].astype(str) for column in columns)
    return pd.Index(first.str.cat(rest, sep="|") if rest else first)


def _follow_keys(
    schema: Schema, frames: Mapping[str, pd.DataFrame], start: _Join, entity: str
) -> Iterator[_Join]:
    yield start
    if start.table == entity or len(start.path) == MAX_JOIN_DEPTH:
        return
    for key in schema.tables[start.table].foreign_keys:
        target_ids = _join_key(
            frames[key.table], list(key.referenced_columns or schema.tables[key.table].primary_key)
        )
        codes, references = pd.factorize(_join_key(frames[start.table], list(key.columns)))
        rows = np.append(target_ids.get_indexer(references), -1).astype(np.int32)[codes]
        join = _Join((*start.path, ", ".join(key.columns)), key.table, np.append(rows, -1)[start.rows])
        yield from _follow_keys(schema, frames, join, entity)


def _build_streams(
    schema: Schema, frames: Mapping[str, pd.DataFrame], joins: list[_Join], entity: str
) -> Iterator[EventStream]:
    """Yield a stream for each of the shortest joins from `joins[0]` to the entity.

    A table without a time column takes the latest time of the rows that it references.
    """
    sources = [join for join in joins if join.table != entity]
    row_times = {
        join: np.append(to_microseconds(frames[join.table][column]), NEVER)[join.rows]
        for join in sources
        if (column := schema.tables[join.table].time_column)
    }
    if not row_times:
        return
    times = row_times[joins[0]] if joins[0] in row_times else np.max(list(row_times.values()), 0)
    depth = min(len(join.path) for join in joins if join.table == entity)
    targets = [join for join in joins if join.table == entity and len(join.path) == depth]
    others = {first: second for pair in combinations(targets[:2], 2) for first, second in (pair, pair[::-1])}
    for target in targets:
        events = np.flatnonzero((target.rows >= 0) & (times != NEVER))
        order, offsets = sort_events(target.rows[events], times[events], len(frames[entity]))
        events = events[order]
        columns: dict[str, EventColumn] = {}
        for join in sources:
            rows = join.rows[events]
            if join in row_times:  # a referenced row that is dated after the event was not known at the event
                rows[row_times[join][events] > times[events]] = -1
            noun = to_singular(join.table) if join.path else ""
            for name, values in _drop_keys(schema, frames, join.table).items():
                label = str(name) if str(name).startswith(noun) else f"{noun} {name}"
                columns.setdefault(label, EventColumn(join.table, values, rows))
        counterparts = others[target].rows[events] if target in others else None
        role = ".".join(target.path) if len(targets) > 1 else ""
        yield EventStream(joins[0].table, role, offsets, times[events], columns, counterparts)


def _drop_keys(schema: Schema, frames: Mapping[str, pd.DataFrame], name: str) -> pd.DataFrame:
    table = schema.tables[name]
    keys = {*table.primary_key, *(column for key in table.foreign_keys for column in key.columns)}
    return frames[name][[column for column in frames[name] if column not in keys]]
