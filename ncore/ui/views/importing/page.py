"""The Import page: upload files, review the schema and the report, then open the graph."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from ncore.core.errors import InputError
from ncore.io.arguments import build_source_arguments
from ncore.io.example import generate_example_tables
from ncore.io.formats import File
from ncore.io.inference.table_roles import infer_roles
from ncore.io.inputs import InputTable, load_inputs
from ncore.io.matching import list_header_names
from ncore.io.options import AmbiguityError, Options
from ncore.io.reader import is_saved_graph, read_graph
from ncore.io.report import ImportResult, Report
from ncore.io.schema import SUFFIX, Schema, parse_schema
from ncore.io.table import Table
from ncore.nn.text_encoder import MissingTextModelError, TextEmbedder
from ncore.nodes.model import MODEL_SUFFIX
from ncore.nodes.model.serialization import MODEL_FORMAT
from ncore.nodes.run import Model, load_model
from ncore.output import spreadsheets
from ncore.ui import navigation, saved_graphs, uploads, url_state, widgets
from ncore.ui.text import escape, format_bold, format_count
from ncore.ui.views.importing import controls, drafts, editor, reports, text_model
from ncore.ui.views.importing.drafts import Draft
from ncore.ui.views.importing.edits import SchemaEdits, build_edited_graph, edit_tables, propose_schema

_EXAMPLE_FILES = ("example-accounts.csv", "example-transfers.csv")
_SCHEMA_FILE = "schema.toml"
_ENCODINGS = ("utf_8", "cp1252", "cp1250", "cp1251", "mac_roman", "cp932", "gb18030", "big5", "cp949")


def render_page() -> None:
    st.title("Import your graph", anchor=False)
    st.markdown("Upload a partly labelled table, and any tables of links.")
    draft = drafts.get_draft()
    drafts.write_to_url(draft)
    uploader_key = draft.make_key(f"files {draft.revision}")
    st.file_uploader(
        "Tables, a database or a graph file",
        help="CSV, Excel, Parquet, SQLite, DuckDB or a graph format. Add a schema or a saved model to reuse "
        "it. Each unlabelled row gets a ranked, explained prediction.",
        accept_multiple_files=True,
        key=uploader_key,
        on_change=_on_upload,
        args=(uploader_key,),
    )
    with st.container(), widgets.handle_input_errors():
        if draft.files:
            _render_file_list(draft)
            _import_files(draft)
        else:
            _render_empty_state()
    saved_graphs.render_saved_graphs()


def _on_upload(uploader_key: str) -> None:
    """Move the uploaded files to the draft, because the uploader widget loses them on a page change."""
    if files := [File(file.name, file.getvalue()) for file in st.session_state[uploader_key]]:
        draft = drafts.get_draft()
        has_data = not all(_is_model(file) or _is_schema(file) for file in files)
        # The example and a saved graph are complete graphs, to which no table can be added.
        if has_data and (draft.is_example or any(map(is_saved_graph, files + draft.files))):
            drafts.reset_draft([file for file in draft.files if _is_model(file)])
        elif any(map(_is_schema, files)):  # it replaces the choices made so far
            drafts.reset_draft(draft.files, draft.is_example)
        drafts.get_draft().add_files(files)


def _render_file_list(draft: Draft) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        drafts.render_file_buttons(draft)
        st.button("Start over", on_click=drafts.reset_draft, type="tertiary", icon=":material/restart_alt:")
        if draft.is_example:
            st.markdown(":orange-badge[Generated data]")


def _import_files(draft: Draft) -> None:
    files = [file for file in draft.files if not _is_model(file) and not _is_schema(file)]
    model, declared = _load_draft_model(draft), _parse_draft_schema(draft)
    if declared and (model or any(map(is_saved_graph, files))):
        raise InputError("A saved model or graph has its own schema. Remove the TOML file.")
    if not files:
        purpose = "this model should score" if model else "this schema describes"
        st.info(f"Add the files that {purpose}.", icon=":material/upload:")
    elif model or any(map(is_saved_graph, files)):
        imported = text_model.build_with_progress(
            draft, None, lambda: _read_without_options(files, model, draft.embedder), "Reading the files"
        )
        _render_result(draft, imported, [file.name for file in files], model)
    else:
        _import_tables(draft, files, declared)


def _import_tables(draft: Draft, files: Sequence[File], declared: Schema | None) -> None:
    inputs, encoding = _load_inputs(draft, files, declared)
    edits, label_row = draft.edits, st.container(horizontal=True)
    constrained = inputs if declared else edits.apply_roles(inputs)
    with label_row:
        label = controls.select_label(
            draft, _list_label_tables(draft, constrained, declared, encoding), declared
        )
    options = edits.make_options(label, encoding)
    proposal_key = repr((options, edits.roles, edits.is_manual))
    proposal = draft.get_or_compute(
        "proposal",
        proposal_key,
        lambda: propose_schema(constrained, declared, options, edits.is_manual),
        "Looking for keys",
    )
    if isinstance(proposal, InputError):
        _render_readings(draft, proposal, can_declare=not declared and not edits.is_manual)
        return

    with label_row:
        tables = controls.select_labelled_tables(draft, edit_tables(proposal, edits))
        settings: dict[str, Any] = controls.select_unlabelled_values(draft, proposal, tables)
        tables = controls.select_shared_columns(draft, proposal, tables)
    text_row, toolbar = st.container(), st.container(horizontal=True, vertical_alignment="center")
    text_model_name = proposal.schema.text_model if draft.text_model is None else draft.text_model or None
    with toolbar:
        st.subheader("Schema", anchor=False, width="stretch")
        settings |= controls.select_formats(draft, proposal.schema) | edits.settings
        settings["text_model"] = text_model_name
    with st.container():  # the spinner must not shift the editor's controls
        imported = text_model.build_with_progress(
            draft,
            repr((proposal_key, tables, settings, edits)),
            lambda: build_edited_graph(proposal, tables, settings, edits, draft.embedder),
            "Building the graph",
        )
    report = Report() if isinstance(imported, InputError) else imported.report
    with text_row:
        text_model.render_offer(draft, report.schema, text_model_name)
    with toolbar:
        _render_undo_button(draft)
        st.download_button(
            "Download the schema",
            report.schema.to_toml() if report.schema else "",
            _SCHEMA_FILE,
            "application/toml",
            help="Add it to these files, or to newer ones, to read them in the same way.",
            on_click="ignore",
            type="tertiary",
            icon=":material/download:",
            disabled=not report.schema,
        )
    with st.container():
        editor.render_editor(draft, inputs, proposal, tables, report)
    source = [_SCHEMA_FILE]  # the command line has no option for most edits
    if not declared and edits == SchemaEdits() and tables == proposal.schema.tables:
        source = build_source_arguments(
            [file.name for file in files], label=label, encoding=encoding, **settings
        )
    _render_result(draft, imported, source, None)


def _load_inputs(
    draft: Draft, files: Sequence[File], declared: Schema | None
) -> tuple[list[InputTable], str | None]:
    """Return the tables of `files` and their encoding. Render a choice of encoding where it is in doubt."""
    selected = st.session_state.get(draft.make_key("encoding"))
    encoding = selected or (declared.encoding if declared else None)
    header_names = list_header_names(declared) if declared else []
    inputs = draft.get_or_compute(
        "tables",
        encoding,
        lambda: load_inputs({"": files}, Options(encoding=encoding), header_names),
        "Reading the files",
    )
    if selected or isinstance(inputs, InputError) or any(map(_has_guessed_encoding, inputs)):
        st.selectbox(
            "Text encoding",
            _ENCODINGS,
            None,
            placeholder="Automatic",
            width=240,
            **draft.persist_widget("encoding"),
        )
    if isinstance(inputs, InputError):
        raise reports.remove_flags_from_error(inputs)
    return inputs, encoding


def _list_label_tables(
    draft: Draft, inputs: Sequence[InputTable], declared: Schema | None, encoding: str | None
) -> list[Table]:
    """Return the tables that can have a label column."""
    if declared or draft.edits.is_manual:
        return [item.table for item in inputs]
    roles = draft.get_or_compute(
        "roles",
        repr((encoding, draft.edits.roles)),
        lambda: infer_roles(inputs, Options()),
        "Looking at the tables",
    )
    if isinstance(roles, InputError):
        return []  # inference fails in the same way, and reports it
    return [item.table for item, role in zip(inputs, roles, strict=True) if role != "edges"]


def _render_readings(draft: Draft, error: InputError, can_declare: bool) -> None:
    """Render why inference stopped, with a button for each reading that remains."""
    widgets.render_input_error(reports.remove_flags_from_error(error))
    with st.container(horizontal=True, vertical_alignment="center"):
        for description, options in error.readings.items() if isinstance(error, AmbiguityError) else ():
            key = draft.make_key(f"reading {description}")
            st.button(escape(description), key, on_click=draft.edits.readings.append, args=(options,))
        if can_declare:
            st.button(
                "Set the keys myself",
                on_click=setattr,
                args=(draft.edits, "is_manual", True),
                type="tertiary",
            )
        _render_undo_button(draft)


def _render_undo_button(draft: Draft) -> None:
    if draft.edits != SchemaEdits():
        st.button(
            "Undo my edits",
            on_click=setattr,
            args=(draft, "edits", SchemaEdits()),
            type="tertiary",
            icon=":material/undo:",
        )


def _is_schema(file: File) -> bool:
    return file.name.lower().endswith(SUFFIX)


def _parse_draft_schema(draft: Draft) -> Schema | None:
    files = list(filter(_is_schema, draft.files))
    if len(files) > 1:
        raise InputError(f"{files[0].name} and {files[1].name} are both schemas. Remove one.")
    return parse_schema(files[0].data.decode("utf-8-sig", "replace"), files[0].name) if files else None


def _is_model(file: File) -> bool:
    return MODEL_FORMAT.has_signature(file.data) or file.name.lower().endswith(MODEL_SUFFIX)


def _load_draft_model(draft: Draft) -> Model | None:
    files = [file for file in draft.files if _is_model(file)]
    if len(files) > 1:
        raise InputError(f"{files[0].name} and {files[1].name} are both models. Remove one.")
    if not files:
        return None
    model = draft.get_or_compute(
        "model", None, lambda: load_model(files[0].data, files[0].name), "Opening the model"
    )
    if isinstance(model, InputError):
        raise model
    if model.forecast is not None:
        raise InputError("This is a forecast's model. Give it on the Forecast page, with the new tables.")
    st.markdown(
        f":violet-badge[Saved model] {format_bold(files[0].name)} was trained on "
        f"{format_count(int(model.class_counts.sum()), 'label')}. Nothing is fitted.",
        help="It reads every file listed above in the way that it read its training files.",
    )
    return model


def _read_without_options(files: Sequence[File], model: Model | None, embedder: TextEmbedder) -> ImportResult:
    """Read `files` when a saved graph or `model` already fixes every reader option."""
    imported = read_graph(files) if model is None else model.read_graph(files, embedder=embedder)
    if model:
        model.signature.align_graph(imported.graph)  # raises InputError for missing columns
    return imported


def _render_empty_state() -> None:
    st.caption(
        "Nothing is written to disk unless you save it.",
        help="Files stay in this server's memory while this tab is open, and the graph made of them until "
        f"{uploads.IDLE_HOURS} hours after you last use it. Only someone with this tab's address can see "
        "them.",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Try an example", on_click=drafts.reset_draft, args=(_build_example_files(), True))
        for file in _build_example_files():
            st.download_button(
                file.name,
                file.data,
                file.name,
                type="tertiary",
                icon=":material/download:",
                on_click="ignore",
            )
    token = url_state.read_params()["graph"].removeprefix("upload:")
    if upload := uploads.get_upload(token):
        with st.container(border=True):
            st.subheader(f"In use: {escape(upload.graph.about.name)}", anchor=False)
            reports.render_summary(upload.report)
            with st.container(horizontal=True, vertical_alignment="center"):
                navigation.render_link("predictions", "See the predictions")
                saved_graphs.render_save_button(upload.graph)
                _render_discard_button(token)
            reports.render_details(upload.report)


def _render_discard_button(token: str) -> None:
    def discard_upload() -> None:
        uploads.discard_upload(token)
        drafts.reset_draft()
        if url_state.read_params()["graph"] == f"upload:{token}":
            url_state.write_params(graph=url_state.DEFAULTS["graph"])

    st.button("Discard", on_click=discard_upload, icon=":material/delete:")


@st.cache_resource(show_spinner=False)
def _build_example_files() -> list[File]:
    return list(map(File, _EXAMPLE_FILES, map(spreadsheets.to_csv, generate_example_tables()), strict=True))


def _has_guessed_encoding(input_table: InputTable) -> bool:
    return any(note.topic == "encoding" for note in input_table.table.notes)


def _render_result(
    draft: Draft, imported: ImportResult | InputError, source: Sequence[str], model: Model | None
) -> None:
    if isinstance(imported, MissingTextModelError):
        text_model.render_download_prompt(draft, imported)
        return
    if isinstance(imported, InputError):
        raise reports.remove_flags_from_error(imported)
    graph, report = imported
    reports.render_summary(report)
    has_labels = len(graph.classes) > 0
    if not has_labels:
        st.info("With no label column, only links can be predicted.")
    elif not model:
        reports.render_classes(graph)
        reports.render_linking_hint(graph, report)
    previous_upload = uploads.get_upload(draft.token)
    with st.container(horizontal=True):
        pages = (
            {"predictions": "Predict", "overview": "Explore"} if has_labels else {"links": "Predict links"}
        )
        clicked_pages = [
            page
            for index, (page, label) in enumerate(pages.items())
            if st.button(label, type="secondary" if index else "primary", width=140)
        ]
        saved_graphs.render_save_button(graph)
        if previous_upload:
            _render_discard_button(draft.token)
    reports.render_details(report)
    if clicked_pages:
        if not previous_upload or previous_upload.graph is not graph:
            draft.token = uploads.add_upload(uploads.Upload(graph, report, tuple(source), model))
        for name in ("tables", "proposal"):
            draft.release_result(name)
        navigation.switch_page(clicked_pages[0], graph=f"upload:{draft.token}")
