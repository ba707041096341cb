"""Routes: the links of a graph, partitioned by relation, direction and sign."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ncore.core.features import FeatureKind
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.numerics.encoding import extract_dense_columns
from ncore.numerics.kernels.operators import SparseOperator, build_mean_operator

ANY_DIRECTION, OUTGOING, INCOMING = "neighbours", "out-neighbours", "in-neighbours"
MAX_RELATIONS = 12  # only the largest relations get routes; a judgement call
ALL_LINKS = -1


@dataclass(frozen=True, eq=False)
class Incidence:
    """The links of one route, grouped by node."""

    matrix: sp.csr_array  # [nodes, nodes] of link weights; parallel links are duplicate entries
    rows: np.ndarray  # [entries]: each link's row in its relation; empty for ALL_LINKS

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.matrix.indptr)

    @cached_property
    def mean(self) -> SparseOperator:
        return build_mean_operator(self.matrix)

    def get_entry_slice(self, node: int) -> slice:
        return slice(*self.matrix.indptr[node : node + 2])


@dataclass(frozen=True)
class Route:
    """A subset of the links. `graph.derived(route)` returns its Incidence."""

    relation: int = ALL_LINKS  # an index into `graph.relations`
    direction: str = ANY_DIRECTION
    sign: int = 0  # 1 selects links whose `sign_attribute` is not negative, -1 the rest, and 0 all
    sign_attribute: int = 0

    def __post_init__(self) -> None:
        is_valid = self.direction in (ANY_DIRECTION, OUTGOING, INCOMING) and self.sign in (-1, 0, 1)
        if not is_valid or self.relation < ALL_LINKS or self.sign_attribute < 0:
            raise ValueError(f"invalid route: {self}")

    def __call__(self, graph: Graph) -> Incidence:
        if self.relation == ALL_LINKS:
            return Incidence(graph.adjacency, np.empty(0, np.int32))
        relation = graph.relations[self.relation]
        rows = np.arange(len(relation.edges), dtype=np.int32)
        if self.sign:
            values = extract_dense_columns(relation.attributes.matrix, np.array([self.sign_attribute]), rows)
            rows = rows[(values[:, 0] < 0) == (self.sign < 0)]
        sides = {ANY_DIRECTION: [0, 1], OUTGOING: [0], INCOMING: [1]}[self.direction]
        edges = relation.edges.astype(np.int32, copy=False).take(rows, 0)
        nodes, neighbours = edges[:, sides].ravel(), edges[:, ::-1][:, sides].ravel()
        # With one column per entry, converting to CSR is a stable counting sort by node.
        entries = np.arange(len(nodes), dtype=np.int32)
        by_node = sp.csr_array((neighbours, (nodes, entries)), (graph.num_nodes, len(nodes)))
        indptr, neighbours, rows = by_node.indptr, by_node.data, rows.take(by_node.indices // len(sides))
        weights = np.ones(len(rows), np.float32) if relation.weights is None else relation.weights[rows]
        return Incidence(sp.csr_array((weights, neighbours, indptr), graph.adjacency.shape), rows)

    def describe_kind(self, graph: Graph) -> str:
        """Return the sign and relation name, if any, such as "negative rating"."""
        has_name = self.relation != ALL_LINKS and len(graph.relations) > 1
        words = [
            ("", "positive", "negative")[self.sign],
            graph.relations[self.relation].name if has_name else "",
        ]
        return " ".join(filter(None, words))

    def describe_neighbours(self, graph: Graph) -> str:
        """Return a name for the neighbours, such as "director neighbours"."""
        return f"{self.describe_kind(graph)} {self.direction}".lstrip()

    def describe_rows(self, graph: Graph) -> str:
        """Return `describe_links` with a plural relation name as its noun: "orders", "ratings received"."""
        name, links = (
            "" if self.relation == ALL_LINKS else graph.relations[self.relation].name,
            self.describe_links(graph),
        )
        if not name.endswith("s"):
            return links
        return links.replace(f"{name} links" if len(graph.relations) > 1 else "links", name, 1)

    def describe_links(self, graph: Graph) -> str:
        """Return a name for the links, such as "negative links received"."""
        suffix = {ANY_DIRECTION: "", OUTGOING: " sent", INCOMING: " received"}[self.direction]
        return f"{self.describe_kind(graph)} links{suffix}".lstrip()


def list_routes(graph: Graph) -> tuple[Route, ...]:
    """Return the routes that partition each relation's links. A model stores them."""
    largest = np.argsort([-len(relation.edges) for relation in graph.relations], kind="stable")
    routes = []
    for index in sorted(map(int, largest[:MAX_RELATIONS])):
        relation = graph.relations[index]
        sign_attribute = _find_sign_attribute(relation)
        for direction in (OUTGOING, INCOMING) if relation.directed else (ANY_DIRECTION,):
            signs = (0,) if sign_attribute is None else (1, -1)
            routes += [Route(index, direction, sign, sign_attribute or 0) for sign in signs]
    return tuple(routes)


def _find_sign_attribute(relation: Relation) -> int | None:
    """Return the index of the first numeric attribute with both signs, or None."""
    matrix, kinds = relation.attributes.matrix, relation.attributes.kinds
    has_negative, has_positive = (
        np.bincount(matrix.indices[side], minlength=len(kinds)) > 0
        for side in (matrix.data < 0, matrix.data > 0)
    )
    return next(map(int, np.flatnonzero(has_negative & has_positive & (kinds == FeatureKind.NUMBER))), None)
