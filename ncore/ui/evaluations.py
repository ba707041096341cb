"""Multi-split evaluations as background jobs, shared by the Gate and Accuracy pages and the report."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from ncore.core.graph import Graph
from ncore.evaluation import Evaluation, evaluate, evaluate_baselines
from ncore.evaluation.baselines import list_baselines
from ncore.evaluation.per_split import convert_to_evaluation
from ncore.nodes.run import Run
from ncore.runtime import background
from ncore.runtime.progress import Cancelled, Progress, scale_progress
from ncore.ui import picker, polling
from ncore.ui.selection import Selection

# Above either size, evaluating every split needs the user's confirmation. Both are judgement calls.
_MAX_AUTOSTART_NODES, _MAX_AUTOSTART_EDGES = 20_000, 200_000
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class GraphSource:
    """A graph to evaluate, loaded on demand. `key` identifies it uniquely."""

    key: str
    title: str
    load: Callable[[Progress], Graph]
    persist: bool = True

    @classmethod
    def from_selection(cls, selection: Selection) -> GraphSource:
        return cls(selection.graph.digest, "", lambda _: selection.graph, not selection.is_upload)


@dataclass(frozen=True)
class Stage:
    """One background job. Its result is an `Evaluation`, or baseline scores by graph name."""

    key: Hashable
    label: str
    compute: Callable[[Progress], Any]

    def get_result(self) -> Any:
        job = background.find_job(self.key)
        return job.result if job else None


def make_scorer_stage(source: GraphSource, scorer: str, refine: bool) -> Stage:
    def compute_result(progress: Progress) -> Evaluation:
        graph = source.load(progress)
        return evaluate(graph, scorer, refine=refine, persist=source.persist, progress=progress)

    label = f"{source.title} {scorer} {'refiner' if refine else 'scorer'}".strip()
    return Stage(("evaluation", source.key, scorer, refine), label, compute_result)


def make_baseline_stage(source: GraphSource, name: str) -> Stage:
    def compute_result(progress: Progress) -> dict[str, dict[str, list[float]]]:
        graph = source.load(progress)
        names = [name] if name in list_baselines(graph) else []
        return {graph.about.name: evaluate_baselines(graph, names, persist=source.persist, progress=progress)}

    return Stage(("baseline", source.key, name), f"{source.title} {name}".strip(), compute_result)


def confirm_start(selection: Selection, key: Hashable) -> bool:
    """Return whether the job `key` should run. A large graph needs a click on a button rendered here."""
    graph = selection.graph
    if (
        graph.num_nodes <= _MAX_AUTOSTART_NODES and graph.num_edges <= _MAX_AUTOSTART_EDGES
    ) or background.find_job(key):
        return True
    slot, split_count = st.empty(), len(picker.list_split_names(graph))
    with slot.container(horizontal=True, vertical_alignment="center"):
        confirmed = st.button(
            "Run it all" if split_count == 1 else f"Run all {split_count} splits",
            icon=":material/play_arrow:",
        )
        st.caption(f"This graph is large, so only split {selection.split} is shown until you ask.")
    if confirmed:
        slot.empty()
    return confirmed


def evaluate_selected_split(selection: Selection, run: Run) -> Evaluation | None:
    """Return `run` as a single-split `Evaluation`, or None while it is computed."""
    key = "one split", *selection.key, run.gate is not None
    return polling.poll_job(key, lambda _: convert_to_evaluation(run), "Scoring", timeout=3)


def make_plan_key(stages: Sequence[Stage]) -> Hashable:
    return "plan", *(stage.key for stage in stages)


def poll_stages(stages: Sequence[Stage], label: str) -> list[Any]:
    """Run `stages` sequentially in the background, and return the results so far.

    Progress is rendered here, and the page reruns after each stage. The jobs continue after a page change.
    """
    ready_results, compute_result = get_results(stages), partial(_run_stages, stages)
    with st.container():
        results = polling.poll_job(
            make_plan_key(stages),
            compute_result,
            label,
            has_update=lambda: len(get_results(stages)) > len(ready_results),
        )
    return results or ready_results


def get_results(stages: Sequence[Stage]) -> list[Any]:
    """Return the results of the `stages` that have finished, in any plan."""
    return [result for stage in stages if (result := stage.get_result()) is not None]


def _run_stages(stages: Sequence[Stage], progress: Progress) -> list[Any]:
    return [
        _run_stage(stage, scale_progress(progress, index / len(stages), (index + 1) / len(stages)))
        for index, stage in enumerate(stages)
    ]


def _run_stage(stage: Stage, progress: Progress) -> Any:
    """Run `stage` as a separate job, which other pages can share, and return its result."""
    try:
        while (
            not (job := background.start_job(stage.key, stage.compute)).wait(_POLL_SECONDS)
            or job.state == "cancelled"
        ):
            if job.state == "cancelled":  # cancelled from another page, but this plan needs it
                background.discard_job(stage.key)
            progress(job.fraction, f"{stage.label}, {job.step}")
    except Cancelled:
        background.discard_job(stage.key)
        raise
    if job.error:
        background.discard_job(stage.key)
        raise job.error
    return job.result


def render_adjustment_note(selection: Selection) -> None:
    if selection.adjustments:
        st.caption("This page shows the fitted model. Weights set by hand are never gated or tested.")
