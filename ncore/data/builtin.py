"""The graphs that need no download. Each function returns keyword arguments of `Graph.from_arrays`."""

import numpy as np
lazy import networkx as nx
lazy from scipy.spatial.distance import cdist
lazy from sklearn.datasets import load_digits

from ncore.core.features import FeatureKind, Features
from ncore.data.generate import planted_graph
from ncore.data.parsers import GraphArguments

_TRADER_CLASSES = ("honest trader", "fraudster", "accomplice")
_CLASS_SIZES = (930, 240, 330)
# The number of trades for each pair of classes. Accomplices trade with fraudsters and with honest traders.
_TRADE_COUNTS = {(0, 0): 2700, (0, 1): 450, (0, 2): 1150, (1, 1): 15, (1, 2): 1200, (2, 2): 50}
_DIGIT_NEIGHBOUR_COUNT = 5  # k of the digits' k-nearest-neighbour graph
_LAMP_NOISE_FRACTION = 0.04  # of the lamps, whose label contradicts the parity of their switches


def build_marketplace() -> GraphArguments:
    """Generate a graph of trading accounts, in which fraudsters trade mostly with their accomplices."""
    rng = np.random.default_rng(7)
    labels = rng.permutation(np.repeat(np.arange(len(_TRADER_CLASSES)), _CLASS_SIZES))
    activity = rng.lognormal(0, 0.7, len(labels))

    def sample_traders(label: int, count: int) -> np.ndarray:
        weights = activity * (labels == label)
        return rng.choice(len(labels), count, p=weights / weights.sum())

    edges = [
        np.column_stack([sample_traders(first_class, count), sample_traders(second_class, count)])
        for (first_class, second_class), count in _TRADE_COUNTS.items()
    ]
    return {
        "edges": np.concatenate(edges),
        "features": _sample_account_features(labels, rng),
        "labels": labels,
        "classes": _TRADER_CLASSES,
        "ids": [f"acct-{number:04}" for number in range(1, len(labels) + 1)],
    }


def _sample_account_features(labels: np.ndarray, rng: np.random.Generator) -> Features:
    node_count = len(labels)
    # 3% of honest traders and 15% of fraudsters get the other class's features, so only edges identify them.
    feature_classes = np.where(rng.random(node_count) < np.array([0.03, 0.15, 0])[labels], 1 - labels, labels)

    def select_by_class(honest: float, fraudster: float, accomplice: float) -> np.ndarray:
        return np.array([honest, fraudster, accomplice])[feature_classes]

    def sample_lognormal(median: np.ndarray, sigma: float) -> np.ndarray:
        return np.ceil(median * rng.lognormal(0, sigma, node_count))

    def sample_percentage(mean: np.ndarray, concentration: float) -> np.ndarray:
        return np.round(100 * rng.beta(mean * concentration, (1 - mean) * concentration))

    def sample_flag(probability: np.ndarray) -> np.ndarray:
        return rng.random(node_count) < probability

    feedback = np.where(
        sample_flag(select_by_class(0.05, 0.12, 0.03)),
        np.nan,
        sample_percentage(select_by_class(0.92, 0.9, 0.96), 18),
    )
    last_day = np.datetime64("2025-06-30").astype(int)
    payout_draw = rng.random(node_count)  # selects one of three payout methods
    by_bank = payout_draw < select_by_class(0.55, 0.25, 0.4)
    by_prepaid = payout_draw >= select_by_class(0.92, 0.65, 0.82)
    columns = {
        "account age (days)": (
            FeatureKind.NUMBER,
            np.minimum(sample_lognormal(select_by_class(520, 130, 330), 0.9), 5000),
        ),
        "median listing price ($)": (FeatureKind.NUMBER, sample_lognormal(select_by_class(42, 95, 21), 0.85)),
        "listings per month": (FeatureKind.NUMBER, sample_lognormal(select_by_class(6, 10, 5), 0.8)),
        "positive feedback (%)": (FeatureKind.NUMBER, feedback),
        "disputes opened": (FeatureKind.NUMBER, rng.poisson(select_by_class(0.5, 1.3, 0.3))),
        "night-time logins (%)": (
            FeatureKind.NUMBER,
            sample_percentage(select_by_class(0.16, 0.28, 0.24), 8),
        ),
        "hours to first reply": (FeatureKind.NUMBER, sample_lognormal(select_by_class(6, 6, 6), 0.9)),
        "payout details last changed": (
            FeatureKind.DATE,
            last_day - sample_lognormal(select_by_class(90, 35, 70), 0.8),
        ),
        "identity verified": (FeatureKind.FLAG, sample_flag(select_by_class(0.72, 0.38, 0.6))),
        "on a shared device": (FeatureKind.FLAG, sample_flag(select_by_class(0.1, 0.3, 0.36))),
        "paid by bank transfer": (FeatureKind.FLAG, by_bank),
        "paid by e-wallet": (FeatureKind.FLAG, ~by_bank & ~by_prepaid),
        "paid by prepaid card": (FeatureKind.FLAG, by_prepaid),
    }
    kinds, values = zip(*columns.values(), strict=True)
    return Features.from_matrix(np.column_stack(values), node_count, list(columns), kinds)


