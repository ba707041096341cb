"""The Playground page: a generated graph whose parameters show the effect of homophily and of the gate."""

from dataclasses import asdict, replace
from typing import Any

import pandas as pd
import streamlit as st

from ncore.analysis.lessons import LESSONS, SCORE_TOLERANCE, Lesson
from ncore.analysis.playground import (
    SWEEP_PARAMETERS,
    Experiment,
    GeneratorParameters,
    get_test_scores,
    run_experiment,
    run_sweep,
    tabulate_sweep,
)
from ncore.core.errors import make_unknown_error
from ncore.core.gate import DEFAULT_MARGIN
from ncore.nodes.scorers import SCORERS
from ncore.output.figures.model import plot_ranked_bars
from ncore.output.figures.playground import (
    MODEL_STYLES,
    plot_class_clusters,
    plot_feature_pair,
    plot_sweep_gate,
    plot_sweep_scores,
    plot_sweep_terms,
)
from ncore.output.glossary import format_definitions
from ncore.runtime import background
from ncore.ui import controlled, picker, polling, refiner_status, url_state, widgets

_SWEEP_KEY = "sweep"


def render_page() -> None:
    st.title("Playground")
    st.markdown("Compare models on a **generated** graph.")
    scorer = url_state.read_params()["scorer"]
    lesson_slot = st.container()
    parameters = _select_parameters(scorer)
    with lesson_slot:
        lesson = _select_lesson(parameters)
    if scorer not in SCORERS:
        raise make_unknown_error("scorer", scorer, SCORERS)
    left, right = st.container(key="wrapping_experiment").columns([1, 1.4], gap="medium")
    with left:
        graph = parameters.generate_graph()
        if parameters.interaction:
            widgets.render_chart(plot_feature_pair(graph), "playground pair", alt="Two interacting features")
        widgets.render_chart(plot_class_clusters(graph), "playground graph", alt="Edges between the classes")
        st.caption("A sample, coloured by class.")
    with right:
        _render_experiment(parameters, scorer, lesson)
    _render_sweep(parameters, scorer)


def _select_lesson(parameters: GeneratorParameters) -> Lesson | None:
    def apply_lesson(name: str) -> None:
        st.session_state.update(
            asdict(LESSONS[name].parameters) | {_SWEEP_KEY: LESSONS[name].swept_parameter}
        )

    current = next((name for name, lesson in LESSONS.items() if lesson.parameters == parameters), None)
    titles = {name: name for name in LESSONS}
    with st.container(horizontal=True, vertical_alignment="center"):
        controlled.render_choice(
            st.pills, "lesson", "Lesson", titles, current, apply_lesson, label_visibility="collapsed"
        )
        st.caption(LESSONS[current].question if current else "Custom parameters.")
    return LESSONS.get(current or "")


def _select_parameters(scorer: str) -> GeneratorParameters:
    def bind_widget(name: str) -> dict[str, Any]:
        return {"value": getattr(GeneratorParameters(), name), **url_state.bind_param(name)}

    *columns, last = st.columns(
        [2] * len(SWEEP_PARAMETERS) + [1.8], gap="medium", vertical_alignment="bottom"
    )
    for column, (name, slider) in zip(columns, SWEEP_PARAMETERS.items(), strict=True):
        low, high = slider.grid[0], slider.grid[-1]
        column.slider(
            slider.title, low, high, step=0.01 if low else 0.05, help=slider.description, **bind_widget(name)
        )
    with last.popover("More", width="content"):
        st.select_slider("Nodes", (500, 1000, 2000, 5000, 10_000), **bind_widget("nodes"))
        st.slider("Classes", 2, 8, **bind_widget("classes"))
        st.slider("Mean degree", 1, 20, **bind_widget("mean_degree"))
        st.slider("Share of nodes with the switch on", 0.0, 0.5, step=0.05, **bind_widget("switched"))
        st.number_input("Random seed", 0, 999_999, **bind_widget("seed"))
    with st.sidebar:
        picker.render_scorer_select(scorer)
    return GeneratorParameters(
        **{name: round(st.session_state[name], 2) for name in asdict(GeneratorParameters())}
    )


def _render_experiment(parameters: GeneratorParameters, scorer: str, lesson: Lesson | None) -> None:
    result_slot, key = st.container(), ("trial", parameters, scorer)
    polling.supersede_job("trial", key)
    scorer_experiment = polling.poll_job(
        (*key, "quick"),
        lambda progress: run_experiment(parameters, scorer, False, progress),
        "Fitting the scorer",
        timeout=3,
    )
    if scorer_experiment is None:
        return
    experiment = (
        polling.poll_job(
            key, lambda progress: run_experiment(parameters, scorer, True, progress), "Training the networks"
        )
        or scorer_experiment
    )
    scores = get_test_scores(experiment)
    with result_slot:
        _render_headline(experiment)
        bars = plot_ranked_bars(list(scores), list(scores.values()), "{:.1f}%", unit="Test accuracy")
        bars.update_traces(marker_color=[MODEL_STYLES[name][0] for name in scores])
        widgets.render_chart(bars.update_xaxes(range=[0, 130]), "playground scores", alt="Accuracy by model")
        if lesson and experiment is not scorer_experiment:
            st.markdown(lesson.answer(experiment))


