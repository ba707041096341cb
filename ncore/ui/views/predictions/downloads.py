"""The Predictions page's downloads: the list, the flagged rows and the model."""

from collections.abc import Callable

import pandas as pd
import streamlit as st

from ncore.forecasting.result import Forecast
from ncore.nodes.model import MODEL_SUFFIX, PRIVACY_NOTICE
from ncore.output import export, spreadsheets
from ncore.prediction import Prediction
from ncore.ui import widgets
from ncore.ui.text import escape

type SourceReader = Callable[[], pd.DataFrame | None]  # the user's unparsed cells, indexed by node

INCLUDE_LABELLED_KEY = "everyone"
_NO_SOURCE_NOTE = "To add your own columns to this file, upload the tables on {page}: this graph lacks them."


def render_list_downloads(prediction: Prediction, row_count: int, include_labelled: bool) -> None:
    """Render downloads of the first `row_count` rows, of all rows, and of the model."""
    graph, all_nodes = prediction.run.graph, prediction.list_nodes(include_labelled)
    stem = widgets.make_file_stem(graph.about.name)

    def build_table(top: int | None) -> pd.DataFrame:
        return _reorder_columns(prediction.table(include_labelled=include_labelled, top=top))

    def build_workbook(top: int | None) -> bytes:
        nodes = prediction.rank_nodes(include_labelled=include_labelled, top=top)
        remarks = [prediction.describe_precision(None, top, include_labelled=include_labelled)] if top else []
        return export.build_workbook(prediction, build_table(top), nodes, remarks, everyone=include_labelled)

    def build_contributions() -> bytes:
        nodes = prediction.rank_nodes(include_labelled=include_labelled)
        return spreadsheets.to_csv(prediction.tabulate_contributions(nodes))

    st.download_button(
        f"Download these {row_count:,} as Excel",
        lambda: build_workbook(row_count),
        f"{stem}-top-{row_count}.xlsx",
        type="primary",
        icon=":material/download:",
        on_click="ignore",
        help="With the reasons, the quality, the warnings and every contribution.",
    )
    total = f"All {len(all_nodes):,}"
    with st.popover("More"):
        _render_file_button(
            f"These {row_count:,} as CSV",
            f"{stem}-top-{row_count}.csv",
            lambda: spreadsheets.to_csv(build_table(row_count)),
        )
        _render_file_button(
            f"{total} as CSV", f"{stem}-predictions.csv", lambda: spreadsheets.to_csv(build_table(None))
        )
        _render_file_button(
            f"{total} as Excel", f"{stem}-predictions.xlsx", lambda: build_workbook(None), len(all_nodes)
        )
        _render_file_button("All contributions as CSV", f"{stem}-contributions.csv", build_contributions)
        for note in export.warn_about_escaped_ids(graph.ids[all_nodes]):
            st.caption(escape(note), width=320)
        if len(prediction.list_nodes()):
            st.toggle("List the labelled nodes too", key=INCLUDE_LABELLED_KEY, persist_state="session")
    with st.popover("Keep the model", icon=":material/deployed_code:"):
        st.download_button(
            "Download the model",
            lambda: prediction.store_in_model().run.model.to_bytes(),
            stem + MODEL_SUFFIX,
            on_click="ignore",
        )
        page = _get_upload_page(prediction)
        st.caption(
            f"To score new files, give it on {page} together with them. {escape(PRIVACY_NOTICE)}", width=320
        )


def render_flagged_downloads(
    prediction: Prediction, include_labelled: bool, read_source_rows: SourceReader | None
) -> None:
    """Render downloads of the flagged rows, with the columns from `read_source_rows`, if any is flagged."""
    graph, row_count = prediction.run.graph, len(prediction.list_flagged_nodes(include_labelled))
    if not row_count:
        return

    def build_table() -> pd.DataFrame:
        source_rows = read_source_rows() if read_source_rows else None
        return export.build_flagged_table(prediction, source_rows, include_labelled=include_labelled)

    def build_workbook() -> bytes:
        about = export.describe_export(prediction, (), everyone=include_labelled)
        return export.serialise_table(build_table(), ".xlsx", "Flagged", about)

    stem = f"{widgets.make_file_stem(graph.about.name)}-flagged"
    with st.container(horizontal=True, vertical_alignment="center"):
        _render_file_button(f"Flagged {row_count:,} as Excel", f"{stem}.xlsx", build_workbook, row_count)
        _render_file_button(
            f"Flagged {row_count:,} as CSV", f"{stem}.csv", lambda: spreadsheets.to_csv(build_table())
        )
    if not read_source_rows and graph.provenance.from_tables:
        st.caption(_NO_SOURCE_NOTE.format(page=_get_upload_page(prediction)))


def _get_upload_page(prediction: Prediction) -> str:
    return "Forecast" if isinstance(prediction, Forecast) else "Import"


def _render_file_button(label: str, file_name: str, build: Callable[[], bytes], excel_rows: int = 0) -> None:
    st.download_button(
        label,
        build,
        file_name,
        type="tertiary",
        icon=":material/download:",
        on_click="ignore",
        disabled=excel_rows > spreadsheets.MAX_EXCEL_ROWS,
    )


def _reorder_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the identifier and probability columns before the reasons."""
    probability_columns = [name for name in table if name.startswith("probability of ")]
    leading_columns = ["id", "date", "name", *probability_columns]
    leading_columns += ["flagged", "predicted", "confidence", "label", "reasons for"]
    return table[list(dict.fromkeys([*(name for name in leading_columns if name in table), *table]))]
