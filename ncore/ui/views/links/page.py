"""The Links page: train a link predictor on a source graph, and apply it to a target graph."""

import pandas as pd
import streamlit as st

from ncore.core.errors import make_unknown_error
from ncore.data import catalogue
from ncore.links import GRAPHS
from ncore.links.metrics import METRICS
from ncore.links.model import LinkModel
from ncore.links.split import split_edges
from ncore.links.transfer import (
    COMPARED_POSITIVES,
    LinkScores,
    compute_mean_transfer,
    compute_transfer_matrix,
    score,
)
from ncore.output.figures import links as figures
from ncore.runtime import background
from ncore.runtime.cache import get_or_compute
from ncore.runtime.progress import Progress, scale_progress
from ncore.ui import polling, url_state, widgets
from ncore.ui.headline import render_headline
from ncore.ui.row_list import render_row_list
from ncore.ui.text import escape, format_bold, format_count
from ncore.ui.views.links import graph_picker, suggestions
from ncore.ui.views.links.graph_picker import SelectedGraph
lazy from ncore.ui.views.links import design_study  # scipy.stats is slow to import

_VIEWS = {
    "transfer": "Transfer",
    "suggest": "Suggested links",
    "matrix": "Transfer matrix",
    "study": "Design study",
}
_MAX_TEST_EDGES = 100_000  # covers the full test set of every catalogue graph


def render_page() -> None:
    st.title(
        "Links",
        anchor=False,
        help="Which nodes should be linked? The model reads structure alone, so it works on unseen graphs.",
    )
    graph_picker.sync_params()
    options = {"required": True, "label_visibility": "collapsed"}
    view = graph_picker.select_param(st.segmented_control, "view", "View", "transfer", _VIEWS, **options)
    if view not in _VIEWS:
        raise make_unknown_error("view", view, _VIEWS)
    if view == "study":
        design_study.render_study()
    elif view == "matrix":
        _render_matrix()
    elif pair := _select_graphs():
        source, target = pair
        key = "link model", source.graph.digest, source.is_upload
        polling.supersede_job("link model", key)
        if model := polling.poll_job(key, source.fit_link_model, f"Training on {source.title}"):
            (_render_transfer if view == "transfer" else suggestions.render_suggestions)(
                source, target, model
            )


def _select_graphs() -> tuple[SelectedGraph, SelectedGraph] | None:
    """Return the source and target graphs, or None while they load. Both default to the selected graph."""
    titles, default_name = graph_picker.list_graph_titles(), url_state.read_params()["graph"]
    default_name = default_name if default_name in titles else url_state.DEFAULTS["graph"]
    left, right = st.columns(2, gap="medium")
    with left:
        source_name = graph_picker.select_param(
            st.selectbox, "source", "Source: train on", default_name, titles
        )
    with right:
        target_name = graph_picker.select_param(
            st.selectbox, "target", "Target: find links in", default_name, titles
        )
    source = graph_picker.poll_graph(source_name, "source")
    target = source and graph_picker.poll_graph(target_name, "target")
    return (source, target) if source and target else None


