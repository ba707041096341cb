"""Shared by the commands: options, progress on standard error, and output that escapes user text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
lazy import msgspec
lazy from numba.core import event
lazy from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
lazy from rich.progress import Progress as ProgressBar

from ncore.cli.terminal import TextConsole
from ncore.core.errors import make_unknown_error
from ncore.runtime.progress import Progress
lazy from ncore.core.gate import check_margin
lazy from ncore.core.graph import Graph
lazy from ncore.core.metrics import parse_metric
lazy from ncore.data import catalogue, storage
lazy from ncore.nn.backend import select_device
lazy from ncore.nodes.run import Model
lazy from ncore.nodes.scorers import get_scorer_class
lazy from ncore.output.findings import adapt_message

DEFAULT_MARGIN = 0.5  # repeats `core.gate.DEFAULT_MARGIN`, which `--help` cannot import without numpy

# Typer evaluates a command's annotations. An alias is evaluated lazily, so `--help` imports neither class.
type LoadedGraph = Graph
type LoadedModel = Model


def _validate_with(check: Callable[[Any], object]) -> Callable[[Any], Any]:
    """Return a Typer callback that runs `check` on an option's value, before any file is read."""

    def validate_value(value: Any) -> Any:
        if value is not None:
            check(value)
        return value

    return validate_value


# The lambdas defer the lazy imports until a command runs. Only a GPU's name needs torch to be checked.
_validate_scorer = _validate_with(lambda name: get_scorer_class(name))
_validate_metric = _validate_with(lambda name: parse_metric(name))
_validate_margin = _validate_with(lambda margin: check_margin(margin))
_validate_device = _validate_with(lambda name: name in ("auto", "cpu") or select_device(name))

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
ScorerOption = Annotated[
    str,
    typer.Option(help="evidence (every term learned) or paper (as published).", callback=_validate_scorer),
]
AgainstOption = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class to compare with.", show_default="the runner-up")
]
SplitOption = Annotated[int, typer.Option(help="The split's number, from 0.")]
RefinerOption = Annotated[
    bool, typer.Option("--refiner/--no-refiner", help="Train the neural refiner, and let the gate judge it.")
]
MetricOption = Annotated[
    str | None,
    typer.Option(
        help="accuracy, balanced_accuracy, macro_f1, roc_auc or average_precision.",
        show_default="suits the graph",
        callback=_validate_metric,
    ),
]
MarginOption = Annotated[
    float,
    typer.Option(
        help="Points by which the refiner must beat the scorer on validation.", callback=_validate_margin
    ),
]
PREDICTIONS_HELP = "Your own model's answers: a table of ids with classes or probabilities, or a .npy array."
PredictionsOption = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help=f"{PREDICTIONS_HELP} Adds a row; may be repeated.")
]
AsOfOption = Annotated[
    str | None,
    typer.Option(
        metavar="DATE",
        help="The date of the predictions, or a column with each row's date. Later links are hidden.",
        show_default="the latest in the data",
    ),
]
DeviceOption = Annotated[
    str, typer.Option(help="Where networks train: auto, cpu, cuda or cuda:N.", callback=_validate_device)
]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Tasks to run at once on this machine.", show_default="all cores"),
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


def create_console(*, stderr: bool = False) -> Console:
    """Return a console that prints text literally, without markup."""
    return TextConsole(stderr=stderr)


@cache
def register_compile_notice() -> None:
    """Print a notice, once, if numba has to compile a kernel."""

    class CompileListener(event.Listener):
        has_printed = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_printed:
                self.has_printed = True
                print("Compiling kernels for this machine. Only the first run waits for it.", file=sys.stderr)

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", CompileListener())


@contextmanager
def show_progress(title: str = "", uses_kernels: bool = True) -> Iterator[Progress]:
    """Yield a `Progress` that writes to standard error: a bar on a terminal, and periodic lines in a log.

    Without `uses_kernels`, numba is not imported.
    """
    if uses_kernels:
        register_compile_notice()
    console = create_console(stderr=True)
    description_column = TextColumn("{task.description}", markup=False)
    columns = BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), description_column
    is_interactive = console.is_terminal
    with ProgressBar(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not is_interactive
    ) as bar:
        task, next_log_time = bar.add_task(title, total=1), 2.0

        def report_progress(fraction: float, step: str) -> None:
            nonlocal next_log_time
            text = f"{title}: {step}" if title and step else title or step
            bar.update(task, completed=fraction, description=text)
            elapsed = bar.tasks[0].elapsed or 0
            if not is_interactive and elapsed >= next_log_time:
                next_log_time = elapsed + 10
                console.print(f"{fraction:4.0%} {text}", soft_wrap=True)

        yield report_progress


def is_cacheable(graph: Graph, source: Sequence[str]) -> bool:
    """Return whether runs may be cached on disk: only for a catalogue graph or a saved graph file."""
    return catalogue.is_catalogue_graph(graph) or (
        bool(source) and source[0].lower().endswith(storage.SUFFIX)
    )


def print_json(value: Any) -> None:
    """Print strict JSON: numpy values become plain ones, and NaN or infinity becomes null."""
    encoded = msgspec.json.encode(value, enc_hook=lambda item: item.tolist())
    print(json.dumps(json.loads(encoded)))  # `json` escapes non-ASCII characters, and so control codes


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print a table whose first `text_columns` are left-aligned, and the rest right-aligned."""
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = create_console()
    if not console.is_terminal:
        console.width = 1000  # do not wrap in a file or pipe
    console.print(table)


def parse_class(graph: Graph, name: str | None) -> int | None:
    """Return the index of the class called `name`, ignoring case."""
    if name is None:
        return None
    if name in graph.classes:
        return graph.classes.index(name)
    if name.casefold() in (folded := [class_name.casefold() for class_name in graph.classes]):
        return folded.index(name.casefold())
    raise make_unknown_error("class", name, graph.classes)


def print_warning(message: str) -> None:
    create_console(stderr=True).print(f"Warning: {adapt_message(message, 'terminal')}", soft_wrap=True)
