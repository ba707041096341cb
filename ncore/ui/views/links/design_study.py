"""Results of a link prediction design-space study, compared with the thesis's findings."""

import re
from collections.abc import Callable

import pandas as pd
import streamlit as st

from ncore.links.design import DIMENSIONS, SPACE, Space
from ncore.links.metrics import METRICS
from ncore.links.similarity import MEASURES
from ncore.links.study import analyses
from ncore.links.study.findings import (
    THESIS,
    THESIS_REDUCED,
    join_choices,
    summarise_significant_dimensions,
    tabulate_findings,
)
from ncore.links.study.plan import FULL, REDUCED, REDUCED_ON_VAL, SEARCH
from ncore.links.study.ranking import reduce_space
from ncore.links.study.results import Study, get_studies_directory, load_shipped_study, read_study
from ncore.output.figures import links_study as figures
from ncore.runtime.cache import get_or_compute
from ncore.ui import widgets
from ncore.ui.headline import render_headline
from ncore.ui.row_list import render_row_list
from ncore.ui.text import escape
from ncore.ui.url_state import bind_param

# The label of each value of `corrected`: whether an analysis corrects for the dependence between trials.
_CORRECTED_LABELS = {False: "As the thesis ran it", True: "Sounder form"}
_DISPLAY_NAMES = METRICS | DIMENSIONS | MEASURES
_COLUMN_TITLES = {"p": "p", "n": "n", "significant": f"p < {analyses.ALPHA}"}
_CHOICE_TITLES = {
    **{name: name.upper() for name in ("de", "drnl", "rni", "svd", "gcn", "gat", "gin", "sgd")},
    "sage": "GraphSAGE",
    "graphconv": "GraphConv",
    "adam": "Adam",
    "laplacian": "Laplacian",
    "pagerank": "PageRank",
    "random-walk": "random walk",
}
_CHOICE_PATTERN = re.compile(rf"\b({'|'.join(_CHOICE_TITLES)})\b")
_GLOSSARY = """
- A **base** is one random design with a random source and target graph. The study changes one part of it at \
a time (a **dimension**), and ranks the choices by how they score on the target.
- A **structural encoding** tells each node how far it is from the link's two ends. DE gives both \
distances, DE+ measures each with the other end removed, and DRNL folds those two into one label.
- A **positional encoding** tells each node its place in the whole graph, by its degree, PageRank, \
random walk returns or eigenvectors (Laplacian, SVD). RNI gives it random numbers instead.
"""


