"""Reasons: each node's strongest evidence as text, vectorised over any number of nodes.

The reasons are the items of the node's explanation, strongest first. All contributions of other nodes count
as one reason, which names the strongest of them, because many weak neighbours can decide a class together.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.attributions import (
    Attributions,
    merge_attributions,
    rank_within_rows,
    select_top_entries,
    split_by_cost,
)
from ncore.core.explanation import find_rivals
from ncore.core.features import FeatureKind
from ncore.nodes.run import Run
from ncore.numerics.kernels.operators import TRACE_BATCH_SIZE, Detail
from ncore.runtime import threads

REASON_COUNT = 3
# The limits are judgement calls that bound the time and the length of the text.
DETAILED_ROW_COUNT = 1000  # leading rows whose neural correction is attributed and distant nodes are traced
_MAX_TRACED_ENTRIES = 150_000_000  # rows × edges: tracing takes a pass over the graph for each block of rows
_MAX_NAMED_NODES = 3
_MIN_RELATIVE_STRENGTH = 0.1  # relative to the strongest reason or node, for another to be listed
_NO_REASON = "nothing but how common the class is"


def build_reason_columns(run: Run, nodes: np.ndarray, target_classes: np.ndarray) -> list[pa.ChunkedArray]:
    """Return `REASON_COUNT` text columns: the evidence for each node's target class over its runner-up."""
    graph, rival_classes = run.graph, find_rivals(run.scores[nodes], target_classes)
    traced_count = min(
        DETAILED_ROW_COUNT,
        _MAX_TRACED_ENTRIES // (graph.adjacency.nnz + graph.num_nodes) // TRACE_BATCH_SIZE * TRACE_BATCH_SIZE,
    )
    dense_count = min(np.count_nonzero(graph.features.kinds != FeatureKind.WORD), 200)
    costs = 3 * (
        graph.degrees[nodes] + np.diff(graph.features.matrix.indptr)[nodes] + dense_count + len(graph.classes)
    )
    formatter = _NodeFormatter(run)

    def build_batch(rows: np.ndarray) -> list[pa.Array]:
        detail: Detail = "strong" if rows[0] < traced_count else "adjacent"
        return _build_batch_reasons(
            run,
            formatter,
            nodes[rows],
            target_classes[rows],
            rival_classes[rows],
            detail,
            rows[0] < DETAILED_ROW_COUNT,
        )

    # Sorting by node index makes the matrix reads local.
    ranges = [
        rows[np.argsort(nodes[rows])]
        for rows in np.split(np.arange(len(nodes)), [traced_count, DETAILED_ROW_COUNT])
    ]
    with threads.limit_blas_threads():
        parts = threads.parallel_map(
            build_batch, [rows[part] for rows in ranges for part in split_by_cost(costs[rows])]
        )
    indices = np.argsort(np.concatenate(ranges))
    return [
        pa.chunked_array([part[rank] for part in parts], pa.string()).take(indices)
        for rank in range(REASON_COUNT)
    ]


def _build_batch_reasons(
    run: Run,
    formatter: _NodeFormatter,
    nodes: np.ndarray,
    target_classes: np.ndarray,
    rival_classes: np.ndarray,
    detail: Detail,
    split_correction: bool,
) -> list[pa.Array]:
    count = len(nodes)
    margins = [
        replace(
            attributions.to_parent_source(),
            values=attributions.compute_leads(target_classes, rival_classes)[:, None],
        )
        for breakdown in run.compute_breakdowns(
            nodes, detail, (target_classes, rival_classes), attribute_correction=split_correction
        )
        for attributions in breakdown.attributions
    ]
    # Distant nodes may be missing from the attributions, so the nodes' total is the margin's remainder.
    node_margins = run.scores[nodes, target_classes] - run.scores[nodes, rival_classes]
    for attributions in margins:
        if attributions.source.kind != "node":
            node_margins -= np.bincount(attributions.rows, attributions.values[:, 0], count)
    candidates = []
    for attributions in merge_attributions(item for item in margins if item.source.kind != "offset"):
        attributions = attributions.select_entries(np.flatnonzero(attributions.values[:, 0] > 1e-6))
        if attributions.source.kind == "node":
            attributions = formatter.merge_node_attributions(attributions, nodes, node_margins)
        candidates.append(attributions)

    rows = np.concatenate([np.zeros(0, np.int64), *(item.rows for item in candidates)])
    chosen = _select_strongest(
        rows, np.concatenate([[], *(item.values[:, 0] for item in candidates)]), REASON_COUNT
    )
    texts, start = [pa.array(["", _NO_REASON])], 0
    indices = np.zeros(len(rows), np.int64)  # of each chosen candidate's text in `texts`
    for attributions in candidates:
        own_chosen = chosen[(chosen >= start) & (chosen < start + len(attributions.rows))]
        indices[own_chosen] = sum(map(len, texts)) + np.arange(len(own_chosen))
        if len(own_chosen):
            descriptions = attributions.source.format_names(
                nodes[attributions.rows[own_chosen - start]], attributions.indices[own_chosen - start]
            )
            texts.append(pa.array(descriptions, pa.string()))
        start += len(attributions.rows)
    table = np.zeros((REASON_COUNT, count), np.int64)
    table[0] = 1
    table[rank_within_rows(rows[chosen]), rows[chosen]] = indices[chosen]
    all_texts = pa.concat_arrays(texts)
    return [all_texts.take(column) for column in table]


