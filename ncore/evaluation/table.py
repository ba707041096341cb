"""The accuracy table, with a row for each model and a column for each graph, and its exports."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from ncore.core.metrics import METRICS
from ncore.evaluation.published import DJ_GNN_ROW, PAPER_ROW, PUBLISHED_SCORES, STRONG_ROW, PublishedScore
from ncore.evaluation.results import Evaluation, Summary

BEST_MARK = "★"
MAX_UNSCALED_COLUMNS = 4  # a LaTeX table with more columns is scaled to the line width
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
}


def build_accuracy_table(
    evaluations: Sequence[Evaluation],
    baselines: Mapping[str, Mapping[str, Sequence[float]]] | None = None,
    *,
    published: bool = True,
) -> pd.DataFrame:
    """Return text cells "mean ± deviation". `baselines` maps graph names to `evaluate_baselines` results."""
    cells: dict[str, dict[str, str]] = {}
    columns = {evaluation.graph: _format_column_title(evaluation) for evaluation in evaluations}
    for evaluation in evaluations:
        for row, stage in get_row_stages(evaluation).items():
            cells.setdefault(row, {})[_format_column_title(evaluation)] = str(evaluation.summary(stage))
    for graph, scores in (baselines or {}).items():
        for name, values in scores.items():
            cells.setdefault(name, {})[columns.get(graph, graph)] = str(Summary.from_scores(values))
    for row in (PAPER_ROW, DJ_GNN_ROW, STRONG_ROW) if published else ():
        for evaluation in evaluations:
            for published_score in get_published_scores(evaluation):
                if published_score.row == row:
                    cells.setdefault(row, {})[_format_column_title(evaluation)] = (
                        f"{published_score.score:.2f}"
                    )
    table = pd.DataFrame(list(cells.values()), index=list(cells)).fillna("–")
    return table.rename_axis("Model").reset_index()


def mark_best_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as text, with BEST_MARK after the highest score in each column but the first.

    A cell is a number or text that starts with one. Scores that are displayed alike are marked alike.
    """
    marked = table.map(
        lambda cell: cell if isinstance(cell, str) else "–" if pd.isna(cell) else f"{cell:.1f}"
    )
    for title in marked.columns[1:]:
        scores = pd.to_numeric(marked[title].str.partition(" ")[0], errors="coerce")
        marked.loc[scores == scores.max(), title] += f" {BEST_MARK}"
    return marked


def get_row_stages(evaluation: Evaluation) -> dict[str, str]:
    """Map the title of each of the evaluation's rows to its stage."""
    rows = {f"{evaluation.scorer} scorer": "scorer"}
    if evaluation.has_refiner:
        rows |= {f"{evaluation.scorer} + refiner": "refiner", f"{evaluation.scorer}, gated": "final"}
    return rows


def get_published_scores(evaluation: Evaluation) -> list[PublishedScore]:
    """Return the published scores for the evaluation's graph and metric."""
    candidates = PUBLISHED_SCORES.get(evaluation.graph, ()) if evaluation.is_catalogued else ()
    return [published_score for published_score in candidates if published_score.metric == evaluation.metric]


def build_table_notes(evaluations: Sequence[Evaluation], *, published: bool = True) -> list[str]:
    """Return the table's footnotes: the meaning of its cells, and the source of each published score."""
    counts = " or ".join(map(str, sorted({len(evaluation.splits) for evaluation in evaluations})))
    scope = ", on 1 split" if counts == "1" else f": mean ± standard deviation over {counts} splits"
    lines = [f"Test score in percent{scope}."]
    if margins := sorted({evaluation.margin for evaluation in evaluations if evaluation.has_refiner}):
        lines[0] += f" The gate's margin is {' or '.join(f'{margin:g}' for margin in margins)} points."
    sources: dict[str, dict[str, dict[str, None]]] = {}
    for evaluation in evaluations if published else ():
        for published_score in get_published_scores(evaluation):
            sources.setdefault(published_score.row, {}).setdefault(published_score.source, {})[
                evaluation.title
            ] = None
    for row, graphs_by_source in sources.items():
        citations = [
            f"{source} ({', '.join(graphs)})" if row == STRONG_ROW else source
            for source, graphs in graphs_by_source.items()
        ]
        lines.append(f"{row}, over all ten splits: {'; '.join(citations)}.")
    return lines


def to_markdown(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """Format `table` as Markdown, with the first column aligned left and the others right."""

    def escape_text(text: object) -> str:
        return re.sub(r"([\\`*_\[\]<>|~$#]|&(?=\w+;))", r"\\\1", _collapse_whitespace(text))

    rows = [[escape_text(cell) for cell in row] for row in (table.columns, *table.itertuples(index=False))]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        f"| {' | '.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])} |"
        for row in rows
    ]
    return "\n\n".join(["\n".join(lines), *map(escape_text, notes)]) + "\n"


def to_latex(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """Format `table` as a LaTeX float captioned with `notes`. The first line lists the packages needed."""

    def escape_text(text: object) -> str:
        return _collapse_whitespace(text).translate(str.maketrans(_LATEX_ESCAPES))  # type: ignore[arg-type]

    header, *rows = (
        " & ".join(map(escape_text, row)) + r" \\" for row in (table.columns, *table.itertuples(index=False))
    )
    tabular = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
    ]
    is_wide = len(table.columns) > MAX_UNSCALED_COLUMNS
    lines = [
        r"% \usepackage{booktabs,graphicx}" if is_wide else r"% \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        *([rf"\caption{{{escape_text(' '.join(notes))}}}"] if notes else []),
        *([_SHRINK_TO_FIT, *tabular[:-1], tabular[-1] + "}"] if is_wide else tabular),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_column_title(evaluation: Evaluation) -> str:
    metric = "" if evaluation.metric == "accuracy" else f" ({METRICS[evaluation.metric]})"
    return evaluation.title + metric


def _collapse_whitespace(text: object) -> str:
    return " ".join(str(text).split())
