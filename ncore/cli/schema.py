"""`ncore schema`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ncore.cli.outputs import check_outputs
from ncore.cli.source import add_source_parameters
from ncore.cli.terminal import escape_control_codes
from ncore.core.errors import InputError
from ncore.io.arguments import build_reader_arguments, build_source_arguments
lazy from ncore.io.options import Options
lazy from ncore.io.reader import load_database


@add_source_parameters
def run_schema(
    sources: list[str],
    options: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write the schema here.", show_default="print it")
    ] = None,
) -> None:
    """Infer your tables' keys, column types and directions, as a TOML file that any command takes."""
    if out and out.suffix.lower() != ".toml":
        raise InputError(f"--out must end in .toml, by which other commands recognise a schema; got {out}.")
    check_outputs([out], build_source_arguments(sources, **options))
    arguments = build_reader_arguments(options)
    nodes, edges = arguments.pop("nodes", None), arguments.pop("edges", None)
    database = load_database(sources, nodes, edges, None, Options(**arguments))
    for note in database.report.notes:
        print(escape_control_codes(f"{'Warning: ' if note.warning else '  - '}{note.text}"), file=sys.stderr)
    if out is None:
        print(escape_control_codes(database.schema.to_toml()), end="")
        return
    database.schema.save(out)
    for name, table in database.schema.tables.items():
        keys = [f"key {', '.join(table.primary_key)}"] if table.primary_key else []
        keys += [f"{key.name} → {key.table}" for key in table.foreign_keys]
        print(escape_control_codes("; ".join([f"{name}: {table.role}", *keys])))
    print(escape_control_codes(f"Wrote {out}"))
