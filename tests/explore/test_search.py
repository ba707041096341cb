"""Node search by words, in any order and without accents or punctuation."""

from dataclasses import replace

import numpy as np
import pytest

from ncore.analysis.search import search_nodes
from ncore.core.graph import Graph

TITLES = {
    "17031": "Cook County, IL",
    "13075": "Cook County, GA",
    "48097": "Cooke, TX",
    "35013": "Doña Ana County, NM",
    "19141": "O'Brien County, IA",
    "29189": "St. Louis County, MO",
    "13089": "De Kalb County, GA",
    "x-1": "Cook Hill",
    "x-2": "Łódź Straße",
    "x-3": "東京都",
}
GRAPH = Graph.from_arrays(None, ids=list(TITLES), titles=list(TITLES.values()))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cook il", ["17031"]),
        ("IL,  Cook", ["17031"]),
        ("cook", ["x-1", "17031", "13075", "48097"]),
        ("dona ana", ["35013"]),
        ("DOÑA", ["35013"]),
        ("obrien", ["19141"]),
        ("o’brien", ["19141"]),
        ("brien", ["19141"]),
        ("louis st", ["29189"]),
        ("dekalb", ["13089"]),
        ("strasse lodz", ["x-2"]),
        ("京都", ["x-3"]),
        ("Cook County, GA (13075)", ["13075"]),
        ("cook ny", []),
        (".*", []),
    ],
)
def test_search_ignores_order_punctuation_and_accents(query, expected):
    assert list(GRAPH.ids[search_nodes(GRAPH, query)]) == expected


def test_every_display_name_finds_its_node():
    graph = replace(GRAPH, kinds=("county", "city"), kind_indices=np.repeat([0, 1], [7, 3]))
    assert [search_nodes(graph, graph.node_name(node))[0] for node in range(10)] == list(range(10))
    assert sorted(search_nodes(graph, "city")) == [7, 8, 9]
