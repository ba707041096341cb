"""`ncore forecast`"""

import sys
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer

from ncore.cli import common, listing
from ncore.cli.outputs import check_outputs
from ncore.cli.source import add_source_parameters
from ncore.core.errors import InputError
from ncore.io.arguments import READER_FLAGS
lazy from ncore.core.times import DAY, format_instant
lazy from ncore.data.databases import find_database
lazy from ncore.forecasting.pipeline import forecast
lazy from ncore.forecasting.result import Forecast
lazy from ncore.forecasting.sources import list_possible_classes, read_label_table
lazy from ncore.forecasting.task import EVENT_CLASSES

_QUESTION = "The question"
_READER_OPTIONS = ("id", "end_kinds", "types", "exclude", "day_first", "decimal", "encoding")

LabelsOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A forecast's table of entity key, date and label. Rows with a blank label are predicted.",
        rich_help_panel=_QUESTION,
    ),
]


def _make_question_option(metavar: str, text: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default, rich_help_panel=_QUESTION)


@partial(add_source_parameters, visible_options=_READER_OPTIONS)
def run_forecast(
    sources: list[str],
    options: dict[str, Any],
    entity: Annotated[str | None, _make_question_option("TABLE", "Whose future to predict.")] = None,
    event: Annotated[
        str | None, _make_question_option("TABLE", "The class is yes if it has a row within the horizon.")
    ] = None,
    horizon: Annotated[
        str | None, _make_question_option("DURATION", "How far to look ahead: 12h, 90d, 2w, 3mo or 1y.")
    ] = None,
    where: Annotated[
        str | None, _make_question_option("CONDITION", "Count only such events, as in 'amount > 100'.")
    ] = None,
    via: Annotated[
        str | None, _make_question_option("COLUMN", "The event's foreign key to follow.", "all")
    ] = None,
    active: Annotated[
        str | None,
        _make_question_option("DURATION", "List entities with an event this recent, or all.", "4 horizons"),
    ] = None,
    labels: LabelsOption = None,
    as_of: Annotated[
        str | None, _make_question_option("DATE", "Read no later event.", "the last event's time")
    ] = None,
    out: listing.OutOption = None,
    include_labelled: listing.AllOption = False,
    top: listing.TopOption = None,
    rank_by: listing.RankOption = None,
    precision: listing.PrecisionOption = None,
    recall: listing.RecallOption = None,
    costs: listing.CostsOption = None,
    cut_off: listing.CutOffOption = None,
    contributions: listing.ContributionsOption = None,
    save_model: listing.SaveModelOption = None,
    scorer: common.ScorerOption = "evidence",
    refiner: common.RefinerOption = True,
    margin: common.MarginOption = common.DEFAULT_MARGIN,
    metric: common.MetricOption = None,
    device: common.DeviceOption = "auto",
    scheduler: common.SchedulerOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Predict from dated tables what happens next to each entity, with reasons and a backtest."""
    question: dict[str, Any] = {"entity": entity, "event": event, "horizon": horizon, "where": where}
    reader_options = select_reader_options(sources, options)
    if database := find_database(sources):
        print(f"{database.description} Source: {database.credit}.", file=sys.stderr)
        if not (entity or event or labels):
            question = {
                name: database.question.get(name) if value is None else value
                for name, value in question.items()
            }
    if question["horizon"] is None:
        raise InputError("Say how far to look ahead, as in --horizon 90d.")
    objective = {"precision": precision, "recall": recall, "costs": costs, "probability": cut_off}
    request = listing.ListRequest(out, contributions, include_labelled, top, rank_by, objective, as_json)
    classes: tuple[str, ...] = EVENT_CLASSES
    if labels and rank_by is not None:
        classes = list_possible_classes(read_label_table(labels, reader_options))
    request.check_options(classes, default_class=1)
    check_outputs((out, contributions, save_model), [*sources, str(labels or "")])
    with common.show_progress("Forecast") as progress:
        result = forecast(
            sources,
            **question,
            via=via,
            active=active,
            labels=labels,
            as_of=as_of,
            scorer=scorer,
            metric=metric,
            refine=refiner,
            margin=margin,
            device=device,
            scheduler=scheduler,
            progress=progress,
            **reader_options,
        )
    prediction = request.apply_options(result)
    request.write_outputs(
        prediction, format_forecast_json(result) | listing.save_model(prediction, save_model)
    )


def select_reader_options(sources: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Return the reader's `options` that are set. Raise InputError if one does not apply to a forecast."""
    selected = {name: value for name, value in options.items() if value is not None}
    if unsupported := [name for name in selected if name not in _READER_OPTIONS]:
        raise InputError(f"{READER_FLAGS[unsupported[0]][0]} has no effect on a forecast.")
    if not sources:
        raise InputError("Name your tables, or a database from `ncore datasets`, such as shop.")
    return selected


def format_forecast_json(result: Forecast) -> dict[str, object]:
    """Return the JSON keys that a forecast has besides those of a prediction."""
    periods = zip_longest(result.quality.periods, result.recency_scores)
    return {
        "as_of": format_instant(result.as_of_time),
        "horizon_days": result.plan.task.horizon / DAY,
        "backtest": [
            listing.format_period_json(period) | {"recency_only": recency, "majority": period.baseline}
            for period, recency in periods
        ],
    }
