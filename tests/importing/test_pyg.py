"""PyG objects in the representations that its transforms and users produce."""

import numpy as np
import pytest
import torch

import ncore
import ncore.pyg
from ncore.core.errors import InputError

from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor, ToUndirected

X, Y = torch.tensor([[1.0, 2], [3, 4], [5, 6]]), torch.tensor([0, 1, 0])
ARCS = torch.tensor([[0, 1], [1, 2]])
REPRESENTATIONS = {
    "sparse tensor": lambda: ToSparseTensor()(Data(X, ARCS, y=Y)),
    "edge index": lambda: Data(X, EdgeIndex(ARCS), y=Y),
    "bfloat16": lambda: Data(X.bfloat16(), ARCS, y=Y),
    "numpy": lambda: Data(X.numpy(), ARCS.numpy(), y=Y.numpy()),
}


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_every_representation_gives_the_same_graph(representation):
    graph = ncore.from_pyg(REPRESENTATIONS[representation]())
    assert graph.arcs.toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert np.array_equal(graph.features.matrix.toarray(), X.numpy())


def test_edge_types_attributes_and_signs_are_kept():
    data = Data(
        X,
        ARCS,
        torch.tensor([7.0, 8]),
        Y,
        edge_type=torch.tensor([0, 3]),
        edge_weight=torch.tensor([2.0, -4]),
    )
    first, second = ncore.from_pyg(ToUndirected()(data)).relations
    assert (first.name, first.edges.tolist(), first.directed) == ("type 0", [[0, 1]], False)
    assert (second.weights.tolist(), second.attributes.get_row(0).tolist()) == ([4], [-4, 8])


def build_paper_data():
    data = HeteroData()
    data["author"].x = torch.tensor([[9.0], [8]])
    data["paper"].update(
        {"x": X, "y": torch.tensor([0, 1, -1]), "train_mask": torch.tensor([True, True, False])}
    )
    data["venue"].num_nodes = 1
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 0, 1], [0, 1, 2]])
    data["paper", "cites", "paper"].edge_index = ARCS
    data["paper", "in", "venue"].edge_index = torch.tensor([[2], [0]])
    return data


def test_hetero_data_gives_kinds_and_relations():
    graph = ncore.from_pyg(build_paper_data())
    assert list(graph.ids) == ["0", "1", "2", "author:0", "author:1", "venue:0"]
    assert graph.kind_sizes == {"paper": 3, "author": 2, "venue": 1}
    assert (graph.targets.tolist(), graph.splits[0].train.tolist()) == ([True] * 3 + [False] * 3, [0, 1])
    assert graph.list_relations_between(1, 3) + graph.list_relations_between(1, 0) == (
        "writes",
        "cites (incoming)",
    )
    assert np.array_equal(graph.features.get_row(4), [np.nan, np.nan, 8], equal_nan=True)
    undirected = ncore.from_pyg(ToUndirected()(build_paper_data()))
    assert (undirected.relation_sizes, undirected.directed) == ({"writes": 3, "cites": 2, "in": 1}, False)


def test_invalid_hetero_data_raises_with_its_cause():
    data = build_paper_data()
    data["author"].y = torch.tensor([0, 1])
    with pytest.raises(InputError, match="author and paper each have labels"):
        ncore.from_pyg(data)
    assert ncore.from_pyg(data, target="author").kinds[0] == "author"
    data["paper", "in", "venue"].edge_index = torch.tensor([[2], [1]])
    with pytest.raises(InputError, match="'in' names node 1, but there are only 1"):
        ncore.from_pyg(data, target="paper")
