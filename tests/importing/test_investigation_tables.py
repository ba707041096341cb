"""Tables from a fraud investigation, with identifier codes among the numeric columns."""

import numpy as np
import pandas as pd
import pytest

import ncore

ROWS = 600
RNG = np.random.default_rng(0)
FRAUD, REVIEWED = RNG.random(ROWS) < 0.15, RNG.random(ROWS) < 0.6
DAYS = np.char.add("2024-11-", RNG.integers(10, 29, ROWS).astype(str))
IDS = np.char.add("AC-", np.arange(ROWS).astype(str))


def format_accounts(**columns):
    labels = np.where(REVIEWED, np.where(FRAUD, "fraud", "ok"), "")
    return pd.DataFrame({"Account No": IDS, "status": labels, **columns}).to_csv(index=False)


def get_column_uses(report):
    return {
        column.name: column.detail if column.use == "left out" else column.use for column in report.columns
    }


def sample_values(*values):
    return RNG.choice(values, ROWS)


def test_predictive_and_sparse_columns_are_kept(read_texts):
    nodes = format_accounts(
        amount=np.where(FRAUD, RNG.integers(50, 9000, ROWS), 0),
        kind=np.where(FRAUD, sample_values("a", "b"), sample_values("c", "d")),
        sparse=np.where(RNG.random(ROWS) < 0.1, RNG.integers(1, 99, ROWS).astype(str), ""),
        year=np.where(REVIEWED, sample_values(2022, 2023), 2024),
        reviewed=np.where(REVIEWED, DAYS, ""),
    )
    uses = get_column_uses(read_texts(nodes, label="status").report)
    assert {uses[name] for name in ("amount", "sparse", "year")} == {"number"}
    assert (uses["kind"], uses["reviewed"]) == ("category", "date")


def test_codes_are_distinguished_from_quantities(read_texts):
    codes = {name: RNG.permutation(ROWS) + 1 for name in ("customer", "customerid", "#", "row index")}
    codes |= {name: RNG.integers(10**9, 10**10, ROWS) for name in ("acct_num", "card")}
    quantities = {name: RNG.integers(300, 850, ROWS) for name in ("credit index", "txn_number", "paid")}
    quantities |= {name: RNG.permutation(ROWS) + 10**6 for name in ("balance", "spend per customer")}
    uses = get_column_uses(read_texts(format_accounts(**codes, **quantities), label="status").report)
    assert {uses[name] for name in codes} == {"an identifier"}
    assert {uses[name] for name in quantities} == {"number"}


def test_times_of_day_and_months_are_measurements(read_texts):
    graph = read_texts("id,login,joined\na,09:30,1970-02\nb,23:15:36,1970-03\nc,,1971-01\n").graph
    expected = [[9.5, 31], [23.26, 59], [np.nan, 365]]
    assert np.allclose(graph.features.matrix.toarray(), expected, equal_nan=True)


@pytest.mark.parametrize("ids", [IDS, np.arange(ROWS).astype(str)])
def test_endpoints_under_unusual_names_are_found_by_their_ids(ids, read_texts):
    endpoints = RNG.choice(ids, (2, 300))
    edges = {
        "Txn ID": range(300),
        "Fee": sample_values(1, 2)[:300],
        "Debit Account": endpoints[0],
        "Credit Account": endpoints[1],
    }
    graph, report = read_texts(
        format_accounts(**{"Account No": ids}), pd.DataFrame(edges).to_csv(index=False)
    )
    assert (get_column_uses(report)["Debit Account"], get_column_uses(report)["Credit Account"]) == (
        "source",
        "target",
    )
    assert graph.num_nodes == ROWS


def test_labels_that_say_yes_or_no_in_several_ways_are_two_classes():
    labels = ["Yes", "Yes", "Y", "y", "No", "No", "No", "n", "FALSE", "TBD", "--"]
    graph, report = ncore.read_graph(nodes=pd.DataFrame({"fraud": labels}))
    assert graph.labels.tolist() == [1] * 4 + [0] * 5 + [-1] * 2
    assert report.count("class spellings") == 4


def test_a_class_that_may_mean_undecided_gives_a_warning(read_texts):
    nodes = "id,class\na,fraud\nb,ok\nc,Pending\nd,ok\n"
    assert "'Pending' is taken as a class" in read_texts(nodes).report.warnings[0]
    assert not read_texts(nodes, unlabelled="pending").report.warnings


def test_a_split_under_any_name_is_no_feature(read_texts):
    folds = sample_values("train", "test")
    graph, report = read_texts(
        format_accounts(fold=folds, travel=sample_values("train", "bus")), label="status"
    )
    assert (get_column_uses(report)["fold"], get_column_uses(report)["travel"]) == ("split", "category")
    assert graph.fixed_splits[0].test.tolist() == np.flatnonzero(folds == "test").tolist()
