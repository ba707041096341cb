import networkx as nx
import numpy as np
import pandas as pd
import pytest

from ncore import Graph, from_pandas
from ncore.core.homophily import (
    MEASURES,
    compute_homophily,
    compute_mixing_matrix,
    compute_node_homophily,
    compute_relation_mixing,
    describe_graph_homophily,
    describe_homophily,
)
from ncore.data.catalogue import CATALOGUE
from ncore.data.download import load_manifest
from ncore.data.generate import planted_graph
from ncore.output.figures.homophily import load_benchmark_homophily, plot_homophily_scales

PATH = [[0, 1], [1, 2], [2, 3]]


def test_the_measures_match_the_reference_table(load_benchmark, expected_dir):
    table = pd.read_csv(expected_dir / "homophily.tsv", sep="\t", index_col="dataset")
    assert len(table)
    for name, row in table.iterrows():
        assert compute_homophily(load_benchmark(name)) == pytest.approx(
            row[list(MEASURES)].to_dict(), abs=5.1e-5
        ), name


def test_the_shipped_table_has_the_measures_of_every_labelled_benchmark(load_benchmark):
    table = load_benchmark_homophily()
    names = {
        entry.title: name
        for name, entry in CATALOGUE.items()
        if entry.labelled and name in load_manifest() and name != "counties"
    }
    assert sorted(table.index) == sorted(names)
    for title, row in table.iterrows():
        assert compute_homophily(load_benchmark(names[title])) == pytest.approx(row.to_dict(), abs=5.1e-4), (
            title
        )


def test_scales_show_each_measure_beside_the_benchmarks():
    values = compute_homophily(planted_graph(200)) | {"unbiased": None}
    figure, table = plot_homophily_scales(values), load_benchmark_homophily()
    scales, benchmarks, own = figure.data
    assert list(own.x) == [values[key] for key in MEASURES]
    assert [x for x, y in zip(benchmarks.x, benchmarks.y, strict=True) if y == 3] == table[
        "adjusted"
    ].tolist()
    assert (table.min().to_numpy() >= scales.x[::3]).all()
    assert figure.layout.annotations[4].text == "Unbiased homophily <b>undefined</b>"


def test_measures_of_a_four_node_path():
    graph = Graph.from_arrays(PATH, labels=[0, 0, 1, 1, 1, -1], weights=[1, 9, 1])
    np.testing.assert_allclose(compute_mixing_matrix(graph), [[2, 1], [1, 2]])
    np.testing.assert_array_equal(compute_node_homophily(graph), [1, 0.5, 0.5, 1, np.nan, np.nan])
    assert compute_homophily(graph) == pytest.approx(
        {
            "edge": 2 / 3,
            "node": 3 / 4,
            "class_insensitive": (2 / 3 - 2 / 5) + (2 / 3 - 3 / 5),
            "adjusted": 1 / 3,
            "unbiased": 1 / 3,
            "label_informativeness": 2 - (2 / 3 * np.log2(3) + 1 / 3 * np.log2(6)),
        }
    )


def test_adjusted_homophily_is_assortativity():
    graph = planted_graph(300, homophily=0.4)
    reference = nx.from_scipy_sparse_array(graph.adjacency)
    nx.set_node_attributes(reference, dict(enumerate(graph.labels)), "label")
    expected = nx.attribute_assortativity_coefficient(reference, "label")
    assert compute_homophily(graph)["adjusted"] == pytest.approx(expected)


def test_only_labels_of_given_nodes_are_read():
    graph = planted_graph(300)
    train = graph.splits[0].train
    masked_labels = np.where(np.isin(np.arange(300), train), graph.labels, -1)
    masked = Graph.from_arrays(np.column_stack(graph.adjacency.nonzero()), labels=masked_labels)
    assert compute_homophily(graph, train) == compute_homophily(masked) != compute_homophily(graph)
    np.testing.assert_array_equal(compute_node_homophily(graph, train), compute_node_homophily(masked))


@pytest.mark.parametrize(
    ("edges", "labels", "defined", "expected_text"),
    [
        (PATH, None, [], "cannot be measured"),
        (None, [0, 1], [], "cannot be measured"),
        (PATH, [0, -1, 1, -1], [], "cannot be measured"),
        (PATH, [1, 1, 1, 1], ["edge", "node"], "one class"),
    ],
)
def test_undefined_measures_are_none(edges, labels, defined, expected_text):
    measures = compute_homophily(Graph.from_arrays(edges, labels=labels))
    assert [key for key, value in measures.items() if value is not None] == defined
    assert expected_text in describe_homophily(measures)


@pytest.mark.parametrize(
    ("homophily", "prefix"), [(0.9, "Strongly"), (0.45, "Mildly"), (0.25, "Mixed"), (0, "Heterophilic")]
)
def test_description_matches_homophily_level(homophily, prefix):
    assert describe_homophily(compute_homophily(planted_graph(500, homophily=homophily))).startswith(prefix)


def test_mixing_by_relation_and_through_common_neighbours():
    papers = pd.DataFrame({"paper_id": list("abcd"), "label": list("xxyy")})
    cites = pd.DataFrame({"source": list("aab"), "target": list("ccd")})
    writes = pd.DataFrame({"author_id": list("pppqqq"), "paper_id": list("abccdd")})
    graph = from_pandas(papers, {"cites": cites, "writes": writes})
    direct, indirect = compute_relation_mixing(graph)
    assert (direct.title, direct.counts.tolist(), direct.measures["adjusted"]) == (
        "cites",
        [[0, 2], [2, 0]],
        -1,
    )
    assert (indirect.title, indirect.counts.tolist()) == ("writes, through a shared author", [[2, 2], [2, 2]])
    assert [mixing.pair_count for mixing in compute_relation_mixing(graph, np.array([0, 1]))] == [0, 1]
    assert "But in" not in describe_graph_homophily(graph)
    assert "50% of pairs with a shared author" in describe_graph_homophily(from_pandas(papers, writes))


def test_description_names_a_more_homophilic_relation():
    nodes, ring = pd.DataFrame({"id": range(200), "label": np.arange(200) % 2}), np.arange(200)
    steps = {"likes": 2, "dates": 1}
    edges = {
        name: pd.DataFrame({"source": ring, "target": (ring + step) % 200}) for name, step in steps.items()
    }
    description = describe_graph_homophily(from_pandas(nodes, edges))
    assert description.startswith("Mixed: 50%") and description.endswith(
        "But in likes, 100% of pairs are of one class."
    )
