"""The GRAPH argument and the reader's options, shared by every command that takes a graph."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from ncore.cli.common import show_progress
from ncore.cli.terminal import escape_control_codes, escape_output
from ncore.core.errors import InputError
from ncore.io.arguments import READER_FLAGS, build_reader_arguments, build_source_arguments
lazy from ncore.core.graph import Graph
lazy from ncore.data import catalogue
lazy from ncore.io.reader import read_graph
lazy from ncore.nn.text_encoder import TextEmbedder
lazy from ncore.nodes.run import Model, load_model

_SOURCE_HELP = "Your tables: files, a workbook, a directory, a SQLite or DuckDB file, or a graph file."
_GRAPH_HELP = (
    "A name from `ncore datasets`, a schema's .toml file, or your own tables, database or graph file."
)
_GRAPHS_HELP = "Names from `ncore datasets`, or your own files, each of which holds a whole graph."
_PREFIX = "read_"  # keeps these parameters apart from a command's own
# The other options that take a value name a column.
_METAVARS = {"nodes": "FILE", "edges": "FILE", "decimal": "MARK", "end_kinds": "COLUMN=KIND"}
_METAVARS |= {"types": "COLUMN=KIND", "unlabelled": "VALUE", "as_class": "VALUE"}
_METAVARS |= dict.fromkeys(("one_way", "both_ways", "node_sheet", "edge_sheet", "encoding"), "NAME")
_METAVARS |= {"text_model": "NAME_OR_DIRECTORY"}
# A model's schema settles the other options.
_MODEL_OPTIONS = {"nodes", "edges", "label", "unlabelled", "as_class", "day_first", "decimal", "encoding"}
_MODEL_OPTIONS |= {"node_sheet", "edge_sheet", "text_model"}


class UnreadSources(NamedTuple):
    """The sources and reader options of a command line, for a forecast, which builds its own graph."""

    names: list[str]
    options: dict[str, Any]


def load_graph(*names: str, model: Model | None = None, device: str = "auto", **options: Any) -> Graph:
    """Return the graph that a command line names, and print any import report to standard error."""
    arguments = build_reader_arguments(options)
    if not names and not arguments.keys() & {"nodes", "edges"}:
        raise InputError("Name a graph (see `ncore datasets`) or a file, or give --nodes FILE --edges FILE.")
    if len(names) == 1 and not _is_path(name := names[0]):
        if arguments and name.lower() in catalogue.CATALOGUE:
            flag = READER_FLAGS[next(iter(arguments))][0]
            raise InputError(f"{flag} is for your own files, and {name} is a graph of the catalogue.")
        with show_progress(uses_kernels=False) as progress:
            return catalogue.load(name, progress)
    for name in (name for name in names if not _is_path(name) and name.lower() in catalogue.CATALOGUE):
        raise InputError(f"This command takes one graph, so give {name} alone.")
    with show_progress(uses_kernels=False) as progress:
        embedder = TextEmbedder(progress, device)
        graph, report = (model.read_graph if model else read_graph)(
            list(names), embedder=embedder, **arguments
        )
    print(escape_control_codes(str(report)), file=sys.stderr)
    return graph


def add_source_parameters(
    command: Callable[..., None], visible_options: Collection[str] = READER_FLAGS.keys()
) -> Callable[..., None]:
    """Give a command the SOURCE argument and the reader's options, as `sources` and `options`."""

    def run(sources: list[str] | None, **values: Any) -> None:
        options = _pop_options(values)
        command(sources=list(sources or ()), options=options, **values)

    argument = _make_parameter("sources", list[str], typer.Argument(help=_SOURCE_HELP, metavar="SOURCE"))
    return _set_signature(run, command, [argument], visible_options)


def add_graph_parameters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the GRAPH argument and the reader's options.

    It receives `graph`, or a list if its parameter is `graphs`. A parameter `source` receives the arguments
    that name them again. With a parameter `model`, a MODEL argument comes first, and files are read with
    that model's schema. For a forecast's model, `graph` is an `UnreadSources`.
    """
    own_parameters = inspect.signature(command).parameters
    takes_several = "graphs" in own_parameters

    def run(graph: list[str] | None = None, **values: Any) -> None:
        options, names = _pop_options(values), list(graph or ())
        if model_file := values.get("model"):
            values["model"] = load_model(model_file)
        groups = [[name] for name in names] if takes_several and names else [names]
        model = values.get("model")
        is_forecast = model is not None and model.forecast is not None
        graphs = [
            UnreadSources(group, options)
            if is_forecast
            else load_graph(*group, model=model, device=values.get("device") or "auto", **options)
            for group in groups
        ]
        if "source" in own_parameters:
            values["source"] = build_source_arguments(
                [str(model_file), *names] if model_file else names, **options
            )
        command(**({"graphs": graphs} if takes_several else {"graph": graphs[0]}), **values)

    argument = typer.Argument(help=_GRAPHS_HELP if takes_several else _GRAPH_HELP, metavar="GRAPH")
    arguments = [_make_parameter("graph", list[str], argument)]
    if "model" not in own_parameters:
        return _set_signature(run, command, arguments, READER_FLAGS)
    annotation = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from --save-model.")]
    arguments.insert(0, inspect.Parameter("model", inspect.Parameter.KEYWORD_ONLY, annotation=annotation))
    return _set_signature(run, command, arguments, _MODEL_OPTIONS)


def _pop_options(values: dict[str, Any]) -> dict[str, Any]:
    return {key: values.pop(_PREFIX + key, None) for key in READER_FLAGS}


def _set_signature(
    run: Callable[..., None],
    command: Callable[..., None],
    arguments: Sequence[inspect.Parameter],
    visible_options: Collection[str],
) -> Callable[..., None]:
    """Return `run` with a signature for Typer: `arguments`, the options of `command`, and the reader's."""
    parameters = list(arguments)
    parameters += [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(command).parameters.items()
        if name not in ("model", "graph", "graphs", "source", "sources", "options")
    ]
    for key, (flag, value_type, text) in READER_FLAGS.items():
        metavar, hidden = (
            None if value_type is bool else _METAVARS.get(key, "COLUMN"),
            key not in visible_options,
        )
        option = typer.Option(
            flag, metavar=metavar, help=text, hidden=hidden, rich_help_panel="Your own files"
        )
        parameters.append(_make_parameter(_PREFIX + key, value_type, option))
    wrapper: Any = functools.wraps(command)(escape_output()(run))
    wrapper.__signature__ = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del wrapper.__wrapped__
    return wrapper


def _make_parameter(name: str, value_type: Any, info: Any) -> inspect.Parameter:
    annotation = Annotated[value_type | None, info]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _is_path(name: str) -> bool:
    """Return whether `name` is a path. A catalogue name wins over a directory, but not over a file."""
    path = Path(name)
    is_directory = path.is_dir() and name.lower() not in catalogue.CATALOGUE
    return path.is_file() or is_directory or bool(path.suffix) or len(path.parts) > 1
