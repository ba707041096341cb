import networkx as nx
import numpy as np
import pytest

from ncore import Graph
from ncore.core.graph import GraphMetadata


@pytest.fixture(scope="session")
def make_clustered_graph():
    """A factory of power-law graphs with many triangles, whose links are predictable."""

    def make_graph(nodes=300, links=3, seed=0):
        edges = np.array(nx.powerlaw_cluster_graph(nodes, links, 0.8, seed=seed).edges)
        return Graph.from_arrays(edges, about=GraphMetadata(f"clustered-{seed}", generated=True))

    return make_graph
