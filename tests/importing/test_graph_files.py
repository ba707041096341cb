"""Edge lists, adjacency lists, matrices and graph file formats."""

import gzip
import io
import json

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import ncore
from ncore.core.errors import InputError
from ncore.data.storage import save_graph
from ncore.io.formats import File
from tests.importing.sample_graph import CLEAN, EDGES, NODES, build_network


@pytest.mark.parametrize(
    "edges",
    [
        "a,b,1.5\nb,c,2\nc,d,3\n",
        "a;b;1,5\nb;c;2\nc;d;3\n",
        "a b 1.5\nb  c\t2\n c d 3 \n",
        "# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\tWeight\na\tb\t1.5\nb\tc\t2\nc\td\t3\n",
        "% sym weighted\n% 3 4 4\na b 1.5\n% a remark\nb c 2\nc d 3\n",
        "a b {'weight': 1.5}\nb c {'kind': 'x', 'weight': 2, 'n': 1}\nc d {'weight': 3}\n",
        "a b {'weight': np.float64(1.5)}\nb c {'weight': np.int64(2)}\nc d {'weight': 3}\n",
        ",a,b,c,d\na,0,1.5,0,0\nb,1.5,0,2,0\nc,0,2,0,3\nd,0,0,3,0\n",
        "who;d;c;b;a\na;;;1,5;\nb;;2;;\nc;3;;;\nd;;;;\n",
        '*Vertices 4\n1 "a" 0.1 0.2\n2 "b"\n3 c\n4 d\n*Arcs\n*Edges\n1 2 1.5\n\n2 3 2\n3 4 3\n',
        "weight,to_account,from_account\n1.5,b,a\n2,c,b\n3,d,c\n",
    ],
)
def test_edge_lists(edges, read_texts, describe_graph):
    assert describe_graph(read_texts(NODES, edges).graph) == CLEAN
    assert describe_graph(read_texts(path=edges).graph)["edges"] == CLEAN["edges"]


@pytest.mark.parametrize("separator", [" ", ";"])
def test_adjacency_lists(separator, read_texts):
    club = nx.karate_club_graph()
    club.add_node(34)
    graph = read_texts(path="\n".join(nx.generate_adjlist(club, separator))).graph
    node_order = graph.ids.astype(int)
    assert np.array_equal(graph.adjacency.toarray(), nx.to_numpy_array(club, list(node_order), weight=None))
    assert len(node_order) == 35


def test_sif_lines_may_have_several_targets_or_none(describe_graph):
    graph = ncore.read_graph(File("n.sif", b"a pp b c\nd\nb pd c\n")).graph
    assert (sorted(graph.ids), set(describe_graph(graph)["edges"])) == (
        list("abcd"),
        {("a", "b"), ("a", "c"), ("b", "c")},
    )


def test_adjacency_table_may_have_attribute_columns(read_texts, describe_graph):
    result = describe_graph(read_texts(path="c,who,A,b,class\n0,c,0,1,\n0,a,0,1,x\n1,b,1,0,y\n").graph)
    assert (result["labels"], sorted(result["edges"])) == (
        {"a": "x", "b": "y", "c": None},
        [("a", "b"), ("b", "c")],
    )
    with pytest.raises(InputError, match="adjacency matrix, but has no column for the row 'f'"):
        read_texts(path=",a,b,c,d,e,g\n" + "".join(f"{row},0,1,0,0,0,0\n" for row in "abcdef"))


