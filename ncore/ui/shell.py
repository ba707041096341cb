"""The layout shared by all pages: the sidebar, the selection and input error handling."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import streamlit as st

from ncore.analysis.search import select_example_node
from ncore.core.errors import InputError, make_unknown_error
from ncore.core.graph import Graph
from ncore.nodes.run import Model, Run
from ncore.nodes.scorers import SCORERS
from ncore.runtime.progress import ignore_progress
from ncore.ui import controlled, navigation, picker, refiner_status, url_state, weights, widgets
from ncore.ui.report_download import render_report_button
from ncore.ui.selection import Selection
from ncore.ui.text import escape

type NodeView = Callable[[Run, int, int | None], None]  # (run, node, requested rival class)

_URL_ERROR_KEY = "url error"
_LOGO = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">
<path d="M7 24 16 7l9 17z" fill="none" stroke="#8A93A3" stroke-width="2"/>
<circle cx="16" cy="7" r="5" fill="#E69F00"/><circle cx="7" cy="24" r="5" fill="#1F7FC1"/>
<circle cx="25" cy="24" r="5" fill="#009E73"/>
<text x="39" y="25" font-family="sans-serif" font-size="23" font-weight="600" fill="#6683C4">ncore</text>
</svg>"""
# Streamlit's side margins are too wide for small screens, and it sets no maximum width. Its header overlaps
# the page and must not cover the first element. The dark theme's primary colour has too little contrast as
# a background for white text. For WCAG AA, its captions are too faint, and its page links and date fields
# too small.
_STYLE = """<style>
.stMainBlockContainer { max-width: 1500px; padding: 2.5rem 2.5rem 3rem }
[class*=st-key-url_echo], .stElementContainer:has(#page-script) { display: none }
.js-plotly-plot .plotly .modebar-btn.download { font: 600 12px sans-serif; color: inherit; width: auto }
[data-testid=stCaptionContainer] { opacity: 0.75; &:has(.stMarkdownBadge) { opacity: 1 } }
span[role=spinbutton] { display: inline-block; min-width: 24px; line-height: 24px; text-align: center }
.st-key-menu .stElementContainer:has(.stPageLink) { margin-top: -0.05rem }
@media (max-width: 640px) { .stMainBlockContainer { padding-inline: 1rem } }
.stAppHeader { height: 2.5rem; min-height: 2.5rem }
.st-key-menu .stElementContainer:not(:first-child):has(.stMarkdown) { margin-top: 0.75rem }
[class*=st-key-wrapping] [data-testid=stColumn] { min-width: min(21rem, 100%) }
.evidence-lists { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(19rem, 100%), 1fr));
    column-gap: 2rem }
[class*=st-key-wrapping] .stButtonGroup { display: flex; flex-wrap: wrap; align-items: center; gap: 0 0.6rem }
.waterfall { font-size: 0.9rem }
.waterfall .row { display: grid; grid-template-columns: 9.5em 4.6em 1fr; min-height: 2.7em; line-height: 1.1 }
.waterfall .row > span { align-content: center }
.waterfall summary:hover { background: rgba(138, 147, 163, 0.12); cursor: pointer }
.waterfall summary > :first-child { text-decoration: underline dotted #8A93A3; text-underline-offset: 3px }
.waterfall .number { text-align: right; padding-right: 0.6em }
.waterfall small { display: block; font-size: 0.78em; white-space: nowrap }
.waterfall .bars { position: relative }
.waterfall .bars span { position: absolute; top: 22%; bottom: 22%; min-width: 1px }
.waterfall details > div { padding: 0 0 0.6em 0.8em; border-left: 2px solid #8A93A3; overflow-wrap: anywhere }
.waterfall p { text-align: right; font-size: 0.85rem; margin: 0.4em 0 0 }
.evidence { width: 100%; table-layout: fixed; margin-bottom: 1rem; font-size: 0.93rem }
.evidence td { padding: 4px 10px 4px 0; line-height: 1.3; overflow-wrap: anywhere }
.evidence div { height: 12px }
.stTabs [role=tablist] { flex-wrap: wrap; row-gap: 0 }
button[kind^=primary]:enabled, [data-testid=stMultiSelect] [data-tag] {
    background: #4463A8; border-color: #4463A8
}
</style>"""
_SCRIPT = f"""<script id="page-script">{Path(__file__).with_name("page_script.js").read_text("utf-8")}
window.hasPageScript ??= installPageScript({json.dumps(navigation.list_page_paths())});
</script>"""


