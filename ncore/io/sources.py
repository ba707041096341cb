"""Load tables from any source: a file, a database, a directory of tables or a directory of part files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from ncore.core.errors import InputError, make_unknown_error
from ncore.io.concatenation import concatenate_tables
from ncore.io.formats import File, read_tables
from ncore.io.formats.databases import SIGNATURE_BYTES, is_database, read_database
from ncore.io.limits import check_shape
from ncore.io.report import Note, format_examples
from ncore.io.table import Table, attach_notes
from ncore.io.text import TEXT

_DATA_FILE = re.compile(
    r"(?i)(?!(readme|licen[cs]e|notice|changelog|requirements).*\.txt$).+\."
    r"(csv|[tp]sv|tab|txt|dat|parquet|pq|xls[xm]?|(nd)?jsonl?|db|sqlite3?|duckdb"
    r"|edge(s|list)|adjlist|sif|mtx|net|gml|gexf|graphml)(\.(gz|zst|bz2|xz))?"
)
# What Spark, Hive, Dask, DuckDB, Arrow and BigQuery write into the directory of one table.
_PART_ENTRY = re.compile(r"[^=]+=.*|part[-_.]\d.*|(data_\d+|\d{6,}(_\d+)?|[\da-f]{32}-\d+)(\..*)?")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def load_tables(
    source: str | os.PathLike[str] | File,
    *,
    expected_names: Sequence[str] = (),
    encoding: str | None = None,
    names: Sequence[str] = (),
) -> list[Table]:
    """Return the tables of a file, a database or a directory.

    `expected_names` are column names that help to locate a header row. `names` selects tables of a database
    or a directory by `Table.key`; in a workbook it lists the sheets to read even if they are hidden.
    """
    if isinstance(source, File):
        return read_tables(source, expected_names, encoding, names)
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            if _is_part_directory(path):
                return [_load_parts(path, expected_names, encoding)]
            return _load_directory(path, expected_names, encoding, names)
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as stream:
                if is_database(stream.read(SIGNATURE_BYTES)):
                    return read_database(path.name, path, names)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    return read_tables(File.from_path(source), expected_names, encoding, names)


def list_source_files(source: str | os.PathLike[str]) -> list[Path]:
    """Return the existing files that `load_tables(source)` may read."""
    path = Path(os.path.expanduser(source))  # unlike pathlib, os.path accepts any text
    if not os.path.isdir(path):
        return [path] if os.path.isfile(path) else []
    if _is_part_directory(path):
        return [entry for entry in path.rglob("*") if entry.is_file()]
    entries = [entry for entry in path.iterdir() if not _is_hidden(Path(entry.name))]
    return [
        file
        for entry in entries
        if _is_part_directory(entry) or _DATA_FILE.fullmatch(entry.name)
        for file in list_source_files(entry)
    ]


def _is_hidden(path: Path) -> bool:
    """Return whether a part of `path` names a job marker, a checksum, a lock file or a README."""
    return any(part.startswith(("_", ".", "~$", "README")) and "=" not in part for part in path.parts)


def _is_part_directory(path: Path) -> bool:
    names = [entry.name for entry in path.glob("*") if not _is_hidden(Path(entry.name))]
    return (path / "_SUCCESS").exists() or (bool(names) and all(map(_PART_ENTRY.fullmatch, names)))


def _load_directory(
    directory: Path, expected_names: Sequence[str], encoding: str | None, names: Sequence[str]
) -> list[Table]:
    """Load each data file and each subdirectory of part files. Its name without suffixes is its key."""
    paths: dict[str, Path] = {}
    skipped = []
    for path in sorted(path for path in directory.iterdir() if not _is_hidden(Path(path.name))):
        key = re.sub(r"(?i)\.\w+(\.(gz|zst|bz2|xz))?$", "", path.name)
        if not (_is_part_directory(path) or (path.is_file() and _DATA_FILE.fullmatch(path.name))):
            skipped.append(path.name)
        elif paths.setdefault(key, path) != path:
            raise InputError(
                f"{directory}: {paths[key].name} and {path.name} would both be the table {key!r}. "
                "Rename or remove one of them."
            )
    if not paths:
        raise InputError(f"The directory {directory} has no data files, such as .csv, .parquet or .xlsx.")
    tables = []
    for key in names or paths:
        if key not in paths:
            raise make_unknown_error("table", key, paths)
        loaded = load_tables(paths[key], expected_names=expected_names, encoding=encoding)
        if paths[key].suffix == ".txt" and not any(map(len, loaded)):  # one line of prose
            skipped.append(paths[key].name)
            continue
        tables += [
            replace(table, key=key if len(loaded) == 1 else table.key, path=str(paths[key]))
            for table in loaded
        ]
    message = f"{directory.name}: skipped entries that are not data files ({format_examples(skipped)})."
    return attach_notes(tables, Note("ignored", "other files", len(skipped), message))


def _load_parts(directory: Path, expected_names: Sequence[str], encoding: str | None) -> Table:
    """Concatenate the part files under `directory`, with a column for each `name=value` subdirectory."""
    if (directory / "_delta_log").exists():
        raise InputError(
            f"{directory} is a Delta Lake table, whose part files may include deleted rows. Export it as "
            "Parquet."
        )
    parts, row_count = [], 0
    for path in sorted(directory.rglob("*")):
        relative_path = path.relative_to(directory)
        if _is_hidden(relative_path) or not path.is_file() or not path.stat().st_size:
            continue
        file = replace(File.from_path(path), name=f"{directory.name}/{relative_path.as_posix()}")
        part = read_tables(file, expected_names, encoding)[0]
        row_count += len(part)
        check_shape(directory.name, row_count, len(part.columns))
        partitions = [map(unquote, name.split("=", 1)) for name in relative_path.parent.parts if "=" in name]
        partition_columns = {
            name: pa.repeat(pa.scalar(None if value == _NULL_PARTITION else value, TEXT), len(part))
            for name, value in partitions
            if name not in part.columns
        }
        parts.append(replace(part, columns=part.columns | partition_columns))
    if not parts:
        raise InputError(f"The directory {directory} has no part file with data.")
    name = directory.resolve().name
    notes = tuple(note for part in parts for note in part.notes)
    return replace(concatenate_tables(parts), name=name, key=name, notes=notes)
