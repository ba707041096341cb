"""Every writer syncs before the rename, names its file in errors, and writes the same bytes everywhere."""

import errno
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.data.generate import planted_graph
from ncore.data.storage import save_graph
from ncore.io.formats import File, read_tables
from ncore.links.study.plan import PROFILES
from ncore.links.study.results import SHIPPED_DIRECTORY, Study
from ncore.output import export, spreadsheets
from ncore.output.report import write_report
from ncore.runtime.paths import write_file


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("karate"), refine=False)


IDS = ["a\rb", "a\nb", "a\r\nb", "plain"]
WRITERS = {
    "list.csv": lambda path, run: write_file(path, b"id\n"),
    "graph.ncore": lambda path, run: save_graph(run.graph, path),
    "model.ncore-model": lambda path, run: run.model.save(path),
    "schema.toml": lambda path, run: ncore.infer_schema({"rows": pd.DataFrame({"id": IDS})}).save(path),
    "report.html": lambda path, run: write_report(path, run),
}


@pytest.mark.parametrize("name", WRITERS)
def test_complete_content_is_synced_before_the_rename(name, run, tmp_path, monkeypatch):
    path, observed = tmp_path / name, []
    monkeypatch.setattr(os, "fsync", lambda file: observed.append((os.fstat(file).st_size, path.exists())))
    WRITERS[name](path, run)
    assert observed == [(path.stat().st_size, False)]


@pytest.mark.parametrize("name", WRITERS)
def test_write_error_names_the_file_and_keeps_the_old_content(name, run, tmp_path, monkeypatch):
    def fail_sync(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / name
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(ncore.InputError) as failure:
        WRITERS[name](path, run)
    assert str(failure.value) == f"Cannot write {path}: No space left on device."
    assert isinstance(failure.value, OSError)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_study_export_has_lf_line_ends_on_windows(tmp_path, monkeypatch):
    tables = (pd.read_csv(SHIPPED_DIRECTORY / name) for name in ("trials.csv", "similarities.csv"))
    monkeypatch.setattr(os, "linesep", "\r\n")
    Study(PROFILES["quick"], *tables).export(tmp_path)
    assert [b"\r" in path.read_bytes() for path in tmp_path.iterdir()] == [False] * 3


def test_probabilities_keep_full_precision_in_tables_and_csv():
    graph = planted_graph(300, 2)
    prediction = ncore.predict(graph, refine=False).with_ranking_class(graph.classes[0])
    nodes, table = prediction.rank_nodes(include_labelled=True), prediction.table(include_labelled=True)
    written = pd.read_csv(io.BytesIO(spreadsheets.to_csv(table)))
    for frame in (table, written):
        probabilities = frame[f"probability of {graph.classes[0]}"]
        np.testing.assert_array_equal(probabilities, prediction.run.probabilities[nodes, 0])
        np.testing.assert_array_equal(frame["confidence"], prediction.run.confidence[nodes])
    confidence = ncore.doubtful_labels(graph)[0]["confidence"]
    assert (confidence != confidence.round(6)).any()


@pytest.mark.parametrize("long_text", ["abcdefg" * 10_000, "\U0001f600" * 17_000], ids=["ASCII", "emoji"])
def test_text_over_the_excel_cell_limit_continues_in_extra_columns(long_text):
    table = pd.DataFrame({"id": [long_text, "x" * 32_767, "short"], "confidence": [0.5, 0.25, 0.125]})
    (sheet,) = read_tables(File("list.xlsx", spreadsheets.to_excel({"List": table})))
    written = pd.DataFrame({name: column.to_pylist() for name, column in sheet.columns.items()})
    parts = written.filter(like="id").drop(columns="confidence").fillna("")
    assert ["".join(row) for row in parts.to_numpy()] == table["id"].tolist()
    assert parts.columns[1] == "id (part 2)" and parts.iloc[1, 0] == "x" * 32_767
    assert max(len(cell.encode("utf-16-le")) for cell in parts.to_numpy().flat) <= 2 * 32_767
    assert written.columns[-1] == "confidence"
    (warning,) = export.list_format_warnings(table, Path("list.xlsx"))
    assert "32,767" in warning and not export.list_format_warnings(table[1:], Path("list.xlsx"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_carriage_returns_in_quoted_cells_are_read_as_data(line_end):
    rows = ["id,size", *(f'"{node_id}",{size}' for size, node_id in enumerate(IDS)), ""]
    (table,) = read_tables(File("nodes.csv", line_end.join(rows).encode()))
    assert table.columns["id"].to_pylist() == IDS and table.columns["size"].to_pylist() == list("0123")


@pytest.mark.parametrize("suffix", export.SUFFIXES)
def test_carriage_returns_in_ids_survive_every_output_format(suffix):
    content = export.serialise_table(pd.DataFrame({"id": IDS, "size": range(4)}), suffix, "List")
    assert read_tables(File(f"list{suffix}", content))[0].columns["id"].to_pylist() == IDS