def _render_headline(experiment: Experiment) -> None:
    gate, scores = experiment.result.gate, get_test_scores(experiment)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.metric(
            "Test accuracy",
            f"{scores['Refiner' if gate and gate.open else 'Scorer']:.1f}%",
            help=f"Chance is {100 / experiment.parameters.classes:.0f}%.\n\n"
            + format_definitions(*MODEL_STYLES),
            width="content",
        )
        if gate:
            refiner_status.render_gate_badge(gate)
            if gate.open and gate.p_value >= 0.05:
                st.caption("The gain is not significant.", width="content")


def _render_sweep(parameters: GeneratorParameters, scorer: str) -> None:
    st.subheader("Parameter sweep")
    with st.container(horizontal=True, vertical_alignment="center"):
        swept_name = st.segmented_control(
            "Parameter to sweep",
            list(SWEEP_PARAMETERS),
            format_func=lambda name: SWEEP_PARAMETERS[name].title,
            default=next(iter(SWEEP_PARAMETERS)),
            required=True,
            label_visibility="collapsed",
            **url_state.bind_param(_SWEEP_KEY),
        ) or next(iter(SWEEP_PARAMETERS))
        # The key omits the swept parameter's value, so changing that value does not restart the sweep.
        fixed_parameters = replace(parameters, **{swept_name: 0})
        key, title = (
            ("sweep", fixed_parameters, swept_name, scorer),
            SWEEP_PARAMETERS[swept_name].title.lower(),
        )
        help_text = (
            f"Fits every model at {len(SWEEP_PARAMETERS[swept_name].grid)} values of {title}. Each is one "
            "graph and one split, so a difference of a point or two is noise."
        )
        requested = st.button(f"Sweep {title}", type="primary", icon=":material/play_arrow:", help=help_text)
    polling.supersede_job("sweep", key)
    if not (requested or background.find_job(key)):
        return
    finished: dict[float, Experiment] = st.session_state.setdefault(f"finished stops of {key}", {})
    experiments = polling.poll_job(
        key,
        lambda progress: run_sweep(fixed_parameters, swept_name, scorer, progress, finished),
        f"Sweeping {title}",
    )
    if not (displayed := experiments or [experiment for _, experiment in sorted(finished.copy().items())]):
        return
    table = tabulate_sweep(displayed, swept_name)
    st.markdown(
        _format_sweep_summary(table, parameters)
        if experiments
        else f"{len(displayed)} of {len(SWEEP_PARAMETERS[swept_name].grid)} values so far."
    )
    random_wiring = 1 / parameters.classes if swept_name == "homophily" else None
    plots = {
        "Accuracy": lambda: plot_sweep_scores(table, 100 / parameters.classes, random_wiring),
        "Gate": lambda: plot_sweep_gate(table, DEFAULT_MARGIN),
        "Term importance": lambda: plot_sweep_terms(table, "Share: ", "Share of the decisions (%)"),
        "Weights": lambda: plot_sweep_terms(table, "Weight: ", "Weight"),
    }
    with widgets.enter_open_tab(list(plots), "sweep_tab") as label:
        widgets.render_chart(plots[label](), f"sweep {label}", alt=f"{label} by {title}")
    widgets.render_csv_download(lambda: table, f"sweep of {title}", "Download CSV")


def _format_sweep_summary(table: pd.DataFrame, parameters: GeneratorParameters) -> str:
    title, values, scores = table.columns[0].lower(), table.iloc[:, 0], table["Scorer"]
    worst, best = scores.idxmin(), scores.idxmax()
    sentence = (
        f"The scorer does worst at {title} {values[worst]:g} ({scores[worst]:.0f}%) "
        f"and best at {values[best]:g} ({scores[best]:.0f}%)."
    )
    if scores[best] - scores[worst] < SCORE_TOLERANCE:
        sentence = f"The scorer stays near {scores.mean():.0f}% at every value."
    open_rows = table[table["Gate"] == "open"]
    if open_rows.empty:
        has_interaction = (
            table.columns[0] == SWEEP_PARAMETERS["interaction"].title or parameters.interaction > 0
        )
        hint = "" if has_interaction else " The lesson “Hidden pairs” has a rule that only it can learn."
        return f"{sentence} The gate **never opens**: the refiner has too little to add.{hint}"
    value_text = (
        "every value"
        if len(open_rows) == len(table)
        else ", ".join(f"{value:g}" for value in open_rows.iloc[:, 0])
    )
    gain = open_rows["Gain on validation"].max()
    return (
        f"{sentence} The gate opens at **{value_text}**, for a gain of up to {gain:.1f} points on validation."
    )