def render_graph_page(
    view: Callable[[Selection], Run | None],
    node_view: NodeView | None = None,
    *,
    has_own_gate: bool = False,
) -> None:
    """Render a page for the selected graph, split and scorer.

    `node_view` renders the rest of the page from the run that `view` returns. It runs as a fragment, so its
    controls may change only the node and the rival class. With `has_own_gate`, the sidebar trains no refiner
    and shows no gate decision, which could contradict the page's.
    """
    _configure_page()
    url_state.normalize_url()
    params = url_state.read_params()
    with st.sidebar:
        picker.render_graph_select(params["graph"])
        model = picker.get_saved_model(params["graph"])
        split_slot, scorer_slot = st.columns([1, 2], gap="xsmall")
        with scorer_slot:
            picker.render_scorer_select(
                model.settings.scorer if model else params["scorer"], disabled=bool(model)
            )
        menu_slot = st.container(key="menu", gap="xxsmall")
        status_slot = st.container(key="refiner_status", gap="xxsmall")
        report_slot = st.container()

    graph = selection = None
    with st.container(key="notices"), widgets.handle_input_errors():
        graph = picker.load_graph(params["graph"])
        selection = graph and _build_selection(graph, params, model)
        if selection and selection.model:
            _render_saved_model_notice(selection)
        if selection and selection.adjustments:
            _render_adjustment_notice(selection)
        selection = selection and _resolve_node(selection)
        if not node_view:
            _render_url_error()
    with split_slot:
        picker.render_split_select("" if model else params["split"], graph, disabled=bool(model))
    if not selection:
        with menu_slot:
            navigation.render_menu()
        return

    def render_sidebar_links(selection: Selection) -> None:
        with menu_slot:
            navigation.render_menu()
        with report_slot:
            render_report_button(selection)

    @st.fragment
    def render_node_fragment(selection: Selection, run: Run, render_node: NodeView) -> None:
        _sync_state("fragment")
        selection = _resolve_node(selection)
        _render_url_error()
        node = selection.node
        if node is None:  # from the unadjusted scorer, so that Undo keeps the node
            node = select_example_node(selection.fit_scorer(ignore_progress) if run.adjustments else run)
        with widgets.handle_input_errors():
            render_node(run, node, selection.rival)
        render_sidebar_links(replace(selection, node=node))  # last, so that the chart is sent first

    was_ready, run = bool(selection.model or selection.get_refined_run()), None
    if not node_view:
        render_sidebar_links(selection)
    with widgets.handle_input_errors():
        run = view(selection)
    if node_view and run:
        render_node_fragment(selection, run, node_view)
    elif node_view:
        render_sidebar_links(selection)
    with status_slot:
        if has_own_gate:
            st.caption("This page has its own test and gate, so the split does not change it.")
        else:
            refiner_status.render_status(selection, was_ready)


def render_standalone_page(view: Callable[[], None]) -> None:
    """Render a page that does not use the selected graph. The selection is preserved for other pages."""
    _configure_page()
    with st.sidebar.container(key="menu", gap="xxsmall"):
        navigation.render_menu()
    with widgets.handle_input_errors():
        view()


def _configure_page() -> None:
    # A deep link to a new server runs its page script without app.py, so each page registers all pages.
    navigation.register_pages()
    st.set_page_config(layout="wide", initial_sidebar_state=280, page_icon=_LOGO.format(box="0 0 32 32"))
    st.logo(_LOGO.format(box="0 0 120 32"), size="large")
    st.html(_STYLE)
    st.html(_SCRIPT, unsafe_allow_javascript=True)
    _sync_state("page")


def _sync_state(scope: url_state.Scope) -> None:
    controlled.dispatch_changes()
    url_state.sync_with_url(scope)


def _build_selection(graph: Graph, params: dict[str, str], model: Model | None) -> Selection:
    if params["scorer"] not in SCORERS:
        raise make_unknown_error("scorer", params["scorer"], SCORERS)
    splits = picker.list_split_names(graph)
    if params["split"] not in splits:
        raise make_unknown_error("split", params["split"], splits)
    split, scorer = (0, model.settings.scorer) if model else (int(params["split"]), params["scorer"])
    return Selection(
        graph, params["graph"], split, scorer, adjustments=weights.read_factors(split, scorer), model=model
    )


def _resolve_node(selection: Selection) -> Selection:
    """Return `selection` with the URL's node and rival class. An unknown value is removed from the URL,
    and its error is stored for `_render_url_error`.
    """
    graph, params = selection.graph, url_state.read_params()
    node = rival = input_error = None
    try:
        node = graph.index(params["node"]) if "node" in params else None
        if (against := params.get("against")) is not None:
            if against not in graph.classes:
                raise make_unknown_error("class", against, graph.classes)
            rival = graph.classes.index(against)
    except InputError as error:
        input_error = InputError(str(error))  # a copy, because the traceback references the graph
    url_state.normalize_url(
        **{param: None for param, index in (("node", node), ("against", rival)) if index is None}
    )
    if input_error:
        st.session_state[_URL_ERROR_KEY] = (st.context.url, url_state.read_params()), input_error
    return replace(selection, node=node, rival=rival)


def _render_url_error() -> None:
    """Render the stored error until the page or the selection changes, so that it outlasts a job's reruns."""
    location, error = st.session_state.get(_URL_ERROR_KEY, (None, None))
    if location == (st.context.url, url_state.read_params()):
        widgets.render_input_error(error)
    else:
        st.session_state.pop(_URL_ERROR_KEY, None)


def _render_saved_model_notice(selection: Selection) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.badge("Saved model", icon=":material/deployed_code:", color="violet")
        st.caption("It is applied to these files as it is. Nothing is fitted.", width="content")
        if (selection.graph.labels >= 0).any():
            refit = partial(picker.drop_saved_model, selection.name)
            st.button("Fit a new model instead", on_click=refit, type="tertiary", icon=":material/refresh:")


def _render_adjustment_notice(selection: Selection) -> None:
    factors = ", ".join(f"{escape(name)} × {factor:g}" for name, factor in selection.adjustments.items())
    with st.container(horizontal=True, vertical_alignment="center"):
        st.warning(f"**Adjusted by hand:** {factors}. This is not the fitted model.", icon=":material/tune:")
        st.button("Undo", on_click=selection.set_adjustments, args=({},), icon=":material/undo:")
