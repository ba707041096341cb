"""Training a subgraph network on one graph's edges."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ncore.links.batches import Batcher, SubgraphBatch
from ncore.links.design import MAX_STEPS, NetworkDesign
from ncore.links.network import SCORING_BATCH_SIZE, SubgraphNetwork
from ncore.links.split import EdgeSplit, Links, ObservedGraph, create_rng
from ncore.nn.adam import Adam
from ncore.nn.training import Optimiser, Schedule, train_with_early_stopping
from ncore.runtime.progress import Progress, ignore_progress

BATCH_SIZE = 32  # This and the next four values are the training protocol of docs/method/links.md.
VALIDATION_INTERVAL = 100  # steps
MAX_STALLED_CHECKS = 3  # consecutive checks that improve the loss by less than MIN_GAIN
MIN_GAIN = 0.002
STOPPING_POSITIVES = 500
OPTIMISERS: dict[str, Callable[[list[Tensor], float], Optimiser]] = {
    "adam": Adam,
    "sgd": lambda weights, rate: torch.optim.SGD(weights, rate, momentum=0.9, fused=True),
}
_MAX_CACHE_BYTES = 128 << 20

type Prior = Callable[[ObservedGraph, np.ndarray], np.ndarray]
"""Returns another model's logits for node pairs. The network learns a residual on top of them."""


class DivergenceError(ArithmeticError):
    """The network's loss or output is not finite."""


def train_network(
    design: NetworkDesign,
    split: EdgeSplit,
    seed: int = 0,
    *,
    steps: int = MAX_STEPS,
    stopping: tuple[ObservedGraph, Links] | None,
    prior: Prior | None = None,
    links: Links | None = None,
    progress: Progress = ignore_progress,
) -> tuple[SubgraphNetwork, int]:
    """Fit `design` to `links` (default: `split.train`), and return the network and the number of steps run.

    `stopping` holds the graph and the links for early stopping. If it is None, all `steps` are run.
    """
    rng = create_rng(seed)
    network = SubgraphNetwork(design, seed, rng, residual=prior is not None)
    links = (split.train if links is None else links).sample(steps * BATCH_SIZE // 2)
    batches = _LinkBatches(network, split.training, links, BATCH_SIZE, prior, rng)
    holdout_batches = stopping and _LinkBatches(network, *stopping, SCORING_BATCH_SIZE, prior, rng)
    order, check_counter = batches.iterate_shuffled(), count()

    def compute_holdout_loss() -> float:
        """Return infinity at the first check, so that the untrained weights are never the best."""
        return holdout_batches.compute_mean_loss() if holdout_batches and next(check_counter) else np.inf

    optimiser = _FlatOptimiser(network.parameters(), design)  # create it first: it reallocates the weights
    history = train_with_early_stopping(
        network.state_dict().values(),
        optimiser,
        lambda step: batches.compute_loss(next(order)),
        compute_holdout_loss if holdout_batches else None,
        _LinkSchedule(steps, VALIDATION_INTERVAL, MAX_STALLED_CHECKS),
        progress,
        "Training the network",
    )
    if history.diverged:
        raise DivergenceError(f"Training diverged: the loss was not finite at step {history.step_count}.")
    return network.eval(), history.step_count


class _LinkSchedule(Schedule):
    def has_stalled(self, losses: list[float]) -> bool:
        gains = np.minimum.accumulate(losses)[:-1] - losses[1:]
        return (
            len(gains) >= self.early_stopping_epochs
            and not (gains[-self.early_stopping_epochs :] > MIN_GAIN).any()
        )


class _FlatOptimiser:
    """Updates all weights as one flat vector, which avoids the overhead per tensor."""

    def __init__(self, weights: Iterable[Tensor], design: NetworkDesign) -> None:
        weights = list(weights)
        vector = parameters_to_vector(weights).detach()
        vector_to_parameters(vector, weights)
        vector.grad, sizes = torch.zeros_like(vector), [weight.numel() for weight in weights]
        for weight, gradient in zip(weights, vector.grad.split(sizes), strict=True):
            weight.grad = gradient.view_as(weight)
        self._gradient, self._optimiser = vector.grad, OPTIMISERS[design.optimiser]([vector], design.rate)

    def zero_grad(self) -> None:
        self._gradient.zero_()

    def step(self) -> None:
        self._optimiser.step()


class _LinkBatches:
    """Fixed mini-batches of links, built on first use and cached up to `_MAX_CACHE_BYTES`."""

    def __init__(
        self,
        network: SubgraphNetwork,
        observed: ObservedGraph,
        links: Links,
        batch_size: int,
        prior: Prior | None,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._batcher, self._rng = network, Batcher(observed, network.design, rng), rng
        self._pairs = np.split(links.pairs, range(batch_size, len(links), batch_size))
        self._labels = torch.tensor(links.labels).float().split(batch_size)
        self._prior = prior and torch.tensor(prior(observed, links.pairs)).float().split(batch_size)
        self._cache: dict[int, SubgraphBatch] = {}
        # Random node initialisation needs new values in every epoch, so it disables the cache.
        self._free_bytes = 0 if network.design.positional == "rni" else _MAX_CACHE_BYTES

    def iterate_shuffled(self) -> Iterator[int]:
        while True:
            yield from self._rng.permutation(len(self._pairs)).tolist()

    def compute_loss(self, batch_index: int) -> Tensor:
        return binary_cross_entropy_with_logits(self._compute_logits(batch_index), self._labels[batch_index])

    def compute_mean_loss(self) -> float:
        self._network.eval()
        logits = torch.cat([self._compute_logits(batch_index) for batch_index in range(len(self._pairs))])
        self._network.train()
        return float(binary_cross_entropy_with_logits(logits, torch.cat(self._labels)))

    def _compute_logits(self, batch_index: int) -> Tensor:
        batch = self._cache.get(batch_index)
        if batch is None:
            batch = self._batcher(self._pairs[batch_index])
            if batch.nbytes <= self._free_bytes:
                self._cache[batch_index], self._free_bytes = batch, self._free_bytes - batch.nbytes
        logits = self._network(batch)
        return logits + self._prior[batch_index] if self._prior else logits
