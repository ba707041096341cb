"""Message-passing layers, all built on PyG's.

Any layer called with `(x, edge_index)` works unchanged, on full subgraphs. The five built-in layers are
faster: they aggregate by one sparse product, and only within the receptive field of the pair.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import Linear, Module, ReLU, Sequential

from ncore.core.errors import make_unknown_error
from ncore.links.message_graph import MessageGraph
from ncore.pyg import nn


def _propagate_sparse(layer: Module, graph: MessageGraph, x: tuple[Tensor, Tensor], **_: Any) -> Tensor:
    return graph.aggregate(x[0])


class SparseSAGEConv(nn.SAGEConv):
    propagate = _propagate_sparse


class SparseGraphConv(nn.GraphConv):
    propagate = _propagate_sparse


class SparseGINConv(nn.GINConv):
    propagate = _propagate_sparse


class SparseGATConv(nn.GATConv):
    def edge_updater(self, graph: MessageGraph, alpha: tuple[Tensor, Tensor], **_: Any) -> Tensor:
        sender_scores, receiver_scores = (
            scores.view(-1).index_select(0, node_indices)
            for scores, node_indices in zip(alpha, graph.edges, strict=True)
        )
        return self.edge_update(sender_scores, receiver_scores, None, graph.edges[1], None, len(alpha[1]))

    def propagate(self, graph: MessageGraph, x: tuple[Tensor, Tensor], alpha: Tensor, **_: Any) -> Tensor:
        return graph.attend(x[0].squeeze(1), alpha)


LAYERS: dict[str, Callable[[int, int], Module]] = {
    # The matrix holds GCN's weights and self-loops. GCNConv would transform every sender before aggregating.
    "gcn": lambda inputs, outputs: SparseSAGEConv(inputs, outputs, root_weight=False),
    "sage": SparseSAGEConv,
    "gat": lambda inputs, outputs: SparseGATConv(inputs, outputs, add_self_loops=False),
    "gin": lambda inputs, outputs: SparseGINConv(
        Sequential(Linear(inputs, outputs), ReLU(), Linear(outputs, outputs))
    ),
    "graphconv": SparseGraphConv,
}
"""Layer factories by network name. A factory takes the input and output widths. Users may add entries."""


def get_layer_factory(name: str) -> Callable[[int, int], Module]:
    """Return `LAYERS[name]`, or else the `torch_geometric.nn` class called `name`."""
    factories = {class_name: getattr(nn.conv, class_name) for class_name in nn.conv.__all__} | LAYERS
    if name not in factories:
        raise make_unknown_error("network", name, factories)
    return factories[name]
