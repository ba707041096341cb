"""Feature extractors that aggregate over a node's neighbours or links: count, mean, minimum and maximum."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numba import njit

from ncore.core.features import SCALAR_KINDS, TABULAR_KINDS, FeatureKind, Features
from ncore.core.graph import Graph
from ncore.numerics.encoding import extract_dense_columns
from ncore.numerics.extractors import FeatureExtractor, InputColumn
from ncore.numerics.graph_inputs import build_edge_inputs
from ncore.numerics.kernels.blocks import CACHE_LINE_FLOATS
from ncore.numerics.kernels.simd import prefetch_element
from ncore.numerics.routes import ALL_LINKS, ANY_DIRECTION, Route

AGGREGATIONS = ("mean", "lowest", "highest")
# Limits on the number of aggregates; judgement calls.
MAX_ATTRIBUTES = 16  # per relation
_MAX_NUMERIC_FEATURES, _MAX_FLAGS = 32, 16  # neighbour features that are aggregated
_MAX_SOURCE_NODES = 10  # nodes that an explanation lists for one aggregate
_PREFETCH_ENTRIES = 8


@dataclass(frozen=True)
class DegreeStatistics(FeatureExtractor):
    """The degree statistics of a node and of its neighbours."""

    route: Route = field(default_factory=Route)  # the links that the degrees count

    def list_inputs(self, graph: Graph) -> list[InputColumn]:
        get_source_nodes = partial(_list_neighbours, graph, self.route)
        return [
            InputColumn(name, route=self.route, get_source_nodes=get_source_nodes)
            for name in graph.derived(build_edge_inputs).statistics.names
        ]

    def extract_values(self, graph: Graph, nodes: np.ndarray) -> np.ndarray:
        return graph.derived(build_edge_inputs).statistics.values[nodes]


@dataclass(frozen=True)
class NeighbourAggregates(FeatureExtractor):
    """Aggregates of the neighbours' features.

    Over all links: the mean, minimum, maximum and gap (own value minus mean) of each numeric feature, and the
    mean of each flag. Over each of `routes`: the means of the numeric features and of the degree.
    """

    numeric_features: tuple[int, ...]  # feature indices
    flags: tuple[int, ...]
    routes: tuple[Route, ...]

    @classmethod
    def from_features(
        cls, features: Features, nonzero_fractions: np.ndarray, routes: tuple[Route, ...]
    ) -> NeighbourAggregates:
        """Select the first numeric features, and the flags whose `nonzero_fractions` are nearest to 0.5."""
        flags = np.flatnonzero(features.kinds == FeatureKind.FLAG)
        flags = flags[np.argsort(np.abs(nonzero_fractions[flags] - 0.5), kind="stable")[:_MAX_FLAGS]]
        numeric_features = np.flatnonzero(np.isin(features.kinds, SCALAR_KINDS))[:_MAX_NUMERIC_FEATURES]
        return cls(tuple(numeric_features.tolist()), tuple(flags.tolist()), routes if len(routes) > 1 else ())

    def __call__(self, graph: Graph) -> np.ndarray:
        """Return the values to aggregate [nodes, numeric features + flags + degree]. Use `graph.derived`."""
        columns = np.array([*self.numeric_features, *self.flags], np.int64)
        values = extract_dense_columns(graph.features.matrix, columns, np.arange(graph.num_nodes))
        return np.column_stack([values, graph.degrees.astype(np.float32)])

    def list_inputs(self, graph: Graph) -> list[InputColumn]:
        columns = [*self.numeric_features, *self.flags]
        names = [*(graph.features.names[feature] for feature in columns), "degree"]
        kinds = [*(FeatureKind(graph.features.kinds[feature]) for feature in columns), FeatureKind.NUMBER]

        def build_input(route: Route, aggregation: str, column: int) -> InputColumn:
            def get_source_nodes(node: int) -> tuple[int, ...]:
                neighbours = _get_links(graph, route, node)[0]
                return _select_source_nodes(
                    neighbours, graph.derived(self)[neighbours, column], aggregation, kinds[column]
                )

            name, neighbour_name = names[column], route.describe_neighbours(graph)
            if aggregation == "gap":
                return InputColumn(
                    f"{name} less its {neighbour_name}' mean", route=route, get_source_nodes=get_source_nodes
                )
            return _build_aggregate_input(
                aggregation, name, kinds[column], f"among {neighbour_name}", route, get_source_nodes
            )

        numeric_columns = range(len(self.numeric_features))
        return [
            *(build_input(Route(), "mean", column) for column in range(len(columns))),
            *(
                build_input(Route(), aggregation, column)
                for aggregation in (*AGGREGATIONS[1:], "gap")
                for column in numeric_columns
            ),
            *(
                build_input(route, "mean", column)
                for route in self.routes
                for column in [*numeric_columns, len(columns)]
            ),
        ]

    def extract_values(self, graph: Graph, nodes: np.ndarray) -> np.ndarray:
        node_values, count = graph.derived(self), len(self.numeric_features)

        def aggregate_route(route: Route) -> np.ndarray:
            links = graph.derived(route).matrix
            return aggregate_rows(links.indptr, links.indices, node_values, nodes)

        means, lowest, highest = aggregate_route(Route()).transpose(1, 0, 2)
        gaps = node_values[nodes, :count] - means[:, :count]
        by_route = [aggregate_route(route)[:, 0, [*range(count), -1]] for route in self.routes]
        return np.hstack([means[:, :-1], lowest[:, :count], highest[:, :count], gaps, *by_route])


@dataclass(frozen=True)
class LinkAggregates(FeatureExtractor):
    """The link count on each route, and aggregates of the link attributes in each direction."""

    routes: tuple[Route, ...]

    def list_inputs(self, graph: Graph) -> list[InputColumn]:
        def build_input(route: Route, aggregation: str, column: int) -> InputColumn:
            attribute_indices, values = graph.derived(_AttributeTable(route.relation))
            attributes = graph.relations[route.relation].attributes
            name = attributes.names[attribute_indices[column]]
            kind = FeatureKind(attributes.kinds[attribute_indices[column]])

            def get_source_nodes(node: int) -> tuple[int, ...]:
                neighbours, rows = _get_links(graph, route, node)
                return _select_source_nodes(neighbours, values[rows, column], aggregation, kind)

            links = route.describe_rows(graph)
            omit_relation = (
                kind != FeatureKind.FLAG
                and route.direction != ANY_DIRECTION
                and not route.describe_kind(graph)
            )
            # Without the relation, a name reads "lowest rating received".
            scope = links.rpartition(" ")[2] if omit_relation else f"of {links}"
            aggregate = _build_aggregate_input(aggregation, name, kind, scope, route, get_source_nodes)
            if np.isnan(values[:, column]).any():
                return aggregate
            return replace(aggregate, missing=f"no {links}, so no {aggregate.name.removesuffix(f' {scope}')}")

        counts = [
            InputColumn(
                f"number of {route.describe_rows(graph)}",
                route=route,
                get_source_nodes=partial(_list_neighbours, graph, route),
            )
            for route in self.routes
        ]
        return counts + [
            build_input(route, AGGREGATIONS[aggregation_index], column)
            for route in self._unsigned_routes
            for aggregation_index, column in zip(*_list_aggregations(graph, route), strict=True)
        ]

    def extract_values(self, graph: Graph, nodes: np.ndarray) -> np.ndarray:
        result = [graph.derived(route).counts[nodes, None] for route in self.routes]
        for route in self._unsigned_routes:
            links, values = graph.derived(route), graph.derived(_AttributeTable(route.relation))[1]
            aggregation_indices, columns = _list_aggregations(graph, route)
            if len(columns):
                result.append(
                    aggregate_rows(links.matrix.indptr, links.rows, values, nodes)[
                        :, aggregation_indices, columns
                    ]
                )
        return np.hstack([np.empty((len(nodes), 0)), *result], dtype=np.float32)

    @property
    def _unsigned_routes(self) -> list[Route]:
        routes = (
            replace(route, sign=0, sign_attribute=0) for route in self.routes if route.relation != ALL_LINKS
        )
        return list(dict.fromkeys(routes))


@dataclass(frozen=True)
class _AttributeTable:
    relation: int

    def __call__(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return up to MAX_ATTRIBUTES attribute indices, flags last, and their values [links, attributes]."""
        attributes = graph.relations[self.relation].attributes
        attribute_indices = np.flatnonzero(np.isin(attributes.kinds, TABULAR_KINDS))
        attribute_indices = attribute_indices[
            np.argsort(attributes.kinds[attribute_indices] == FeatureKind.FLAG, kind="stable")
        ][:MAX_ATTRIBUTES]
        return attribute_indices, extract_dense_columns(
            attributes.matrix, attribute_indices, np.arange(attributes.matrix.shape[0])
        )


