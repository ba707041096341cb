"""Shared by `predict`, `forecast` and `score`: the options of a ranked list, its files and its summary."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from ncore.cli import common
from ncore.cli.outputs import check_outputs
lazy from ncore.nodes.model import PRIVACY_NOTICE
lazy from ncore.output import export, spreadsheets
lazy from ncore.output.findings import adapt_message
lazy from ncore.prediction import Prediction, Quality
lazy from ncore.prediction.result import find_rare_label, parse_ranking_class, require_flagged_class
lazy from ncore.prediction.thresholds import ThresholdObjective
lazy from ncore.runtime.paths import write_file
lazy from ncore.validation.trend import Period

_DEFAULT_TOP = 20
_PRINTED_ROW_COUNT = 10
_THRESHOLD_PANEL = "Flagging rows"

OutOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the list: .csv, .xlsx or .parquet.")
]
AllOption = Annotated[bool, typer.Option("--all", help="List the labelled nodes too.")]
TopOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="List only this many, and say what to expect.")
]
RankOption = Annotated[
    str | None,
    typer.Option(metavar="CLASS", help="A class, or confidence.", show_default="the rare class, if any"),
]
ContributionsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write every term of every score.")
]
SaveModelOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Also save the model, for `ncore score`. It holds node ids and words from the data.",
    ),
]
PrecisionOption = Annotated[
    float | None,
    typer.Option(
        metavar="PERCENT", help="Flag as many as keep this precision.", rich_help_panel=_THRESHOLD_PANEL
    ),
]
RecallOption = Annotated[
    float | None,
    typer.Option(
        metavar="PERCENT",
        help="Flag enough to find this much of the class.",
        rich_help_panel=_THRESHOLD_PANEL,
    ),
]
CostsOption = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="MISS FALSE_ALARM", help="Flag so as to cost least.", rich_help_panel=_THRESHOLD_PANEL
    ),
]
CutOffOption = Annotated[
    float | None,
    typer.Option(
        metavar="PROBABILITY", help="Flag from this probability up.", rich_help_panel=_THRESHOLD_PANEL
    ),
]


@dataclass(frozen=True)
class ListRequest:
    """The list options of one command. Call `check_options` before fitting, to fail early."""

    out: Path | None
    contributions: Path | None
    include_labelled: bool
    top: int | None
    rank_by: str | None
    objective: dict[str, Any]  # the arguments of `Prediction.flagging`
    as_json: bool

    def check_options(self, classes: tuple[str, ...], default_class: int | None) -> None:
        """Raise InputError for an invalid option. `default_class` is the ranking class without --rank-by."""
        for path in filter(None, (self.out, self.contributions)):
            export.validate_suffix(path)
        label = default_class if self.rank_by is None else parse_ranking_class(classes, self.rank_by)
        if self._has_objective:
            ThresholdObjective(**self.objective)
            require_flagged_class(label)

    def check_outputs(self, graph: common.LoadedGraph, source: Sequence[str], *others: Path | None) -> None:
        """Raise InputError unless the list's files and `others` are writable, and the list fits."""
        check_outputs((self.out, self.contributions, *others), source)
        row_count = int((graph.targets & ((graph.labels < 0) | self.include_labelled)).sum())
        for path, rows_per_node in ((self.out, 1), (self.contributions, len(graph.classes))):
            if path and path.suffix.lower() == ".xlsx":
                spreadsheets.check_excel_rows(rows_per_node * min(row_count, self.top or row_count))

    def apply_options(self, prediction: Prediction) -> Prediction:
        """Apply the ranking class and the threshold, and word the warnings for a terminal."""
        cautions = tuple(adapt_message(text, "terminal") for text in prediction.cautions)
        prediction = replace(prediction, cautions=cautions).store_in_model().with_ranking_class(self.rank_by)
        if not self._has_objective:
            return prediction
        if prediction.ranked_by is None:  # the class may be rare only among the labels
            prediction = replace(prediction, ranked_by=find_rare_label(prediction.run.graph))
        return prediction.flagging(**self.objective)

    def write_outputs(self, prediction: Prediction, extra_json: dict[str, object] | None = None) -> None:
        """Write the output files, and print the summary."""
        include_labelled, out = self.include_labelled, self.out
        with common.show_progress("Putting the reasons into words"):
            nodes = prediction.rank_nodes(include_labelled=include_labelled, top=self.top)
            row_limit = self.top if out else min(self.top or _PRINTED_ROW_COUNT, 1000)
            table = prediction.table(include_labelled=include_labelled, top=row_limit)
        top_count, warnings = min(self.top or _DEFAULT_TOP, len(nodes)), list(prediction.warnings)
        expected = prediction.describe_precision(None, top_count, include_labelled=include_labelled)
        if out and export.validate_suffix(out) == ".xlsx":
            note = expected and f"The first {top_count:,}: {expected}"
            write_file(
                out, export.build_workbook(prediction, table, nodes, [note], everyone=include_labelled)
            )
        elif out:
            write_file(out, export.serialise_table(table, export.validate_suffix(out), "Predictions"))
        if self.contributions:
            suffix = export.validate_suffix(self.contributions)
            write_file(
                self.contributions,
                export.serialise_table(prediction.tabulate_contributions(nodes), suffix, "Contributions"),
            )
        ids = prediction.run.graph.ids[nodes]
        for path, frame in ((out, table), (self.contributions, pd.DataFrame({"id": ids}))):
            warnings += export.list_format_warnings(frame, path) if path else []
        warnings = list(dict.fromkeys(warnings))
        if not len(nodes):
            warnings.append("Every node has a label already, so the list is empty. Add --all to list them.")
        for warning in warnings:
            common.print_warning(warning)

        label, classes = prediction.ranked_by, prediction.run.graph.classes
        if self.as_json:
            summary = {"rows": len(nodes), "out": out and str(out)}
            summary["ranked_by"] = "confidence" if label is None else classes[label]
            common.print_json(
                summary
                | self._format_prediction_json(prediction, top_count)
                | (extra_json or {})
                | {"warnings": warnings}
            )
            return
        print(*export.summarise_prediction(prediction, everyone=include_labelled), sep="\n")
        if prediction.quality.periods:
            print("\nQuality over time:")
            periods = prediction.backtest()
            common.print_table(list(periods), periods.itertuples(index=False), text_columns=2)
        if len(nodes):
            order = "confidence" if label is None else f"the probability of {classes[label]}"
            print(
                f"\nThe first {top_count:,} by {order}. {expected}" if expected else f"\nRanked by {order}."
            )
            columns = ["id", "name", "date", "predicted", "reason 1", order.removeprefix("the ")]
            print_rows(table.head(_PRINTED_ROW_COUNT if out else len(table)).filter(columns))
        print_destination(len(nodes), out)

    @property
    def _has_objective(self) -> bool:
        return any(value is not None for value in self.objective.values())

    def _format_prediction_json(self, prediction: Prediction, top: int) -> dict[str, object]:
        quality, threshold = prediction.quality, prediction.threshold
        precision = prediction.compute_precision(None, top, include_labelled=self.include_labelled)
        expected = prediction.expected(None, top, include_labelled=self.include_labelled)
        return {
            **format_quality_json(quality),
            "hold_out": {
                "nodes": quality.size,
                "chosen": quality.description,
                "by": quality.strategy,
                "why": quality.reason,
            },
            "over_time": list(map(format_period_json, quality.periods)),
            "gate": "open" if prediction.run.gate_open else "closed",
            "precision": precision and {"cut_off": top, "percent": precision.percent, **precision._asdict()},
            "expected": expected and expected._asdict(),
            "flagged": threshold
            and {
                "rows": len(prediction.list_flagged_nodes(self.include_labelled)),
                "class": prediction.run.graph.classes[threshold.label],
                "probability": threshold.probability,
                "aim": threshold.aim,
            },
            "notes": prediction.notes,
        }


