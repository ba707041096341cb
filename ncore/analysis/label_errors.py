"""Detection of likely label errors, with the evidence for each."""

from typing import NamedTuple

import pandas as pd

from ncore.analysis import slices
from ncore.core.graph import Graph
from ncore.core.splits import Split
from ncore.nodes.fitting import fit
from ncore.prediction.pipeline import require_labels
from ncore.prediction.reasons import build_reason_columns
from ncore.runtime.progress import Progress, ignore_progress
from ncore.validation.leakage import remove_leakage, trust_all_inputs


class LabelErrors(NamedTuple):
    """The `table` of suspected label errors, and the `warnings` of the run that found them."""

    table: pd.DataFrame
    warnings: tuple[str, ...]


def doubtful_labels(
    graph: Graph,
    scorer: str = "evidence",
    *,
    top: int | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> LabelErrors:
    """List the nodes whose out-of-fold prediction confidently contradicts their label.

    Leaking columns are excluded, because they would confirm whichever label they were derived from. The
    refiner is not used, because it is trained on every label.

    Parameters
    ----------
    graph : Graph
        A graph with labels.
    scorer : {"evidence", "paper"}
        The scorer to fit.
    top : int, optional
        The maximum number of rows. The default is all of them.
    seed : int
        Seeds the fit.
    progress : callable
        Called with the fraction completed and a message.

    Returns
    -------
    LabelErrors
        `table` has each node's label, prediction and reasons, by increasing probability of the label.
        `warnings` holds the run's warnings.

    Raises
    ------
    InputError
        If `graph` has too few labels, or `scorer` is unknown.

    Examples
    --------
    >>> import ncore
    >>> table, warnings = ncore.doubtful_labels(ncore.load("karate"))
    >>> bool((table["label"] != table["predicted"]).all())
    True
    """
    labelled_nodes = require_labels(graph)
    split = Split(labelled_nodes, labelled_nodes[:0], labelled_nodes[:0])
    run = fit(
        trust_all_inputs(remove_leakage(graph, labelled_nodes)), split, scorer, seed=seed, progress=progress
    )
    nodes, names = slices.find_label_errors(run, labelled_nodes)[:top], pd.array(graph.classes, "string")
    columns = {
        "id": graph.ids[nodes],
        **({} if graph.titles is None else {"name": graph.titles[nodes]}),
        "label": names[graph.labels[nodes]],
        "probability of the label": run.probabilities[nodes, graph.labels[nodes]],
        "predicted": names[run.predictions[nodes]],
        "confidence": run.confidence[nodes],
    }
    reasons = enumerate(build_reason_columns(run, nodes, run.predictions[nodes]), 1)
    table = pd.DataFrame(columns | {f"reason {rank}": texts.to_pandas() for rank, texts in reasons})
    return LabelErrors(table, run.warnings)
