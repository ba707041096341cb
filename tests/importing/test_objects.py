"""Graphs from pandas, NetworkX and PyG."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.errors import InputError
from tests.importing.sample_graph import CLEAN, EDGES, NODES, build_network, parse_frame


def test_python_objects(describe_graph):
    assert describe_graph(ncore.from_networkx(build_network())) == CLEAN
    assert describe_graph(ncore.from_pandas(parse_frame(NODES), parse_frame(EDGES), label="class")) == CLEAN
    assert (
        describe_graph(
            ncore.from_pandas(parse_frame(NODES).set_index("id").rename_axis(None), parse_frame(EDGES))
        )
        == CLEAN
    )
    assert ncore.from_networkx(nx.karate_club_graph(), label="club").classes == ("Mr. Hi", "Officer")


def test_frame_index_gives_the_ids(describe_graph):
    nodes = pd.DataFrame(
        {"age": [2, 1, 0], "class": pd.Categorical(["x", None, "y"]), "v": [[1, 2], [3, 4], [5, 7]]}
    )
    result = describe_graph(ncore.from_pandas(nodes, pd.DataFrame([[0, 1]])))
    assert result["labels"] == {"0": "x", "1": None, "2": "y"}
    assert list(result["features"]) == ["age", "v 0", "v 1"]


def test_pyg_masks_of_either_shape_and_overlaps():
    import torch

    import ncore.pyg

    from torch_geometric.data import Data

    masks = torch.eye(4, dtype=torch.bool)
    fields = {
        "x": torch.rand(4, 2),
        "y": torch.tensor([0, 12, 1, -1]),
        "edge_index": torch.tensor([[0, 1], [1, 0]]),
    }
    graph = ncore.from_pyg(Data(**fields, train_mask=masks[0], val_mask=masks[1], test_mask=masks[2]))
    assert (graph.num_nodes, graph.directed, graph.classes) == (4, False, ("0", "1", "12"))
    assert list(graph.labels) == [0, 2, 1, -1]
    graph = ncore.from_pyg(
        Data(**fields, train_mask=masks[:, :2], val_mask=masks[:, 2:], test_mask=~masks.any(0))
    )
    assert [list(split.train) for split in graph.splits] == [[0], [1]]
    with pytest.raises(InputError, match="train and test sets overlap in the node at position"):
        ncore.from_pyg(Data(**fields, train_mask=masks[0], val_mask=masks[1], test_mask=masks[0]))
    assert np.array_equal(graph.features.matrix.toarray(), fields["x"].numpy())