def _list_aggregations(graph: Graph, route: Route) -> tuple[np.ndarray, ...]:
    """Return parallel arrays of aggregation and attribute indices. A flag has only a mean."""
    kinds = graph.relations[route.relation].attributes.kinds[
        graph.derived(_AttributeTable(route.relation))[0]
    ]
    return np.nonzero((np.arange(len(AGGREGATIONS))[:, None] == 0) | (kinds != FeatureKind.FLAG))


def _build_aggregate_input(
    aggregation: str,
    name: str,
    kind: FeatureKind,
    scope: str,
    route: Route,
    get_source_nodes: Callable[[int], tuple[int, ...]],
) -> InputColumn:
    if kind == FeatureKind.FLAG:
        return InputColumn(f"share of ({name}) {scope}", route=route, get_source_nodes=get_source_nodes)
    if kind == FeatureKind.DATE:
        aggregation = {"lowest": "earliest", "highest": "latest"}.get(aggregation, aggregation)
    return InputColumn(f"{aggregation} {name} {scope}", kind, route=route, get_source_nodes=get_source_nodes)


def _get_links(graph: Graph, route: Route, node: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbours of `node` on `route`, and each link's row in its relation."""
    links = graph.derived(route)
    return links.matrix.indices[links.get_entry_slice(node)], links.rows[links.get_entry_slice(node)]


def _list_neighbours(graph: Graph, route: Route, node: int) -> tuple[int, ...]:
    return tuple(np.unique(_get_links(graph, route, node)[0])[:_MAX_SOURCE_NODES].tolist())


def _select_source_nodes(
    neighbours: np.ndarray, values: np.ndarray, aggregation: str, kind: FeatureKind
) -> tuple[int, ...]:
    """Return the neighbours that attain an extreme, have a flag or have a value, highest value first."""
    mask = values > 0 if kind == FeatureKind.FLAG else ~np.isnan(values)
    if aggregation in AGGREGATIONS[1:] and mask.any():
        mask = values == (np.nanmin if aggregation == "lowest" else np.nanmax)(values)
    ranked = neighbours[mask][np.argsort(-values[mask], kind="stable")]
    return tuple(dict.fromkeys(ranked.tolist()))[:_MAX_SOURCE_NODES]


@njit(cache=True, nogil=True)
def aggregate_rows(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Aggregate `values[indices[indptr[node] : indptr[node + 1]]]` into [nodes, AGGREGATIONS, columns].

    NaN values are skipped, and an aggregate of no values is NaN.
    """
    width = values.shape[1]
    result = np.full((len(nodes), len(AGGREGATIONS), width), np.nan, np.float32)
    total, count = np.empty(width), np.empty(width, np.int32)
    lowest, highest = np.empty(width, np.float32), np.empty(width, np.float32)
    for index, node in enumerate(nodes):
        for column in range(width):
            total[column], count[column], lowest[column], highest[column] = 0, 0, np.inf, -np.inf
        for entry in range(indptr[node], indptr[node + 1]):
            upcoming = indices[min(entry + _PREFETCH_ENTRIES, len(indices) - 1)] * width
            for line in range(0, width + CACHE_LINE_FLOATS - 1, CACHE_LINE_FLOATS):
                prefetch_element(values, upcoming + min(line, width - 1))
            row = np.uint64(indices[entry])
            for column in range(width):
                value = values[row, column]
                is_present = value == value
                total[column] += value if is_present else np.float32(0)
                count[column] += is_present
                lowest[column] = value if value < lowest[column] else lowest[column]
                highest[column] = value if value > highest[column] else highest[column]
        for column in range(width):
            if count[column]:
                result[index, 0, column] = total[column] / count[column]
                result[index, 1, column], result[index, 2, column] = lowest[column], highest[column]
    return result
