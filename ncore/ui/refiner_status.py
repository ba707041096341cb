"""The refiner's progress and the gate's decision, shown in the sidebar."""

import time

import streamlit as st

from ncore.core.gate import Gate
from ncore.nodes.run import Run
from ncore.output.glossary import format_definitions
from ncore.runtime import background
from ncore.ui import polling
from ncore.ui.selection import Selection

_LABEL = "Training the refiner"
_POLL_SECONDS = 1.0
# Delay between rendering and training (a judgement call). Importing torch would slow the rendering, and
# a split that is selected only briefly should not start a training job.
_START_DELAY_SECONDS = 1.5


def render_status(selection: Selection, was_ready: bool) -> None:
    """Render the status after the page. `was_ready` is whether the page could use the refined run."""
    job, run = background.find_job(selection.refiner_key), selection.get_refined_run()
    if selection.adjustments:
        st.caption("Adjusted by hand: no refiner or gate.")
    elif was_ready and run and run.gate:
        render_gate_badge(run.gate)
    elif job and job.state in ("cancelled", "failed"):
        polling.render_stopped_job(selection.refiner_key, job, selection.fit_refiner, _LABEL)
    elif selection.can_refine:
        _poll_refiner(selection, time.monotonic())


def render_gate_badge(gate: Gate) -> None:
    """Render the gate's decision as a badge, with its reason in a tooltip."""
    label, icon = ("Gate open", "lock_open") if gate.open else ("Gate closed", "lock")
    st.markdown(
        f":{'primary' if gate.open else 'gray'}-badge[:material/{icon}: {label}]",
        help=f"{gate.verdict()}\n\n{format_definitions('Scorer', 'Refiner')}",
        width="content",
        wrap=False,  # adds a focusable help button; otherwise a badge's tooltip opens only on hover
    )


def render_provisional_note(selection: Selection, run: Run) -> None:
    """Mark the page as provisional while the gate can still change `run`."""
    slot = st.empty()
    if run.gate or run.adjustments or not selection.can_refine:
        return
    job = background.find_job(selection.refiner_key)
    if job and job.state in ("cancelled", "failed"):
        state = "The refiner's training was stopped, so the gate has not decided."
    else:
        state = "The refiner is still training. If the gate opens, classes and reasons may change."
    slot.info(f"**Provisional: this is the scorer alone.** {state}", icon=":material/hourglass_top:")


@st.fragment(run_every=_POLL_SECONDS)
def _poll_refiner(selection: Selection, rendered_at: float) -> None:
    job = background.find_job(selection.refiner_key)
    if job is None and time.monotonic() - rendered_at > _START_DELAY_SECONDS:
        job = selection.start_refiner()
    if job is None:
        st.progress(0.0, _LABEL)
    elif job.state == "running":
        polling.render_progress(job, _LABEL)
        polling.render_cancel_button(selection.refiner_key, job)
    else:
        st.rerun()
