"""`ncore explain`"""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ncore.cli import common
from ncore.cli.forecast import LabelsOption, select_reader_options
from ncore.cli.source import add_source_parameters, load_graph
from ncore.core.errors import InputError
lazy from ncore.core.explanation import Explanation
lazy from ncore.core.splits import SPLIT_PARTS
lazy from ncore.forecasting.pipeline import score_forecast
lazy from ncore.nodes.cached import fit_cached
lazy from ncore.nodes.model import MODEL_SUFFIX
lazy from ncore.nodes.model.serialization import MODEL_FORMAT
lazy from ncore.nodes.run import Model, Run, load_model
lazy from ncore.output import wording
lazy from ncore.prediction import score


@add_source_parameters
def run_explain(
    sources: list[str],
    options: dict[str, Any],
    context: typer.Context,
    node: Annotated[
        str, typer.Option(metavar="ID", help="The node's id, as it is in the graph or the list.")
    ],
    against: common.AgainstOption = None,
    split: common.SplitOption = 0,
    scorer: common.ScorerOption = "evidence",
    refiner: common.RefinerOption = True,
    margin: common.MarginOption = common.DEFAULT_MARGIN,
    metric: common.MetricOption = None,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="Items to name in each term; 0 names all.")
    ] = 5,
    device: common.DeviceOption = "auto",
    as_of: common.AsOfOption = None,
    labels: LabelsOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Show why a node got its class: the terms of its score, and the evidence in each.

    SOURCE is a name from `ncore datasets` or your own files, and a model is fitted on one split.

    To explain a row of a ranked list, put its saved model first: ncore explain MODEL SOURCE... --node ID
    """
    has_model = bool(sources) and _is_model_file(sources[0])
    if has_model:
        fit_options = ("split", "scorer", "refiner", "margin", "metric", "device")
        _reject_options(context, fit_options, "is for fitting, and a saved model is already fitted")
        model = load_model(sources[0])
        if model.forecast is None:
            _reject_options(context, ("labels",), "is for a forecast's model")
        run, index = _apply_model(model, sources[1:], options, node, as_of, labels)
        rival = common.parse_class(run.graph, against)
    else:
        _reject_options(context, ("as_of", "labels"), "needs a saved model as the first argument")
        graph = load_graph(*sources, **options)
        index, rival = graph.index(node), common.parse_class(graph, against)
        with common.show_progress(graph.about.name) as progress:
            run = fit_cached(
                graph,
                split,
                scorer,
                refine=refiner,
                metric=metric,
                device=device,
                persist=common.is_cacheable(graph, sources),
                progress=progress,
            ).with_margin(margin)
    graph = run.graph
    for warning in run.warnings:
        common.print_warning(warning)
    explanation, confidence = run.explain(index, top or None, rival), run.confidence[index]
    label = graph.classes[graph.labels[index]] if graph.labels[index] >= 0 else None
    parts = () if has_model else SPLIT_PARTS
    part = next((part for part in parts if index in getattr(run.split, part)), None)
    if as_json:
        summary = {"graph": graph.about.name, "split": None if has_model else split, "node": node}
        outcome = {"confidence": confidence, "gate": "open" if run.gate_open else "closed"}
        common.print_json(summary | {"part": part, "label": label} | explanation.to_dict() | outcome)
        return
    predicted = wording.format_class(graph.classes[explanation.predicted])
    confidence_text = wording.format_percent(confidence)
    print(
        f"{wording.format_node(graph, index)} is predicted to be {predicted}, "
        f"with {confidence_text} confidence."
    )
    print(wording.describe_reasons(explanation, explanation.rival))
    label_text = "It has no label" if label is None else f"Its label is {label}"
    print(f"{label_text}; it is in the {part} set of split {split}.\n" if part else f"{label_text}.\n")
    _print_terms(explanation)
    for note in explanation.notes:
        print(f"\n{note}")


def _is_model_file(name: str) -> bool:
    """Return whether `name` has a model's suffix, or its content, since --save-model takes any name."""
    if name.lower().endswith(MODEL_SUFFIX):
        return True
    if not Path(name).is_file():
        return False
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(name) as archive:
        return MODEL_FORMAT.header_name in archive.namelist()
    return False


def _reject_options(context: typer.Context, names: tuple[str, ...], reason: str) -> None:
    """Raise InputError if an option in `names` differs from its default."""
    for option in context.command.params:
        if option.name in names and context.params[option.name] != option.default:
            raise InputError(f"{'/'.join([*option.opts, *option.secondary_opts])} {reason}.")


def _apply_model(
    model: Model,
    sources: list[str],
    options: dict[str, Any],
    node: str,
    as_of: str | None,
    labels: Path | None,
) -> tuple[Run, int]:
    """Return the run that `ncore score` lists, and the index of `node` or of its latest forecast row."""
    if model.forecast is None:
        graph = load_graph(*sources, model=model, **options)
        graph.index(node)  # raises InputError before the graph is scored
        with common.show_progress(graph.about.name) as progress:
            run = score(model, graph, progress, as_of=as_of).run
        return run, run.graph.index(node)
    options = select_reader_options(sources, options)
    with common.show_progress("Forecast") as progress:
        forecast = score_forecast(model, sources, as_of=as_of, labels=labels, progress=progress, **options)
    rows = forecast.find_nodes(node)
    if not len(rows) and node in forecast.row_table.history.ids:
        raise InputError(
            f"{node!r} has no row at the as-of date, because it was not active then. Give an earlier "
            "--as-of, or fit the forecast with --active all."
        )
    return forecast.run, int(rows[-1]) if len(rows) else forecast.run.graph.index(node)


def _print_terms(explanation: Explanation) -> None:
    winner, rival = explanation.predicted, explanation.rival
    lines = []
    for term in explanation.terms:
        lines.append((term.name, term.values))
        lines += [(f"    {item.name}", item.values) for item in term.items]
    lines.append(("Score", explanation.scores))
    rows = [
        (
            name,
            *(f"{value:+.3f}" for value in (values[winner], values[rival], values[winner] - values[rival])),
        )
        for name, values in lines
    ]
    common.print_table(("Term", explanation.classes[winner], explanation.classes[rival], "Lead"), rows)
