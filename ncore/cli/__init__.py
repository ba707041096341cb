"""The `ncore` command, with a module for each subcommand. Heavy imports are lazy, so `--help` is fast."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ncore.cli import (
    compare,
    dashboard,
    datasets,
    doubts,
    evaluate,
    example,
    explain,
    forecast,
    links,
    predict,
    report,
    schema,
    score,
    stats,
)
from ncore.cli.terminal import escape_control_codes
from ncore.core.errors import InputError
from ncore.core.release import VERSION
lazy from ncore.output.findings import adapt_message

_GC_THRESHOLD = 100_000  # allocations between collections of the youngest generation

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("dashboard")(dashboard.run_dashboard)
app.command("datasets")(datasets.run_datasets)
app.command("example")(example.run_example)
app.command("schema")(schema.run_schema)
app.command("stats")(stats.run_stats)
app.command("evaluate")(evaluate.run_evaluate)
app.command("compare")(compare.run_compare)
app.command("explain")(explain.run_explain)
app.command("predict")(predict.run_predict)
app.command("forecast")(forecast.run_forecast)
app.command("score")(score.run_score)
app.command("doubts")(doubts.run_doubts)
app.command("report")(report.run_report)
app.add_typer(links.links, name="links")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"ncore {VERSION}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Explainable node classification and link prediction on graphs. Start with `ncore dashboard`."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Bad input, an unusable file or a lack of memory exits 2 with a message."""
    # Imports create a million long-lived objects. Scanning them often, and again at exit, takes 1 to 2 s.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # On Windows a file or pipe defaults to a legacy code page, which cannot encode most of Unicode.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name="ncore")
    except (InputError, OSError) as error:
        print(escape_control_codes(adapt_message(f"Error: {error}", "terminal")), file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"Error: Out of memory. {error}".strip(), file=sys.stderr)
        sys.exit(2)
