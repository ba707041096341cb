"""The trials of a study.

Each draw is seeded by its index, so a larger plan is a superset of a smaller one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.links import GRAPHS
from ncore.links.design import MAX_STEPS, SPACE, Space

KEY_COLUMNS = ["source", "target", "seed", *SPACE]  # determines a trial's result within one study
COLUMNS = ["part", "dimension", "base", *KEY_COLUMNS]

SEARCH = "search"  # every choice of one dimension on a base
ON_TARGET = "on-target"  # a base's own design, trained on its target
FULL = "full"  # random designs from the whole space
REDUCED = "reduced"  # from the best choices on test links, on newly drawn graphs
REDUCED_ON_VAL = "reduced-on-validation"  # from the best choices on validation links, on FULL's graphs


@dataclass(frozen=True)
class StudyPlan:
    """The size and settings of a design-space study.

    Parameters
    ----------
    bases : int
        Random base designs per dimension.
    seeds : int
        Repeats of each trial of the search.
    comparison : int
        Random trials from the full space, and from each reduced space.
    steps : int
        The maximum number of training steps per trial.
    test_positives : int, optional
        The maximum number of test edges per graph. The default is all of them.
    graphs : tuple of str
        The names of the graphs.
    seed : int
        Seeds the edge splits and the random designs.
    extra_networks : tuple of str
        Layers to add: keys of `ncore.links.layers.LAYERS`, or classes of `torch_geometric.nn`.

    Raises
    ------
    InputError
        If a count is below its minimum, or `graphs` is not two or more different names.

    Examples
    --------
    >>> StudyPlan(extra_networks=("TAGConv",)).space["network"]
    ('gcn', 'sage', 'gat', 'gin', 'graphconv', 'TAGConv')
    """

    bases: int = 25
    seeds: int = 3
    comparison: int = 100
    steps: int = MAX_STEPS
    test_positives: int | None = None
    graphs: tuple[str, ...] = GRAPHS
    seed: int = 0
    extra_networks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        minimums = {"bases": 1, "seeds": 1, "comparison": 0, "steps": 1, "test_positives": 1, "seed": 0}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise InputError(
                    f"A study's {name.replace('_', ' ')} must be {minimum} or more; got {value}."
                )
        if len(set(self.graphs)) < max(len(self.graphs), 2):
            raise InputError("A study needs two or more different graphs.")

    @property
    def space(self) -> Space:
        return {**SPACE, "network": tuple(dict.fromkeys([*SPACE["network"], *self.extra_networks]))}

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that affect a trial's result. The other settings only select the trials."""
        return {name: getattr(self, name) for name in ("steps", "test_positives", "graphs", "seed")}

    def describe(self) -> str:
        test_size = (
            f"up to {self.test_positives:,} test edges" if self.test_positives else "the whole test set"
        )
        return (
            f"{self.bases} base{'s' * (self.bases > 1)} a dimension and {self.seeds} "
            f"seed{'s' * (self.seeds > 1)} on {len(self.graphs)} graphs, with {self.comparison} random "
            f"trials from each space; at most {self.steps:,} steps a trial, scored on {test_size} of each "
            "graph"
        )


PROFILES = {
    "quick": StudyPlan(bases=3, seeds=1, comparison=10, steps=300, test_positives=500),
    "full": StudyPlan(),
}


def plan_first_stage(plan: StudyPlan) -> pd.DataFrame:
    """Return the trials of the controlled random search, and all others that do not depend on its results."""
    return pd.DataFrame(
        [*_generate_search_trials(plan), *_generate_random_trials(plan, FULL, plan.space, 0)], columns=COLUMNS
    )


def plan_second_stage(plan: StudyPlan, on_test: Space, on_validation: Space) -> pd.DataFrame:
    """Return the random trials from the two reduced spaces."""
    rows = [
        *_generate_random_trials(plan, REDUCED, on_test, 1),
        *_generate_random_trials(plan, REDUCED_ON_VAL, on_validation, 0),
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _generate_search_trials(plan: StudyPlan) -> Iterator[tuple[Any, ...]]:
    for seed in range(plan.seeds):
        for base in range(plan.bases):
            for stream, (dimension, choices) in enumerate(plan.space.items(), start=2):
                source, target, design = _sample_base(plan, plan.space, stream, base)
                for choice in choices:
                    yield (
                        SEARCH,
                        dimension,
                        base,
                        source,
                        target,
                        seed,
                        *(design | {dimension: choice}).values(),
                    )
                yield ON_TARGET, dimension, base, target, target, seed, *design.values()


def _generate_random_trials(
    plan: StudyPlan, part: str, space: Space, stream: int
) -> Iterator[tuple[Any, ...]]:
    for index in range(plan.comparison):
        source, target, design = _sample_base(plan, space, stream, index)
        yield part, "all", index, source, target, 0, *design.values()


def _sample_base(plan: StudyPlan, space: Space, stream: int, index: int) -> tuple[str, str, dict[str, Any]]:
    rng = np.random.default_rng([plan.seed, stream, index])
    source, target = rng.choice(len(plan.graphs), 2, replace=False)
    design = {name: choices[int(rng.random() * len(choices))] for name, choices in space.items()}
    return plan.graphs[source], plan.graphs[target], design
