"""Adam and AdamW on torch's functional API.

`torch.optim.Adam` calls the same function, but its first use imports `torch._dynamo`. That takes 1.1 s of CPU
time (torch 2.16), against 2 ms for the first step here.
"""

from collections.abc import Iterable

import torch
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from ncore.nn.arrays import Array


class Adam:
    """Adam, or AdamW if `decoupled`. Every weight must have a gradient at every step."""

    def __init__(
        self,
        weights: Iterable[torch.Tensor],
        learning_rate: float,
        weight_decay: float = 0.0,
        decoupled: bool = False,
    ) -> None:
        self.weights, self.learning_rate, self.weight_decay, self.decoupled = (
            list(weights),
            learning_rate,
            weight_decay,
            decoupled,
        )
        self._first_moments = [torch.zeros_like(weight) for weight in self.weights]
        self._second_moments = [torch.zeros_like(weight) for weight in self.weights]
        self._step_counts = [weight.new_zeros(()) for weight in self.weights]

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        (adamw if self.decoupled else adam)(
            self.weights,
            gradients,
            self._first_moments,
            self._second_moments,
            [],
            self._step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class AveragingAdam(Adam):
    """Adam that keeps an exponential moving average of the weights over about `window` steps."""

    def __init__(
        self,
        weights: Iterable[torch.Tensor],
        learning_rate: float,
        weight_decay: float,
        window: int,
        decoupled: bool = False,
    ) -> None:
        super().__init__(weights, learning_rate, weight_decay, decoupled)
        self.averages: list[Array] = [weight.detach().clone() for weight in self.weights]
        self.window, self.step_count = window, 0

    def step(self) -> None:
        super().step()
        self.step_count += 1
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight.detach(), max(1 / self.window, 3 / (self.step_count + 2)))
