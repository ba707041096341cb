"""The limits on a graph's size and edge weights."""

from ncore.core.errors import InputError

MAX_NODES = 2_000_000
MAX_EDGES = 20_000_000
MAX_CLASSES = 200
MAX_FEATURES = 100_000
MAX_NODES_TIMES_CLASSES = 40_000_000
# Edge weights lie between the reciprocal of this and this, so that a sum over all edges fits in float32.
WEIGHT_RANGE = 2.0**100


def check_size(*, nodes: int = 0, edges: int = 0, classes: int = 0, features: int = 0) -> None:
    """Raise InputError if a count exceeds its limit. Call this before allocating arrays of that size."""
    for name, count, limit in (
        ("nodes", nodes, MAX_NODES),
        ("edges", edges, MAX_EDGES),
        ("classes", classes, MAX_CLASSES),
        ("features", features, MAX_FEATURES),
        ("nodes × classes", nodes * classes, MAX_NODES_TIMES_CLASSES),
    ):
        if count > limit:
            raise InputError(f"This graph has {count:,} {name}; the limit is {limit:,}.")
