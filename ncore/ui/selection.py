"""The graph, split, scorer and node shared by all pages, and the runs computed from them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial

import streamlit as st

from ncore.analysis.layout import Layout, graph_layout
from ncore.core.graph import Graph
from ncore.nodes.cached import fit_cached
from ncore.nodes.run import Model, Run
from ncore.runtime import background
from ncore.runtime.background import Job
from ncore.runtime.cache import get_or_compute
from ncore.runtime.progress import Progress
from ncore.ui import polling, weights, widgets
from ncore.validation.plan import check_random_split

_ADJUSTED_RUN_KEY = "adjusted run"


@dataclass(frozen=True)
class Selection:
    """The current selection.

    A `poll_*` method that returns None has rendered a progress bar, and the page reruns when its job ends.
    """

    graph: Graph
    name: str  # the URL's `graph` parameter
    split: int
    scorer: str
    node: int | None = None
    rival: int | None = None  # the class to compare with the node's predicted class
    adjustments: Mapping[str, float] = field(default_factory=dict)  # manual factors, by term name
    model: Model | None = None  # a saved model to apply instead of fitting one

    @property
    def is_upload(self) -> bool:
        """Whether the graph is an upload, whose results must not be written to disk."""
        return self.name.startswith("upload:")

    @property
    def key(self) -> tuple[str, int, str]:
        """The inputs that identify a run, for job and cache keys."""
        return self.graph.digest, self.split, self.name if self.model else self.scorer

    def set_adjustments(self, factors: Mapping[str, float]) -> None:
        """Set the term factors; {} clears them. Call this from a widget callback."""
        weights.write_factors(self.split, self.scorer, factors)

    def poll_run(self) -> Run | None:
        """Return the adjusted run, else the refined run, else the scorer's, and render its warnings."""
        run = self.poll_scorer_run()
        if run is None:
            return None
        run = self._adjust_run(run) if self.adjustments else self.get_refined_run() or run
        widgets.render_warnings(self.collect_warnings(run))
        return run

    def collect_warnings(self, run: Run) -> list[str]:
        """Return the warnings of `run`, its graph and the split, without duplicates."""
        split_messages = () if self.model else self.graph.derived(check_random_split)
        return list(dict.fromkeys((*run.warnings, *run.graph.provenance.warnings, *split_messages)))

    def poll_scorer_run(self) -> Run | None:
        """Return the scorer's run, without refiner or adjustments."""
        label = "Applying the saved model" if self.model else "Fitting the scorer"
        return polling.poll_job(("scorer", *self.key), self.fit_scorer, label, timeout=3)

    def poll_layout(self) -> Layout | None:
        """Return the 2D layout of the graph."""
        compute_layout = partial(graph_layout, self.graph, not self.is_upload)
        return polling.poll_job(
            ("layout", self.graph.digest), compute_layout, "Laying out the map", timeout=1
        )

    def get_refined_run(self) -> Run | None:
        """Return the run with refiner and gate if it is ready. This neither renders nor blocks."""
        if self.model and self.model.gate and _get_finished_run(("scorer", *self.key)):
            return self._apply_model(self.model)
        return _get_finished_run(self.refiner_key)

    @property
    def refiner_key(self) -> Hashable:
        return "refiner", *self.key

    @property
    def can_refine(self) -> bool:
        """Whether the scorer is fitted, and the split has validation nodes for the gate."""
        run = _get_finished_run(("scorer", *self.key))
        return run is not None and len(run.split.val) > 0

    def start_refiner(self) -> Job[Run]:
        return background.start_job(self.refiner_key, self.fit_refiner)

    def fit_scorer(self, progress: Progress) -> Run:
        return self._apply_model(self.model).scorer_alone() if self.model else self._fit_run(False, progress)

    def fit_refiner(self, progress: Progress) -> Run:
        return self._fit_run(True, progress)

    def _fit_run(self, refine: bool, progress: Progress) -> Run:
        persist = not self.is_upload
        return fit_cached(
            self.graph, self.split, self.scorer, refine=refine, persist=persist, progress=progress
        )

    def _apply_model(self, model: Model) -> Run:
        def apply_model() -> Run:
            run = model.apply(self.graph)
            run.confidence  # noqa: B018 - computed in the background job rather than during rendering
            return run

        return get_or_compute(("applied", self.name), apply_model, graph=self.graph, persist=False)

    def _adjust_run(self, run: Run) -> Run:
        cache_key = self.key, self.adjustments
        if st.session_state.get(_ADJUSTED_RUN_KEY, (None,))[0] != cache_key:
            st.session_state[_ADJUSTED_RUN_KEY] = cache_key, run.scale_terms(self.adjustments)
        return st.session_state[_ADJUSTED_RUN_KEY][1]


def _get_finished_run(key: Hashable) -> Run | None:
    job = background.find_job(key)
    return job.result if job and job.state == "done" else None
