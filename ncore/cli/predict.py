"""`ncore predict`"""

from pathlib import Path
from typing import Annotated

import typer

from ncore.cli import common, listing
from ncore.cli.source import add_graph_parameters
from ncore.core.errors import InputError
lazy from ncore.data.storage import SUFFIX, save_graph
lazy from ncore.prediction import predict
lazy from ncore.prediction.result import find_rare_label

_HOLD_OUT = "Choosing the hold-out"


@add_graph_parameters
def run_predict(
    graph: common.LoadedGraph,
    source: list[str],
    as_of: common.AsOfOption = None,
    out: listing.OutOption = None,
    include_labelled: listing.AllOption = False,
    top: listing.TopOption = None,
    rank_by: listing.RankOption = None,
    precision: listing.PrecisionOption = None,
    recall: listing.RecallOption = None,
    costs: listing.CostsOption = None,
    cut_off: listing.CutOffOption = None,
    latest_by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Hold out the latest labels by this date.", rich_help_panel=_HOLD_OUT
        ),
    ] = None,
    group_by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Hold out rows that share its value together.", rich_help_panel=_HOLD_OUT
        ),
    ] = None,
    hold_out: Annotated[
        str,
        typer.Option(help="auto, random, or unlinked: without links to labels.", rich_help_panel=_HOLD_OUT),
    ] = "auto",
    contributions: listing.ContributionsOption = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the graph as FILE.ncore, to reopen fast.")
    ] = None,
    save_model: listing.SaveModelOption = None,
    scorer: common.ScorerOption = "evidence",
    refiner: common.RefinerOption = True,
    margin: common.MarginOption = common.DEFAULT_MARGIN,
    metric: common.MetricOption = None,
    device: common.DeviceOption = "auto",
    as_json: common.JsonOption = False,
) -> None:
    """Rank and explain the unlabelled nodes, and estimate how good the predictions are."""
    objective = {"precision": precision, "recall": recall, "costs": costs, "probability": cut_off}
    request = listing.ListRequest(out, contributions, include_labelled, top, rank_by, objective, as_json)
    request.check_options(graph.classes, find_rare_label(graph))
    if save and save.suffix != SUFFIX:
        raise InputError(f"The name of a saved graph must end in {SUFFIX}, and {save} does not.")
    request.check_outputs(graph, source, save, save_model)
    if save:
        save_graph(graph, save)
    with common.show_progress(graph.about.name) as progress:
        prediction = predict(
            graph,
            scorer,
            as_of=as_of,
            latest_by=latest_by,
            group_by=group_by,
            hold_out=hold_out,
            metric=metric,
            refine=refiner,
            margin=margin,
            device=device,
            progress=progress,
        )
    prediction = request.apply_options(prediction)
    request.write_outputs(prediction, listing.save_model(prediction, save_model))