def build_lamps() -> GraphArguments:
    """Generate a graph whose label is the parity of three binary features, with 4% noise."""
    rng = np.random.default_rng(3)
    base_graph = planted_graph(nodes=1200, classes=2, mean_degree=4, homophily=0.65)
    node_count, is_lit = base_graph.num_nodes, base_graph.labels == 1
    door_switch, stairs_switch = rng.random((2, node_count)) < 0.5
    landing_switch = door_switch ^ stairs_switch ^ is_lit ^ (rng.random(node_count) < _LAMP_NOISE_FRACTION)
    columns = {
        "switched up at the door": (FeatureKind.FLAG, door_switch),
        "switched up on the stairs": (FeatureKind.FLAG, stairs_switch),
        "switched up on the landing": (FeatureKind.FLAG, landing_switch),
        "bulb's age (days)": (FeatureKind.NUMBER, np.ceil(rng.exponential(300, node_count))),
    }
    kinds, values = zip(*columns.values(), strict=True)
    return {
        "edges": np.argwhere(np.triu(base_graph.adjacency.toarray())),
        "features": Features.from_matrix(np.column_stack(values), node_count, list(columns), kinds),
        "labels": base_graph.labels,
        "classes": ("dark", "lit"),
        "ids": [f"lamp-{number:04}" for number in range(1, node_count + 1)],
    }


def build_digits() -> GraphArguments:
    """Build the nearest-neighbour graph of scikit-learn's 8 × 8 images of handwritten digits."""
    pixels, labels = load_digits(return_X_y=True)
    # Integer pixels give tied distances, and a stable sort breaks the ties identically on every machine.
    nearest = np.argsort(cdist(pixels, pixels), kind="stable")[:, 1 : _DIGIT_NEIGHBOUR_COUNT + 1]
    names = [f"ink at row {row + 1}, column {column + 1}" for row, column in np.ndindex(8, 8)]
    return {
        "edges": np.column_stack([np.arange(len(labels)).repeat(_DIGIT_NEIGHBOUR_COUNT), nearest.ravel()]),
        "features": Features.from_matrix(pixels, len(labels), names, [FeatureKind.NUMBER] * len(names)),
        "labels": labels,
    }


def build_karate() -> GraphArguments:
    """Load Zachary's karate club, in which a member's class is the club that they joined."""
    graph = nx.karate_club_graph()
    classes, labels = np.unique([club for _, club in graph.nodes(data="club")], return_inverse=True)
    return {"edges": list(graph.edges), "labels": labels, "classes": classes.tolist()}