def _render_transfer(source: SelectedGraph, target: SelectedGraph, model: LinkModel) -> None:
    has_upload = source.is_upload or target.is_upload

    def score_graph(selected: SelectedGraph, progress: Progress) -> LinkScores:
        def compute_scores() -> LinkScores:
            return score(model, selected.graph.derived(split_edges), _MAX_TEST_EDGES, progress)

        return get_or_compute(
            ("link scores", source.graph), compute_scores, graph=selected.graph, persist=not has_upload
        )

    def run_job(progress: Progress) -> tuple[LinkScores, LinkScores]:
        return score_graph(source, scale_progress(progress, 0, 0.5)), score_graph(
            target, scale_progress(progress, 0.5, 1)
        )

    key = "link scores", source.graph.digest, target.graph.digest, has_upload
    polling.supersede_job("link scores", key)
    if not (score_pair := polling.poll_job(key, run_job, "Scoring held-out links")):
        return
    source_scores, target_scores = score_pair
    is_same_graph = source.graph.digest == target.graph.digest
    render_headline(
        f"AUC on {escape(target.title)}",
        f"{target_scores.metrics['auc']:.3f}",
        "Choose another target to test transfer." * is_same_graph,
        "How often a held-out link ranks above a random unlinked pair. A fifth of each graph's links is held "
        f"out, and the bars use up to {COMPARED_POSITIVES:,} of them. The other metrics use the threshold "
        f"learned on the source, which suits a very different graph less well. {model.describe_gate()}",
    )
    panels = [("Source", source, source_scores)] + [("Target", target, target_scores)] * (not is_same_graph)
    columns = st.container(key="wrapping_transfer").columns(len(panels), gap="medium")
    for column, (role, selected, scores) in zip(columns, panels, strict=True):
        with column:
            generated = ", generated" if selected.graph.about.generated else ""
            link_text = format_count(scores.test_edge_count, "test link")
            st.markdown(f"{format_bold(selected.title)} ({link_text}{generated})")
            widgets.render_chart(
                figures.plot_baseline_auc(scores.compared_auc),
                f"links_baselines_{role}",
                alt=f"{role} AUC against baselines",
            )
    table = pd.DataFrame(
        {"Graph": selected.title} | {title: scores.metrics[metric] for metric, title in METRICS.items()}
        for _, selected, scores in panels
    )
    formats = dict.fromkeys(METRICS.values(), "{:.3f}".format)
    render_row_list(table, None, "links_metrics", "Metrics on held-out links", formats=formats)
    rows = [
        {"role": role, "graph": selected.title} | scores.metrics | scores.compared_auc
        for role, selected, scores in panels
    ]
    widgets.render_csv_download(lambda: pd.DataFrame(rows), "link transfer", "Download CSV")


def _render_matrix() -> None:
    titles = {
        name: title
        for name, title in graph_picker.list_graph_titles().items()
        if not name.startswith("upload:")
    }
    available = [name for name in GRAPHS if catalogue.is_available(name)]
    builtin = [name for name, entry in catalogue.CATALOGUE.items() if entry.builtin]
    names = [name for name in dict.fromkeys(graph_picker.read_param("matrix")) if name in titles]
    default = names or (available if len(available) > 1 else builtin)
    st.multiselect(
        "Graphs", list(titles), default, titles.__getitem__, key="links_graphs", persist_state="session"
    )
    requested = st.button(
        "Train on each",
        type="primary",
        on_click=lambda: graph_picker.write_param("matrix", *st.session_state["links_graphs"]),
    )
    # A saved graph can be replaced under its name, so its content is part of the key.
    saved = [graph_picker.poll_graph(name, "matrix") for name in names if name not in catalogue.CATALOGUE]
    key = "link matrix", *names, *(item.graph.digest for item in saved if item)
    polling.supersede_job("link matrix", key)
    if requested and (job := background.find_job(key)) and job.state not in ("running", "done"):
        background.discard_job(key)
    if len(names) < 2:
        st.info("Choose two or more graphs, and press the button.")
        return

    def run_job(progress: Progress) -> tuple[pd.DataFrame, dict[str, str]]:
        models, loaded = {}, {}
        for index, name in enumerate(names):
            stage = scale_progress(progress, index / len(names) / 2, (index + 1) / len(names) / 2)
            loaded[name] = graph_picker.open_graph(name, scale_progress(stage, 0, 0))
            models[name] = loaded[name].fit_link_model(stage)
        graphs = {name: item.graph for name, item in loaded.items()}

        def compute_matrix() -> pd.DataFrame:
            splits = {name: graph.derived(split_edges) for name, graph in graphs.items()}
            return compute_transfer_matrix(models, splits, scale_progress(progress, 0.5, 1))

        return get_or_compute(("link matrix", graphs), compute_matrix), {
            name: item.title for name, item in loaded.items()
        }

    if result := polling.poll_job(key, run_job, "Filling the matrix"):
        table, graph_titles = result
        metric = st.segmented_control(
            "Metric",
            list(METRICS),
            format_func=METRICS.__getitem__,
            default="auc",
            required=True,
            **url_state.bind_param("matrix metric"),
        )
        render_headline(
            f"Mean target {METRICS[metric]}",
            f"{compute_mean_transfer(table, metric):.3f}",
            f"Over the {len(names) * (len(names) - 1)} ordered pairs of different graphs",
            "Where a column is even, the graph that the model was trained on hardly matters. On the "
            "diagonal, a network may add to the scorer.",
        )
        widgets.render_chart(
            figures.plot_transfer_matrix(table, metric, graph_titles),
            "links_matrix_chart",
            alt="Transfer matrix",
        )
        widgets.render_csv_download(lambda: table, "transfer matrix", "Download CSV")
