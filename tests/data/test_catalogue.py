import io
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore.core.features import FeatureKind
from ncore.core.homophily import compute_mixing_matrix
from ncore.core.splits import SPLIT_PARTS
from ncore.data.catalogue import CATALOGUE
from ncore.data.download import load_manifest
from ncore.data.storage import open_graph, save_graph
from ncore.runtime.paths import get_data_directory
lazy from ncore.pyg import torch_geometric


def test_the_catalogue_has_every_graph_of_the_manifest():
    downloaded = [entry for entry in CATALOGUE.values() if not entry.builtin]
    assert {entry.name for entry in downloaded} == load_manifest().keys() - {"formula1"}
    assert (len(downloaded), sum(entry.labelled for entry in downloaded)) == (20, 14)
    assert [name for name, entry in CATALOGUE.items() if entry.builtin] == [
        "marketplace",
        "digits",
        "karate",
        "lamps",
    ]
    for name, files in load_manifest().items():
        assert all(file.url.startswith("https://") for file in files)
        assert all(file.sha256 for file in files) or name.startswith("amazon")


@pytest.mark.parametrize("name", CATALOGUE)
def test_graph_matches_its_catalogue_entry(load_benchmark, name):
    graph, entry = load_benchmark(name), CATALOGUE[name]
    assert (graph.num_nodes, graph.num_edges, len(graph.classes)) == (entry.nodes, entry.edges, entry.classes)
    assert graph.directed == entry.directed
    assert (graph.about.name, graph.about.generated) == (name, entry.generated)
    metrics = {"minesweeper": "roc_auc", "tolokers": "roc_auc", "counties": "average_precision"}
    assert graph.about.metric == metrics.get(name, "accuracy")
    if entry.labelled:
        assert len({split.train.tobytes() for split in graph.splits}) == 10


def test_fixed_splits_are_unmodified(load_benchmark):
    def count_split_nodes(name, split):
        return sum(len(getattr(load_benchmark(name).splits[split], part)) for part in SPLIT_PARTS)

    assert (
        count_split_nodes("cora", 0),
        count_split_nodes("citeseer", 4),
        count_split_nodes("citeseer", 0),
    ) == (2485, 2120, 3327)


def test_cornell_has_the_corrected_labels(load_benchmark):
    assert np.bincount(load_benchmark("cornell").labels).tolist() == [38, 16, 30, 82, 17]


@pytest.mark.parametrize(
    ("name", "largest"),
    [
        *[(university, "student") for university in ("texas", "cornell", "wisconsin")],
        *[("cora", "neural networks"), ("citeseer", "databases")],
        *[("tolokers", "not banned"), ("counties", "Republican")],
    ],
)
def test_classes_and_features_have_names(load_benchmark, name, largest):
    graph = load_benchmark(name)
    assert graph.classes[np.bincount(graph.labels).argmax()] == largest
    assert not any(feature.startswith("feature") for feature in graph.features.names)


def test_minesweeper_feature_names_match_mine_counts(load_benchmark):
    graph = load_benchmark("minesweeper")
    mine_counts = graph.adjacency @ (graph.labels == graph.classes.index("mine"))
    actual_names = np.array(graph.features.names)[graph.features.matrix.indices]
    expected_names = np.array(
        [f"mines around it = {count:.0f}" if count < 5 else graph.features.names[-1] for count in mine_counts]
    )
    assert ((actual_names == expected_names) | (actual_names == "count hidden")).all()
    assert (actual_names == expected_names).sum() == 5000


def test_counties_have_titles_and_named_features(load_benchmark):
    graph = load_benchmark("counties")
    node = graph.index("01001")
    assert graph.node_name(node) == "Autauga County, AL (01001)"
    assert graph.classes[graph.labels[node]] == "Republican"
    assert graph.classes[graph.labels[graph.index("36061")]] == "Democratic"  # Manhattan
    assert dict(zip(graph.features.names, graph.features.get_row(node), strict=True))["population"] == 55_242
    assert {"Chilton County, AL", "Dallas County, AL"} < set(graph.titles[graph.neighbours(node)])
    assert graph.titles[graph.index("35013")] == "Doña Ana County, NM"