def test_matrices_without_names(read_texts):
    arcs = np.array([[0, 2, 0, 0], [0, 0, 3, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    text_file, market_file = io.BytesIO(), io.BytesIO()
    np.savetxt(text_file, arcs)
    scipy.io.mmwrite(market_file, scipy.sparse.coo_array(arcs))
    for file, ids in ((text_file, "0123"), (market_file, "1234")):
        graph = read_texts(path=file.getvalue()).graph
        assert (list(graph.ids), graph.arcs.toarray().tolist()) == (list(ids), arcs.tolist())


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gexf])
def test_xml_graph_files(write, read_texts, describe_graph):
    file = io.BytesIO()
    write(build_network(), file)
    assert describe_graph(read_texts(path=file.getvalue()).graph) == CLEAN
    assert describe_graph(read_texts(path=gzip.compress(file.getvalue())).graph) == CLEAN
    with pytest.raises(InputError, match="not well-formed XML"):
        read_texts(path=file.getvalue()[:-30])


@pytest.mark.parametrize("serialize", [nx.node_link_data, nx.adjacency_data, nx.cytoscape_data])
def test_json_graphs(serialize, read_texts, describe_graph):
    result = describe_graph(read_texts(path=json.dumps(serialize(build_network()), indent=1)).graph)
    assert result | {"features": {name: result["features"][name] for name in CLEAN["features"]}} == CLEAN


def test_d3_endpoints_may_be_node_indices(read_texts, describe_graph):
    text = '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": 1, "target": 0}]}'
    assert describe_graph(read_texts(path=text).graph)["edges"] == {("a", "b"): 1}


def test_a_key_that_repeats_in_gml_is_a_vector(read_texts):
    graph = nx.Graph()
    graph.add_nodes_from([("a", {"v": [1.5, 2, 3]}), ("b", {"v": [4, 5, 6]})])
    result = read_texts(path="\n".join(nx.generate_gml(graph))).graph
    assert result.features.matrix.toarray().tolist() == [[1.5, 2, 3], [4, 5, 6]]


def test_gephi_gexf_with_defaults_layout_and_repeated_edges(read_texts, describe_graph):
    text = """<?xml version="1.0"?><gexf xmlns="http://www.gexf.net/1.3"
    xmlns:viz="http://www.gexf.net/1.3/viz">
    <graph defaultedgetype="directed"><attributes class="node">
    <attribute id="0" title="side" type="string"><default>left</default></attribute></attributes><nodes>
    <node id="1" label="One"><viz:size value="5"/></node>
    <node id="2" label="Two"><attvalues><attvalue for="0" value="right"/></attvalues></node></nodes>
    <edges><edge source="1" target="2" weight="2"/><edge source="1" target="2"/></edges></graph></gexf>"""
    graph = read_texts(path=text, label="side").graph
    assert describe_graph(graph) == {
        "labels": {"1": "left", "2": "right"},
        "edges": {("1", "2"): 3},
        "features": {},
    }
    assert graph.directed
    assert graph.node_name(1) == "Two (2)"


def test_gephi_gml(read_texts, describe_graph):
    text = """graph\n[\n  Creator Gephi\n  directed 0
    node [ id 1 label "A &amp; [B]" graphics [ x 1.5 y 2 ] side "left" ]
    node [ id 2 label "C" side "right" ]
    edge [ id 0 source 1 target 2 value 2.0 ] edge [ source 1 target 2 value 1.0 ] ]"""
    graph = read_texts(path=text, label="side").graph
    assert describe_graph(graph) == {
        "labels": {"1": "left", "2": "right"},
        "edges": {("1", "2"): 3},
        "features": {},
    }
    assert list(graph.titles) == ["A & [B]", "C"]
    with pytest.raises(InputError, match="cut short"):
        read_texts(path=text[:-1])


def test_a_saved_graph_opens(read_texts, describe_graph, tmp_path):
    save_graph(read_texts(NODES, EDGES).graph, tmp_path / "mine.ncore")
    assert describe_graph(ncore.read_graph(tmp_path / "mine.ncore").graph) == CLEAN


def test_the_political_books(samples_dir, describe_graph):
    nodes, edges = (samples_dir / f"political-books-{part}.csv" for part in ("nodes", "edges"))
    graph = ncore.read_graph(nodes=nodes, edges=edges, label="political_ideology").graph
    assert (graph.num_nodes, graph.num_edges, len(graph.classes), len(graph.features)) == (105, 441, 3, 0)
    assert graph.titles[1] == "Bush vs. the Beltway"
    xml = samples_dir / "political-books-network.graphml"
    assert describe_graph(ncore.read_graph(xml).graph)["edges"] == describe_graph(graph)["edges"]
    assert describe_graph(
        ncore.read_graph(xml, nodes=nodes, label="political_ideology").graph
    ) == describe_graph(graph)
    with pytest.raises(InputError, match=r"unique names.*political_ideology"):
        ncore.read_graph(nodes=nodes, edges=edges, label="Label")


def test_the_political_blogs(samples_dir):
    graph, report = ncore.read_graph(samples_dir / "polblogs.gml", label="value")
    merged = sum(map(report.count, ("self-loops", "repeated edges", "reciprocal edges")))
    assert (graph.num_nodes, graph.num_edges + merged, graph.classes) == (1490, 19_090, ("0", "1"))
    gexf_graph = ncore.read_graph(samples_dir / "divided-they-blog.gexf", label="value").graph
    assert (gexf_graph.num_nodes, gexf_graph.num_edges, gexf_graph.directed) == (1224, graph.num_edges, True)