def save_model(prediction: Prediction, path: Path | None) -> dict[str, object]:
    """Save the model of `prediction` if `path` is given, and return the JSON keys that report it."""
    if path:
        prediction.run.model.save(path)
        print(f"Saved the model to {path}. {PRIVACY_NOTICE}", file=sys.stderr)
    return {"model": path and str(path)}


def format_period_json(period: Period) -> dict[str, object]:
    return {"from": period.start, "to": period.end, "labels": period.size, **period.estimate._asdict()}


def format_quality_json(quality: Quality) -> dict[str, object]:
    return {
        "metric": quality.metric,
        "estimate": quality.estimate and quality.estimate._asdict(),
        "quality": quality.scores,
        "ranges": {metric: [estimate.low, estimate.high] for metric, estimate in quality.ranges.items()},
        "majority": quality.majority,
    }


def print_rows(table: pd.DataFrame) -> None:
    """Print a table of text columns followed by one column of probabilities."""
    rows = [(*texts, f"{probability:.4f}") for *texts, probability in table.itertuples(index=False)]
    common.print_table(list(table), rows, text_columns=len(table.columns) - 1)


def print_destination(rows: int, out: Path | None) -> None:
    if out:
        print(f"\nWrote {rows:,} row{'s' * (rows != 1)} to {out}.")
    elif rows:
        print("\nAdd --out FILE to write the whole list.")
