"""The design space of the subgraph network: seven dimensions, 27 choices."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ncore.core.errors import make_unknown_error
lazy from ncore.links.layers import get_layer_factory

type Space = Mapping[str, Sequence[Any]]

MAX_STEPS = 2500  # Training steps at most, as in the protocol of docs/method/links.md.

SPACE: Space = {
    "positional": ("none", "degree", "rni", "random-walk", "laplacian", "svd", "pagerank"),
    "structural": ("none", "de", "de+", "drnl"),
    "network": ("gcn", "sage", "gat", "gin", "graphconv"),
    "layers": (1, 2, 3),
    "hidden": (32, 64, 128),
    "optimiser": ("adam", "sgd"),
    "rate": (0.01, 0.001, 0.0001),
}
DIMENSIONS = {
    "positional": "Positional encoding",
    "structural": "Structural encoding",
    "network": "Network",
    "layers": "Layers",
    "hidden": "Hidden channels",
    "optimiser": "Optimiser",
    "rate": "Learning rate",
}


@dataclass(frozen=True)
class NetworkDesign:
    """One choice in each dimension of `SPACE`. `network` may be any name that `get_layer_factory` accepts."""

    positional: str = "degree"
    structural: str = "drnl"
    network: str = "gcn"
    layers: int = 2
    hidden: int = 32
    optimiser: str = "adam"
    rate: float = 0.01

    def __post_init__(self) -> None:
        for dimension, choice in asdict(self).items():
            if choice in SPACE[dimension]:
                continue
            if dimension != "network":
                raise make_unknown_error(DIMENSIONS[dimension].lower(), choice, map(str, SPACE[dimension]))
            get_layer_factory(choice)
