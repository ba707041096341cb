"""Export of predictions to CSV, Excel and Parquet."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.core.release import VERSION
from ncore.io.names import make_unique_name
from ncore.output import spreadsheets
from ncore.prediction import Prediction

SUFFIXES = (".csv", ".xlsx", ".parquet")
_MAX_CONTRIBUTION_ROWS = 20_000  # a judgement call; a larger sheet is slow to write and to open


def validate_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot tell what to write to {path}: end its name in {', '.join(SUFFIXES)}.")
    return path.suffix.lower()


def serialise_table(frame: pd.DataFrame, suffix: str, sheet: str, warnings: Sequence[str] = ()) -> bytes:
    if suffix == ".csv":
        return spreadsheets.to_csv(frame)
    if suffix == ".xlsx":
        return spreadsheets.to_excel(
            {sheet: frame} | ({"About": _build_about_sheet(warnings)} if warnings else {})
        )
    content = io.BytesIO()
    frame.to_parquet(content, index=False)
    return content.getvalue()


def warn_about_escaped_ids(ids: pd.Index | pd.Series) -> list[str]:
    """Return a warning if CSV export adds an apostrophe to any of `ids`, else an empty list."""
    id_series = pd.Series(ids)
    escaped = id_series[spreadsheets.find_formula_cells(id_series)]
    if escaped.empty:
        return []
    return [
        f"In CSV, {len(escaped):,} of the ids, such as {escaped.iloc[0]!r}, get a leading apostrophe, so "
        "that a spreadsheet does not run them as formulas. Excel and Parquet files keep them exactly."
    ]


def list_format_warnings(table: pd.DataFrame, path: Path) -> list[str]:
    """Return warnings about the text of `table` that the format of `path` cannot store exactly."""
    suffix = validate_suffix(path)
    if suffix != ".xlsx":
        return warn_about_escaped_ids(table["id"]) if suffix == ".csv" and "id" in table else []
    return [
        f"An Excel cell holds {spreadsheets.MAX_CELL_LENGTH:,} characters, so longer values of {name!r} "
        f"continue in '{name} (part 2)'. CSV and Parquet files keep them in one cell."
        for name, column in table.select_dtypes(exclude="number").items()
        if spreadsheets.find_long_cells(column).any()
    ]


def summarise_quality(prediction: Prediction) -> list[str]:
    """Return sentences on the estimated quality of `prediction`, and on how it was validated."""
    quality, new_labels = prediction.quality, prediction.new_labels
    sentences = [quality.summary(), quality.describe_hold_out()]
    if new_labels and new_labels.estimate and (quality.strategy != "new" or quality.estimate is None):
        sentences.append(
            f"On {new_labels.size:,} new labels, hidden while they were scored, it scores "
            f"{new_labels.estimate}."
        )
    return list(filter(None, [*sentences, *prediction.notes, quality.describe_gate()]))


def summarise_prediction(prediction: Prediction, *, everyone: bool = False) -> list[str]:
    return list(
        filter(
            None, [*summarise_quality(prediction), prediction.describe_threshold(include_labelled=everyone)]
        )
    )


def build_flagged_table(
    prediction: Prediction, source_rows: pd.DataFrame | None, *, include_labelled: bool = False
) -> pd.DataFrame:
    """Return the flagged rows by decreasing probability: the columns of `source_rows`, then the list's.

    `prediction` must have a threshold, and `source_rows` is indexed by node. A list column that repeats a
    source column is omitted, and one that only has its name is renamed.
    """
    assert prediction.threshold
    by = prediction.run.graph.classes[prediction.threshold.label]
    top = len(prediction.list_flagged_nodes(include_labelled))
    table = prediction.table(by, include_labelled=include_labelled, top=top)
    table = table.drop(columns=["flagged", "reasons for", "confidence"])
    table = table[sorted(table, key=lambda title: title.startswith(("predicted", "reason")))]
    if source_rows is None:
        return table
    nodes = prediction.rank_nodes(by, include_labelled=include_labelled, top=top)
    result = source_rows.reindex(nodes).reset_index(drop=True)
    for title, column in table.items():
        is_repeated = title in ("id", "name", "label") and any(
            own.tolist() == column.tolist() for _, own in result.items()
        )
        if not is_repeated:
            result[make_unique_name(str(title), result.columns)] = column
    return result


def build_workbook(
    prediction: Prediction,
    table: pd.DataFrame,
    nodes: np.ndarray,
    remarks: Sequence[str],
    *,
    everyone: bool = False,
) -> bytes:
    """Return a workbook of `table`, with sheets for provenance, quality and `nodes`' contributions."""
    quality, run = prediction.quality, prediction.run
    about = describe_export(prediction, remarks, everyone=everyone)
    sheets = {"Predictions": table, "About": _build_about_sheet(about), "Quality": quality.tabulate_metrics()}
    if quality.periods:
        sheets["Over time"] = prediction.backtest()
    if len(nodes) * len(run.graph.classes) <= _MAX_CONTRIBUTION_ROWS:
        sheets["Contributions"] = prediction.tabulate_contributions(nodes)
    return spreadsheets.to_excel(sheets)


def describe_export(prediction: Prediction, remarks: Sequence[str], *, everyone: bool) -> list[str]:
    """Return the sentences of a workbook's About sheet: the provenance, warnings, `remarks` and quality."""
    run = prediction.run
    return [
        f"Predictions for {run.graph.about.name}, by ncore {VERSION} with the "
        f"{run.settings.scorer} scorer, fitted on {run.model.class_counts.sum():,} labels.",
        *(["The data is generated."] if run.graph.about.generated else []),
        *prediction.warnings,
        *remarks,
        *summarise_prediction(prediction, everyone=everyone),
        "Reasons are the strongest parts of each score. They show what the model used, not causes.",
    ]


def _build_about_sheet(sentences: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({"About these predictions": list(dict.fromkeys(filter(None, sentences)))})
