"""Error analysis: node filters, confusion matrix cells, and accuracy by group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncore.analysis.terms import assign_commit_steps
from ncore.core.errors import make_unknown_error
from ncore.core.graph import Graph
from ncore.core.homophily import compute_node_homophily
from ncore.nodes.comparison import Comparison
from ncore.nodes.run import Run
from ncore.nodes.scored_split import ScoredSplit

ROLES = ("training", "validation", "test", "unlabelled", "unused", "not predicted")
_MAX_CLOSE_MARGIN = 0.1  # difference between the top two probabilities; a judgement call
_MIN_CONFIDENCE = 0.5  # more likely than all other classes together
_QUINTILES = ("first fifth", "second fifth", "third fifth", "fourth fifth", "last fifth")


@dataclass(frozen=True, eq=False)
class NodeGroups:
    """A partition of `nodes`: `nodes[i]` is in the group `names[group_indices[i]]`."""

    names: tuple[str, ...]
    nodes: np.ndarray
    group_indices: np.ndarray

    def get_members(self, group: int) -> np.ndarray:
        return self.nodes[self.group_indices == group]

    def compute_accuracy(self, run: ScoredSplit, predictions: np.ndarray | None = None) -> pd.DataFrame:
        """Return a row per non-empty group, indexed by group. `predictions` defaults to the run's."""
        predictions = run.predictions if predictions is None else predictions
        sizes = np.bincount(self.group_indices, minlength=len(self.names))
        correct_groups = self.group_indices[predictions[self.nodes] == run.graph.labels[self.nodes]]
        frame = pd.DataFrame(
            {
                "Group": self.names,
                "Nodes": sizes,
                "Right": np.bincount(correct_groups, minlength=len(self.names)),
            }
        )
        return frame[sizes > 0].assign(Accuracy=lambda rows: 100 * rows["Right"] / rows["Nodes"])


class NodeFilter(NamedTuple):
    description: str
    find: Callable[[Run, np.ndarray], np.ndarray]  # filters the given nodes, and sorts them by relevance


def get_roles(run: Run) -> np.ndarray:
    """Return each node's index into `ROLES`."""
    role = np.where(run.graph.labels < 0, ROLES.index("unlabelled"), ROLES.index("unused")).astype(np.int8)
    role[~run.graph.targets] = ROLES.index("not predicted")
    for role_index, nodes in enumerate((run.split.train, run.split.val, run.split.test)):
        role[nodes] = role_index
    return role


def find_confident_errors(run: Run, nodes: np.ndarray) -> np.ndarray:
    nodes = _filter_labelled(run, nodes)
    errors = nodes[
        (run.predictions[nodes] != run.graph.labels[nodes]) & (run.confidence[nodes] > _MIN_CONFIDENCE)
    ]
    return sort_by_confidence(run, errors)


def find_low_margin_nodes(run: Run, nodes: np.ndarray) -> np.ndarray:
    if len(run.graph.classes) < 2:
        return nodes[:0]
    top_two = np.partition(run.probabilities[nodes], -2, axis=1)[:, -2:]
    margins = top_two[:, 1] - top_two[:, 0]
    return nodes[margins < _MAX_CLOSE_MARGIN][np.argsort(margins[margins < _MAX_CLOSE_MARGIN], kind="stable")]


def find_refiner_corrections(run: Run, nodes: np.ndarray) -> np.ndarray:
    return _find_correct_only_by(run, nodes, refiner=True)


def find_refiner_regressions(run: Run, nodes: np.ndarray) -> np.ndarray:
    return _find_correct_only_by(run, nodes, refiner=False)


def find_label_errors(run: Run, _: np.ndarray) -> np.ndarray:
    """Return training nodes with confident out-of-fold errors, least probable label first."""
    errors = find_confident_errors(run, run.split.train)
    return errors[np.argsort(run.probabilities[errors, run.graph.labels[errors]], kind="stable")]


NODE_FILTERS = {
    "Confident mistakes": NodeFilter("Wrong, with over 50% confidence.", find_confident_errors),
    "Close calls": NodeFilter(
        "The two likeliest classes are less than 10 points apart.", find_low_margin_nodes
    ),
    "Fixed by the refiner": NodeFilter(
        "The scorer is wrong and the neural refiner is right.", find_refiner_corrections
    ),
    "Broken by the refiner": NodeFilter(
        "The scorer is right and the neural refiner is wrong.", find_refiner_regressions
    ),
    "Training labels that look wrong": NodeFilter(
        "With its label hidden, the node is confidently put in another class.", find_label_errors
    ),
}


def compute_confusion_matrix(run: Run, nodes: np.ndarray) -> np.ndarray:
    """Return counts [true class, predicted class] of the labelled `nodes`."""
    count = len(run.graph.classes)
    return np.bincount(assign_confusion_cells(run, nodes)[1], minlength=count * count).reshape(count, count)


def find_most_frequent_error(counts: np.ndarray) -> tuple[int, int] | None:
    """Return the most frequent error as (true, predicted), or None if it is tied or occurs once."""
    errors = counts - np.diag(counts.diagonal())
    cells = np.argwhere(errors == errors.max())
    return (int(cells[0, 0]), int(cells[0, 1])) if len(cells) == 1 and errors.max() > 1 else None


def label_class_matrix(counts: np.ndarray, classes: tuple[str, ...], rows: str, columns: str) -> pd.DataFrame:
    """Return `counts` as a frame labelled with the class names, for download."""
    frame = pd.DataFrame(counts, columns=[f"{columns} {name}" for name in classes])
    frame.insert(0, rows, classes)
    return frame


