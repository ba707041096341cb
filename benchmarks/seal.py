"""A link trial written with stock PyG: `k_hop_subgraph`, SciPy's shortest paths, `DataLoader`, `GCNConv`.

It has ncore's default design. Each subgraph is extracted once and kept, and only if it will be used.
"""

from itertools import chain, islice, repeat

import numpy as np
import torch
from scipy.sparse.csgraph import shortest_path
from torch.nn import functional

from ncore.links.design import NetworkDesign
from ncore.links.encodings import VOCABULARY_SIZES
from ncore.links.metrics import compute_metrics
from ncore.links.split import EdgeSplit, Links, ObservedGraph
from ncore.links.training import BATCH_SIZE, STOPPING_POSITIVES
from ncore.pyg import Data, nn, torch_geometric

DESIGN = NetworkDesign("degree", "drnl", "gcn", layers=2, hidden=32, optimiser="adam", rate=0.01)
_LABEL_COUNT = VOCABULARY_SIZES["drnl"]


class Seal(torch.nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.first, self.second = nn.GCNConv(_LABEL_COUNT + 1, hidden), nn.GCNConv(hidden, hidden)
        self.head = torch.nn.Sequential(
            torch.nn.Linear(hidden, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 1)
        )

    def forward(self, batch: Data) -> torch.Tensor:
        states = self.second(self.first(batch.x, batch.edge_index).relu(), batch.edge_index)
        endpoints = functional.layer_norm(states[batch.end_index], states.shape[1:])
        return self.head(endpoints[0::2] * endpoints[1::2]).view(-1)


def run_stock_trial(
    source: EdgeSplit, target: EdgeSplit, steps: int, test_positives: int | None
) -> dict[str, float]:
    """Do the same work as `run_trial` without early stopping."""
    torch.manual_seed(0)
    network = Seal(DESIGN.hidden)
    optimiser = torch.optim.Adam(network.parameters(), DESIGN.rate)
    batches = torch_geometric.loader.DataLoader(
        _extract_subgraphs(source.training, source.train.sample(steps * BATCH_SIZE // 2)),
        BATCH_SIZE,
        shuffle=True,
    )
    for batch in islice(chain.from_iterable(repeat(batches)), steps):
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(network(batch), batch.y).backward()
        optimiser.step()
    result: dict[str, float] = {}
    for prefix, observed, links in (
        ("val", source.scoring, source.val.sample(STOPPING_POSITIVES)),
        ("source", source.scoring, source.test.sample(test_positives)),
        ("target", target.scoring, target.test.sample(test_positives)),
    ):
        with torch.no_grad():
            logits = torch.cat(
                [
                    network(batch)
                    for batch in torch_geometric.loader.DataLoader(
                        _extract_subgraphs(observed, links), 2 * BATCH_SIZE
                    )
                ]
            )
        result |= {
            f"{prefix}_{metric}": value
            for metric, value in compute_metrics(links.labels, logits.numpy()).items()
        }
    return result


def _extract_subgraphs(observed: ObservedGraph, links: Links) -> list[Data]:
    """Return each link's enclosing subgraph. No link is in `observed`, so no edge has to be removed."""
    edges = torch.tensor(np.stack(observed.adjacency.nonzero()), dtype=torch.long)
    degrees = torch.tensor(
        np.log((1 + observed.degrees) / (1 + observed.degrees.mean())), dtype=torch.float32
    )
    subgraphs = []
    for pair, label in zip(links.pairs.tolist(), links.labels.tolist(), strict=True):
        nodes, edge_index, endpoints, _ = torch_geometric.utils.k_hop_subgraph(
            pair, observed.hops, edges, True, observed.num_nodes
        )
        labels = functional.one_hot(
            _compute_drnl_labels(edge_index, len(nodes), *endpoints.tolist()), _LABEL_COUNT
        )
        inputs = torch.column_stack([labels, degrees[nodes]])
        subgraphs.append(
            Data(x=inputs, edge_index=edge_index, end_index=endpoints, y=torch.tensor([float(label)]))
        )
    return subgraphs


def _compute_drnl_labels(edges: torch.Tensor, node_count: int, first: int, second: int) -> torch.Tensor:
    """Return the double-radius node labels (DRNL) relative to the endpoints `first` and `second`."""
    matrix, distances = torch_geometric.utils.to_scipy_sparse_matrix(edges, num_nodes=node_count).tocsr(), []
    for endpoint, other in ((first, second), (second, first)):
        keep_indices = np.delete(np.arange(node_count), other)
        lengths = shortest_path(
            matrix[keep_indices][:, keep_indices], unweighted=True, indices=endpoint - (endpoint > other)
        )
        distances.append(np.insert(lengths, other, 0))
    total = distances[0] + distances[1]
    is_reachable = np.isfinite(total)
    half, odd = np.divmod(np.where(is_reachable, total, 0), 2)
    labels = np.where(is_reachable, 1 + np.minimum(*distances) + half * (half + odd - 1), 0)
    labels[[first, second]] = 1
    return torch.tensor(np.minimum(labels, _LABEL_COUNT - 1), dtype=torch.long)
