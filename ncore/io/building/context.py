"""`BuildContext`: the state that the steps of `build_graph` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ncore.io.building.node_index import NodeIndex
from ncore.io.features.blocks import FeatureBlock
from ncore.io.features.encoding import apply_encoding, encode_column
from ncore.io.options import Options
from ncore.io.report import Report
from ncore.io.schema import Schema
from ncore.io.stored_schema import FittedState
from ncore.io.table import Table
from ncore.nn.text_encoder import TextEmbedder, TextModel


@dataclass
class BuildContext:
    schema: Schema
    tables: Mapping[str, Table]
    state: FittedState  # applied if it is fitted, and otherwise filled in
    report: Report
    index: NodeIndex
    embedder: TextEmbedder
    text_model: TextModel | None = None
    node_ranges: dict[str, range] = field(default_factory=dict)  # by node table
    table_kinds: dict[str, list[str]] = field(default_factory=dict)  # by node table

    def make_options(self, table_name: str) -> Options:
        """Return the options with which the parsers read the columns of a table."""
        schema, columns = self.schema, self.schema.tables[table_name].columns
        return Options(
            exclude=[name for name, type_name in columns.items() if type_name != "currency"],
            unlabelled=schema.unlabelled,
            as_class=schema.as_class,
            day_first=schema.day_first,
            decimal=schema.decimal,
        )

    def get_encodings(self, table_name: str) -> dict[str, object]:
        return self.state.encodings.setdefault(table_name, {})

    def encode_column(
        self, table_name: str, table: Table, name: str, options: Options, report: Report
    ) -> FeatureBlock:
        """Return a column's features, under its fitted encoding or under one that is fitted and recorded."""
        encodings = self.get_encodings(table_name)
        if self.state.is_fitted and name in encodings:
            return apply_encoding(table, name, encodings[name], options, report)
        if self.state.is_fitted:
            return FeatureBlock("left out", "not read by the model")
        block = encode_column(table, name, self.schema.tables[table_name].columns[name], options, report)
        if block.matrix is not None:
            encodings[name] = block.schema
        return block
