"""`ncore evaluate`"""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ncore.cli import common
from ncore.cli.source import add_graph_parameters
from ncore.core.errors import InputError
lazy from ncore import evaluation
lazy from ncore.core.graph import Graph
lazy from ncore.evaluation import Evaluation, Summary, paired_test, table
lazy from ncore.evaluation.per_split import score_external_models
lazy from ncore.nodes.external_model import ExternalModel
lazy from ncore.nodes.scored_split import STAGES
lazy from ncore.nodes.scorers import get_scorer_class

Baselines = dict[str, list[float]]


@add_graph_parameters
def run_evaluate(
    graphs: list[common.LoadedGraph],
    source: list[str],
    scorer: Annotated[str, typer.Option(help="evidence, paper, or both: evidence,paper.")] = "evidence",
    splits: Annotated[str | None, typer.Option(help="Such as 0,1 or 0-4.", show_default="all")] = None,
    refiner: common.RefinerOption = True,
    margin: common.MarginOption = common.DEFAULT_MARGIN,
    metric: common.MetricOption = None,
    baselines: Annotated[
        bool,
        typer.Option(
            "--baselines", help="Add majority, features-only, label propagation, MLP, GCN and trees."
        ),
    ] = False,
    predictions: common.PredictionsOption = None,
    style: Annotated[
        Literal["text", "markdown", "latex"], typer.Option("--format", help="How to print the table.")
    ] = "text",
    device: common.DeviceOption = "auto",
    workers: common.WorkersOption = None,
    scheduler: common.SchedulerOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Score one or more graphs over their splits: the scorer, the refiner and the gated result."""
    if as_json and style != "text":
        raise InputError("Give --json or --format, not both.")
    scorers = list(dict.fromkeys(name.strip() for name in scorer.split(",")))
    for name in scorers:
        get_scorer_class(name)
    for graph in graphs:
        for number in _parse_splits(splits) or ():
            graph.split(number)  # raises InputError before any graph is fitted
    external_models = [_read_external_model(path, graphs, splits) for path in predictions or ()]
    results: list[Evaluation] = []
    extra_rows: dict[str, Baselines] = {}
    for index, (graph, title) in enumerate(zip(graphs, _make_unique_names(graphs), strict=True)):
        shared_options: dict[str, Any] = {"metric": metric, "workers": workers, "scheduler": scheduler}
        shared_options["persist"] = common.is_cacheable(graph, source[index:]) and not scheduler
        for name in scorers:
            with common.show_progress(f"{title}, {name}") as progress:
                scorer_options: dict[str, Any] = {
                    "refine": refiner,
                    "margin": margin,
                    "device": device,
                    "progress": progress,
                }
                result = evaluation.evaluate(
                    graph, name, splits=_parse_splits(splits), **shared_options | scorer_options
                )
            results.append(
                result if title == result.graph else replace(result, graph=title, is_catalogued=False)
            )
            _print_warnings(results[-1])
        if baselines:
            with common.show_progress(f"{title}, baselines") as progress:
                numbers = _parse_splits(splits)
                extra_rows[title] = evaluation.evaluate_baselines(
                    graph, splits=numbers, progress=progress, **shared_options
                )
        extra_rows[title] = extra_rows.get(title, {}) | score_external_models(
            external_models, graph, results[-1]
        )
    if as_json:
        records = [_serialise_evaluation(result, extra_rows.get(result.graph)) for result in results]
        common.print_json(records[0] if len(records) == 1 else {"evaluations": records})
    else:
        _print_results(results, extra_rows, style)


def _read_external_model(path: Path, graphs: list[Graph], splits: str | None) -> ExternalModel:
    if len(graphs) > 1:
        raise InputError("--predictions are for one graph, so name only that one.")
    requested = list(islice(_parse_splits(splits) or (), 1000))
    model = ExternalModel.from_source(path, graphs[0], requested[0] if len(requested) == 1 else None)
    if None in model.probabilities:
        raise InputError(f"{path.name} names no split. Say which it is for, with --splits N.")
    if requested and not model.probabilities.keys() & requested:
        raise InputError(f"{path.name} has no predictions for split {splits}.")
    return model


def _parse_splits(text: str | None) -> Iterator[int] | None:
    if text is None:
        return None
    ranges = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"--splits takes numbers from 0, such as 0,1 or 0-4; got {text!r}.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return chain(*ranges)


def _make_unique_names(graphs: list[Graph]) -> list[str]:
    """Number repeated graph names, because each graph needs its own column."""
    names = [graph.about.name for graph in graphs]
    return [f"{name} #{index + 1}" if name in names[:index] else name for index, name in enumerate(names)]


def _print_warnings(result: Evaluation) -> None:
    for warning in dict.fromkeys(
        chain.from_iterable(split_result.warnings for split_result in result.splits)
    ):
        numbers = ", ".join(
            str(split_result.split) for split_result in result.splits if warning in split_result.warnings
        )
        common.print_warning(f"{result.graph}, split {numbers}: {warning}")
    if undefined := [
        str(split_result.split) for split_result in result.splits if math.isnan(split_result.final_test)
    ]:
        reason = f"The test set has too few labels for {result.metric}, so the mean leaves it out."
        common.print_warning(f"{result.graph}, split {', '.join(undefined)}: {reason}")


def _serialise_evaluation(result: Evaluation, baselines: Baselines | None) -> dict[str, Any]:
    records = result.to_dict() | {
        "published": [asdict(figure) for figure in table.get_published_scores(result)]
    }
    if baselines:
        records["baselines"] = {
            name: Summary.from_scores(scores)._asdict()
            | {"scores": scores, "our_lead": asdict(paired_test.compare_with_evaluation(result, scores))}
            for name, scores in baselines.items()
        }
    return records


def _print_results(results: list[Evaluation], baselines: dict[str, Baselines], style: str) -> None:
    frame, notes = table.build_accuracy_table(results, baselines), table.build_table_notes(results)
    if style != "text":
        print((table.to_markdown if style == "markdown" else table.to_latex)(frame, notes), end="")
        return
    if len(results) == 1:
        _print_splits(results[0])
    common.print_table(frame.columns, frame.itertuples(index=False))
    print("", *notes, sep="\n")


def _print_splits(result: Evaluation) -> None:
    def format_score(score: float | None) -> str:
        return "–" if score is None or math.isnan(score) else f"{score:.2f}"

    columns = {
        "Split": [str(split_result.split) for split_result in result.splits],
        "Scorer val": [format_score(split_result.scorer_val) for split_result in result.splits],
        "Refiner val": [format_score(split_result.refiner_val) for split_result in result.splits],
        "Gate": ["open" if split_result.gate_open else "closed" for split_result in result.splits],
        **{f"{model.capitalize()} test": list(map(format_score, result.scores(model))) for model in STAGES},
    }
    if not result.has_refiner:
        columns = {name: columns[name] for name in ("Split", "Scorer val", "Scorer test")}
    common.print_table(list(columns), zip(*columns.values(), strict=True))
    print()
