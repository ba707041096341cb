"""Every export of the same tables gives the same graph, and an invalid file's error names the cause."""

import io
from compression import bz2, gzip, lzma, zstd

import numpy as np
import pytest

from ncore.core.errors import InputError
from ncore.io.formats import File, read_tables
from tests.importing.sample_graph import CLEAN, EDGES, NODES, parse_cells, parse_frame, write_workbook


def build_npz():
    content = io.BytesIO()
    np.savez(content, edges=[[0, 1]])
    return content.getvalue()


EXPORTS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "markdown": lambda text: "".join(
        f"| {line.replace(',', ' | ')} |\n" for line in text.replace("\n", "\n---,---,---\n", 1).splitlines()
    ),
    "pipes": lambda text: text.replace(",", "|"),
    "all quoted": lambda text: parse_frame(text).to_csv(index=False, quoting=1),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "trailing commas": lambda text: text.replace("\n", ",\n") + ",,,\n",
    "comment header": lambda text: "# exported, by hand\n# second line\n" + text,
    "header in a comment": lambda text: "# a graph\n# " + text,
    "title": lambda text: "Accounts, second quarter\n\n" + text,
    "export details": lambda text: "Report\nExported,2024-05-01\nBy,admin\n\n" + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "total": lambda text: text + "\nTotal,7\n",
    "total in German": lambda text: text + "Summe:,7\n",
    "quoted after spaces": lambda text: (
        parse_frame(text).to_csv(index=False, quoting=1).replace('","', '", "')
    ),
    "row names as R writes them": lambda text: (
        parse_frame(text).rename(lambda row: row + 1).to_csv(index_label=False)
    ),
    "json records": lambda text: parse_frame(text).to_json(orient="records"),
    "json lines": lambda text: parse_frame(text).to_json(orient="records", lines=True),
    "parquet with deltas": lambda text: parse_frame(text).to_parquet(
        use_dictionary=False, column_encoding={text[: text.index(",")]: "DELTA_BYTE_ARRAY"}, row_group_size=2
    ),
    "blank rows": lambda text: text.replace("\n", "\n\n\n"),
    "repeated header": lambda text: text + text.split("\n")[0] + "\n",
    "capitals": lambda text: text.replace("id,", "ID,").replace("source,target", "Source,TARGET"),
    "pandas index": lambda text: parse_frame(text).to_csv(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstd.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "double colons": lambda text: text.replace(",", "::"),
    "parquet": lambda text: parse_frame(text).to_parquet(),
    "excel": lambda text: write_workbook(Sheet1=[["A title"], [], *parse_cells(text)]),
}


@pytest.mark.parametrize("export_name", EXPORTS)
def test_every_export_gives_the_same_graph(export_name, read_texts, describe_graph):
    export = EXPORTS[export_name]
    assert describe_graph(read_texts(export(NODES), export(EDGES), label="Class").graph) == CLEAN


def test_tables_without_headers_keep_their_first_row(read_texts, describe_graph):
    nodes, edges = "ann,red\nbob,blue\ncy,blue\ndee,\n", "ann,bob\ncy,dee\n"
    result = describe_graph(read_texts(nodes, edges, label="2").graph)
    assert result["labels"] == {"ann": "red", "bob": "blue", "cy": "blue", "dee": None}
    assert list(result["edges"]) == [("ann", "bob"), ("cy", "dee")]
    with pytest.raises(InputError, match="no header row"):
        read_texts(nodes, edges, label="class")


def test_quoted_delimiters_and_hashtags_are_data(read_texts):
    graph = read_texts('id;class\n"a;1";x\n#b;"y, ""z"""\n"c\nd";\n', '#b,"a;1"\n').graph
    assert list(graph.ids) == ["a;1", "#b", "c\nd"]
    assert graph.classes == ("x", 'y, "z"')
    assert graph.num_edges == 1


def test_a_header_may_leave_a_column_unnamed(read_texts):
    graph = read_texts("who,,height,town\nann,3,1.5,Nice\nbob,4,1.8,Rome\ncy,6,1.7,Rome\n").graph
    assert graph.features.names[:2] == ("column 2", "height")


def test_a_row_of_units_is_skipped(read_texts, describe_graph):
    assert describe_graph(read_texts(NODES.replace("\n", "\n,EUR,,\n", 1), EDGES).graph) == CLEAN


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,town,class\na,Nice,x\n\nb,Paris, Texas,y\nc,Rome,x\n", "row 4: more cells than the header"),
        ('id,town,class\na,"Nice,x\nb,Rome,y\nc,Rome,y\n', "row 2: a quote"),
        ("id,town,class\na,Nice,x\nb,Paris, Texas,\nc,Rome,x\n", "row 3: more cells than the header"),
        ('id,town,class\nn1,"Nice,x\nn2,Rome,y\nn3,Rome",y\nn4,Nice,x\n', "rows 2 to 4: a stray quote"),
        ('id,town,class\na,"Nice,x\n' + "b,Rome,y\n" * 30 + 'c,"Rome,y\n', "rows 2 to 33: a stray quote"),
        ('{"nodes": [{"id": 1}], "links": [{"a": 1}]}', "each link has a 'source'"),
        ('{"nodes": [', "not valid JSON"),
        ('{"a": 1}', "neither a list of records"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 5\n1 2\n", "Matrix Market"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\0\n", "among its numbers"),
        ("digraph g {\n a -> b;\n}", "Graphviz.*ncore reads CSV"),
        (b"\x80\x04\x95", "pickle"),
        (build_npz(), "NumPy archive.*from_arrays"),
        ("", "is empty"),
        ("id,class\n", "no rows"),
        (b"\x89PNG\r\n\x1a\n\x00\x81\x8d\x90", "is not UTF-8 text"),
        (gzip.compress(NODES.encode())[:-12], "damaged gzip"),
        (zstd.compress(NODES.encode())[:-12], "damaged zstd"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1 cut short", "Parquet"),
    ],
)
def test_invalid_file_raises_with_its_cause(nodes, message, read_texts):
    with pytest.raises(InputError, match=f"nodes.csv.*{message}"):
        read_texts(nodes)


