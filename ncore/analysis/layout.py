"""Geographic or force-directed graph layout. It reads no labels, so all splits and scorers share it."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
lazy from scipy.sparse.csgraph import connected_components, shortest_path

from ncore.core.features import FeatureKind
from ncore.core.graph import Graph
from ncore.runtime.cache import get_or_compute
from ncore.runtime.progress import Progress, ignore_progress

MAX_NODES = 20_000  # The limits and counts here are judgement calls for speed and legibility.
MAX_EDGES = 20_000
_STEP_COUNT = 300
_PIVOT_COUNT = 24
_MIN_CLIPPED_NODES = 100  # size of the largest component above which its outliers are moved inwards
_PAIRS_PER_STEP = 24_000  # a smaller graph gets more pairs per node, and a smoother layout
_MIN_LOCATED_FRACTION = 0.5  # of the target nodes, for a geographic layout
_LATITUDE = re.compile(r"(?<![a-z])lat(itude)?(?![a-z])")
_LONGITUDE = re.compile(r"(?<![a-z])(longitude|long?|lng)(?![a-z])")
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True, eq=False)
class Layout:
    """The 2D positions of the drawn nodes, and the drawn edges."""

    nodes: np.ndarray  # indices of the drawn nodes, ascending
    positions: np.ndarray  # float32 [nodes drawn, 2]
    edges: np.ndarray  # [edges drawn, 2]: rows of `nodes`
    sampled: bool  # whether the drawn nodes are a sample
    is_geographic: bool = False

    def describe_outliers(self) -> str:
        """Return a sentence on the nodes outside the initial view, or "" if none is."""
        outlier_count = np.count_nonzero(self.find_outliers())
        return f"Zoom out to see {outlier_count:,} more." if outlier_count else ""

    def find_outliers(self) -> np.ndarray:
        """Return a mask of the few remote nodes that would shrink a geographic map if its view held them."""
        low, high = np.quantile(self.positions, [0.005, 0.995], axis=0)
        margin = 0.25 * (high - low).max()
        return ((self.positions < low - margin) | (self.positions > high + margin)).any(
            1
        ) & self.is_geographic

    def describe_sampling(self, graph: Graph) -> str:
        """Return a sentence on the nodes and edges that are omitted, or "" if none is."""
        edges = f"{len(self.edges):,} of the {graph.num_edges:,} edges"
        nodes = f"{len(self.nodes):,} of the {graph.num_nodes:,} nodes"
        if self.is_geographic and len(self.nodes) < graph.num_nodes:
            subset = "a random sample of those" if self.sampled else "those"
            return f"The map has {nodes}: {subset} with coordinates."
        if self.sampled:
            return f"This is a sample: {nodes}, found by random walks, and {edges}."
        return f"All nodes are drawn, with a sample of {edges}." if len(self.edges) < graph.num_edges else ""


def graph_layout(graph: Graph, persist: bool = True, progress: Progress = ignore_progress) -> Layout:
    """Compute a layout of `graph`, or return the cached one.

    The layout is geographic if the graph has `coordinates`, or latitude and longitude columns. Otherwise it
    is force-directed.

    Parameters
    ----------
    graph : Graph
        Above 20,000 nodes or edges, a sample is laid out.
    persist : bool
        Whether to cache the layout on disk as well as in memory.
    progress : callable
        Called with the fraction completed and a message.

    Returns
    -------
    Layout
        `nodes` holds the indices of the drawn nodes, and `positions` their coordinates.

    Examples
    --------
    >>> import ncore
    >>> graph_layout(ncore.load("karate"), persist=False).positions.shape
    (34, 2)
    """
    return get_or_compute(
        "map layout", lambda: compute_layout(graph, progress=progress), graph=graph, persist=persist
    )


def compute_layout(graph: Graph, max_nodes: int = MAX_NODES, progress: Progress = ignore_progress) -> Layout:
    """Compute the layout of `graph`. A graph of more than `max_nodes` nodes is sampled."""
    rng = np.random.default_rng(0)
    if (coordinates := _find_coordinates(graph)) is not None:
        nodes = np.flatnonzero(np.isfinite(coordinates).all(1))
        if sampled := len(nodes) > max_nodes:
            nodes = np.sort(rng.choice(nodes, max_nodes // 2, replace=False))
        edges = _sample_edges(graph.adjacency[nodes][:, nodes], rng)
        return Layout(nodes, _project_coordinates(coordinates[nodes]), edges, sampled, is_geographic=True)
    sampled = graph.num_nodes > max_nodes
    nodes = (
        _sample_by_random_walk(graph.adjacency, max_nodes // 2, rng)
        if sampled
        else np.arange(graph.num_nodes)
    )
    adjacency = graph.adjacency[nodes][:, nodes] if sampled else graph.adjacency
    component = connected_components(adjacency, directed=False)[1]
    sizes = np.bincount(component)
    points = _initialise_points(adjacency, component, sizes, rng)
    points = _pack_components(
        _apply_forces(points, adjacency, component, sizes, rng, progress), component, sizes
    )
    positions = np.column_stack([points.real, points.imag]).astype(np.float32)
    return Layout(nodes, positions, _sample_edges(adjacency, rng), sampled)


def _find_coordinates(graph: Graph) -> np.ndarray | None:
    """Return each node's longitude and latitude, NaN if unknown, or None if too few nodes have them.

    The candidates are pairs of features whose names differ only in that word, such as "shop_lat" and
    "shop_lng". The shortest name is tried first, so a node's own columns precede aggregates of them.
    """
    if graph.coordinates is not None:
        return graph.coordinates
    longitudes, latitudes = (
        {
            pattern.sub("", name.lower()): index
            for index, name in enumerate(graph.features.names)
            if pattern.search(name.lower()) and graph.features.kinds[index] == FeatureKind.NUMBER
        }
        for pattern in (_LONGITUDE, _LATITUDE)
    )
    for stem in sorted(longitudes.keys() & latitudes.keys(), key=lambda stem: (len(stem), stem)):
        values = graph.features.matrix[:, [longitudes[stem], latitudes[stem]]].toarray()
        # A node of a kind without these columns has zeros in them.
        is_located = (np.abs(values) <= (360, 90)).all(1) & values.any(1)
        if is_located[graph.targets].mean() >= _MIN_LOCATED_FRACTION:
            return np.where(is_located[:, None], values, np.nan)
    return None


def _project_coordinates(coordinates: np.ndarray) -> np.ndarray:
    """Return the equirectangular projection, true to scale at the median latitude."""
    longitudes, latitudes = coordinates.T
    if np.ptp(longitudes % 360) < np.ptp(longitudes) - 1:  # the nodes span the antimeridian
        longitudes = longitudes % 360
    scale = np.cos(np.radians(np.median(latitudes)))
    return np.column_stack([scale * longitudes, latitudes]).astype(np.float32)


def _sample_edges(adjacency: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    edges = np.column_stack(sp.triu(adjacency).nonzero())
    if len(edges) > MAX_EDGES:
        edges = edges[np.sort(rng.choice(len(edges), MAX_EDGES, replace=False))]
    return edges


def _sample_by_random_walk(adjacency: sp.csr_array, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` nodes visited by random walks, which keeps more edges than a uniform sample."""
    count, degrees = adjacency.shape[0], np.diff(adjacency.indptr)
    visited = np.zeros(count, bool)
    while (remaining := size - np.count_nonzero(visited)) > 0:
        walkers = rng.choice(np.flatnonzero(~visited), max(size // 200, 1))
        steps = [walkers]
        walkers = walkers[degrees[walkers] > 0]
        for _ in range(200 if len(walkers) else 0):
            walkers = adjacency.indices[adjacency.indptr[walkers] + rng.integers(degrees[walkers])]
            steps.append(walkers)
        reached = pd.unique(np.concatenate(steps))
        visited[reached[~visited[reached]][:remaining]] = True
    return np.flatnonzero(visited)


def _initialise_points(
    adjacency: sp.csr_array, component: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return positions as complex numbers: Pivot MDS (Brandes and Pich 2006) for the largest component."""
    points = rng.normal(size=(len(component), 2))
    largest = np.flatnonzero(component == sizes.argmax())
    if len(largest) > 3:
        pivots = rng.choice(largest, min(_PIVOT_COUNT, len(largest)), replace=False)
        squares = shortest_path(adjacency, "D", unweighted=True, indices=pivots)[:, largest].T ** 2
        squares -= squares.mean(0)
        squares -= squares.mean(1, keepdims=True)
        axes = np.linalg.svd(squares, full_matrices=False)[0][:, :2]
        points[largest] = 0.05 * points[largest] + 4 * axes * np.sqrt(len(largest))
    return (points[:, 0] + 1j * points[:, 1]).astype(np.complex64)


def _apply_forces(
    points: np.ndarray,
    adjacency: sp.csr_array,
    component: np.ndarray,
    sizes: np.ndarray,
    rng: np.random.Generator,
    progress: Progress,
) -> np.ndarray:
    """Repeatedly move each node towards sampled neighbours and away from other sampled nodes."""
    degrees = np.diff(adjacency.indptr)
    connected_nodes = np.flatnonzero(degrees)
    if not len(connected_nodes):
        return points
    pair_count = int(np.clip(_PAIRS_PER_STEP // len(connected_nodes), 2, 24))
    members, own_component = np.argsort(component, kind="stable"), component[connected_nodes]
    first_member = (np.cumsum(sizes) - sizes)[own_component]

    def sample_offsets(
        choices: np.ndarray, first: np.ndarray, count: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        offsets = (rng.random((pair_count, len(connected_nodes))) * count).astype(np.intp)
        displacement = points.take(choices.take(first + offsets)) - points[connected_nodes]
        return displacement, displacement.real**2 + displacement.imag**2

    for step in range(_STEP_COUNT):
        progress(step / _STEP_COUNT, "moving linked nodes together")
        displacement, squared_distance = sample_offsets(
            adjacency.indices, adjacency.indptr[connected_nodes], degrees[connected_nodes]
        )
        # Multiplying by a reciprocal avoids a complex division, which is several times slower.
        attraction = (displacement * (1 / (1 + 0.3 * np.sqrt(squared_distance)))).mean(0)
        displacement, squared_distance = sample_offsets(members, first_member, sizes[own_component])
        repulsion = (displacement * (1 / ((0.05 + squared_distance) * (1 + 0.1 * squared_distance)))).mean(0)
        points[connected_nodes] += 0.8 * (1 - step / _STEP_COUNT) * (attraction - 4 * repulsion)
    return points


def _pack_components(points: np.ndarray, component: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Scale each component to an area proportional to its size, and arrange them around the largest."""
    centres = (np.bincount(component, points.real) + 1j * np.bincount(component, points.imag)) / sizes
    points = points - centres[component]
    largest = points[component == sizes.argmax()]
    if len(largest) > _MIN_CLIPPED_NODES:  # move outliers inwards, or they would determine the scale
        max_radius, distances = np.quantile(np.abs(largest), 0.93), np.abs(largest)
        points[component == sizes.argmax()] *= 0.25 + 0.75 * max_radius / np.maximum(distances, max_radius)
    extents = np.full(len(sizes), 1e-6)
    np.maximum.at(extents, component, np.abs(points))
    radii = np.sqrt(sizes)
    return points * ((radii - 1) / extents)[component] + _arrange_in_rings(radii)[component]


def _arrange_in_rings(radii: np.ndarray) -> np.ndarray:
    """Return centres of non-overlapping discs: the largest at the origin, the others in concentric rings."""
    order = np.argsort(-radii, kind="stable")
    centres = np.zeros(len(radii), complex)
    inner_radius, pending, rotation = radii[order[0]], order[1:], 0.0
    while len(pending):
        ring_radius = inner_radius + radii[pending[0]]
        widths = 2 * np.arcsin(radii[pending] / ring_radius)
        widths = widths[np.cumsum(widths) <= 2 * np.pi]
        angles = (np.cumsum(widths) - widths / 2 - widths[0] / 2) * 2 * np.pi / widths.sum()
        centres[pending[: len(widths)]] = ring_radius * np.exp(1j * (angles + rotation))
        inner_radius = ring_radius + radii[pending[0]]
        pending = pending[len(widths) :]
        rotation = rotation + _GOLDEN_ANGLE
    return centres