def _select_strongest(rows: np.ndarray, margins: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of each row's `top` largest `margins`, without relatively negligible ones."""
    chosen = select_top_entries(rows, margins, top)
    strongest_indices = chosen[np.arange(len(chosen)) - rank_within_rows(rows[chosen])]
    return chosen[margins[chosen] >= _MIN_RELATIVE_STRENGTH * margins[strongest_indices]]


class _NodeFormatter:
    """Formats nodes with their known or predicted class."""

    def __init__(self, run: Run) -> None:
        graph, train_labels = run.graph, run.fitted.train_labels
        self.graph = graph
        suffixes = [
            *(f" (predicted {name})" for name in graph.classes),
            *(f" ({name})" for name in graph.classes),
            "",
        ]
        self.suffixes = pa.array(suffixes, pa.string())
        self.suffix_indices = np.where(graph.targets, run.predictions, len(suffixes) - 1)
        self.suffix_indices[train_labels.nodes] = len(graph.classes) + train_labels.labels

    def merge_node_attributions(
        self, attributions: Attributions, nodes: np.ndarray, totals: np.ndarray
    ) -> Attributions:
        """Merge each row's nodes into one reason, such as "linked to A17 (fraud)", valued at `totals`."""
        attributions = attributions.select_entries(
            np.flatnonzero(
                (attributions.indices != nodes[attributions.rows]) & (totals[attributions.rows] > 1e-6)
            )
        )
        strongest_nodes = attributions.select_entries(
            _select_strongest(attributions.rows, attributions.values[:, 0], _MAX_NAMED_NODES)
        )
        rows = np.unique(strongest_nodes.rows)

        def describe_rows(subjects: np.ndarray, chosen: np.ndarray) -> pa.Array:
            starts, stops = (
                np.searchsorted(strongest_nodes.rows, chosen, side) for side in ("left", "right")
            )
            bounds = np.r_[0, np.cumsum(stops - starts)]
            other_nodes = strongest_nodes.indices[
                np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(stops - starts)
            ]
            names = _concatenate_strings(
                self._format_names(other_nodes), self.suffixes.take(self.suffix_indices[other_nodes])
            )
            if self.graph.titles is not None:  # "Ada (17) (fraud)" becomes "Ada (17, fraud)"
                names = pc.replace_substring_regex(names, r"\) \(([^()]*\))$", r", \1")
            joined = pc.binary_join(pa.ListArray.from_arrays(bounds.astype(np.int32), names), ", ")
            distant_counts = np.add.reduceat(
                self.graph.adjacency[subjects.repeat(stops - starts), other_nodes] == 0, bounds[:-1]
            )
            return _concatenate_strings(pc.if_else(distant_counts > 0, "near ", "linked to "), joined)

        return Attributions(
            replace(attributions.source, format_names=describe_rows), rows, rows, totals[rows, None]
        )

    def _format_names(self, nodes: np.ndarray) -> pa.Array:
        if self.graph.titles is None and self.graph.kind_indices is None:
            return pa.array(self.graph.ids[nodes], pa.string())
        distinct, indices = np.unique(nodes, return_inverse=True)
        return pa.array(self.graph.list_node_names(distinct), pa.string()).take(indices)


def _concatenate_strings(*parts: pa.Array) -> pa.Array:
    joined = pc.binary_join_element_wise(*parts, "")
    return joined.combine_chunks() if isinstance(joined, pa.ChunkedArray) else joined
