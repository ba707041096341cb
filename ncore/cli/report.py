"""`ncore report`"""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from ncore.cli import common
from ncore.cli.outputs import check_outputs
from ncore.cli.source import add_graph_parameters
from ncore.core.errors import InputError, make_unknown_error
from ncore.runtime.progress import scale_progress
lazy from ncore.evaluation import evaluate
lazy from ncore.nodes.cached import fit_cached
lazy from ncore.nodes.external_model import ExternalModel
lazy from ncore.nodes.run import MAX_TERM_FACTOR
lazy from ncore.nodes.scorers.evidence import terms as evidence_terms
lazy from ncore.nodes.scorers.paper import terms as paper_terms
lazy from ncore.output.report import write_report

_NODE_HELP = "A node to explain. May be repeated."
_ADJUST_HELP = "Multiply a term by hand, as the Model page does. May be repeated."


@add_graph_parameters
def run_report(
    graph: common.LoadedGraph,
    source: list[str],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")],
    node: Annotated[
        list[str] | None, typer.Option(metavar="ID", help=_NODE_HELP, show_default="three")
    ] = None,
    against: common.AgainstOption = None,
    split: common.SplitOption = 0,
    scorer: common.ScorerOption = "evidence",
    refiner: common.RefinerOption = True,
    margin: common.MarginOption = common.DEFAULT_MARGIN,
    metric: common.MetricOption = None,
    all_splits: Annotated[
        bool, typer.Option("--all-splits", help="Add the results over every split.")
    ] = False,
    adjust: Annotated[list[str] | None, typer.Option(metavar="TERM=FACTOR", help=_ADJUST_HELP)] = None,
    predictions: common.PredictionsOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Write one self-contained HTML file: the results, the gate, explanations and how to reproduce them."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so --out must name a file ending in .html, not {out}.")
    check_outputs([out], [*source, *map(str, predictions or ())])
    nodes, factors = (
        [graph.index(node_id) for node_id in node or ()],
        dict(map(_parse_adjustment, adjust or ())),
    )
    rival = common.parse_class(graph, against)
    term_names = [
        term.description.name for term in (paper_terms if scorer == "paper" else evidence_terms).TERMS
    ]
    if unknown_names := [name for name in factors if name not in term_names]:
        raise make_unknown_error("term", unknown_names[0], term_names)
    if factors and all_splits:
        raise InputError(
            "A scorer adjusted by hand is never tested, so --adjust cannot go with --all-splits."
        )
    if factors and predictions:
        raise InputError(
            "A scorer adjusted by hand is never tested, so --adjust cannot go with --predictions."
        )
    external_models = [ExternalModel.from_source(path, graph, split) for path in predictions or ()]
    options: dict[str, Any] = {"refine": refiner and not factors, "metric": metric, "device": device}
    options["persist"] = common.is_cacheable(graph, source)
    fit_fraction, evaluation = 0.1 if all_splits else 1.0, None
    with common.show_progress(graph.about.name) as progress:
        run = fit_cached(
            graph, split, scorer, **options, progress=scale_progress(progress, 0, fit_fraction)
        ).with_margin(margin)
        if all_splits:
            evaluation = evaluate(
                graph, scorer, **options, margin=margin, progress=scale_progress(progress, fit_fraction, 1)
            )
    for warning in run.warnings:
        common.print_warning(warning)
    write_report(
        out,
        run.scale_terms(factors),
        nodes=nodes,
        rival=rival,
        evaluation=evaluation,
        outside=external_models,
        source=source,
    )
    print(f"Wrote {out}.")


def _parse_adjustment(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not name or not 0 <= factor <= MAX_TERM_FACTOR:
        raise InputError(
            f"--adjust takes a term and a factor from 0 to {MAX_TERM_FACTOR}, such as 'Prior=0.5'; "
            f"got {text!r}."
        )
    return name, factor
