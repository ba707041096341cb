"""`ncore compare`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from ncore.cli import common
from ncore.cli.source import add_graph_parameters
lazy from ncore.analysis.slices import COMPARISON_GROUPINGS, compare_group_accuracy
lazy from ncore.core.metrics import METRICS
lazy from ncore.nodes.cached import fit_cached
lazy from ncore.nodes.external_model import ExternalModel
lazy from ncore.output import wording


@add_graph_parameters
def run_compare(
    graph: common.LoadedGraph,
    source: list[str],
    predictions: Annotated[Path, typer.Option(metavar="FILE", help=common.PREDICTIONS_HELP)],
    name: Annotated[
        str | None, typer.Option(help="What to call your model.", show_default="the file's name")
    ] = None,
    split: common.SplitOption = 0,
    scorer: common.ScorerOption = "evidence",
    refiner: common.RefinerOption = True,
    margin: common.MarginOption = common.DEFAULT_MARGIN,
    metric: common.MetricOption = None,
    device: common.DeviceOption = "auto",
    as_json: common.JsonOption = False,
) -> None:
    """Put your own model's predictions through the gate, and show where it beats ncore."""
    external_model = ExternalModel.from_source(predictions, graph, split, name)
    options: dict[str, Any] = {
        "refine": refiner,
        "metric": metric,
        "device": device,
        "persist": common.is_cacheable(graph, source),
    }
    with common.show_progress(graph.about.name) as progress:
        run = fit_cached(graph, split, scorer, **options, progress=progress)
    comparison = external_model.compare_with(run.with_margin(margin))
    for warning in (*run.warnings, *comparison.warnings):
        common.print_warning(warning)
    if as_json:
        common.print_json(comparison.to_dict())
        return
    print(
        comparison.verdict,
        wording.describe_significance(comparison.gate.gain, *comparison.interval()),
        end="\n\n",
    )
    scores = [(model, f"{val:.2f}", f"{test:.2f}") for model, val, test in comparison.scores.to_numpy()]
    common.print_table((METRICS[run.settings.metric], "Validation", "Test"), scores)
    for grouping in COMPARISON_GROUPINGS:
        rows = [
            (*row[:2], f"{row.Ours:.1f}", f"{row.Theirs:.1f}")
            for row in compare_group_accuracy(comparison, grouping).itertuples(False)
        ]
        print()
        common.print_table(
            (
                f"Accuracy by {grouping.lower()}",
                "Nodes",
                comparison.reference.name,
                comparison.challenger.name,
            ),
            rows,
        )
    print(f"\n{wording.describe_disagreement(comparison)}")
