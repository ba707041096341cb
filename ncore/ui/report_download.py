"""The sidebar button that downloads an HTML report for the selection."""

from collections.abc import Sequence

import streamlit as st

from ncore.core.edit import Edit
from ncore.nodes.external_model import ExternalModel
from ncore.runtime.progress import ignore_progress
from ncore.ui import edits, external_models, uploads, widgets
from ncore.ui.selection import Selection
lazy from ncore.output.report import render_report
lazy from ncore.ui.evaluations import GraphSource, make_scorer_stage

_HELP = "One HTML file with the results, the gate, the chosen node's explanation and how to reproduce them."


def render_report_button(selection: Selection) -> None:
    models = [
        model
        for model in external_models.get_models(selection).values()
        if selection.split in model.probabilities
    ]
    edit = None if selection.node is None else edits.get_edit(selection.graph, selection.node)
    st.download_button(
        "Download a report",
        lambda: _build_report(selection, models, edit),
        f"{widgets.make_file_stem(selection.graph.about.name)}-report.html",
        "text/html",
        help=_HELP,
        on_click="ignore",
        type="tertiary",
        icon=":material/description:",
        disabled=not selection.graph.classes,
    )


def _build_report(selection: Selection, models: Sequence[ExternalModel], edit: Edit | None) -> str:
    """Return the report's HTML from the available results, without waiting for the refiner."""
    scorer, run = selection.scorer, selection.get_refined_run() or selection.fit_scorer(ignore_progress)
    stage = make_scorer_stage(GraphSource.from_selection(selection), scorer, refine=run.gate is not None)
    return render_report(
        run.scale_terms(selection.adjustments),
        nodes=[] if selection.node is None else [selection.node],
        rival=selection.rival,
        edit=edit,
        is_provisional=not (run.gate or selection.adjustments) and selection.can_refine,
        # Models fitted to this graph's splits do not describe a saved model.
        evaluation=None if selection.model else stage.get_result(),
        outside=() if selection.model else models,
        source=() if selection.model else _get_source_arguments(selection.name),
    )


def _get_source_arguments(name: str) -> Sequence[str]:
    """Return the command-line arguments that identify the graph `name`."""
    kind, _, identifier = name.partition(":")
    if kind == "upload":
        upload = uploads.get_upload(identifier)
        return upload.source if upload else ()
    # Omit the directory: reports are shared, and the path can contain the user's name.
    return [uploads.get_saved_path(identifier).name if kind == "saved" else name]
