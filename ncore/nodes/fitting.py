"""The fitting pipeline: scorer, refiner, gate. Each stage receives only the labels that it may read."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ncore.core.arrays import scatter_values
from ncore.core.errors import InputError
from ncore.core.gate import DEFAULT_MARGIN, check_margin
from ncore.core.graph import Graph
from ncore.core.metrics import parse_metric, select_default_metric
from ncore.core.splits import FOLD_COUNT, Split, assign_folds
from ncore.nodes.memory import check_fit_memory
from ncore.nodes.model import FitSettings
from ncore.nodes.model.drift import FeatureProfile
from ncore.nodes.model.identity import compute_node_identities
from ncore.nodes.model.signature import GraphSignature
from ncore.nodes.refiner.external import RefinerFunction
from ncore.nodes.run import Model, Run
from ncore.nodes.scorers import get_scorer_class
from ncore.nodes.scorers.base import FoldedLabels
from ncore.numerics.graph_inputs import InputConstants
from ncore.runtime.progress import Progress, ignore_progress, scale_progress
from ncore.runtime.threads import limit_blas_threads
from ncore.validation.labelled_split import get_labelled_split
from ncore.validation.leakage import remove_leakage


def fit(
    graph: Graph,
    split: int | Split = 0,
    scorer: str = "evidence",
    *,
    weights: Mapping[str, float] | None = None,
    refine: bool = True,
    refiner: RefinerFunction | None = None,
    margin: float = DEFAULT_MARGIN,
    metric: str | None = None,
    folds: ArrayLike | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Run:
    """Fit a scorer on a split's training labels, then a refiner that must pass the validation gate.

    Parameters
    ----------
    graph : Graph
        A graph with labels.
    split : int or Split
        The number of one of `graph.splits`, or a split of your own.
    scorer : {"evidence", "paper"}
        The additive scorer to fit.
    weights : mapping of str to float, optional
        Fixed weights in place of tuning, named as in `run.fitted.weights`.
    refine : bool
        Whether to train a refiner. None is trained if the split has no validation nodes.
    refiner : callable, optional
        A replacement for the built-in refiner, called as `refiner(graph, train, labels, prior)`. It receives
        the graph without labels, the training nodes, their labels, and the scorer's out-of-fold log-odds
        [nodes, classes]. It returns logits of that shape.
    margin : float
        The percentage points by which the refiner must beat the scorer on validation nodes.
    metric : str, optional
        The metric of the gate and of `Run.score`, such as "accuracy" or "roc_auc". The default is the graph's
        own, or else one chosen from the training labels' class balance.
    folds : array_like of int, optional
        A cross-validation fold from 0 to 4 for every node, to keep groups of nodes together. The default is
        stratified random folds.
    seed : int
        The random seed.
    device : str
        Where the refiner trains: "auto", "cpu", "cuda" or "cuda:N".
    progress : callable, optional
        Called with the fraction done and a description of the current step.

    Returns
    -------
    Run
        The fitted model applied to `graph`.

    Raises
    ------
    InputError
        If an argument is invalid, or no training node has a label.

    Examples
    --------
    >>> import ncore
    >>> graph = ncore.Graph.from_arrays([[0, 1], [1, 2], [3, 4], [4, 5]], labels=[0, -1, -1, 1, -1, -1])
    >>> run = ncore.fit(graph, ncore.Split(train=[0, 3], val=[], test=[]))
    >>> run.probabilities.shape
    (6, 2)
    """
    scorer_class = get_scorer_class(scorer)
    if not isinstance(seed, int | np.integer):
        raise InputError(f"seed must be an integer, got {seed!r}.")
    if weights is not None and not isinstance(weights, Mapping):
        raise InputError(f"weights must be a mapping from names to numbers, got {type(weights).__name__}.")
    parts = get_labelled_split(graph, split)
    check_fit_memory(graph, scorer, len(parts.train))
    if graph.needs_leakage_screening:
        graph = remove_leakage(graph, parts.train)
    labels = graph.labels[parts.train]
    metric = parse_metric(metric or graph.about.metric or select_default_metric(labels))
    split_index = None if isinstance(split, Split) else int(split)
    settings = FitSettings(scorer, metric, check_margin(margin), int(seed), split_index, weights)
    train_labels = FoldedLabels(parts.train, labels, _resolve_folds(graph, parts.train, folds, settings.seed))
    if refiner is not None and not (callable(refiner) and refine and len(parts.val)):
        raise InputError(
            "refiner= takes a function, and needs refine=True and validation nodes for the gate. "
            "To leave the refiner out, give refine=False."
        )
    refine = refine and len(parts.val) > 0
    scorer_fraction = 0.3 if refine else 1.0
    with limit_blas_threads():
        fitted = scorer_class.fit(
            graph.unlabelled,
            train_labels,
            weights,
            settings.seed,
            scale_progress(progress, 0, scorer_fraction),
        )
    model = Model(
        settings,
        GraphSignature.from_graph(graph),
        graph.unlabelled.derived(InputConstants.from_graph),
        graph.unlabelled.derived(_build_feature_profile),
        compute_node_identities(graph, graph.provenance.schema),
        scatter_values(graph.num_nodes, train_labels.nodes, train_labels.folds, np.int8),
        np.bincount(labels, minlength=len(graph.classes)),
        fitted.scorer,
        schema=graph.provenance.schema,
    )
    run = Run(model, graph, parts, fitted)
    run = run.replace_model_fields(warnings=(*graph.provenance.warnings, *_collect_warnings(run)))
    if refiner is not None:
        return run.apply_external_refiner(refiner)
    return run.fit_refiner(device, scale_progress(progress, scorer_fraction, 1)) if refine else run


def _build_feature_profile(graph: Graph) -> FeatureProfile:
    return FeatureProfile.from_graph(graph, graph.derived(InputConstants.from_graph).encoder)


def _resolve_folds(graph: Graph, train: np.ndarray, folds: ArrayLike | None, seed: int) -> np.ndarray:
    if folds is None:
        return assign_folds(graph.keys[train], graph.labels[train], seed)
    node_folds = np.asarray(folds)
    if node_folds.shape != (graph.num_nodes,) or not np.isin(node_folds[train], range(FOLD_COUNT)).all():
        raise InputError(
            f"folds must give each of {graph.num_nodes:,} nodes a fold from 0 to {FOLD_COUNT - 1}."
        )
    return node_folds[train].astype(np.int64)


def _collect_warnings(run: Run) -> tuple[str, ...]:
    """Return warnings about the model's reliability, based on training labels only."""
    counts, warnings = run.model.class_counts, []
    if absent := [repr(name) for name, count in zip(run.graph.classes, counts, strict=True) if not count]:
        warnings.append(f"No training node has class {', '.join(absent[:10])}, so it cannot be learned.")
    if np.count_nonzero(counts) == 1:
        warnings.append("All training nodes have the same class, so there is nothing to tell apart.")
    elif counts.max() < 3:
        warnings.append("With one or two labels a class, nothing can be cross-validated. Add labels.")
    elif not run.score("train") > run.score_majority_baseline("train"):
        warnings.append(
            "In cross-validation the scorer does not beat always guessing the commonest class. "
            "Do not rely on its predictions."
        )
    return tuple(warnings)