def test_another_encoding_can_be_named(read_texts):
    encoded = "id,class\nИван,да\nПётр,нет\n".encode("cp1251")
    assert "Western European" in read_texts(encoded).report.warnings[0]
    assert list(read_texts(encoded, encoding="cp1251").graph.ids) == ["Иван", "Пётр"]
    assert list(read_texts("id\né\n".encode("utf-8-sig"), encoding="utf-8-sig").graph.ids) == ["é"]
    with pytest.raises(InputError, match="Unknown encoding 'klingon'"):
        read_texts(encoded, encoding="klingon")


def test_quoted_cell_may_be_long_or_contain_comment_lines(read_texts):
    ids = ["a\n# no comment\nb", "x, " * 45_000 + "y", "c"]
    graph, report = read_texts("id,size\n" + "# a comment\n".join(f'"{name}",{len(name)}\n' for name in ids))
    assert (list(graph.ids), report.count("comments")) == (ids, 2)


def test_incomplete_duplicate_rows_are_merged(read_texts, describe_graph):
    nodes = NODES.replace("a,1.5,Köln,x", "a,,null,x\na,1.5,Köln,") + "d,1234.5,,\n"
    assert describe_graph(read_texts(nodes, EDGES).graph) == CLEAN


def test_a_last_row_of_sums_is_skipped_in_any_language(read_texts):
    rows = "id,paid,class\n" + "".join(f"n{k},{k}.5,{'xy'[k % 2]}\n" for k in range(6))
    assert read_texts(rows + "Összesen,18,\n").graph.num_nodes == 6
    assert read_texts(rows + "Összesen,19,\n").graph.num_nodes == 7


def read_cells(text):
    (table,) = read_tables(File("table.csv", text.encode()))
    return {name: column.to_pylist() for name, column in table.columns.items()}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (r'"12\" shelf, white"', '12" shelf, white'),
        (r'"shelf, 12\""', 'shelf, 12"'),
        (r'"C:\\a \"b\""', r'C:\a "b"'),
        (r'"C:\a, b\"', "C:\\a, b\\"),
        (r'"a\""b"', r"a\"b"),
    ],
)
def test_backslash_escapes_a_quote_only_if_rfc_4180_does_not_fit(cell, expected):
    cells = read_cells(f'id,item,note\na,{cell},\\N\nb,"x, y",""\n')
    assert (cells["item"], cells["note"]) == ([expected, "x, y"], ["\\N", ""])


def test_double_colon_is_a_delimiter_unless_it_is_inside_cells():
    movies = read_cells("1::Toy Story (1995)::Comedy|Family\n2::Heat: Part 1, The::Crime\n")
    assert list(movies.values()) == [
        ["1", "2"],
        ["Toy Story (1995)", "Heat: Part 1, The"],
        ["Comedy|Family", "Crime"],
    ]
    assert read_cells("1::10::5::978300760\n2::11::3::978302109\n")["column 2"] == ["10", "11"]
    assert read_cells("fe80::1 fe80::2\nfe80::2 fe80::3\n")["column 1"] == ["fe80::1", "fe80::2"]


def test_single_cell_lines_after_a_blank_row_are_a_footer(read_texts, describe_graph):
    footer = "\n\nAccounts by town\nCopyright 2024 Acme\nConfidential\nBy: Ann\nPage 1 of 1\nAcme\nv2\n"
    graph, report = read_texts(NODES + footer, EDGES)
    assert (describe_graph(graph), report.count("footer rows")) == (CLEAN, 7)


@pytest.mark.parametrize(
    "text",
    [
        "PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;\nCREATE TABLE t(a);\n",
        "-- MySQL dump\n--\n\n/*!40101 SET NAMES utf8 */;\nDROP TABLE IF EXISTS `t`;\n",
        "--\n-- PostgreSQL database dump\n--\n\n\\restrict abc\n\nSET statement_timeout = 0;\n",
        "insert into t values (1, 2);\ninsert into t values (3, 4);\n",
    ],
)
def test_sql_dump_is_rejected_by_name(text, read_texts):
    with pytest.raises(InputError, match=r"is a SQL dump.*export its tables"):
        read_texts(text)
