"""Inference of edge endpoints and node ids, in tables whose first columns are something else."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.errors import InputError

RNG = np.random.default_rng(1)
NAMES = np.array([f"N{number}" for number in range(40)])
SOURCES = np.arange(120) % 40
TARGETS = (SOURCES + 1 + np.arange(120) // 40 * 3) % 40
PREDICATES = RNG.choice(["knows", "pays"], 120)
EXPECTED_EDGES = {frozenset(pair) for pair in zip(SOURCES.tolist(), TARGETS.tolist(), strict=True)}
LABELS = [["", "x", "y"][row % 3] for row in range(40)]


def format_csv(columns, header=True, sep=","):
    return pd.DataFrame(columns).to_csv(index=False, header=header, sep=sep)


def get_edge_set(graph):
    numbers = [int(name.lstrip("N")) for name in graph.ids]
    return {frozenset((numbers[a], numbers[b])) for a, b in zip(*graph.adjacency.nonzero(), strict=True)}


EDGE_LISTS = {
    "triples": format_csv({0: NAMES[SOURCES], 1: PREDICATES, 2: NAMES[TARGETS]}, False, "\t"),
    "sif of numbers": format_csv({0: SOURCES, 1: "pp", 2: TARGETS}, False, " "),
    "row numbers first": format_csv({0: range(120), 1: SOURCES, 2: TARGETS}, False),
    "ratings and times": format_csv(
        {0: SOURCES, 1: TARGETS, 2: RNG.integers(-9, 9, 120), 3: range(10**9, 10**9 + 120)}, False
    ),
    "interactors": format_csv(
        {"Record": range(120), "Score": SOURCES % 3, "Protein A": SOURCES, "Protein B": TARGETS}
    ),
    "other words": format_csv(
        {"Beleg": range(500, 620), "Art": PREDICATES, "Von": NAMES[SOURCES], "An": NAMES[TARGETS]}
    ),
    "cytoscape": format_csv(
        {"SUID": range(120), "name": [f"N{a} (binds) N{b}" for a, b in zip(SOURCES, TARGETS, strict=True)]}
    ),
}


@pytest.mark.parametrize("name", EDGE_LISTS)
def test_endpoints_are_found_at_any_position(name, read_texts):
    graph, report = read_texts(edges=EDGE_LISTS[name])
    assert (get_edge_set(graph), graph.num_nodes, report.warnings) == (EXPECTED_EDGES, 40, [])


@pytest.mark.parametrize(
    "name", ["triples", "sif of numbers", "interactors", "cytoscape", "ratings and times"]
)
def test_a_lone_table_of_links_is_recognised(name, read_texts):
    assert get_edge_set(read_texts(path=EDGE_LISTS[name]).graph) == EXPECTED_EDGES


def test_the_middle_of_a_triple_is_its_relation(read_texts):
    assert read_texts(path=EDGE_LISTS["triples"]).graph.relation_sizes == dict(
        zip(*np.unique(PREDICATES, return_counts=True), strict=True)
    )
    likes = "".join(f"u{row} likes m{row % 9}\n" for row in range(30))
    assert read_texts(path=likes).graph.num_nodes == 39


def test_endpoints_without_evidence_raise(read_texts):
    table = format_csv({"when": range(120), "height": SOURCES + 100, "town": NAMES[TARGETS]})
    with pytest.raises(InputError, match=r"which two of its columns.*--source"):
        read_texts(edges=table)
    assert read_texts(edges=table, source="height", target="town").graph.num_edges == 120


def test_a_list_without_a_header_uses_its_first_two_columns_or_raises(read_texts):
    tree = format_csv({0: range(1, 50), 1: np.arange(1, 50) // 2, 2: np.arange(49) % 4 + 1}, False, " ")
    assert read_texts(path=tree).graph.num_edges == 49
    with pytest.raises(InputError, match="which two of its columns"):
        read_texts(path=format_csv({0: SOURCES, 1: SOURCES % 3 + 100, 2: TARGETS}, False))


def test_a_missing_endpoint_is_not_replaced_by_a_row_number_or_a_category(read_texts):
    edges = {"ref": range(120), "debtor": "", "creditor": NAMES[TARGETS], "how": PREDICATES}
    for columns in (edges, {**edges, "ref": 1.5, "fee": SOURCES % 3}):
        with pytest.raises(InputError, match="which two of its columns"):
            read_texts(format_csv({"id": NAMES}), format_csv(columns))


def test_a_row_number_with_a_decimal_point_is_no_attribute(read_texts):
    assert not read_texts(
        edges=format_csv({"ref": np.arange(120.0), "source": SOURCES, "target": TARGETS})
    ).graph.relations


def test_a_frame_that_is_an_adjacency_matrix_is_read_as_one():
    matrix = np.zeros((40, 40), int)
    matrix[SOURCES, TARGETS] = 1
    for ids in (NAMES, range(40)):
        assert get_edge_set(ncore.from_pandas(edges=pd.DataFrame(matrix, ids, ids))) == EXPECTED_EDGES


def test_a_third_id_column_gives_a_warning(read_texts):
    table = format_csv({"customer_id": NAMES[SOURCES], "product_id": TARGETS, "store_id": TARGETS % 7 + 50})
    assert "'store_id' would do as well" in read_texts(edges=table).report.warnings[0]


def test_standard_names_rank_below_columns_that_hold_the_ids(read_texts):
    edges = format_csv({"source": "web", "target": PREDICATES, "x": NAMES[SOURCES], "z": NAMES[TARGETS]})
    assert get_edge_set(read_texts(format_csv({"id": NAMES}), edges).graph) == EXPECTED_EDGES


def test_a_table_of_nodes_with_columns_a_and_b_is_no_list_of_links(read_texts):
    graph = read_texts(
        path=format_csv({"id": range(40), "a": SOURCES[:40] % 9, "b": TARGETS[:40] % 9, "class": LABELS})
    ).graph
    assert (graph.num_nodes, graph.num_edges, graph.features.names) == (40, 0, ("a", "b"))


def test_the_id_is_the_column_that_the_links_name(read_texts):
    nodes = format_csv({"ID": range(3, 43), "Person": NAMES, "label": LABELS})
    graph = read_texts(nodes, format_csv({"source": NAMES[SOURCES], "target": NAMES[TARGETS]})).graph
    assert (list(graph.ids), len(graph.features)) == (list(NAMES), 0)


def test_one_export_may_hold_nodes_and_links(read_texts):
    nodes = pd.DataFrame({"_id": NAMES, "label": LABELS})
    rows = pd.concat(
        [nodes, pd.DataFrame({"_start": NAMES[SOURCES], "_end": NAMES[TARGETS], "_type": PREDICATES})]
    )
    graph = read_texts(path=rows.to_csv(index=False)).graph
    assert (get_edge_set(graph), graph.classes, set(graph.relation_sizes)) == (
        EXPECTED_EDGES,
        ("x", "y"),
        {"knows", "pays"},
    )


@pytest.mark.parametrize(("first_id", "first_endpoint"), [(1, 0), (0, 1)])
def test_ids_that_are_off_by_one_are_refused(first_id, first_endpoint, read_texts):
    nodes = format_csv({"id": np.arange(40) + first_id, "label": LABELS})
    with pytest.raises(InputError, match=f"off by one: nodes.csv counts from {first_id}"):
        read_texts(
            nodes, format_csv({"source": SOURCES + first_endpoint, "target": TARGETS + first_endpoint})
        )
    one_more = format_csv(
        {"source": [*SOURCES + first_id, 5], "target": [*TARGETS + first_id, 40 * first_endpoint]}
    )
    assert read_texts(nodes, one_more).graph.num_nodes == 41


def test_a_few_links_with_a_blank_endpoint_are_skipped_and_counted(read_texts):
    graph, report = read_texts(edges=format_csv({"source": [*SOURCES, 7, ""], "target": [*TARGETS, "", 99]}))
    assert (get_edge_set(graph), graph.num_nodes, report.count("blank ends")) == (EXPECTED_EDGES, 40, 2)
    assert "rows 122, 123" in str(report)


@pytest.mark.parametrize("word", ["NULL", "NA", "\\N"])
def test_a_null_token_is_a_blank_endpoint_unless_a_node_has_that_id(word, read_texts):
    edges = format_csv({"source": [*NAMES[SOURCES], "N1", "N2"], "target": [*NAMES[TARGETS], word, word]})
    graph, report = read_texts(format_csv({"id": NAMES}), edges)
    assert (get_edge_set(graph), graph.num_nodes, report.count("blank ends")) == (EXPECTED_EDGES, 40, 2)
    assert read_texts(format_csv({"id": [*NAMES, word]}), edges).graph.num_edges == len(EXPECTED_EDGES) + 2


def test_many_blank_endpoints_are_skipped_once_the_columns_are_confirmed(read_texts):
    edges = format_csv({"source": [*SOURCES, *SOURCES], "target": [*TARGETS, *[""] * 120]})
    with pytest.raises(InputError, match="to confirm these"):
        read_texts(edges=edges)
    graph, report = read_texts(edges=edges, target="target")
    assert get_edge_set(graph) == EXPECTED_EDGES
    assert "skipped 120 links" in report.warnings[0]
    assert get_edge_set(read_texts(edges=edges, schema=graph.provenance.schema).graph) == EXPECTED_EDGES


@pytest.mark.parametrize("corner", ['""', "no"])
def test_numbered_rows_under_a_header_are_no_adjacency_list(corner, read_texts):
    rows = format_csv({"row": range(1, 121), "a": SOURCES, "b": TARGETS, "times": ["", 2, 3] * 40}, False)
    graph = read_texts(format_csv({"id": range(40)}), f'{corner},"V1","V2","n"\n{rows}').graph
    assert (get_edge_set(graph), graph.num_nodes) == (EXPECTED_EDGES, 40)


def test_a_trees_weights_are_not_an_endpoint(read_texts):
    children = np.arange(2, 121)
    tree = format_csv({0: children, 1: children // 2, 2: children * 7 % 40 + 1}, False, " ")
    with pytest.raises(InputError, match="which two of its columns"):
        read_texts(edges=tree)
    assert read_texts(edges=tree, source=1, target=2).graph.num_nodes == 120


@pytest.mark.parametrize("form", ["10.0.1.{}", "192.168.0.{}", "1706.{:05}"])
def test_ids_with_dots_are_no_measurements(form, read_texts):
    ids = np.array([form.format(number) for number in range(40)])
    flows = {"day": "2024-06-02", "client": ids[SOURCES], "server": ids[TARGETS], "load": SOURCES / 8}
    graph = read_texts(format_csv({"host": ids, "label": LABELS}), format_csv(flows)).graph
    assert (list(graph.ids), graph.num_edges) == (list(ids), len(EXPECTED_EDGES))


def test_links_are_never_matched_to_a_spreadsheets_row_numbers(read_texts):
    nodes = format_csv({"height": RNG.random(40), "label": LABELS})
    with pytest.raises(InputError, match="has no column of ids"):
        read_texts(nodes, format_csv({"source": SOURCES, "target": TARGETS}))
    assert read_texts(nodes).graph.num_nodes == 40


def write_to_bytes(write, *arguments, **options):
    buffer = io.BytesIO()
    write(*arguments, buffer, **options)
    return buffer.getvalue()


def test_lists_and_matrices_as_programs_write_them(read_texts):
    network = nx.Graph(zip(SOURCES.tolist(), TARGETS.tolist(), strict=True))
    nx.set_edge_attributes(network, 2.5, "weight")
    adjacency = write_to_bytes(nx.write_adjlist, network).split(b"\n", 1)[1]
    matrix = pd.DataFrame(nx.to_numpy_array(network, range(40))).add_prefix("V")
    files = [
        b"#script.py\n" + adjacency,
        b"#script.py --seed 1 --out g\n" + adjacency,
        write_to_bytes(lambda buffer: np.savetxt(buffer, np.c_[SOURCES, TARGETS])),
        matrix.to_csv(),
    ]
    for content in files:
        graph = read_texts(path=content).graph
        assert (get_edge_set(graph), graph.num_nodes) == (EXPECTED_EDGES, 40)
    for delimiter in ",\t":
        graph = read_texts(path=write_to_bytes(nx.write_edgelist, network, delimiter=delimiter)).graph
        assert (get_edge_set(graph), set(graph.adjacency.data), graph.relations) == (
            EXPECTED_EDGES,
            {2.5},
            (),
        )
    with pytest.raises(InputError, match="multi-line adjacency list"):
        read_texts(path=write_to_bytes(nx.write_multiline_adjlist, network))
    assert list(read_texts(path="*Vertices 3\n*Edges\n1 2\n").graph.ids) == ["1", "2", "3"]
