"""Background jobs on a page, with a progress bar and a cancel button."""

import time
from collections.abc import Callable, Hashable
from typing import Any

import streamlit as st

from ncore.core.errors import InputError
from ncore.runtime import background
from ncore.runtime.background import Job
from ncore.runtime.progress import Progress
from ncore.ui import widgets
from ncore.ui.text import escape

_POLL_SECONDS = 0.5
_WAIT_STEP_SECONDS = 0.15


def poll_job[T](
    key: Hashable,
    compute: Callable[[Progress], T],
    label: str,
    *,
    timeout: float = 0.3,
    has_update: Callable[[], bool] | None = None,
) -> T | None:
    """Return the job's result, or render its state and return None. The page reruns when the job ends.

    `key` identifies the job across sessions, so it must include every input of `compute`, which runs on
    another thread and must not call Streamlit. This call blocks for up to `timeout` seconds. The page also
    reruns whenever `has_update` returns true, to show partial results.
    """
    job = background.find_job(key) or background.start_job(key, compute)
    # One slot in every state, so that later elements keep their positions when the job ends.
    slot = st.empty()
    deadline = time.monotonic() + timeout
    job.wait(min(timeout, _WAIT_STEP_SECONDS))
    while job.state == "running" and time.monotonic() < deadline:
        with slot:
            render_progress(job, label)
        job.wait(_WAIT_STEP_SECONDS)
    state = job.state
    if state == "done":
        slot.empty()
        return job.result
    with slot.container():
        if state == "running":
            # Long jobs poll less often, because rendering in the browser competes with them for CPU.
            st.fragment(_render_running_job, run_every=_POLL_SECONDS * (2 if has_update else 1))(
                key, job, label, has_update
            )
        else:
            render_stopped_job(key, job, compute, label)
    return None


def supersede_job(slot_name: str, key: Hashable) -> None:
    """Record that `slot_name` shows the job `key`, and cancel the unfinished job that it showed before.

    Without this, changing a control would leave a job running with no cancel button.
    """
    previous = background.find_job(st.session_state.get(f"job at {slot_name}"))
    if previous and previous.key != key and previous.state != "done":
        background.discard_job(previous.key)
    st.session_state[f"job at {slot_name}"] = key


def render_progress(job: Job[Any], label: str) -> None:
    st.progress(min(max(job.fraction, 0.0), 1.0), escape(f"{label}: {job.step}" if job.step else label))


def render_cancel_button(key: Hashable, job: Job[Any]) -> None:
    st.button("Cancel", key=f"cancel {key}", on_click=job.cancel, type="tertiary", icon=":material/close:")


def render_stopped_job[T](key: Hashable, job: Job[T], compute: Callable[[Progress], T], label: str) -> None:
    """Show why `job` was cancelled or failed, with a button to restart it."""
    if job.state == "cancelled":
        st.info(f"{escape(label)}: cancelled.", icon=":material/pause_circle:")
    elif isinstance(job.error, InputError):
        widgets.render_input_error(job.error)
    else:
        st.error(escape(f"{label} failed. {type(job.error).__name__}: {job.error}"), icon=":material/error:")
    button_label = "Start again" if job.state == "cancelled" else "Try again"
    if st.button(button_label, key=f"again {key}", icon=":material/refresh:"):
        background.discard_job(key)
        background.start_job(key, compute)
        st.rerun()


def _render_running_job(
    key: Hashable, job: Job[Any], label: str, has_update: Callable[[], bool] | None
) -> None:
    # The lookup also marks the job as still in use.
    if background.find_job(key) is not job or job.state != "running" or (has_update and has_update()):
        st.rerun()
    render_progress(job, label)
    render_cancel_button(key, job)
