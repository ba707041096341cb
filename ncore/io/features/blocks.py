"""Apply a fitted column type to a column. The type alone determines the features' names and order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind, compress_rows
from ncore.io.factorize import find_indices
from ncore.io.limits import check_shape
from ncore.io.options import Options
from ncore.io.parsing import column_types
from ncore.io.parsing.dates import read_dates, read_durations
from ncore.io.parsing.lists import Tokens, read_vectors, tokenize_tags, tokenize_words
from ncore.io.parsing.money import read_money
from ncore.io.parsing.numbers import ParsedColumn, parse_plain_numbers, read_numbers
from ncore.io.report import Report, format_count, format_examples
from ncore.io.table import Table
from ncore.io.text import (
    NULL_TOKENS,
    TEXT,
    TextColumn,
    cast_to_text,
    find_normalized_indices,
    parse_booleans,
)


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """The features of one column. If there are none, `detail` gives the reason."""

    use: str
    detail: str = ""
    matrix: sp.csc_array | None = None
    names: Sequence[str] = ()
    kind: FeatureKind = FeatureKind.FLAG
    column: str = ""
    column_type: column_types.ColumnType | None = None
    exact_dates: np.ndarray | None = None  # float64, if `matrix` rounds them
    excerpts: pa.Array | None = None  # the start of each cell, if `matrix` embeds text

    @property
    def schema(self) -> dict[str, Any]:
        """The fitted column type, as JSON values."""
        return dict(
            column_types.to_json_value(self.column_type or column_types.Excluded(self.detail or self.use))
        )

    @property
    def repeats(self) -> bool:
        """Whether the column is an identifier that several rows share."""
        return isinstance(self.column_type, column_types.Excluded) and self.column_type.repeats


@dataclass(eq=False)
class ColumnEncoder:
    """Encodes one column, and caches the text and tokens that fitting and transforming share."""

    table: Table
    name: str
    options: Options
    report: Report
    tokens: dict[str | None, Tokens] = field(default_factory=dict)

    @cached_property
    def text(self) -> TextColumn:
        return self.table.get_text(self.name).mask_tokens(NULL_TOKENS)

    def tokenize(self, separator: str | None) -> Tokens:
        """Return the column's tags, or its words if `separator` is None."""
        if separator not in self.tokens:
            self.tokens[separator] = (
                tokenize_tags(self.text, separator) if separator else tokenize_words(self.text)
            )
        return self.tokens[separator]

    def transform(self, column_type: column_types.ColumnType) -> FeatureBlock:
        table, name, options = self.table, self.name, self.options
        match column_type:
            case column_types.Number(units=units):
                unit_names = [f"{name} ({unit or 'no currency'})" for unit in units]
                parsed = (
                    self._read_money(column_type)
                    if isinstance(column_type, column_types.Money)
                    else read_numbers(table, name, column_type, options)
                )
                return self._encode_measurements(
                    column_type, parsed, "number", unit_names if len(units) > 1 else [name]
                )
            case column_types.Date():
                return self._encode_measurements(
                    column_type, read_dates(table, name, column_type, options), "date", [name]
                )
            case column_types.Duration():
                return self._encode_measurements(column_type, read_durations(table, name), "duration", [name])
            case column_types.Vector(length=length):
                check_shape(table.name, len(table), length)
                feature_names = [f"{name} {index}" for index in range(length)]
                return self._encode_measurements(
                    column_type, read_vectors(table, name, length), "vector", feature_names
                )
            case column_types.Boolean():
                return self._encode_boolean(column_type)
            case column_types.Category():
                return self._encode_category(column_type)
            case column_types.Tags(separator=separator, tags=tags):
                matrix = self.tokenize(separator).build_count_matrix(tags).sign()
                feature_names = [f'tag "{tag}" in {name}' for tag in tags]
                return FeatureBlock(
                    "tags",
                    format_count(len(tags), "tag"),
                    matrix,
                    feature_names,
                    FeatureKind.WORD,
                    name,
                    column_type,
                )
            case column_types.Words(words=words):
                matrix = self.tokenize(None).build_count_matrix(words)
                feature_names = [f'word "{word}" in {name}' for word in words]
                return FeatureBlock(
                    "text",
                    format_count(len(words), "word"),
                    matrix,
                    feature_names,
                    FeatureKind.WORD,
                    name,
                    column_type,
                )
        return FeatureBlock("left out", column_type.reason, column=name, column_type=column_type)

    def _encode_measurements(
        self,
        column_type: column_types.ColumnType,
        parsed: ParsedColumn,
        description: str,
        feature_names: list[str],
    ) -> FeatureBlock:
        self.report.notes += parsed.notes
        with np.errstate(over="ignore"):
            values = parsed.values.astype(np.float32).reshape(len(self.table), len(feature_names))
        is_blank = np.isnan(values).all(1)
        self._report_invalid_cells(parsed.invalid_rows, int((~is_blank).sum()), f"a {description}")
        is_infinite = np.isinf(values)
        values[is_infinite] = np.nan
        message = f"{self.name!r}: {format_count(int(is_infinite.sum()), 'infinite value')} set to missing."
        self.report.add("changed", "infinite values", int(is_infinite.sum()), message)
        self._report_blanks(int(is_blank.sum()) - len(parsed.invalid_rows))
        kind = {"date": FeatureKind.DATE, "vector": FeatureKind.VECTOR}.get(description, FeatureKind.NUMBER)
        use = "date" if kind == FeatureKind.DATE else "number"
        detail = format_count(len(feature_names), "value") if description == "vector" else parsed.detail
        is_rounded = kind == FeatureKind.DATE and not np.array_equal(
            values[:, 0], parsed.values, equal_nan=True
        )
        exact_dates = parsed.values if is_rounded else None
        return FeatureBlock(
            use, detail, compress_rows(values.T).T, feature_names, kind, self.name, column_type, exact_dates
        )

    def _read_money(self, column_type: column_types.Money) -> ParsedColumn:
        parsed, unknown_currency_rows = read_money(self.table, self.name, column_type, self.options)
        message = (
            f"{self.table.format_location(unknown_currency_rows)}: {self.name!r} is in none of the "
            "model's currencies "
            f"({format_examples(filter(None, column_type.units), 6)}), and counts as missing."
        )
        self.report.add("changed", "new currencies", len(unknown_currency_rows), message, warning=True)
        message = f"{self.name!r}: the currencies that {column_type.currency_column!r} names are kept apart."
        self.report.add("changed", "currencies", len(column_type.units) > 1, message)
        return parsed

    def _encode_boolean(self, column_type: column_types.Boolean) -> FeatureBlock:
        name = self.name
        if (numbers := parse_plain_numbers(self.table, name)) is not None:
            flags = np.where(np.isnan(numbers), -1, numbers > 0)
        else:
            text = self.table.get_text(name).mask_tokens()
            flags = text.expand_to_rows(parse_booleans(text.values), -1)
            invalid_rows = np.flatnonzero((flags < 0) & (text.codes >= 0))
            self._report_invalid_cells(invalid_rows, int((flags >= 0).sum()), "yes or no")
        blank_count = int((flags < 0).sum())
        if column_type.blanks:  # with a single flag, a blank would be described as "no"
            self._report_blanks(blank_count)
            feature_names = [f"{name} = yes", f"{name} = no", f"{name} is missing"]
            return FeatureBlock(
                "yes/no",
                "",
                _encode_one_hot(1 - flags, 3),
                feature_names,
                FeatureKind.FLAG,
                name,
                column_type,
            )
        if column_type.share is None:
            column_type = column_types.Boolean(
                share=float((flags > 0).sum() / max(len(flags) - blank_count, 1))
            )
        else:
            message = (
                f"{name!r} has {format_count(blank_count, 'blank')}. It had none in training, so "
                "each counts as the "
                f"average answer then ({column_type.share:.0%} yes)."
            )
            self.report.add("changed", "new blanks", blank_count, message, warning=True)
        values = np.where(flags < 0, column_type.share or 0, flags).astype(np.float32)
        return FeatureBlock(
            "yes/no", "", sp.csc_array(values[:, None]), [name], FeatureKind.FLAG, name, column_type
        )

    def _encode_category(self, column_type: column_types.Category) -> FeatureBlock:
        name, text, value_count = self.name, self.text, len(column_type.values)
        feature_names = [f"{name} = {value}" for value in column_type.values]
        feature_names += [f"{name} is a rare value"] * column_type.rare + [
            f"{name} is missing"
        ] * column_type.blanks
        indices = find_normalized_indices(text.values, column_type.values)
        unpadded = pc.utf8_ltrim(pa.array(column_type.values, TEXT), "0")  # spreadsheets turn 01234 into 1234
        indices[indices < 0] = find_indices(text.values.filter(indices < 0), unpadded)
        is_other, detail = indices < 0, format_count(value_count + int((indices < 0).sum()), "value")
        if row_count := int(text.counts[is_other].sum()):
            examples = format_examples(text.values.filter(is_other)[:4].to_pylist())
            message = (
                f"{name!r}: pooled {format_count(int(is_other.sum()), 'rare or unseen value')} "
                f"in {format_count(row_count, 'row')} ({examples})."
            )
            is_unexpected = not column_type.rare and row_count > len(text.codes) / 10
            self.report.add("merged", "rare values", int(is_other.sum()), message, warning=is_unexpected)
        self._report_blanks(int((text.codes < 0).sum()))
        indices[is_other] = value_count if column_type.rare else -1
        codes = text.expand_to_rows(indices, len(feature_names) - 1 if column_type.blanks else -1)
        return FeatureBlock(
            "category",
            detail,
            _encode_one_hot(codes, len(feature_names)),
            feature_names,
            FeatureKind.FLAG,
            name,
            column_type,
        )

    def _report_blanks(self, count: int) -> None:
        message = f"{self.name!r}: {format_count(count, 'blank')} kept as missing."
        self.report.add("changed", "missing values", count, message)

    def _report_invalid_cells(self, rows: np.ndarray, valid_count: int, description: str) -> None:
        """Warn that the cells in `rows` count as missing, or raise if they outnumber the valid ones."""
        if not len(rows):
            return
        examples = format_examples(
            TextColumn.from_array(
                cast_to_text(self.table.columns[self.name].take(rows[:50]))
            ).values.to_pylist()
        )
        message = (
            f"{self.table.format_location(rows)}: {examples} in {self.name!r} cannot be read as {description}"
        )
        if len(rows) > valid_count:
            raise InputError(f"{message}, which is what the column should hold.")
        self.report.add(
            "changed", "unreadable values", len(rows), f"{message}, and counts as missing.", warning=True
        )


def _encode_one_hot(codes: np.ndarray, width: int) -> sp.csc_array:
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    return sp.csc_array((np.ones(len(rows), np.float32), (rows, codes[rows])), shape=(len(codes), width))
