"""Formats with typed cells: Excel and Parquet."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind
from ncore.io.formats import File, read_tables
from ncore.io.text import TextColumn
from tests.importing.sample_graph import CLEAN, EDGES, NODES, parse_cells, write_workbook


def test_hidden_sheets_are_skipped_and_merged_cells_fill_their_rows(read_texts):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        old, new = book.add_worksheet("Old"), book.add_worksheet("New")
        old.write_column(0, 0, ["id", "gone", "lost", "past", "late"])
        new.write_column(0, 0, ["id", "a", "b", "c"])
        new.write_column(0, 1, ["class", "", "", "y"])
        new.merge_range(1, 1, 2, 1, "x")
        new.activate()
        old.hide()
    graph, report = read_texts(path=content.getvalue())
    assert (list(graph.ids), list(graph.labels), report.count("hidden sheets")) == (list("abc"), [0, 0, 1], 1)


def test_a_workbooks_number_cell_is_never_parsed_again(read_texts):
    rows = [["id", "rate", "paid"], ["a", 1.377, "4.578"], ["b", "0,5", 12.5], ["c", 2.5, "1.200"]]
    expected = [[1.377, 4578], [0.5, 12.5], [2.5, 1200]]
    assert np.allclose(read_texts(write_workbook(A=rows)).graph.features.matrix.toarray(), expected)
    with pytest.raises(InputError, match=r"'4.578' in 'paid'.*--decimal"):
        read_texts(write_workbook(A=[[row[0], row[2]] for row in rows]))


def test_repeated_long_parquet_value_stays_dictionary_encoded():
    file = io.BytesIO()
    cells = ["x" * 5000] * 2000 + [f"a value of its own, number {k}" for k in range(2000)]
    pq.write_table(pa.table({"note": cells}), file)
    column = read_tables(File("t", file.getvalue()))[0].columns["note"]
    assert column.nbytes < 200_000
    assert column.to_pylist() == cells


def test_parquet_lists_are_tags_and_maps_are_reported(read_texts):
    columns = {
        "id": list("abc"),
        "likes": [["sea", "sun"], ["sun"], None],
        "extra": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
    }
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=1)
    graph, report = read_texts(file.getvalue())
    assert graph.features.matrix.toarray().tolist() == [[1, 1], [1, 0], [0, 0]]
    assert "extra (nested values)" in str(report)


def test_one_workbook_holds_both_tables(read_texts, describe_graph):
    edge_rows = [["who", "whom", "weight"], *parse_cells(EDGES)[1:]]
    book = write_workbook(
        Notes=[["Read me first"]], B=edge_rows, A=[["Title"], [], *parse_cells(NODES), [], ["Total", 9]]
    )
    for imported in (
        read_texts(path=book),
        read_texts(book, book),
        read_texts(path=book, node_sheet="a", edge_sheet="B"),
    ):
        assert describe_graph(imported.graph) == CLEAN
    assert read_texts(path=book).report.count("unused tables") == 1
    with pytest.raises(InputError, match="Unknown sheet 'C'"):
        read_texts(path=book, node_sheet="C")


def test_workbook_dates_booleans_and_long_numbers(read_texts):
    rows = [
        ["id", "opened", "new"],
        [1, datetime.date(2024, 2, 1), True],
        [20, datetime.date(2024, 3, 4), False],
    ]
    graph = read_texts(write_workbook(A=rows)).graph
    assert list(graph.ids) == ["1", "20"]
    assert list(graph.features.kinds) == [FeatureKind.DATE, FeatureKind.FLAG]
    assert graph.features.format_value(0, graph.features.get_row(0)[0]) == "opened = 2024-02-01"
    with pytest.raises(InputError, match="last digits are lost"):
        read_texts(write_workbook(A=[["id", "size"], [1234567890123456789, 1]]))


def test_slice_of_a_dictionary_column_has_only_its_own_values():
    """Parquet columns are dictionaries, and their types are inferred from slices."""
    sample = TextColumn.from_array(
        pa.array(["a", "b", None, "c", "b", "d", "e", "f"]).dictionary_encode()[1:5]
    )
    assert (sample.values.to_pylist(), sample.codes.tolist()) == (["b", "c"], [0, -1, 1, 0])


def write_openpyxl_workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize("write", [write_openpyxl_workbook, lambda rows: write_workbook(A=rows)])
def test_formulas_without_a_stored_result_are_missing(write, read_texts):
    graph, report = read_texts(write([["id", "size"], ["a", 1], ["b", "=B2*2"], ["c", 0], ["d", 4]]))
    np.testing.assert_array_equal(graph.features.matrix.toarray().ravel(), [1, np.nan, 0, 4])
    assert "no result is stored for 1 formula ('B3')" in report.warnings[0]


def test_formulas_with_a_stored_result_are_read(read_texts):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["id", "a", "b"])
        sheet.write(0, 1, "size")
        sheet.write_formula(1, 1, "=1+2", None, 3)
        sheet.write_formula(2, 1, "=1-1", None, 0)
    graph, report = read_texts(content.getvalue())
    assert (graph.features.matrix.toarray().ravel().tolist(), report.warnings) == ([3, 0], [])


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 106, 2), pd.RangeIndex(3, name="user_id")])
def test_parquet_range_index_holds_the_ids(index, read_texts):
    graph = read_texts(pd.DataFrame({"size": [7, 5, 7]}, index).to_parquet()).graph
    assert (list(graph.ids), graph.features.names) == (list(map(str, index)), ("size",))


def test_parquet_periods_are_dates_and_intervals_are_categories(read_texts):
    columns = {
        "id": list("abcd"),
        "quarter": pd.PeriodIndex(["1971Q1", "1971Q2", None, "1972Q1"], freq="Q"),
        "band": pd.IntervalIndex.from_tuples([(0, 5), (5, 9), (0, 5), (0, 5)]),
    }
    features = read_texts(pd.DataFrame(columns).to_parquet()).graph.features
    assert features.names == ("quarter", "band = (0, 5]", "band = (5, 9]")
    np.testing.assert_array_equal(features.matrix.toarray()[:, 0], [365, 455, np.nan, 730])


def test_parquet_decimal_ids_match_integer_ids(read_texts):
    ids = ["0", "10", "12345678901234567891"]
    content = io.BytesIO()
    pq.write_table(pa.table({"id": pa.array(ids).cast(pa.decimal128(38, 10))}), content)
    graph = read_texts(content.getvalue(), f"source,target\n0,10\n10,{ids[2]}\n").graph
    assert (list(graph.ids), graph.num_edges) == (ids, 2)
