"""The training loop shared by all networks, with early stopping on a hold-out loss."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch

from ncore.nn.backend import limit_torch_threads
from ncore.runtime.progress import Progress, ignore_progress


class Optimiser(Protocol):
    """The part of the `torch.optim.Optimizer` interface that the training loop uses."""

    def zero_grad(self) -> None: ...

    def step(self) -> object: ...


@dataclass(frozen=True)
class Schedule:
    """When to stop training. An epoch is the steps between two evaluations of the hold-out loss."""

    max_steps: int
    steps_per_epoch: int
    early_stopping_epochs: int  # stop after this many epochs without improvement
    min_relative_improvement: float = 0.0  # a smaller relative decrease of the loss is no improvement
    warmup_epochs: int = 0  # epochs before `max_loss_ratio` applies
    max_loss_ratio: float = np.inf  # stop once the hold-out loss exceeds this multiple of its initial value
    min_epochs: int = 0  # epochs before `early_stopping_epochs` applies

    def double_epoch_length(self) -> Schedule:
        """Return a schedule with half as many hold-out evaluations and about the same limits in steps."""
        halved = {
            name: -(-getattr(self, name) // 2)
            for name in ("early_stopping_epochs", "warmup_epochs", "min_epochs")
        }
        return replace(self, steps_per_epoch=2 * self.steps_per_epoch, **halved)

    def has_stalled(self, losses: list[float]) -> bool:
        earlier_losses = losses[: -self.early_stopping_epochs]
        return bool(earlier_losses) and min(losses) >= min(earlier_losses) * (
            1 - self.min_relative_improvement
        )


@dataclass
class History:
    """Mean losses by epoch. Epoch 0 is before any step, and has no training loss."""

    training_losses: list[float] = field(default_factory=lambda: [np.nan])
    holdout_losses: list[float] = field(default_factory=list)  # empty without a hold-out
    step_count: int = 0
    diverged: bool = False  # the training loss became NaN or infinite

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.holdout_losses)) if self.holdout_losses else len(self.training_losses) - 1

    def is_finished(self, schedule: Schedule) -> bool:
        if self.diverged or self.step_count >= schedule.max_steps:
            return True
        losses = self.holdout_losses
        overfitted = len(losses) > schedule.warmup_epochs and losses[-1] > schedule.max_loss_ratio * losses[0]
        stalled = len(losses) > schedule.min_epochs and schedule.has_stalled(losses)
        return overfitted or stalled


@limit_torch_threads()
def train_with_early_stopping(
    weights: Iterable[torch.Tensor],
    optimiser: Optimiser,
    step_loss: Callable[[int], torch.Tensor],
    holdout_loss: Callable[[], float] | None,
    schedule: Schedule,
    progress: Progress = ignore_progress,
    description: str = "Training",
) -> History:
    """Minimise `step_loss(step)`, then restore `weights` to the epoch with the lowest `holdout_loss()`.

    For a module, pass `state_dict().values()` as `weights`. If `holdout_loss` is None, all steps run and the
    final weights are kept.
    """
    weights, history = [weight.detach() for weight in weights], History()
    best_weights = weights
    while True:
        epoch = len(history.training_losses) - 1
        progress(history.step_count / max(schedule.max_steps, 1), f"{description}, epoch {epoch}")
        if holdout_loss:
            with torch.no_grad():
                current_loss = holdout_loss()
            history.holdout_losses.append(current_loss if np.isfinite(current_loss) else np.inf)
            if history.best_epoch == epoch:
                best_weights = [weight.clone() for weight in weights]
        if history.is_finished(schedule):
            break
        losses = []
        for step in range(
            history.step_count, min(history.step_count + schedule.steps_per_epoch, schedule.max_steps)
        ):
            optimiser.zero_grad()
            loss = step_loss(step)
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        history.step_count += len(losses)
        history.training_losses.append(float(np.mean(losses)))
        history.diverged = not np.isfinite(history.training_losses[-1])
    for weight, best_weight in zip(weights, best_weights, strict=True):
        weight.copy_(best_weight)
    return history