def assign_confusion_cells(run: Run, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled `nodes`, and each one's flat index into the confusion matrix."""
    nodes = _filter_labelled(run, nodes)
    return nodes, run.graph.labels[nodes] * len(run.graph.classes) + run.predictions[nodes]


def group_by_class(run: ScoredSplit, nodes: np.ndarray) -> NodeGroups:
    nodes = _filter_labelled(run, nodes)
    return NodeGroups(run.graph.classes, nodes, run.graph.labels[nodes])


def group_by_degree(run: ScoredSplit, nodes: np.ndarray) -> NodeGroups:
    """Group the labelled `nodes` by degree: 0, 1, 2–3, 4–7 and so on."""
    nodes = _filter_labelled(run, nodes)
    bits = np.frexp(run.graph.degrees[nodes])[1]
    ranges = (f"{2 ** (size - 1):,}–{2**size - 1:,}" for size in range(2, bits.max(initial=0) + 1))
    return NodeGroups(("0", "1", *ranges), nodes, bits)


def group_by_homophily(run: ScoredSplit, nodes: np.ndarray) -> NodeGroups:
    nodes = _filter_labelled(run, nodes)
    fractions = run.graph.derived(compute_node_homophily)[nodes]
    names = (*(f"{low}–{low + 20}%" for low in range(0, 100, 20)), "no labelled neighbour")
    return NodeGroups(
        names, nodes, np.where(np.isnan(fractions), 5, bin_fractions(np.nan_to_num(fractions), 5))
    )


def group_by_commit_order(run: Run, nodes: np.ndarray) -> NodeGroups:
    nodes = _filter_labelled(run, nodes)
    return NodeGroups(
        ("training nodes", *_QUINTILES), nodes, assign_commit_steps(run, nodes, len(_QUINTILES))
    )


# Grouping name → (grouping function, axis title).
GROUPINGS: dict[str, tuple[Callable[..., NodeGroups], str]] = {
    "Class": (group_by_class, "True class"),
    "Degree": (group_by_degree, "Number of neighbours"),
    "Local homophily": (group_by_homophily, "Neighbours in the node's class"),
    "Commit order": (group_by_commit_order, "When it was decided, surest first"),
}
COMPARISON_GROUPINGS = ("Class", "Degree", "Local homophily")


def compare_group_accuracy(comparison: Comparison, by: str = "Class") -> pd.DataFrame:
    """Return both models' accuracy by group on test nodes, or validation nodes if there are none."""
    if by not in COMPARISON_GROUPINGS:
        raise make_unknown_error("grouping", by, COMPARISON_GROUPINGS)
    run = comparison.run
    groups = GROUPINGS[by][0](run, run.split.test if len(run.split.test) else run.split.val)
    own_accuracy, other_accuracy = (
        groups.compute_accuracy(run, model.predictions)
        for model in (comparison.reference, comparison.challenger)
    )
    return own_accuracy[["Group", "Nodes"]].assign(
        Ours=own_accuracy["Accuracy"], Theirs=other_accuracy["Accuracy"]
    )


def bin_fractions(fractions: np.ndarray, bin_count: int) -> np.ndarray:
    """Assign `fractions` to equal-width bins on [0, 1].

    Bins are closed on the left; the last also includes 1.
    """
    return np.minimum(np.floor(fractions * bin_count + 1e-9), bin_count - 1).astype(np.int64)


def compute_homophily_histogram(graph: Graph, bin_count: int = 10) -> np.ndarray:
    """Return node counts [classes, bins] by the fraction of same-class neighbours."""
    fractions = graph.derived(compute_node_homophily)
    is_defined = ~np.isnan(fractions)
    cells = graph.labels[is_defined] * bin_count + bin_fractions(fractions[is_defined], bin_count)
    return np.bincount(cells, minlength=len(graph.classes) * bin_count).reshape(-1, bin_count)


def sort_by_confidence(run: Run, nodes: np.ndarray) -> np.ndarray:
    """Sort `nodes` by decreasing confidence, with non-target nodes last."""
    return nodes[np.argsort(-run.confidence[nodes] * run.graph.targets[nodes], kind="stable")]


def sort_errors_first(run: Run, nodes: np.ndarray) -> np.ndarray:
    nodes = sort_by_confidence(run, nodes)
    labels = run.graph.labels[nodes]
    return nodes[np.argsort((labels < 0) | (labels == run.predictions[nodes]), kind="stable")]


def tabulate_nodes(run: Run, nodes: np.ndarray) -> pd.DataFrame:
    graph = run.graph
    classes = np.array([*graph.classes, ""], object)  # label -1 reads the last entry
    titles = {} if graph.titles is None else {"Name": graph.titles[nodes]}
    is_target = graph.targets[nodes]
    return pd.DataFrame(
        {
            "Node": graph.ids[nodes],
            **titles,
            "Predicted": classes[np.where(is_target, run.predictions[nodes], -1)],
            "True class": classes[graph.labels[nodes]],
            "Confidence": np.where(is_target, run.confidence[nodes], np.nan),
            "Neighbours": graph.degrees[nodes],
            "Set": np.array(ROLES, object)[get_roles(run)[nodes]],
        }
    )


def _filter_labelled(run: ScoredSplit, nodes: np.ndarray) -> np.ndarray:
    return nodes[run.graph.labels[nodes] >= 0]


def _find_correct_only_by(run: Run, nodes: np.ndarray, refiner: bool) -> np.ndarray:
    nodes = _filter_labelled(run, nodes)
    labels = run.graph.labels[nodes]
    scorer_correct = run.get_predictions("scorer")[nodes] == labels
    refiner_correct = run.get_predictions("refiner")[nodes] == labels
    return sort_by_confidence(run, nodes[(scorer_correct != refiner_correct) & (refiner_correct == refiner)])
