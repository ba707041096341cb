"""What the readers of GraphML, GEXF, GML, Pajek and Matrix Market keep, and what they report."""

import pytest

from ncore.core.errors import InputError
from ncore.io.formats import File, read_tables
from ncore.io.text import cast_to_text


def load_graph(text):
    """Return the node columns, the edge columns, whether the edges are directed, and the warnings."""
    nodes, edges = read_tables(File("graph", text.encode()))
    node_cells, edge_cells = (
        {name: cast_to_text(column).to_pylist() for name, column in table.columns.items()}
        for table in (nodes, edges)
    )
    return node_cells, edge_cells, edges.directed, [note.text for note in edges.notes if note.warning]


def build_graphml(body, keys=""):
    nodes = '<node id="a"/><node id="b"/><node id="c"/>'
    return f'<graphml xmlns:y="urn:y">{keys}<graph edgedefault="undirected">{nodes}{body}</graph></graphml>'


@pytest.mark.parametrize(
    "text",
    [
        build_graphml('<edge source="a" target="b" directed="true"/><edge source="b" target="c"/>'),
        """<graphml><graph edgedefault="directed"><edge source="a" target="b"/>
        <edge source="b" target="c" directed="false"/></graph></graphml>""",
        """<gexf><graph defaultedgetype="directed"><edges><edge source="a" target="b"/>
        <edge source="b" target="c" type="mutual"/></edges></graph></gexf>""",
        'graph [ edge [ source "a" target "b" ] edge [ source "b" target "c" directed 0 ] directed 1 ]',
        "*Vertices 3\n1 a\n2 b\n3 c\n*Arcs\n1 2\n*Edges\n2 3\n",
    ],
)
def test_undirected_edges_of_a_mixed_graph_run_both_ways(text, read_texts):
    graph, report = read_texts(path=text)
    arcs = {"".join(graph.ids[list(arc)]) for arc in zip(*graph.arcs.nonzero(), strict=True)}
    assert arcs == {"ab", "bc", "cb"}
    assert "mixes 1 directed edge with 1 undirected edge" in report.warnings[0]


def test_gexf_edge_kinds_and_dates_are_columns():
    nodes, edges, _, warnings = load_graph(
        """<gexf><graph mode="dynamic"><attributes class="node"><attribute id="0" title="rank"/></attributes>
        <nodes><node id="a" start="2020-01-01"><attvalues><attvalue for="0" value="1" end="2021-01-01"/>
        <attvalue for="0" value="2" start="2021-01-01"/></attvalues></node></nodes>
        <edges><edge source="a" target="b" kind="pays" start="2020-02-03" end="2020-03-04"/>
        <edge source="a" target="b" kind="calls"><spells><spell start="2021-01-01" end="2021-02-01"/>
        <spell start="2022-01-01" end="2022-02-01"/></spells></edge></edges></graph></gexf>"""
    )
    assert nodes == {"id": ["a"], "start time": ["2020-01-01"], "rank": ["2"]}
    assert edges["relation"] == ["pays", "calls"]
    assert edges["start time"] + edges["end time"] == ["2020-02-03", "2021-01-01", "2020-03-04", "2022-02-01"]
    assert "keep only their last value" in warnings[0]


def test_yed_labels_are_read_and_its_graphics_are_not():
    nodes, edges, _, warnings = load_graph(
        build_graphml(
            """<node id="d"><data key="g"><y:ShapeNode><y:NodeLabel>Dee<y:LabelModel/></y:NodeLabel>
            </y:ShapeNode></data></node><edge source="a" target="d"><data key="h"><y:PolyLineEdge>
            <y:EdgeLabel>knows</y:EdgeLabel></y:PolyLineEdge></data></edge>""",
            '<key id="g" for="node" yfiles.type="nodegraphics"/>'
            '<key id="h" for="edge" yfiles.type="edgegraphics"/>',
        )
    )
    assert nodes == {"id": list("abcd"), "label": [None, None, None, "Dee"]}
    assert (edges, warnings) == ({"source": ["a"], "target": ["d"], "label": ["knows"]}, [])