@pytest.mark.parametrize(
    ("name", "reader", "options"),
    [
        ("texas", "WebKB", {"name": "texas"}),
        ("actor", "Actor", {}),
        ("citeseer", "Planetoid", {"name": "CiteSeer", "split": "geom-gcn"}),
        ("amazon-photo", "Amazon", {"name": "Photo"}),
    ],
)
def test_parsers_match_pyg(load_benchmark, tmp_path, name, reader, options):
    graph, directory = load_benchmark(name), load_manifest()[name][0].path.split("/")[0]
    shutil.copytree(get_data_directory() / directory, tmp_path / directory, copy_function=shutil.copyfile)
    pyg_data = getattr(torch_geometric.datasets, reader)(
        str(tmp_path if options else tmp_path / directory), **options
    )[0]
    names = {"classes": graph.classes, "feature_names": graph.features.names}
    expected = ncore.from_pyg(pyg_data, directed=graph.directed, **names)
    assert replace(expected, about=graph.about).with_provenance(warnings=()).digest == graph.digest


def test_parsing_imports_neither_torch_nor_pyg(load_benchmark, tmp_path):
    names = [
        "texas",
        "actor",
        "cora",
        "counties",
        "minesweeper",
        "amazon-photo",
        "twitch-pt",
        "ppi-medulla",
        "marketplace",
    ]
    code = f"import ncore, sys; [ncore.load(name) for name in {names}]; print(*sys.modules)"
    assert all(map(load_benchmark, names))
    environment = os.environ | {"NCORE_CACHE": str(tmp_path), "NCORE_DATA": str(get_data_directory())}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert not {"torch", "torch_geometric", "sklearn", "pooch", "networkx"} & set(loaded.split())


def test_load_ignores_case_and_suggests_close_names():
    assert ncore.load("Karate") is ncore.load("karate")
    with pytest.raises(ncore.InputError, match="Did you mean 'texas'"):
        ncore.load("texsa")


def test_graphs_without_splits_get_stratified_ones():
    graph = ncore.load("marketplace")
    for part, fraction in zip(SPLIT_PARTS, (0.48, 0.32, 0.2), strict=True):
        counts = np.bincount(graph.labels[getattr(graph.splits[3], part)])
        np.testing.assert_allclose(counts, fraction * np.bincount(graph.labels), atol=1)


def test_fraudsters_trade_with_accomplices_rather_than_each_other():
    graph = ncore.load("marketplace")
    fraudster, accomplice = graph.classes.index("fraudster"), graph.classes.index("accomplice")
    trades = compute_mixing_matrix(graph)[fraudster]
    assert trades[accomplice] > 10 * trades[fraudster]
    assert {FeatureKind.NUMBER, FeatureKind.DATE, FeatureKind.FLAG} == set(graph.features.kinds)


@pytest.mark.slow
def test_the_marketplace_needs_both_its_edges_and_its_features():
    graph = ncore.load("marketplace")

    def cross_validate(edges, features):
        part = ncore.Graph.from_arrays(edges, features, graph.labels)
        return ncore.fit(part, graph.splits[0], refine=False).score("train")

    edges = np.column_stack(graph.adjacency.nonzero())
    combined_score = cross_validate(edges, graph.features)
    assert max(cross_validate(edges, None), cross_validate(None, graph.features)) + 3 < combined_score < 95


def test_counties_have_coordinates_that_are_saved_and_are_not_features(load_benchmark):
    graph, buffer = load_benchmark("counties"), io.BytesIO()
    assert graph.coordinates[graph.index("17031")] == pytest.approx([-87.7, 41.9], abs=0.2)  # Cook County
    assert len(graph.features) == 7
    save_graph(graph, buffer)
    assert open_graph(buffer.getvalue()).digest == graph.digest
