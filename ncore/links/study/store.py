"""A study's trials in SQLite. Each is committed as it finishes, so an interrupted study can resume."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from ncore.core.errors import InputError
from ncore.links.metrics import METRICS
from ncore.links.study.plan import KEY_COLUMNS, StudyPlan
from ncore.links.trial import EVALUATION_SETS

# Increment this when the tables change, or when a trial's result changes by more than rounding.
FORMAT_VERSION = 1
SCORE_COLUMNS = [f"{evaluation_set}_{metric}" for evaluation_set in EVALUATION_SETS for metric in METRICS]
RESULT_COLUMNS = ["error", "steps", "seconds", *SCORE_COLUMNS]
_STORAGE_ERRORS = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY


class StudyStore:
    """One study database. The table `trials` has a row per trial, and `notes` maps names to JSON metadata."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get_metadata(self, name: str) -> Any:
        """Return the value stored under `name`, or None if there is none."""
        row = self._connection.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return row and json.loads(row[0])

    def set_metadata(self, name: str, value: Any) -> None:
        with self._connection:
            self._connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def add_trial(self, trial: dict[str, Any]) -> None:
        """Insert `trial`, unless one with the same KEY_COLUMNS is stored. An absent column is NULL."""
        values = [trial.get(column) for column in KEY_COLUMNS + RESULT_COLUMNS]
        with self._connection:
            self._connection.execute(
                f"INSERT OR IGNORE INTO trials VALUES ({', '.join('?' * len(values))})", values
            )

    def read_results(self) -> pd.DataFrame:
        # A failed trial has NULL steps and scores, so those columns are float.
        float_types = dict.fromkeys(["rate", "steps", "seconds", *SCORE_COLUMNS], float)
        integer_types = dict.fromkeys(["seed", "layers", "hidden"], int)
        return pd.read_sql("SELECT * FROM trials", self._connection, dtype=float_types | integer_types)

    @property
    def plan(self) -> StudyPlan:
        return parse_plan(self.get_metadata("plan"))


def parse_plan(settings: dict[str, Any]) -> StudyPlan:
    """Rebuild a StudyPlan from its JSON `settings`, in which tuples have become lists."""
    tuples: dict[str, Any] = {name: tuple(value) for name, value in settings.items() if type(value) is list}
    return StudyPlan(**settings | tuples)


@contextmanager
def open_store(
    path: Path, plan: StudyPlan | None = None, edge_digests: dict[str, str] | None = None
) -> Iterator[StudyStore]:
    """Open the study at `path`. With a `plan`, create it, or resume it if its trials are comparable.

    `edge_digests` holds a digest per graph name, because a name may refer to a file that has changed.
    """
    if plan is None and not path.is_file():
        raise InputError(f"There is no study at {path}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot open the study at {path}: {error}") from error
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection:
            store = StudyStore(connection)
            if plan and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                _create_tables(connection, plan)
            if (version := store.get_metadata("version")) != FORMAT_VERSION:
                raise InputError(
                    f"The study at {path} has format {version}, and this ncore reads {FORMAT_VERSION}."
                )
            if plan:
                _check_comparable(path, store, plan, edge_digests or {})
                store.set_metadata("edges", edge_digests)
                store.set_metadata("plan", asdict(plan))
            yield store
    except sqlite3.Error as error:
        # The low byte of an extended result code is its primary result code.
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _STORAGE_ERRORS:
            raise InputError(f"{path} is not a study's database: {error}") from error
        raise InputError(
            f"Cannot write the study at {path}: {error}. Every trial stored so far is kept. Free some space, "
            "or copy the file to a writable directory, and run the command again to resume."
        ) from error


def _create_tables(connection: sqlite3.Connection, plan: StudyPlan) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("CREATE TABLE notes (name PRIMARY KEY, value)")
        columns, key = ", ".join(KEY_COLUMNS + RESULT_COLUMNS), ", ".join(KEY_COLUMNS)
        connection.execute(f"CREATE TABLE trials ({columns}, UNIQUE ({key}))")
        notes = ("version", json.dumps(FORMAT_VERSION)), ("plan", json.dumps(asdict(plan)))
        connection.executemany("INSERT INTO notes VALUES (?, ?)", notes)


def _check_comparable(path: Path, store: StudyStore, plan: StudyPlan, edge_digests: dict[str, str]) -> None:
    """Raise InputError if the stored trials were run with another protocol or on other edges."""
    differences = [
        f"it was run with {name.replace('_', ' ')} = {value}, not {plan.protocol[name]}"
        for name, value in store.plan.protocol.items()
        if value != plan.protocol[name]
    ]
    stored_digests = store.get_metadata("edges") or {}
    differences += [
        f"the edges of {name!r} have changed"
        for name in stored_digests
        if stored_digests[name] != edge_digests.get(name)
    ]
    if differences:
        raise InputError(
            f"The study at {path} cannot be extended, because {differences[0]}, and such trials cannot be "
            "mixed. Give another database, or add --no-run to analyse and export the trials that it has."
        )
