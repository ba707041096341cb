"""An estimate of a fit's peak memory, which refuses a graph that is too large before the fit starts."""

from importlib import import_module

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.runtime.memory_limit import get_available_memory

# Bytes per class. They were fitted to the peaks that tracemalloc measured on generated graphs with 10,000 to
# 100,000 nodes and 10 to 200 classes, on the code paths of large graphs, and are within 25% of each.
_NODE_BYTES, _LABEL_BYTES, _FEATURE_BYTES = 185, 50, 100
_PAPER_NODE_BYTES = 65
_RETAINED_RUN_FRACTION = 0.6  # of a fit's peak, held by its finished run
_PREDICTION_BYTES = 5_000_000  # the trees' tables, and a batch of reasons
_NODE_OVERHEAD_BYTES = 500  # not per class
_MIN_CHECKED_BYTES = 500_000_000  # the estimate omits fixed costs, so a smaller one means little


def estimate_fit_bytes(graph: Graph, scorer: str, label_count: int) -> int:
    """Return the peak memory of a fit on `label_count` labels, beyond that of `graph` itself."""
    class_bytes = (
        _PAPER_NODE_BYTES * graph.num_nodes
        if scorer == "paper"
        else _NODE_BYTES * graph.num_nodes + _LABEL_BYTES * label_count + _FEATURE_BYTES * len(graph.features)
    )
    return len(graph.classes) * class_bytes + _NODE_OVERHEAD_BYTES * graph.num_nodes


def check_fit_memory(graph: Graph, scorer: str, label_count: int = 0) -> None:
    """Raise InputError unless a fit has enough memory. With no labels, the check is for applying a model."""
    _require_memory(graph, estimate_fit_bytes(graph, scorer, label_count))


def check_prediction_memory(graph: Graph, scorer: str, refine: bool, trial_count: int = 1) -> None:
    """Raise InputError unless `predict` has enough memory. It holds up to two runs while it fits a trial."""
    fit_bytes = estimate_fit_bytes(graph, scorer, int((graph.labels >= 0).sum()))
    if fit_bytes < _MIN_CHECKED_BYTES:
        return
    if refine:  # Load torch first, so that its libraries count: they can map over 2 GB of address space.
        import_module("ncore.nn.backend")
    retained_bytes = min(max(trial_count - 1, 0), 2) * _RETAINED_RUN_FRACTION * fit_bytes
    _require_memory(graph, fit_bytes + retained_bytes + _PREDICTION_BYTES * len(graph.classes))


def _require_memory(graph: Graph, required_bytes: float) -> None:
    if required_bytes < _MIN_CHECKED_BYTES:
        return
    available_bytes, limit_name = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{graph.num_nodes:,} nodes with {len(graph.classes):,} classes need about "
            f"{required_bytes / 1e9:.1f} GB of free memory, but {limit_name} leaves "
            f"{available_bytes / 1e9:.1f} GB. Memory grows with nodes × classes, so merge rare classes, use "
            "fewer nodes, or provide more memory."
        )
