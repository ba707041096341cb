"""The peer models that ncore is timed against, in stock PyTorch Geometric. Each returns its test accuracy.

As is usual for these models, they select their epoch or penalty on the validation labels.
"""

import warnings
from collections.abc import Callable
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout

from ncore.core.graph import Graph
from ncore.core.splits import Split
from ncore.pyg import Data, nn, torch_geometric
from ncore.runtime.threads import count_cores

EPOCHS = 200
LINEAR_EPOCHS = 100
SGC_DECAYS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def build_data(graph: Graph, split: Split, dense: bool) -> Data:
    """Convert `graph` and `split` to a peer's input tensors."""
    matrix = graph.features.matrix
    return Data(
        x=torch.tensor(matrix.toarray()) if dense else matrix,
        edge_index=torch_geometric.utils.from_scipy_sparse_matrix(graph.adjacency)[0],
        y=torch.tensor(graph.labels),
        num_nodes=graph.num_nodes,
        classes=len(graph.classes),
        **{f"{part}_nodes": torch.tensor(getattr(split, part)) for part in ("train", "val", "test")},
    )


def run_stock_gcn(data: Data) -> float:
    """Run PyG's GCN untuned: 2 layers of width 64, cached, with dense features, validated every
    fifth epoch.
    """
    model = nn.GCN(data.x.shape[1], 64, 2, data.classes, dropout=0.5, cached=True)
    return _train_gcn(model, lambda: model(data.x, data.edge_index), data)


def run_sparse_gcn(data: Data) -> float:
    """Run the stock GCN's network and schedule with sparse feature and adjacency matrices."""
    adjacency, features = _normalise_adjacency(data, add_self_loops=True), _SparseOperator.from_csr(data.x)
    propagation = _SparseOperator(adjacency, adjacency)
    model = nn.GCN(data.x.shape[1], 64, 2, data.classes)
    first, second = model.convs

    def forward() -> Tensor:
        hidden = (propagation @ (features @ first.lin.weight.T) + first.bias).relu()
        return propagation @ second.lin(dropout(hidden, 0.5, model.training)) + second.bias

    return _train_gcn(model, forward, data)


def run_correct_and_smooth(data: Data) -> float:
    """Run a linear model on sparse features, then PyG's Correct & Smooth with 50 steps of each at 0.8."""
    train = data.train_nodes
    weight, bias = _train_linear(_SparseOperator.from_csr(data.x[train.numpy()]), data, 0.05, 5e-4)
    probabilities = (_to_sparse_tensor(data.x) @ weight + bias).softmax(1)
    postprocessor, adjacency = (
        nn.CorrectAndSmooth(50, 0.8, 50, 0.8),
        _normalise_adjacency(data, add_self_loops=False),
    )
    probabilities = postprocessor.smooth(
        postprocessor.correct(probabilities, data.y[train], train, adjacency), data.y[train], train, adjacency
    )
    return _compute_accuracy(probabilities, data, data.test_nodes)


def run_tuned_sgc(data: Data) -> float:
    """Propagate the features two hops, then fit a linear model for each of SGC_DECAYS."""
    adjacency = _normalise_adjacency(data, add_self_loops=True)
    propagated = adjacency @ (adjacency @ data.x)
    rows = propagated[data.train_nodes]
    fits = (_train_linear(rows, data, 0.2, weight_decay) for weight_decay in SGC_DECAYS)
    logits = (propagated @ weight + bias for weight, bias in fits)
    return _compute_accuracy(
        max(logits, key=lambda candidate: _compute_accuracy(candidate, data, data.val_nodes)),
        data,
        data.test_nodes,
    )


class _SparseOperator:
    """A sparse matrix with its transpose, which torch would otherwise rebuild in every backward pass."""

    def __init__(self, matrix: Tensor, transposed: Tensor) -> None:
        self.matrix, self.transposed, self.shape = matrix, transposed, matrix.shape

    @classmethod
    def from_csr(cls, matrix: sp.csr_array) -> _SparseOperator:
        return cls(_to_sparse_tensor(matrix), _to_sparse_tensor(matrix.T.tocsr()))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _SparseProduct.apply(dense, self)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, operator: _SparseOperator) -> Tensor:
        context.operator = operator
        return operator.matrix @ dense.contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return context.operator.transposed @ gradient, None


def _to_sparse_tensor(matrix: sp.csr_array) -> Tensor:
    indptr, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(indptr, columns, values, matrix.shape)


def _normalise_adjacency(data: Data, add_self_loops: bool) -> Tensor:
    index, weight = nn.conv.gcn_conv.gcn_norm(
        data.edge_index, num_nodes=data.num_nodes, add_self_loops=add_self_loops
    )
    return torch_geometric.utils.to_torch_csr_tensor(index, weight, data.num_nodes)


def _train_gcn(model: torch.nn.Module, forward: Callable[[], Tensor], data: Data) -> float:
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    best_val = test = -1.0
    for epoch in range(1, EPOCHS + 1):
        model.train()
        optimiser.zero_grad()
        cross_entropy(forward()[data.train_nodes], data.y[data.train_nodes]).backward()
        optimiser.step()
        if epoch % 5 == 0:
            model.eval()
            with torch.no_grad():
                logits = forward()
            if (val := _compute_accuracy(logits, data, data.val_nodes)) > best_val:
                best_val, test = val, _compute_accuracy(logits, data, data.test_nodes)
    return test


def _train_linear(
    rows: Tensor | _SparseOperator, data: Data, learning_rate: float, weight_decay: float
) -> tuple[Tensor, Tensor]:
    weight = torch.zeros(data.classes, rows.shape[1], requires_grad=True)  # laid out as in torch's Linear
    bias, targets = torch.zeros(data.classes, requires_grad=True), data.y[data.train_nodes]
    optimiser = torch.optim.Adam([weight, bias], lr=learning_rate, weight_decay=weight_decay)
    for _ in range(LINEAR_EPOCHS):
        optimiser.zero_grad()
        cross_entropy(rows @ weight.T + bias, targets).backward()
        optimiser.step()
    return weight.detach().T, bias.detach()


def _compute_accuracy(logits: Tensor, data: Data, nodes: Tensor) -> float:
    return 100 * float((logits[nodes].argmax(1) == data.y[nodes]).float().mean())


def prepare_peer(name: str, graph: Graph, split: Split) -> Callable[[], float]:
    """Return the function to time for the peer `name`. It starts from the same sparse arrays as ncore."""
    peer, dense = _PEERS[name]
    torch.manual_seed(0)
    torch.set_num_threads(count_cores())
    return lambda: peer(build_data(graph, split, dense))


_PEERS = {
    "Stock GCN": (run_stock_gcn, True),
    "Sparse-input GCN": (run_sparse_gcn, False),
    "Correct & Smooth": (run_correct_and_smooth, False),
    "Tuned SGC": (run_tuned_sgc, True),
}