def render_study() -> None:
    study = _select_study()
    choice_count = sum(map(len, study.plan.space.values()))
    has_enough_trials = (study.trials["part"] == SEARCH).sum() >= choice_count
    if has_enough_trials:
        st.markdown(escape(format_choices(summarise_significant_dimensions(study))))
    pending_note = f", {study.missing_count:,} still to run" if study.missing_count else ""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(
            f"{len(study.trials):,} trials, {study.failed_count:,} failed{pending_note}", width="content"
        )
        with st.popover("Method", icon=":material/info:", type="tertiary"):
            st.markdown(f"{choice_count} design choices: {study.plan.describe()}. {escape(study.note)}")
            st.markdown(_GLOSSARY)
            st.markdown(f"The thesis: {THESIS}. A test is significant at p < {analyses.ALPHA}.")
    if not has_enough_trials:
        st.info("The analyses appear once every choice has been tried. Come back in a few minutes.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        section = st.selectbox("Analysis", ["Findings", *_SECTIONS], width=280, **bind_param("analysis"))
        if section in _SECTIONS:
            metric = st.selectbox(
                "Metric",
                list(METRICS),
                format_func=METRICS.__getitem__,
                width=140,
                **bind_param("metric"),
            )
            corrected = st.segmented_control(
                "Form",
                list(_CORRECTED_LABELS),
                format_func=_CORRECTED_LABELS.__getitem__,
                default=False,
                required=True,
                **bind_param("form"),
            )
    if section in _SECTIONS:
        _SECTIONS[section](study, metric, corrected)
    else:
        _render_findings(study)


def format_choices(text: object) -> str:
    """Return `text` with the published name of each design choice in place of its identifier."""
    return _CHOICE_PATTERN.sub(lambda match: _CHOICE_TITLES[match[0]], str(text))


def _select_study() -> Study:
    user_studies = {f"Yours: {path.stem}": path for path in sorted(get_studies_directory().glob("*.sqlite"))}
    names = ["The one that comes with ncore", *user_studies]
    path = (
        user_studies.get(st.selectbox("Study", names, width=280, **bind_param("study")))
        if user_studies
        else None
    )
    return read_study(path) if path else load_shipped_study()


def _render_findings(study: Study) -> None:
    table = get_or_compute(
        ("link findings", study.trials.to_csv()), lambda: tabulate_findings(study), persist=False
    )
    render_headline(
        "Thesis findings held", f"{table['Held'].sum()} of {len(table)}", tooltip="When tested its own way."
    )
    display_table = table.assign(Held=table["Held"].map({True: "yes", False: "no"})).map(format_choices)
    render_row_list(display_table, None, "study_findings", "Findings", max_height="none")
    with st.container(horizontal=True):
        widgets.render_csv_download(lambda: table, "study findings", "Download CSV")
        widgets.render_csv_download(lambda: study.trials, "study trials", "Download all trials")


def _render_source_vs_target(study: Study, metric: str, corrected: bool) -> None:
    search_trials = study.trials[study.trials["part"] == SEARCH]
    st.markdown(
        "Does a model score lower on an unseen graph?",
        help="Paired one-sided t-tests, "
        + ("on each base's mean, since its trials are not independent." if corrected else "over all trials."),
    )
    groups = {role.capitalize(): search_trials[f"{role}_{metric}"] for role in ("source", "target")}
    widgets.render_chart(
        figures.plot_distributions(groups, METRICS[metric]),
        "study_source_target",
        alt="Source and target scores",
    )
    _render_test_table(analyses.compare_source_and_target(study.trials, corrected), "source against target")
    if corrected:
        st.markdown(
            "Against training on the target:",
            help="Source − target also holds the two graphs' difference in difficulty. Here one design is "
            "scored on the same links, trained once on the target and once on the source.",
        )
        _render_test_table(analyses.measure_transfer_loss(study.trials), "against training on the target")


def _render_choice_ranks(study: Study, metric: str, corrected: bool) -> None:
    st.markdown(
        f"Choices ranked by target {METRICS[metric]}",
        help="Each base tries every choice of a dimension. A failed trial ranks last. Lines are one standard "
        "error."
        + (
            " Seeds are averaged first, and Friedman's test (Wilcoxon's for two) asks if choices differ."
            if corrected
            else ""
        ),
    )
    ranks = analyses.compute_mean_ranks(study.trials, metric, corrected)
    tests = analyses.compare_choices(study.trials, metric)
    row, display_ranks = (
        st.container(horizontal=True),
        ranks.assign(choice=ranks["choice"].map(format_choices)),
    )
    for (dimension, title), p_value in zip(DIMENSIONS.items(), tests["p"], strict=True):
        with row.container(width=255):
            st.markdown(f"**{title}**" + (f" (p = {p_value:.2g})" if corrected and pd.notna(p_value) else ""))
            widgets.render_chart(
                figures.plot_ranks(display_ranks[ranks["dimension"] == dimension], metric),
                f"ranks_{dimension}",
                alt=f"{title} ranks",
            )
    widgets.render_csv_download(lambda: ranks, "mean ranks", "Download CSV")
    if corrected:
        _render_test_table(tests, "choices within bases")


def _render_dimension_gaps(study: Study, metric: str, corrected: bool) -> None:
    search_trials = study.trials[study.trials["part"] == SEARCH]
    gaps = search_trials[f"source_{metric}"] - search_trials[f"target_{metric}"]
    st.markdown(
        "Does the drop from source to target depend on the dimension?",
        help="One-way ANOVA, "
        + (
            "on each base's mean."
            if corrected
            else "over all trials, which mistakes a base's graphs for an effect."
        ),
    )
    groups = {title: gaps[search_trials["dimension"] == dimension] for dimension, title in DIMENSIONS.items()}
    widgets.render_chart(
        figures.plot_distributions(groups, f"{METRICS[metric]}, source − target"),
        "study_gaps",
        alt="Drop by dimension",
    )
    _render_test_table(analyses.run_gap_anova(study.trials, corrected), "anova")
    if corrected:
        st.markdown("Within a base, by choice:")
        _render_test_table(
            analyses.compare_choices(study.trials, metric, use_gap=True), "choices and the drop"
        )
    st.markdown(f"Tukey's HSD for {METRICS[metric]}:")
    _render_test_table(analyses.run_gap_tukey(study.trials, metric, corrected).sort_values("p"), "tukey")


def _render_reduced_space(study: Study, metric: str, corrected: bool) -> None:
    st.markdown(
        "Does keeping only the best choices help?",
        help="The reduced space keeps each dimension's winners over the five metrics, "
        + (
            "on validation links. Both spaces then run on the same pairs of graphs (Wilcoxon's test)."
            if corrected
            else "on the targets' test links. Random trials from it are set against the full space (t-test)."
        ),
    )
    spaces: dict[str, Space] = {
        "Full space": study.plan.space,
        "Reduced here": reduce_space(study.trials, corrected),
        "The thesis's": THESIS_REDUCED,
    }
    table = {
        name: [format_choices(join_choices(space[dimension])) for dimension in SPACE]
        for name, space in spaces.items()
    }
    widgets.render_table(pd.DataFrame({"Dimension": list(DIMENSIONS.values())} | table), "reduced space")
    parts = {"Full space": FULL, "Reduced space": REDUCED_ON_VAL if corrected else REDUCED}
    groups = {
        name: study.trials.loc[study.trials["part"] == part, f"target_{metric}"]
        for name, part in parts.items()
    }
    if any(group.empty for group in groups.values()):
        st.info("This study has no random trials from the reduced space yet. They run last.")
        return
    widgets.render_chart(
        figures.plot_distributions(groups, f"Target {METRICS[metric]}"),
        "study_spaces",
        alt="Full and reduced spaces",
    )
    _render_test_table(analyses.compare_reduced_and_full(study.trials, corrected), "reduced against full")


def _render_similarity(study: Study, metric: str, corrected: bool) -> None:
    similarities = study.similarities
    max_difference = (similarities["pyramid_match"] - similarities["size_ratio"]).abs().max()
    st.markdown(
        "Do similar graphs transfer better?",
        help=(
            "Spearman's ρ over pairs of graphs, tested by shuffling the graphs."
            if corrected
            else "Pearson's r over trials."
        )
        + f" Here Pyramid Match is within {max_difference:.3f} of √(smaller size / larger size). The second "
        "measure compares degrees and clustering, and ignores size.",
    )
    points = analyses.join_gap_and_similarity(study.trials, similarities, metric, corrected)
    for column, measure in zip(
        st.container(key="wrapping_similarity").columns(2, gap="medium"), MEASURES, strict=True
    ):
        with column:
            widgets.render_chart(
                figures.plot_similarity(points, measure, metric),
                f"study_{measure}",
                alt=f"Drop against {MEASURES[measure]}",
            )
    _render_test_table(
        analyses.correlate_similarity_and_gap(study.trials, similarities, metric, corrected), "similarity"
    )


def _render_test_table(table: pd.DataFrame, file_name: str) -> None:
    """Render the results of hypothesis tests, with a CSV download called `file_name`."""
    display_table = table.replace(_DISPLAY_NAMES).rename(
        columns=lambda column: _COLUMN_TITLES.get(column, column.capitalize())
    )
    formats = {
        column: st.column_config.NumberColumn(format="%.2g" if column == "p" else "%.3f")
        for column in display_table.select_dtypes(float)
    }
    widgets.render_table(display_table, file_name, column_config=formats)


_SECTIONS: dict[str, Callable[[Study, str, bool], None]] = {
    "Source against target": _render_source_vs_target,
    "Rank of each choice": _render_choice_ranks,
    "The drop, by dimension": _render_dimension_gaps,
    "Reduced space": _render_reduced_space,
    "Graph similarity": _render_similarity,
}
