"""Fitting the views, with a screening stage that drops the ridges unlikely to get a stacking weight."""

from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from ncore.nodes.scorers.evidence.ridge import LanczosRidgeSolver, RidgeTargets
from ncore.nodes.scorers.evidence.slices import NUM_SLICES
from ncore.nodes.scorers.evidence.stacking import Stacker
from ncore.nodes.scorers.evidence.views import RidgeView, View, ViewFit
from ncore.runtime import threads
from ncore.runtime.progress import Progress

# The limits below are judgement calls.
_MIN_SCREENING_LABELS = 2000  # with fewer, screening is noisy and costs more time than it saves
_SCREENING_STEPS = 3  # Lanczos steps
_MIN_SCREENING_WEIGHT = 0.01  # the RMS of a view's contribution to the scores
_MAX_CACHED_BYTES = 1 << 30  # of view outputs; with more, they and the screening steps are recomputed
_MAX_PARALLEL_FLOATS = 1 << 26  # over all threads; above it, views are fitted one at a time


class FittedViews:
    """The `fits` and `scores` [nodes, classes] of the `required` views, and of those that pass screening."""

    def __init__(
        self, views: Mapping[str, View], required: Collection[str], stacker: Stacker, progress: Progress
    ) -> None:
        train_labels = stacker.train_labels
        self._views, self._train_labels, self._targets = views, train_labels, RidgeTargets(train_labels)
        self._stacker = stacker
        self._holdout_positions = self._targets.holdout_positions[
            np.searchsorted(train_labels.nodes, stacker.nodes)
        ]
        self._progress = progress
        self.fits: dict[str, ViewFit] = {}
        self.scores: dict[str, np.ndarray] = {}
        self._blocks: dict[str, np.ndarray] = {}
        self._solvers: dict[str, LanczosRidgeSolver] = {}
        self._converged: dict[str, bool] = {}  # for each screened ridge
        block_bytes = 4 * train_labels.num_nodes * train_labels.block_width
        self._has_cache = block_bytes * len(views) <= _MAX_CACHED_BYTES

        # Longest first, which balances the threads.
        names = sorted(views, key=lambda name: -views[name].cost)
        if len(train_labels.nodes) >= _MIN_SCREENING_LABELS:
            screening_scores = dict(zip(names, self._map_views(self._screen_view, names), strict=True))
            for name, view in views.items():
                stacker.add_view_rows(name, screening_scores[name], view.prior_weight)
            weights = stacker.fit_screening_weights()
            dropped = {
                name for name in names if weights[name] < _MIN_SCREENING_WEIGHT and self._can_drop_view(name)
            }
            names = [
                name
                for name in names
                if name in self._converged and (name in required or name not in dropped)
            ]
            self._solvers = {name: solver for name, solver in self._solvers.items() if name in names}
        list(self._map_views(self._fit_view, names))

    def pop_block(self, name: str) -> np.ndarray:
        """Return a view's output block, and drop it from the cache."""
        if name in self._blocks:
            return self._blocks.pop(name)
        return self._views[name].predict_block(self.fits[name], self._train_labels)

    def clear_blocks(self) -> None:
        self._blocks.clear()

    def _screen_view(self, name: str) -> np.ndarray:
        """Return approximate out-of-fold scores [stacker rows, classes]."""
        view, train_labels = self._views[name], self._train_labels
        self._progress(0, f"Probing {name.replace('_', ' ')}")
        if not isinstance(view, RidgeView):
            self._fit_view(name)
            return self.scores[name].take(self._stacker.nodes, 0)
        solver = LanczosRidgeSolver(view.operator, self._targets)
        solver.run_steps(_SCREENING_STEPS)
        self._converged[name] = solver.has_converged
        # Steps through the graph cost the most to repeat, and their state is small unless columns are nodes.
        if self._has_cache or (view.propagation and view.source.kind != "node"):
            self._solvers[name] = solver
        return solver.predict_holdout().take(self._holdout_positions, 0) @ train_labels.contrasts.astype(
            np.float32
        )

    def _can_drop_view(self, name: str) -> bool:
        """Return whether screening may drop a ridge. One with a prior weight must have converged."""
        return name in self._converged and (self._converged[name] or not self._views[name].prior_weight)

    def _fit_view(self, name: str) -> None:
        view, train_labels = self._views[name], self._train_labels
        self._progress(len(self.scores) / len(self._views), f"Fitting {name.replace('_', ' ')}")
        if isinstance(view, RidgeView) and name in self._solvers:
            self.fits[name] = view.wrap_solution(self._solvers.pop(name).compute_solution())
        else:
            self.fits[name] = view.fit(train_labels, self._targets)
        block = view.predict_block(self.fits[name], train_labels)
        self.scores[name] = train_labels.gather_scores(block)
        if self._has_cache:
            self._blocks[name] = block

    def _map_views[T](self, function: Callable[[str], T], names: list[str]) -> Iterable[T]:
        floats = (
            self._train_labels.num_nodes
            * NUM_SLICES
            * len(self._train_labels.contrasts)
            * threads.count_available_threads()
        )
        return (
            threads.parallel_map(function, names) if floats < _MAX_PARALLEL_FLOATS else map(function, names)
        )
