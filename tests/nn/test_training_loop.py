import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ncore.nn.adam import Adam
from ncore.nn.backend import limit_torch_threads
from ncore.nn.training import Schedule, train_with_early_stopping


def train_counter(holdout, schedule, slope=-1.0):
    """Train a weight that each step raises by 1, against scripted held-out losses."""
    weight = torch.zeros((), requires_grad=True)
    optimiser, losses = torch.optim.SGD([weight], 1), iter(holdout or ())
    history = train_with_early_stopping(
        [weight], optimiser, lambda _: slope * weight, holdout and (lambda: next(losses)), schedule
    )
    return weight.item(), history


@pytest.mark.parametrize(
    ("holdout", "options", "expected_weight", "expected_steps"),
    [
        ([9, 5, 6, 7, 1], {}, 2, 6),
        ([9, 5, 4.99, 4.98, 1], {"min_relative_improvement": 0.01}, 6, 6),
        ([9, 9, 9, 9, 1, 2], {"min_epochs": 4}, 8, 9),
        ([9, 8, 7, 6, 5, 4], {}, 9, 9),
        ([9, np.nan, 8, 9, 9], {}, 4, 8),
        ([9, 12, 12, 1], {"early_stopping_epochs": 9, "warmup_epochs": 2, "max_loss_ratio": 1.1}, 0, 4),
    ],
)
def test_training_stops_by_the_schedule_and_keeps_the_best_weights(
    holdout, options, expected_weight, expected_steps
):
    weight, history = train_counter(holdout, Schedule(9, 2, **{"early_stopping_epochs": 2} | options))
    assert (weight, history.step_count) == (expected_weight, expected_steps)
    assert len(history.training_losses) == len(history.holdout_losses)


def test_without_a_holdout_every_step_is_kept():
    weight, history = train_counter(None, Schedule(7, 3, 1))
    assert (weight, history.step_count, history.best_epoch) == (7, 7, 3)


def test_a_nan_loss_stops_training():
    weight, history = train_counter([1, np.nan], Schedule(9, 2, 5), slope=np.nan)
    assert (weight, history.step_count, history.diverged) == (0, 2, True)


def test_overlapping_calls_restore_the_thread_count():
    before, entered, first_exited = torch.get_num_threads(), threading.Event(), threading.Event()

    def run_second_call():
        with limit_torch_threads():
            entered.set()
            assert first_exited.wait(60)
            inside = torch.get_num_threads()
        return inside, torch.get_num_threads()

    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(1) as pool:
            with limit_torch_threads():
                with limit_torch_threads():
                    counts = pool.submit(run_second_call)
                assert entered.wait(60)
                assert torch.get_num_threads() == 1
            first_exited.set()
        assert counts.result() == (1, 3)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("reference", [torch.optim.Adam, torch.optim.AdamW])
def test_adam_matches_torch(reference):
    actual, expected = (torch.linspace(-1, 2, 5).requires_grad_() for _ in range(2))
    optimisers = (
        Adam([actual], 0.1, 0.3, reference is torch.optim.AdamW),
        reference([expected], 0.1, weight_decay=0.3),
    )
    for weight, optimiser in zip((actual, expected), optimisers, strict=True):
        train_with_early_stopping(
            [weight], optimiser, lambda _, w=weight: w.cos().sum(), None, Schedule(9, 3, 1)
        )
    assert torch.allclose(actual, expected, atol=1e-6)
    assert not torch.allclose(actual, torch.linspace(-1, 2, 5), atol=0.1)
