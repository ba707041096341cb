"""The download of flagged rows, with the user's own columns."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ncore
from ncore.data.storage import open_graph, save_graph
from ncore.io.formats import File
from ncore.io.source_rows import convert_to_text
from ncore.io.table import Table
from ncore.output import export, spreadsheets
from ncore.ui import uploads

SIZES = np.random.default_rng(0).normal(size=120)
ACCOUNTS = pd.DataFrame(
    {
        "account_id": [f"{number:05}" for number in range(120)],
        "size": [f"{size:.3f}0" for size in SIZES],
        "balance": [f"${1000 + 7 * (number % 11):,}.50" for number in range(120)],
        "predicted": ["N/A", 'two\nlines, "quoted"', "", "=1+1", "é"] * 24,
        "status": np.where(np.arange(120) % 3, np.where(SIZES > 0.3, "fraud", "ok"), ""),
    }
)


def read_upload(accounts):
    accounts = accounts.assign(passport=[f"SECRET{row}" for row in range(len(accounts))])
    file = File("accounts.csv", accounts.to_csv(index=False).encode())
    return ncore.read_graph([file], label="status", exclude=["passport"]).graph


@pytest.fixture(scope="module")
def graph():
    return read_upload(ACCOUNTS)


def test_flagged_rows_have_their_cells_as_typed_after_saving_and_reopening(graph):
    save_graph(graph, buffer := io.BytesIO())
    reopened = open_graph(buffer.getvalue())
    prediction = ncore.predict(reopened, refine=False).flagging("fraud", probability=0.5)
    table = export.build_flagged_table(prediction.with_ranking_class("ok"), reopened.provenance.source_rows)
    expected = prediction.table().query("flagged")
    assert 5 < len(expected) < 40
    assert (
        table[ACCOUNTS.columns].to_numpy().tolist()
        == ACCOUNTS.to_numpy()[expected["id"].astype(int)].tolist()
    )
    assert table.columns[5:8].tolist() == ["probability of fraud", "predicted 2", "reason 1"]
    assert table["probability of fraud"].tolist() == expected["probability of fraud"].tolist()
    assert ",'=1+1," in spreadsheets.to_csv(table).decode()
    assert export.build_flagged_table(prediction, None)["id"].tolist() == expected["id"].tolist()


def test_an_excluded_column_can_be_downloaded_but_is_never_saved(graph):
    save_graph(graph, buffer := io.BytesIO())
    assert graph.provenance.source_rows["passport"][0] == "SECRET0"
    assert b"SECRET" not in buffer.getvalue() and b"$1,007.50" in buffer.getvalue()


def test_timestamps_are_not_padded():
    dates = pa.array(pd.to_datetime(["2024-03-01", None]))
    assert convert_to_text(Table("t", {"day": dates}, np.arange(2)))["day"].tolist() == ["2024-03-01", ""]


def test_only_uploads_keep_their_rows():
    assert ncore.read_graph(nodes=ACCOUNTS, label="status").graph.provenance.source_rows is None


def test_graphs_that_differ_only_in_how_cells_are_typed_are_both_saved(graph, monkeypatch, tmp_path):
    monkeypatch.setenv("NCORE_HOME", str(tmp_path))
    other = read_upload(ACCOUNTS.assign(size=ACCOUNTS["size"] + "0"))
    assert other.digest == graph.digest
    names = [uploads.save_to_disk(each, "accounts") for each in (graph, graph, other)]
    assert names == ["accounts", "accounts", "accounts 2"]
