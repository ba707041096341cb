"""Attributions of the neural correction, checked by ablation against random items and GNNExplainer."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

import ncore
from benchmarks.common import log_step, print_table, time_call
from ncore.core.attributions import REMAINDER, Breakdown
from ncore.core.explanation import find_rivals
from ncore.nn.backend import RandomSource, TorchOperations, TorchSparseMatrix, limit_torch_threads
from ncore.nodes.refiner.inputs import NO_FOLD, encode_one_hot
from ncore.nodes.refiner.receptive_field import Hop, build_receptive_field
from ncore.nodes.refiner.refinement import Refinement
from ncore.nodes.run import Run
from ncore.pyg import torch_geometric

CITED_ITEM_COUNT = 3
RANKED_ROW_COUNT = 1000
METHOD = (
    f"Medians over test nodes, on the first split whose refiner has graph layers. "
    f"Each method cites {CITED_ITEM_COUNT} items: own features and statistics, other "
    "nodes' features, or known labels. Real is how far the correction's lead of the predicted class falls "
    "when they are set to the typical node's, or hidden. GNNExplainer (100 epochs) learns a mask over the "
    "same items, and claims no amount. The remainder is a percentage of the correction's lead."
)
_CPU = torch.device("cpu")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks explanations", description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=("tolokers", "minesweeper"))
    parser.add_argument("--nodes", type=int, default=30)
    arguments = parser.parse_args(argv)
    for name in arguments.graphs:
        log_step(name)
        graph = ncore.load(name)
        for split in range(len(graph.splits)):
            run = ncore.fit(graph, split, device="cpu")
            if run.model.refiner and run.model.refiner.graph_network:  # the harder case for attribution
                break
        print_report(run, arguments.nodes)


def _convert_to_tensors(network: Any) -> Any:
    return network and type(network)(*map(torch.from_numpy, vars(network).values()))


def print_report(run: Run, count: int) -> None:
    assert isinstance(run.refinement, Refinement)
    refinement, scores, test = run.refinement, run.get_probabilities("refiner"), run.split.test
    winners = scores.argmax(1)
    rivals, rng = find_rivals(scores, winners), np.random.default_rng(0)
    refinement.compute_breakdown(run.split.val[:1]).by_feature()  # loads the kernels
    with limit_torch_threads():
        nodes = rng.choice(test, min(count, len(test)), replace=False).tolist()
        rows = [
            row
            for node in nodes
            for row in _run_ablations(refinement, node, winners[node], rivals[node], rng)
        ]
    results = pd.DataFrame(rows)
    ratios = results["Claimed"] / results["Real"]
    results["Claimed over real"] = ratios
    table = results.groupby("Items", sort=False).median()
    within_factor_two = (
        ratios.between(0.5, 2).where(ratios.notna()).astype(float).groupby(results["Items"]).mean()
    )
    table["Within a factor of 2, %"] = 100 * within_factor_two
    ranked_nodes = test[np.argsort(-scores[test, -1])[:RANKED_ROW_COUNT]]
    seconds, _ = time_call(
        lambda: refinement.compute_breakdown(ranked_nodes, (winners[ranked_nodes], rivals[ranked_nodes]))
    )
    print_table(
        f"{run.graph.about.name}, split {run.settings.split}: {refinement.refiner.design}",
        table.map(lambda value: "–" if np.isnan(value) else f"{value:.3g}").reset_index(),
        f"{METHOD} Attributing the first {len(ranked_nodes):,} rows of a ranked list took {seconds:.2f} s.",
    )


def _run_ablations(
    refinement: Refinement, node: int, winner: int, rival: int, rng: np.random.Generator
) -> Iterator[dict[str, object]]:
    def compute_breakdown() -> Breakdown:
        result = refinement.compute_breakdown(np.array([node]))
        result.by_feature()
        return result

    model, (seconds, breakdown) = _ItemModel(refinement, node, winner, rival), time_call(compute_breakdown)
    item_leads, total_lead = model.get_item_leads(breakdown), model.compute_lead_without([])
    correction = refinement.compute_correction(np.array([node]))[0]
    assert abs(total_lead - (correction[winner] - correction[rival])) < 1e-3
    (remainder_values,) = (
        group.values[0] for group in breakdown.attributions if group.source.key == REMAINDER
    )

    def ablate_items(name: str, cited: np.ndarray, has_attribution: bool = True) -> dict[str, object]:
        actual_change = total_lead - model.compute_lead_without(cited)
        return {
            "Items": name,
            "Claimed": item_leads[cited].sum() if has_attribution else np.nan,
            "Real": actual_change,
        }

    remainder = 100 * abs((remainder_values[winner] - remainder_values[rival]) / total_lead)
    yield ablate_items("ncore", np.argsort(-item_leads)[:CITED_ITEM_COUNT]) | {
        "Remainder, %": remainder,
        "Seconds": seconds,
    }
    yield ablate_items(
        "Random", rng.permutation(model.nonzero_items)[:CITED_ITEM_COUNT], has_attribution=False
    )
    seconds, mask = time_call(model.learn_mask)
    yield ablate_items("GNNExplainer", np.argsort(-mask)[:CITED_ITEM_COUNT], has_attribution=False) | {
        "Seconds": seconds
    }


class _ItemModel(torch.nn.Module):
    """The correction's lead at one unlabelled node, as a function of a weight from 0 to 1 for each item.

    The items are the node's features and statistics, then each node's columns, then each node's label.
    """

    def __init__(self, refinement: Refinement, node: int, winner: int, rival: int) -> None:
        super().__init__()
        refiner = refinement.refiner
        inputs, network = (
            refiner.build_inputs(refinement.graph, refinement.train_labels),
            refiner.graph_network,
        )
        self.field_nodes, hops = build_receptive_field(
            inputs.aggregators, np.array([node]), network.depth if network else 0
        )
        self.hops = [
            Hop([TorchSparseMatrix(mean, _CPU) for mean in hop.aggregators], hop.rows) for hop in hops
        ]
        self.feature_network, self.graph_network = (
            _convert_to_tensors(refiner.feature_network),
            _convert_to_tensors(network),
        )
        columns, classes = inputs.encode_nodes(self.field_nodes), len(refiner.bias)
        self.sizes = [len(refinement.graph.features), *(len(names) for names, _ in inputs.statistics)]
        self.sizes += [len(self.field_nodes)] * 2
        self.sources, self.baseline = columns.sources, torch.from_numpy(refiner.baseline)
        self.deltas = torch.from_numpy(columns.matrix.toarray()) - self.baseline
        self.labels = torch.from_numpy(
            encode_one_hot(inputs.get_visible_labels(self.field_nodes, NO_FOLD), classes).toarray()
        )
        self.bias, self.class_pair = torch.from_numpy(refiner.bias), (int(winner), int(rival))
        own = np.bincount(self.sources, self.deltas[0].abs().numpy(), sum(self.sizes[:-2]))
        self.nonzero_items = np.flatnonzero(
            np.r_[own, np.arange(len(self.field_nodes)), self.labels.sum(1).numpy()]
        )

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor | None = None) -> torch.Tensor:
        operations, logits = TorchOperations(RandomSource(0, _CPU)), self.bias
        own, nodes, labels = x.split([sum(self.sizes[:-2]), *self.sizes[-2:]])
        row = self.baseline + self.deltas[:1] * own[self.sources, 0]
        if self.feature_network:
            logits = logits + self.feature_network.forward(operations, row).mean(0)[:, 0]
        if self.graph_network:
            columns = torch.cat([row, self.baseline + self.deltas[1:] * nodes[1:]])
            embedded = self.graph_network.embed_columns(operations, columns)
            logits = (
                logits + self.graph_network.forward(operations, embedded, self.labels * labels, self.hops)[0]
            )
        return (logits[self.class_pair[0]] - logits[self.class_pair[1]])[None]

    def compute_lead_without(self, items: Sequence[int] | np.ndarray) -> float:
        item_weights = torch.ones(sum(self.sizes), 1)
        item_weights[items] = 0
        return float(self(item_weights))

    def get_item_leads(self, breakdown: Breakdown) -> np.ndarray:
        """Return the lead that `breakdown` attributes to each item. Its sources are in item order."""
        leads_by_source = [np.zeros(size) for size in self.sizes]
        for item_leads, attributions in zip(leads_by_source, breakdown.attributions, strict=False):
            by_node = attributions.source.kind == "node"
            indices = (
                pd.Index(self.field_nodes).get_indexer(attributions.indices)
                if by_node
                else attributions.indices
            )
            item_leads[indices] = (
                attributions.values[:, self.class_pair[0]] - attributions.values[:, self.class_pair[1]]
            )
        return np.concatenate(leads_by_source)

    def learn_mask(self) -> np.ndarray:
        torch.manual_seed(0)
        task = {"mode": "regression", "task_level": "graph", "return_type": "raw"}
        explainer = torch_geometric.explain.Explainer(
            self, torch_geometric.explain.GNNExplainer(epochs=100), "model", task, node_mask_type="object"
        )
        return (
            explainer(torch.ones(sum(self.sizes), 1), torch.empty(2, 0, dtype=torch.long))
            .node_mask[:, 0]
            .numpy()
        )
