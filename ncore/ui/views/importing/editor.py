"""The schema diagram, and the controls that edit one table of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import streamlit as st

from ncore.io.inputs import InputTable
from ncore.io.reader import Database
from ncore.io.report import Report
from ncore.io.schema import FEATURE_TYPES, ForeignKey, TableSchema
from ncore.io.table import Table
from ncore.output.figures.schema import build_schema_diagram
from ncore.ui import controlled
from ncore.ui.text import escape
from ncore.ui.views.importing.drafts import Draft

_ROLES = {"nodes": "Nodes", "edges": "Links", "unused": "Not used"}
_SPECIAL_COLUMNS = {
    "nodes": {"time_column": "Time column", "title_column": "Name column", "kind_column": "Kind column"},
    "edges": {
        "time_column": "Time column",
        "weight_column": "Weight column",
        "relation_column": "Relation column",
    },
}
_KEEP_HELP = "Identifiers and copies of the label are left out unless you list them here."
_TARGET_HELP = "A table with a primary key. Type a new name for a kind of node that has no table."
# Graphviz writes fixed text colours, which cannot suit both themes.
_STYLE = """<style>
.st-key-schema_diagram text { fill: currentColor; }
.st-key-schema_diagram svg { max-width: 100%; height: auto; }
</style>"""


def render_editor(
    draft: Draft,
    inputs: Sequence[InputTable],
    proposal: Database,
    tables: Mapping[str, TableSchema],
    report: Report,
) -> None:
    """Render the diagram of the edited `tables`, and the editor of the selected one."""
    completed = report.schema.tables if report.schema else tables
    row_counts = {name: len(table) for name, table in proposal.tables.items()} | report.row_counts
    st.html(_STYLE)
    with st.container(key="schema_diagram", horizontal_alignment="center"):
        st.graphviz_chart(build_schema_diagram(completed, row_counts, report))
    name = st.pills(
        "Edit a table", sorted(proposal.tables), format_func=escape, **draft.persist_widget("table")
    )
    if name in proposal.tables:
        editor = _TableEditor(draft, name, proposal.tables[name], tables[name], completed[name])
        with st.container(border=True):
            editor.render_role(inputs)
            if tables[name].role != "unused":
                editor.render_special_columns()
                editor.render_foreign_keys([other for other, each in tables.items() if each.role == "nodes"])
                editor.render_directions(report)
                editor.render_types()
            editor.render_preview()


@dataclass(frozen=True)
class _TableEditor:
    draft: Draft
    name: str
    table: Table
    schema: TableSchema  # as proposed and edited
    completed: TableSchema  # with the inferred types, time column and direction

    def render_role(self, inputs: Sequence[InputTable]) -> None:
        set_role = partial(self.draft.edits.set_role, self.name, self.schema, inputs)
        key = self.draft.make_key(f"{self.name} role")
        controlled.render_choice(
            st.segmented_control, key, "Use the rows as", _ROLES, self.schema.role, set_role, required=True
        )

    def render_special_columns(self) -> None:
        with st.container(horizontal=True):
            self._select_several("Primary key", self.schema.primary_key, self._make_setter("primary_key"))
            for attribute, label in _SPECIAL_COLUMNS[self.schema.role].items():
                value, setter = getattr(self.completed, attribute), self._make_setter(attribute)
                self._select_value(label, self.table.column_names, value, setter, is_optional=True)
            if self.schema.role == "nodes":
                self._select_several(
                    "Split column", self.schema.split_columns, self._make_setter("split_columns")
                )

    def render_foreign_keys(self, node_tables: Sequence[str]) -> None:
        is_edge_table, keys = self.schema.role == "edges", self.schema.edge_keys
        targets = list(dict.fromkeys([*node_tables, *(key.table for key in keys)]))
        for index, key in enumerate(keys):
            label = ("Source", "Target")[index] if is_edge_table else f"Foreign key {index + 1}"
            with st.container(horizontal=True, vertical_alignment="bottom"):
                self._select_several(label, key.columns, partial(self._set_key_columns, index))
                set_target = partial(self._set_key_target, index)
                self._select_value(
                    f"{label} refers to",
                    targets,
                    key.table,
                    set_target,
                    accept_new_options=True,
                    help=_TARGET_HELP,
                )
                if not is_edge_table:
                    self._toggle_direction(label, key.directed, partial(self._set_key_direction, index))
                    st.button(
                        "Remove",
                        self.draft.make_key(f"{self.name} remove {keys} {index}"),
                        on_click=self._replace_key,
                        args=(index, None),
                        type="tertiary",
                        icon=":material/close:",
                    )
        if not is_edge_table or len(keys) < 2:
            self._render_new_key(targets)

    def render_directions(self, report: Report) -> None:
        """Render the direction of an edge table, or of each of its relations if it has several."""
        relations, schema = report.relations.get(self.name, {}), report.schema
        directed_relations = [name for name, directed in relations.items() if directed]

        def set_directed_relations(selected: Sequence[str]) -> None:
            # The table's own attribute holds the direction, and `one_way` only the exceptions.
            is_directed = len(selected) == len(relations)
            self.draft.edits.update_table(self.name, directed=is_directed)
            for setting, own in (("one_way", () if is_directed else selected), ("both_ways", ())):
                others = (name for name in getattr(schema, setting, ()) if name not in relations)
                self.draft.edits.settings[setting] = (*others, *own)

        if len(relations) > 1:
            self._select_several(
                "Directed relations", directed_relations, set_directed_relations, list(relations)
            )
        elif relations:
            self._toggle_direction(
                "links",
                bool(directed_relations),
                lambda directed: set_directed_relations(list(relations) * directed),
            )

    def render_types(self) -> None:
        types = self.completed.columns
        structural = {*self.schema.structural_columns} - {*self.schema.link_on}
        columns = [name for name in self.table.column_names if name not in structural]
        with st.container(horizontal=True):
            column = st.selectbox(
                "Set the type of",
                columns,
                None,
                placeholder="A column",
                **self.draft.persist_widget(f"{self.name} typed column"),
            )
            choices = list(dict.fromkeys([*FEATURE_TYPES, "excluded", *types.values()]))
            self._select_value(
                "Type",
                choices,
                types.get(column or ""),
                lambda type_name: self._set_types({column or "": type_name}),
                disabled=column is None,
                scope=column or "",
            )
            excluded = [name for name in columns if types.get(name) == "excluded"]

            def set_excluded(selected: Sequence[str]) -> None:
                self._set_types(dict.fromkeys(excluded) | dict.fromkeys(selected, "excluded"))

            def set_keep_columns(selected: tuple[str, ...]) -> None:
                self._set_types(
                    {name: None for name in selected if types.get(name) in ("identifier", "excluded")}
                )
                self.draft.edits.update_table(self.name, keep=selected)

            self._select_several("Leave out", excluded, set_excluded, columns)
            self._select_several("Use anyway", self.schema.keep, set_keep_columns, help=_KEEP_HELP)

    def render_preview(self) -> None:
        preview, types = self.table.build_preview(), self.completed.columns
        preview = preview.rename(columns={name: f"{name} ({type_name})" for name, type_name in types.items()})
        st.dataframe(preview, height=160, row_height=26, hide_index=True)

    def _render_new_key(self, targets: Sequence[str]) -> None:
        suffix = f"{self.name} {self.schema.foreign_keys}"  # new keys clear the controls after an addition
        with st.container(horizontal=True, vertical_alignment="bottom"):
            columns = st.multiselect(
                "New foreign key",
                self.table.column_names,
                placeholder="Choose columns",
                key=self.draft.make_key(f"new key {suffix}"),
            )
            target = st.selectbox(
                "New foreign key refers to",
                targets,
                None,
                placeholder="Choose a table",
                accept_new_options=True,
                help=_TARGET_HELP,
                key=self.draft.make_key(f"new target {suffix}"),
            )
            st.button(
                "Add the key",
                on_click=self._replace_key,
                args=(len(self.schema.foreign_keys), ForeignKey(tuple(columns), target or "")),
                disabled=not (columns and target),
                icon=":material/add:",
            )

    def _replace_key(self, index: int, key: ForeignKey | None) -> None:
        keys = self.schema.foreign_keys
        self._make_setter("foreign_keys")((*keys[:index], *filter(None, [key]), *keys[index + 1 :]))

    def _set_key_columns(self, index: int, columns: tuple[str, ...]) -> None:
        self._replace_key(index, replace(self.schema.foreign_keys[index], columns=columns, null_values=()))

    def _set_key_target(self, index: int, target: str) -> None:
        key = self.schema.foreign_keys[index]
        self._replace_key(
            index, ForeignKey(key.columns, target, separator=key.separator, directed=key.directed)
        )

    def _set_key_direction(self, index: int, directed: bool) -> None:
        self._replace_key(index, replace(self.schema.foreign_keys[index], directed=directed))

    def _set_types(self, changes: Mapping[str, str | None]) -> None:
        """Set the types of some columns. A column with the type None is inferred again."""
        types = {name: value for name, value in {**self.schema.columns, **changes}.items() if value}
        self.draft.edits.update_table(self.name, columns=frozendict(types))

    def _make_setter(self, attribute: str) -> Callable[[Any], None]:
        return lambda value: self.draft.edits.update_table(self.name, **{attribute: value})

    def _register_widget(self, label: str, value: Any, on_change: Callable[[Any], None]) -> str:
        return controlled.register_widget(self.draft.make_key(f"{self.name} {label}"), value, on_change)

    def _select_several(
        self,
        label: str,
        selected: Sequence[str],
        on_change: Callable[[tuple[str, ...]], None],
        choices: Sequence[str] = (),
        **options: Any,
    ) -> None:
        key = self._register_widget(label, list(selected), lambda columns: on_change(tuple(columns)))
        st.multiselect(
            label, choices or self.table.column_names, selected, key=key, placeholder="None", **options
        )

    def _select_value(
        self,
        label: str,
        choices: Sequence[str],
        value: str | None,
        on_change: Callable[[Any], None],
        *,
        is_optional: bool = False,
        scope: str = "",
        **options: Any,
    ) -> None:
        """Render a select box. An optional one starts with a choice for no value."""
        values: list[str | None] = [None, *choices] if is_optional else list(choices)
        st.selectbox(
            label,
            values,
            values.index(value) if value in values else None,
            lambda choice: "None" if choice is None else choice,
            self._register_widget(f"{label} {scope}", value, on_change),
            placeholder="None",
            **options,
        )

    def _toggle_direction(self, scope: str, directed: bool, on_change: Callable[[bool], None]) -> None:
        st.toggle("Directed", directed, self._register_widget(f"{scope} directed", directed, on_change))
