"""Rich notebook displays, built from the dashboard's text and figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from html import escape

import pandas as pd
import plotly.graph_objects as go
lazy from IPython.display import display

from ncore.analysis import slices
from ncore.core import homophily
from ncore.core.explanation import Explanation
from ncore.core.graph import Graph
from ncore.core.metrics import METRICS
from ncore.evaluation import Evaluation, gating, table
from ncore.nodes.comparison import Comparison
from ncore.nodes.run import Run
from ncore.output import report, wording
from ncore.output.figures.comparison import group_bars
from ncore.output.figures.explanation import waterfall
from ncore.output.figures.gate import plot_gains
from ncore.output.figures.homophily import class_sizes
from ncore.output.figures.slices import plot_class_matrix
from ncore.prediction import Prediction

_MAX_ROWS = 10


@dataclass(frozen=True, eq=False)
class Description:
    """A summary of a result: a `title`, `sentences`, a small `table`, Plotly `figures` and `warnings`."""

    title: str
    sentences: Sequence[str]
    table: pd.DataFrame | None = None
    figures: Sequence[go.Figure] = ()
    warnings: Sequence[str] = ()

    @property
    def html(self) -> str:
        """HTML of all but the figures. The CSS classes stop a notebook from parsing dollar signs as TeX."""
        parts = [f"<p><b>{escape(self.title)}</b></p>"]
        parts += [f"<p><b>Warning:</b> {escape(text)}</p>" for text in self.warnings]
        parts += [f"<p>{escape(text)}</p>" for text in self.sentences if text]
        if self.table is not None and len(self.table):
            parts.append(self.table.to_html(index=False, border=0, na_rep="–", float_format="{:.2f}".format))
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _ipython_display_(self) -> None:
        display({"text/html": self.html, "text/plain": self.title}, raw=True)
        for figure in self.figures:
            # Emit a MIME bundle: in a terminal, `show` would open a browser.
            display(figure._repr_mimebundle_(), raw=True)


@singledispatch
def describe(result: object) -> Description:
    """Return the summary that a notebook displays for `result`.

    Parameters
    ----------
    result : Graph, Run, Explanation, Prediction, Comparison or Evaluation
        The object to summarise.

    Returns
    -------
    Description
        Its `sentences`, `table` and `figures` hold the display as data.

    Raises
    ------
    TypeError
        If `result` has another type.

    Examples
    --------
    >>> import ncore
    >>> description = ncore.describe(ncore.load("karate"))
    >>> len(description.figures)  # the class sizes
    1
    """
    raise TypeError(f"ncore cannot describe a {type(result).__name__}.")


@describe.register
def _describe_graph(graph: Graph) -> Description:
    about, has_labels = graph.about, bool((graph.labels >= 0).any())
    sentences = [
        "Generated data." * about.generated,
        about.description,
        about.credit and f"Source: {about.credit}.",
    ]
    sentences += [homophily.describe_graph_homophily(graph)] if has_labels else []
    return Description(
        _get_title(graph),
        sentences,
        None,
        [class_sizes(graph)] if has_labels else [],
        graph.provenance.warnings,
    )


@describe.register
def _describe_run(run: Run) -> Description:
    sentences = [run.gate.verdict() if run.gate else "", f"{METRICS[run.settings.metric]}, in percent:"]
    figures = []
    if len(run.split.test) and not run.adjustments:
        counts = slices.compute_confusion_matrix(run, run.split.test)
        figures = [plot_class_matrix(counts, run.graph.classes, "True class of test nodes", "Predicted")]
    return Description(
        _get_title(run), sentences, report.tabulate_results(run), figures, report.collect_warnings(run)
    )


@describe.register
def _describe_explanation(explanation: Explanation) -> Description:
    sentences = [wording.describe_reasons(explanation, explanation.rival), *explanation.notes]
    return Description(
        _get_title(explanation), sentences, report.tabulate_evidence(explanation), [waterfall(explanation)]
    )


@describe.register
def _describe_prediction(prediction: Prediction) -> Description:
    quality = prediction.quality
    sentences = [
        quality.summary() if quality.estimate else "",
        quality.describe_hold_out(),
        *prediction.notes,
    ]
    sentences += [prediction.describe_threshold(), prediction.describe_precision(None, _MAX_ROWS)]
    return Description(
        _get_title(prediction), sentences, prediction.table(top=_MAX_ROWS), (), prediction.warnings
    )


@describe.register
def _describe_comparison(comparison: Comparison) -> Description:
    significance = wording.describe_significance(comparison.gate.gain, *comparison.interval())
    sentences = [f"{comparison.verdict} {significance}", wording.describe_disagreement(comparison)]
    warnings = *comparison.warnings, *comparison.run.warnings
    return Description(
        _get_title(comparison), sentences, comparison.scores, [group_bars(comparison)], warnings
    )


@describe.register
def _describe_evaluation(evaluation: Evaluation) -> Description:
    margin, evaluations = evaluation.margin, [evaluation]
    figures = (
        [plot_gains(gating.tabulate_decisions(evaluation, margin), margin)] if evaluation.has_refiner else []
    )
    warnings = list(dict.fromkeys(text for result in evaluation.splits for text in result.warnings))
    return Description(
        _get_title(evaluation),
        table.build_table_notes(evaluations),
        table.build_accuracy_table(evaluations),
        figures,
        warnings,
    )


def _get_title(result: object) -> str:
    return repr(result)[1:-1]
