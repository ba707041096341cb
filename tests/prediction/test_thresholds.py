"""Decision thresholds, suspected label errors, and the propagation of warnings."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks import situations
from ncore.core.errors import InputError
from ncore.output.findings import adapt_message
from ncore.output.report import render_report

JOB = situations.make_clean(0, 16_000, 0.06, 1.0)


@pytest.fixture(scope="module")
def prediction():
    return ncore.predict(JOB.to_graph(), refine=False)


def count_outcomes(prediction):
    """Return the true positives, false positives and false negatives."""
    table = prediction.table()
    fraud, flagged = JOB.fraud[table["id"].astype(int)], table["flagged"].to_numpy()
    assert (table["reasons for"][flagged] == "fraud").all()
    return np.sum(fraud & flagged), np.sum(~fraud & flagged), np.sum(fraud & ~flagged)


def test_threshold_meets_requested_precision_or_recall(prediction):
    assert "flagged" not in prediction.table(top=1)
    true_positives, false_positives, _ = count_outcomes(prediction.flagging(precision=0.5))
    assert true_positives > 40 and true_positives / (true_positives + false_positives) == pytest.approx(
        0.5, abs=0.1
    )
    by_recall = prediction.flagging(recall=80)
    true_positives, _, false_negatives = count_outcomes(by_recall)
    assert true_positives / (true_positives + false_negatives) == pytest.approx(0.8, abs=0.08)
    assert "chosen for a recall of 80%" in by_recall.describe_threshold()


def test_cost_threshold_beats_argmax_and_flagging_all(prediction):
    def compute_cost(**objective):
        _, false_positives, false_negatives = count_outcomes(prediction.flagging(**objective))
        return 10 * false_negatives + false_positives

    assert compute_cost(costs=(10, 1)) < 0.8 * min(
        compute_cost(probability=0.5), compute_cost(probability=1e-9)
    )


def test_infeasible_or_invalid_objective_is_reported(prediction):
    unflagged = ncore.predict(situations.make_noise(0).to_graph(), refine=False).flagging(precision=0.9)
    assert not unflagged.table()["flagged"].any() and "nothing is flagged" in unflagged.warnings[-1]
    biased = ncore.predict(situations.make_mostly_fraud_labelled(0).to_graph(), refine=False)
    with pytest.raises(InputError, match="unlike the rows to be predicted"):
        biased.flagging(recall=0.9)
    assert biased.flagging(probability=0.9).table()["flagged"].any()
    for objective in (
        {},
        {"precision": 0.5, "recall": 0.5},
        {"recall": 120},
        {"costs": (1, 0)},
        {"by": "confidence", "recall": 1},
    ):
        with pytest.raises(InputError):
            prediction.flagging(**objective)


def test_label_errors_rank_first_despite_leakage(command, files):
    job = situations.make_clean(0, rate=0.4, signal=2, homophily=0.6)
    is_mislabelled = job.sample_bernoulli(0.05)
    job = replace(job, fraud=job.fraud ^ is_mislabelled)
    job = job.with_columns(lost=job.sample_detected(1) * 50)
    table, warnings = ncore.doubtful_labels(job.to_graph(), top=40)
    assert is_mislabelled[table["id"].astype(int)].mean() >= 0.9 and "'lost' is left out" in warnings[0]
    assert (table["label"] != table["predicted"]).all() and table["reason 1"].str.len().min() > 3
    code, output, _ = command(
        "doubts", *files(job), "--label", "status", "--top", 40, "--out", "d.csv", "--json"
    )
    assert (code, output["rows"], output["warnings"]) == (
        0,
        40,
        [adapt_message(text, "terminal") for text in warnings],
    )
    assert pd.read_csv("d.csv", dtype=str)["id"].tolist() == table["id"].tolist()
    assert table["id"][0] in command("doubts", *files(job), "--label", "status")[1]


def test_every_warning_reaches_the_json_the_workbook_the_model_and_the_report(command, files):
    job = situations.make_amount_lost(0)
    source = (
        *files(job.with_columns(e=job.accounts["e"].astype(str).mask(job.accounts.index == 3, "oops"))),
        "--label",
        "status",
    )
    options = "--no-refiner", "--out", "p.xlsx", "--save-model", "m", "--top", 20, "--recall", 70, "--json"
    code, output, _ = command("predict", *source, *options)
    warnings = output["warnings"]
    assert code == 0 and len(warnings) == 2 and "'oops'" in warnings[0] and "'lost'" in warnings[1]
    assert set(warnings) <= set(pd.read_excel("p.xlsx", "About", engine="openpyxl").iloc[:, 0])
    assert list(ncore.load_model("m").warnings) == warnings
    assert output["estimate"]["low"] < output["estimate"]["value"] == output["quality"]["average_precision"]
    assert output["expected"]["low"] <= output["expected"]["found"] <= output["expected"]["high"] <= 20
    assert output["flagged"]["rows"] > 20 and pd.read_excel("p.xlsx", engine="openpyxl")["flagged"].all()
    assert command("report", *source, "--no-refiner", "--out", "r.html")[0] == 0
    with open("r.html", encoding="utf-8") as report:
        text = report.read()
    assert "oops" in text and "lost&#39; is left out" in text


def test_report_warns_about_optimistic_random_split():
    for build, is_optimistic in (
        (situations.make_repeated_customers, True),
        (situations.make_few_labels, False),
    ):
        assert ("may flatter" in render_report(ncore.fit(build(0).to_graph(), refine=False))) == is_optimistic


def test_withheld_estimate_is_null_in_json_with_reason(command, files):
    source = *files(situations.make_only_alerts_reviewed(0)), "--label", "status", "--no-refiner"
    output = command("predict", *source, "--top", 20, "--json")[1]
    assert output["estimate"] is output["expected"] is output["precision"] is None
    assert set(output["quality"].values()) == {None} and output["ranked_by"] == "fraud"
    assert "unlike the rows to be predicted" in output["warnings"][0]
    assert "No quality estimate" in command("predict", *source)[1]


def test_formula_escaped_id_is_reported(command):
    ids = ["=A1", *map("n{}".format, range(39))]
    labels = ["", *"ab" * 19, ""]
    pd.DataFrame({"id": ids, "size": np.arange(40) % 7, "class": labels}).to_csv("t.csv", index=False)
    messages = {
        name: " ".join(command("predict", "t.csv", "--no-refiner", "--out", name, "--json")[1]["warnings"])
        for name in ("p.csv", "p.xlsx")
    }
    assert "'=A1', get a leading apostrophe" in messages["p.csv"] and "apostrophe" not in messages["p.xlsx"]


@pytest.mark.parametrize("precision", [0.4, 0.6, 0.8])
def test_expected_hits_agree_with_the_requested_precision(prediction, precision):
    text = prediction.flagging(precision=precision).describe_threshold()
    flagged_count, held_out_percent, hit_count = map(
        int, re.search(r"(\d+) of .* labels is (\d+)%. Expect about (\d+)", text.replace(",", "")).groups()
    )
    assert held_out_percent == pytest.approx(100 * precision, abs=5)
    assert 100 * hit_count / flagged_count == pytest.approx(held_out_percent, abs=3)


@pytest.mark.parametrize("recall", [0.5, 0.8])
def test_expected_hits_of_the_flagged_rows_equal_those_of_as_many_top_rows(prediction, recall):
    flagged = prediction.flagging(recall=recall)
    hit_count = int(re.search(r"Expect about (\d+)", flagged.describe_threshold())[1])
    assert flagged.expected(top=len(flagged.list_flagged_nodes())).found == pytest.approx(hit_count, abs=1)
