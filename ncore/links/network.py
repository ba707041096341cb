"""The subgraph network: message passing, the Hadamard product of the two endpoints, and an MLP head."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, functional

from ncore.links.batches import Batcher, SubgraphBatch
from ncore.links.design import NetworkDesign
from ncore.links.encodings import get_input_width
from ncore.links.layers import get_layer_factory
from ncore.links.split import ObservedGraph
from ncore.nn.backend import limit_torch_threads
from ncore.pyg import nn
from ncore.runtime.progress import Progress, ignore_progress

SCORING_BATCH_SIZE = 64


class SubgraphNetwork(Module):
    """Scores a pair from its subgraph. With `residual`, the output layer is initialised to zero."""

    def __init__(self, design: NetworkDesign, seed: int, rng: np.random.Generator, residual: bool) -> None:
        super().__init__()
        self.design, self.seed, hidden = design, seed, design.hidden
        widths = [get_input_width(design.positional, design.structural)] + [hidden] * (design.layers - 1)
        self.layers = ModuleList(get_layer_factory(design.network)(width, hidden) for width in widths)
        self.hidden, self.output = Linear(hidden, hidden), Linear(hidden, 1)
        _initialise_weights(self, rng)
        if residual:
            for weight in self.output.parameters():
                torch.nn.init.zeros_(weight)

    def forward(self, batch: SubgraphBatch) -> Tensor:
        """Return one logit per pair."""
        states = batch.inputs
        for depth, (layer, graph) in enumerate(zip(self.layers, batch.graphs, strict=True)):
            states = states.relu() if depth else states
            if batch.pruned:
                states = layer((states, states[: graph.receiver_count]), graph)
            else:
                states = layer(states, graph.edges)
        endpoint_states = states if batch.pruned else states[: 2 * batch.pair_count]
        # Without normalisation, a hub's states are hundreds of times larger and dominate the gradient.
        first, second = functional.layer_norm(endpoint_states, (self.design.hidden,)).chunk(2)
        return self.output(self.hidden(first * second).relu()).view(-1)

    def predict_logits(
        self, observed: ObservedGraph, pairs: np.ndarray, progress: Progress = ignore_progress
    ) -> np.ndarray:
        """Return one logit for each of `pairs`. `observed` need not be the training graph."""
        batcher = Batcher(observed, self.design, np.random.default_rng(self.seed))
        logits = np.empty(len(pairs))
        with limit_torch_threads(), torch.inference_mode():
            for start in range(0, len(pairs), SCORING_BATCH_SIZE):
                progress(start / len(pairs), "Scoring links with the network")
                rows = slice(start, start + SCORING_BATCH_SIZE)
                logits[rows] = self(batcher(pairs[rows])).numpy()
        return logits


@torch.no_grad()
def _initialise_weights(module: Module, rng: np.random.Generator) -> None:
    """Draw weights and biases from `rng`, because torch's global generator is shared between threads."""

    def sample_uniform(fan_in: int, *shape: int) -> Tensor:
        return torch.from_numpy(rng.uniform(-1, 1, shape[::-1]).T * np.sqrt(3 / fan_in))

    matrices = [weight for weight in module.parameters() if weight.dim() == 2]
    direct_parameters = dict(module.named_parameters(recurse=False))
    if matrices and "bias" in direct_parameters:
        direct_parameters["bias"].copy_(
            sample_uniform(3 * matrices[0].shape[1], *direct_parameters["bias"].shape)
        )
    for child in module.children():
        _initialise_weights(child, rng)
    if isinstance(module, nn.GATConv) and module.heads == 1:
        module.att_dst[:], module.att_src[:] = sample_uniform(module.out_channels, 2, module.out_channels)
        return
    for weight in direct_parameters.values():
        if weight.dim() > 1:
            weight.copy_(sample_uniform(weight.shape[-1], *weight.shape))
