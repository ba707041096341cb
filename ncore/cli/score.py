"""`ncore score`"""

from ncore.cli import common, forecast, listing
from ncore.cli.outputs import check_outputs
from ncore.cli.source import UnreadSources, add_graph_parameters
from ncore.core.errors import InputError
lazy from ncore.forecasting.pipeline import score_forecast
lazy from ncore.prediction import Prediction, score
lazy from ncore.prediction.result import get_ranking_class


@add_graph_parameters
def run_score(
    model: common.LoadedModel,
    graph: common.LoadedGraph | UnreadSources,
    source: list[str],
    as_of: common.AsOfOption = None,
    labels: forecast.LabelsOption = None,
    out: listing.OutOption = None,
    include_labelled: listing.AllOption = False,
    top: listing.TopOption = None,
    rank_by: listing.RankOption = None,
    precision: listing.PrecisionOption = None,
    recall: listing.RecallOption = None,
    costs: listing.CostsOption = None,
    cut_off: listing.CutOffOption = None,
    contributions: listing.ContributionsOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Rank and explain new files with a saved model, and test it on any new labels. Nothing is refitted."""
    objective = {"precision": precision, "recall": recall, "costs": costs, "probability": cut_off}
    request = listing.ListRequest(out, contributions, include_labelled, top, rank_by, objective, as_json)
    request.check_options(model.signature.classes, get_ranking_class(model))
    prediction: Prediction
    if isinstance(graph, UnreadSources):
        options = forecast.select_reader_options(*graph)
        check_outputs((out, contributions), [*source, str(labels or "")])
        with common.show_progress("Forecast") as progress:
            prediction = score_forecast(
                model, graph.names, as_of=as_of, labels=labels, progress=progress, **options
            )
        extra_json = forecast.format_forecast_json(prediction)
    elif labels:
        raise InputError("--labels is for a forecast's model. Name this graph's label column with --label.")
    else:
        request.check_outputs(graph, source)
        with common.show_progress(graph.about.name) as progress:
            prediction, extra_json = score(model, graph, progress, as_of=as_of), {}
    prediction = request.apply_options(prediction)
    new_quality = prediction.new_labels
    new_labels = new_quality and {"nodes": new_quality.size, **listing.format_quality_json(new_quality)}
    extra_json |= {"shifted": dict(prediction.shifts), "new_labels": new_labels}
    request.write_outputs(prediction, extra_json)
