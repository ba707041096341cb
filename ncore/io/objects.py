"""Graphs that are already Python objects: pandas frames, NetworkX graphs and PyG data."""

from collections.abc import Sequence
from typing import Unpack

lazy import networkx as nx

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.io.formats.graph_builder import convert_networkx
from ncore.io.inputs import Sources, wrap_tables
from ncore.io.options import Options, ReadOptions
from ncore.io.pyg_data import read_data, read_hetero_data
from ncore.io.reader import infer_database, read_graph
from ncore.io.report import Report
from ncore.nn.text_encoder import TextEmbedder


def from_pandas(nodes: Sources = None, edges: Sources = None, **options: Unpack[ReadOptions]) -> Graph:
    """Build a graph from frames of nodes, of edges or of both.

    Parameters
    ----------
    nodes, edges : DataFrame, or a list or mapping of them, optional
        A mapping's keys name the kinds of node, or the relations.
    **options
        See `ReadOptions`.

    Returns
    -------
    Graph
        The import report's warnings are issued as Python warnings. `read_graph` returns the whole report.

    Raises
    ------
    InputError
        If the frames cannot be read as a graph, or an option has no effect.

    Examples
    --------
    >>> import ncore, pandas as pd
    >>> ncore.from_pandas(edges=pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})).num_nodes
    3
    """
    graph, report = read_graph(nodes=nodes, edges=edges, **options)
    report.emit_warnings()
    return graph


def from_networkx(network: nx.Graph, **options: Unpack[ReadOptions]) -> Graph:
    """Build a graph whose columns are a NetworkX graph's attributes.

    Parameters
    ----------
    network : networkx.Graph
        Any of the four graph classes.
    **options
        See `ReadOptions`.

    Returns
    -------
    Graph
        The import report's warnings are issued as Python warnings.

    Raises
    ------
    InputError
        If an option names no attribute, or has no effect.

    Examples
    --------
    >>> import ncore, networkx as nx
    >>> ncore.from_networkx(nx.karate_club_graph(), label="club").classes
    ('Mr. Hi', 'Officer')
    """
    database = infer_database(
        wrap_tables(convert_networkx("the graph", network)), Options.from_keywords(options)
    )
    graph, report = database.to_graph(
        str(network.name or "your graph"),
        embedder=TextEmbedder(approved_download=str(options.get("text_model") or "")),
    )
    report.emit_warnings()
    return graph


def from_pyg(
    data: object,
    *,
    directed: bool | None = None,
    classes: Sequence[str] | None = None,
    feature_names: Sequence[str] | None = None,
    target: str | None = None,
) -> Graph:
    """Build a graph from PyTorch Geometric data, with its masks for one split or many.

    Parameters
    ----------
    data : torch_geometric.data.Data or HeteroData
        A negative or NaN label in `y` is unknown.
    directed : bool, optional
        By default the graph is directed if some edge lacks its reverse.
    classes, feature_names : sequence of str, optional
        Names for the values of `y` and the columns of `x`.
    target : str, optional
        The node type to predict, if several have `y`.

    Returns
    -------
    Graph

    Raises
    ------
    InputError
        If `data` is of another type, or its arrays are inconsistent.

    Examples
    --------
    >>> import ncore
    >>> ncore.from_pyg(ncore.load("karate").to_pyg()).num_edges
    78
    """
    report = Report()
    if hasattr(data, "node_types"):
        graph = read_hetero_data(data, target, directed, classes, feature_names, report)
    elif hasattr(data, "edge_attr"):
        graph = read_data(data, directed, classes, feature_names, report)
    else:
        raise InputError(f"Expected a PyG Data or HeteroData object, not {type(data).__name__}.")
    report.emit_warnings()
    return graph
