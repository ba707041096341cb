"""Graph similarity measures, each from 0 to 1."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import pandas as pd
lazy from scipy.stats import ks_2samp

from ncore.links.encodings import compute_leading_eigenvectors
from ncore.links.split import ObservedGraph

MEASURES = {"pyramid_match": "Pyramid Match", "profile": "Degree and clustering profile"}
EIGENVECTOR_COUNT = 6
LEVEL_COUNT = 4


def compute_pyramid_match(first: ObservedGraph, second: ObservedGraph) -> float:
    """Return the normalised Pyramid Match kernel (Nikolentzos et al. 2017).

    On large graphs it mostly reflects the ratio of their sizes.
    """
    a, b = first.derived(_build_pyramid), second.derived(_build_pyramid)
    return _count_matches(a, b) / float(np.sqrt(_count_matches(a, a) * _count_matches(b, b)))


def compute_profile_similarity(first: ObservedGraph, second: ObservedGraph) -> float:
    """Return 1 minus the mean Kolmogorov-Smirnov distance of degrees and of clustering coefficients."""
    samples = (
        (first.degrees, second.degrees),
        (first.derived(_compute_clustering), second.derived(_compute_clustering)),
    )
    return 1 - float(np.mean([ks_2samp(*sample, method="asymp").statistic for sample in samples]))


def compute_similarities(graphs: Mapping[str, ObservedGraph]) -> pd.DataFrame:
    """Tabulate `MEASURES` and √(smaller size / larger size) for every ordered pair of `graphs`."""
    rows = []
    for (source, first), (target, second) in permutations(graphs.items(), 2):
        smaller, larger = sorted((first.num_nodes, second.num_nodes))
        rows.append(
            (
                source,
                target,
                compute_pyramid_match(first, second),
                compute_profile_similarity(first, second),
                np.sqrt(smaller / larger),
            )
        )
    return pd.DataFrame(rows, columns=["source", "target", *MEASURES, "size_ratio"])


def _build_pyramid(observed: ObservedGraph) -> list[np.ndarray]:
    points = np.abs(compute_leading_eigenvectors(observed.adjacency, EIGENVECTOR_COUNT, "LM")).T
    return [
        np.array([np.histogram(axis, 2**level, (0, 1))[0] for axis in points]) for level in range(LEVEL_COUNT)
    ]


def _count_matches(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """Return the weighted histogram intersection. The weight of a match halves with each coarser level."""
    intersections = np.array([np.minimum(a, b).sum() for a, b in zip(first, second, strict=True)])
    new_matches = intersections - np.append(intersections[1:], 0)
    return float(new_matches @ 0.5 ** np.arange(LEVEL_COUNT)[::-1])


def _compute_clustering(observed: ObservedGraph) -> np.ndarray:
    adjacency, degrees = observed.adjacency, observed.degrees.astype(np.float64)
    closed_triplets = ((adjacency @ adjacency) * adjacency).sum(1)
    return closed_triplets / np.maximum(degrees * (degrees - 1), 1)
