"""A schema's tables as typed pandas frames."""

import numpy as np
import pandas as pd

from ncore.io.options import Options
from ncore.io.parsing.column_types import Number
from ncore.io.parsing.dates import parse_datetimes, read_durations
from ncore.io.parsing.numbers import infer_number_type, parse_plain_numbers, read_numbers
from ncore.io.reader import Database
from ncore.io.rows import normalize_ids, read_foreign_key
from ncore.io.table import Table
from ncore.io.text import NULL_TOKENS, parse_booleans, take_or_null


def convert_tables(database: Database) -> dict[str, pd.DataFrame]:
    """Return the node and edge tables of `database` as typed frames.

    Numbers, durations and yes/no columns are float64, dates are `datetime64[us]` in UTC, and the rest are
    strings. Keys are normalised so that they join, and sentinel keys are null. Columns of the types
    "excluded", "empty" and "nested" are left out.
    """
    return {name: _convert_table(database, name) for name in database.schema.select_tables("nodes", "edges")}


def _convert_table(database: Database, name: str) -> pd.DataFrame:
    schema, table, table_schema = database.schema, database.tables[name], database.schema.tables[name]
    keys = [
        *table_schema.primary_key,
        *(column for key in table_schema.foreign_keys for column in key.columns),
    ]
    key_texts = {column: table.get_text(column) for column in keys if table_schema.columns[column] != "date"}
    for key in (key for key in table_schema.foreign_keys if len(key.columns) == 1):
        key_texts[key.name] = read_foreign_key(table, key, schema, database.tables)
    options = Options(day_first=schema.day_first, decimal=schema.decimal)
    columns = {}
    for column, type_name in table_schema.columns.items():
        if (text := key_texts.get(column)) is not None:
            columns[column] = take_or_null(normalize_ids(text.values), text.codes).to_pandas()
        elif type_name not in ("excluded", "empty", "nested"):
            columns[column] = _convert_column(table, column, type_name, options)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)


def _convert_column(table: Table, name: str, type_name: str, options: Options) -> np.ndarray | pd.Series:
    if type_name == "date":
        return parse_datetimes(table, name, options)
    if type_name == "duration":
        return read_durations(table, name).values
    if (
        type_name in ("number", "yes/no")
        and (numbers := parse_plain_numbers(table, name, options.decimal)) is not None
    ):
        return numbers
    if type_name == "number":
        values = read_numbers(
            table, name, infer_number_type(table, name, options, forced=True) or Number(), options
        ).values
        return values if values.ndim == 1 else np.fmax.reduce(values, axis=1)  # one column for each currency
    text = table.get_text(name).mask_tokens(NULL_TOKENS)
    if type_name == "yes/no":
        answers = parse_booleans(text.values)
        return text.expand_to_rows(np.where(answers < 0, np.nan, answers), np.nan)
    return take_or_null(text.values, text.codes).to_pandas()