@pytest.mark.parametrize(
    ("body", "ids", "warning"),
    [
        ('<hyperedge><endpoint node="a"/><endpoint node="b"/></hyperedge>', "abc", "1 of its hyperedges"),
        ('</graph><graph edgedefault="directed"><node id="z"/><edge source="z" target="a"/>', "abc", "first"),
        ('<node id="g"><graph><node id="h"/></graph></node>', "abchg", "contain other nodes"),
    ],
)
def test_graphml_structure_that_is_not_kept_is_reported(body, ids, warning):
    nodes, edges, directed, warnings = load_graph(build_graphml(body))
    assert (nodes["id"], edges["source"], directed) == (list(ids), [], False)
    assert warning in warnings[0]


def test_gml_decodes_only_complete_entities():
    nodes, *_ = load_graph('graph [ node [ id 1 label "?a=1&notes&copy=2 &notes; &amp; &#233; &eacute;" ] ]')
    assert nodes["label"] == ["?a=1&notes&copy=2 &notes; & é é"]


def test_pajek_names_shapes_and_relations():
    nodes, edges, directed, _ = load_graph(
        """% a comment\n*Network x\n*Vertices 4\n1 O'Neil box ic Red
        2 "Ann Lee" 0.1 0.2 0.5 ellipse ic Blue [1-3]
        3 "c" 0.1 0.2 ic Red\n*Arcs :1 "likes"\n1 2 2.5 c Blue\n*Arcs :2\n2 4\n*Arcslist\n3 1 2\n"""
    )
    assert nodes == {"id": ["O'Neil", "Ann Lee", "c", "4"], "ic": ["Red", "Blue", "Red", None]}
    assert (edges["target"], directed) == (["Ann Lee", "4", "O'Neil", "Ann Lee"], True)
    assert (edges["relation"][:2], edges["weight"][:2]) == (["likes", "2"], ["2.5", None])


@pytest.mark.parametrize(
    "section", ["*Edges\n1 3\n1 4\n2 5", "*Edgeslist\n1 3 4\n2 5", "*Matrix\n1 1 0\n0 0 1"]
)
def test_pajek_two_mode_network_has_two_node_kinds(section, read_texts):
    graph = read_texts(path=f"*Vertices 5 2\n1 a\n2 b\n3 x\n4 y\n5 z\n{section}").graph
    assert (graph.kind_sizes, graph.directed) == ({"first mode": 2, "second mode": 3}, False)
    assert sorted(graph.degrees) == [1, 1, 1, 1, 2]


def test_pajek_numbers_are_the_ids_if_names_repeat():
    nodes, edges, _, warnings = load_graph("*Vertices 2\n1 a\n2 a\n*Edges\n1 2\n")
    assert (nodes, edges) == ({"id": ["1", "2"], "label": ["a", "a"]}, {"source": ["1"], "target": ["2"]})
    assert "vertex names repeat" in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("*Vertices 2\n*Edges\n1 3\n", "vertex 3 is not declared"),
        ("*Vertices 2\n*Edges\n1 2\n*Network b\n*Vertices 2\n", "more than one network"),
        ("*Vertices 2\n*Partition p\n", r"\*partition section"),
        ("%%MatrixMarket matrix coordinate complex general\n2 2 1\n1 2 1 1\n", "must be real numbers"),
    ],
)
def test_invalid_graph_file_raises_input_error(text, message):
    with pytest.raises(InputError, match=message):
        load_graph(text)


def test_rectangular_matrix_market_file_is_bipartite(read_texts):
    text = "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 4\n1 2 1\n2 2 5\n"
    _, edges, *_ = load_graph(text)
    assert edges == {
        "source": ["1", "1", "2"],
        "target": ["column:1", "column:2", "column:2"],
        "weight": ["4", "1", "5"],
    }
    graph = read_texts(path=text).graph
    assert (graph.kind_sizes, graph.num_edges, graph.directed) == ({"row": 2, "column": 3}, 3, False)
    assert read_texts("id,class\n1,x\n2,y\n", text).graph.num_edges == 3
