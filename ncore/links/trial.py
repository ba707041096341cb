"""One trial: train a design on a source graph, and score it on that graph and on a target."""

from typing import Any

import numpy as np

from ncore.links.design import MAX_STEPS, NetworkDesign
from ncore.links.metrics import compute_metrics
from ncore.links.split import EdgeSplit
from ncore.runtime.progress import Progress, ignore_progress, scale_progress
lazy from ncore.links.training import STOPPING_POSITIVES, DivergenceError, train_network

EVALUATION_SETS = ("val", "source", "target")


def run_trial(
    design: NetworkDesign,
    source: EdgeSplit,
    target: EdgeSplit,
    seed: int = 0,
    *,
    steps: int = MAX_STEPS,
    test_positives: int | None = None,
    stop_early: bool = True,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Return the `steps` run and each metric on each of `EVALUATION_SETS`, keyed as in `val_auc`.

    `val` is the source's validation links. Raises `DivergenceError` if training diverges.
    """
    validation_links = source.val.sample(STOPPING_POSITIVES)
    stopping = (source.scoring, validation_links) if stop_early else None
    network, steps = train_network(
        design, source, seed, steps=steps, stopping=stopping, progress=scale_progress(progress, 0, 0.7)
    )
    test_sets = [(source.scoring, validation_links), (source.scoring, source.test.sample(test_positives))]
    if target is not source:
        test_sets.append((target.scoring, target.test.sample(test_positives)))
    results = []
    for index, (observed, links) in enumerate(test_sets):
        logits = network.predict_logits(
            observed, links.pairs, scale_progress(progress, 0.7 + index / 10, 0.8 + index / 10)
        )
        if not np.isfinite(logits).all():
            raise DivergenceError("The network's output overflowed.")
        results.append(compute_metrics(links.labels, logits))
    named_results = zip(EVALUATION_SETS, (results[0], results[1], results[-1]), strict=True)
    values = {f"{name}_{metric}": value for name, result in named_results for metric, value in result.items()}
    return {"steps": steps} | values
