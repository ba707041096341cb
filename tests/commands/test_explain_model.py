"""`ncore explain MODEL SOURCE...` explains the rows of a saved model's list, without fitting."""

import pandas as pd
import pytest

import ncore
from ncore.data.shop import generate_shop
from ncore.nodes.scorers.evidence.scorer import EvidenceScorer


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model_name", ["fraud.ncore-model", "fraud.bin"])
def test_explanation_matches_the_list(command, as_json, monkeypatch, model_name):
    rows = "".join(f"n{row},{row % 2 + row % 7 / 5},{'ab'[row % 2] * (row < 80)}\n" for row in range(100))
    with open("nodes.csv", "w") as stream:
        stream.write(f"id,size,class\n{rows}")
    outputs = "--out", "list.csv", "--save-model", model_name
    as_json("predict", "nodes.csv", "--label", "class", "--no-refiner", *outputs)
    monkeypatch.setattr(EvidenceScorer, "fit", pytest.fail)
    row = pd.read_csv("list.csv").iloc[-1]
    for source in (["nodes.csv"], ["--nodes", "nodes.csv"]):
        output = as_json("explain", model_name, *source, "--node", row["id"])
        assert (output["predicted"], output["split"], output["part"]) == (row["predicted"], None, None)
        assert output["confidence"] == pytest.approx(row["confidence"], abs=1e-6)
    assert "Its label is b.\n" in command("explain", model_name, "nodes.csv", "--node", "n1").out
    for arguments, message in (
        ("--node absent", "Unknown node 'absent'"),
        ("--node n1 --no-refiner", "--no-refiner is for fitting"),
        ("--node n1 --labels nodes.csv", "--labels is for a forecast"),
    ):
        result = command("explain", model_name, "nodes.csv", *arguments.split())
        assert result.code == 2 and message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.ncore-model karate", "Cannot read absent"),
        ("karate --as-of 2025-01-01", "needs a saved model"),
    ],
)
def test_a_missing_model_is_reported(command, arguments, message):
    result = command("explain", *arguments.split(), "--node", "1")
    assert result.code == 2 and message in result.err


@pytest.mark.slow
def test_forecast_model_explains_an_entity_at_a_date(command, as_json):
    files = []
    for name, frame in generate_shop(300).items():
        files.append(f"{name}.csv")
        frame.to_csv(files[-1], index=False)
    question = {"entity": "customers", "event": "orders", "horizon": "90d", "as_of": "2025-01-01"}
    model = ncore.forecast(files, **question, refine=False).run.model
    model.save("shop.ncore-model")
    row = ncore.score_forecast(model, files, as_of="2025-06-01").table().iloc[0]
    arguments = "explain", "shop.ncore-model", *files, "--as-of", "2025-06-01", "--node"
    for node in (row["id"], f"{row['id']} @ 2025-06-01"):
        assert as_json(*arguments, node)["confidence"] == pytest.approx(row["confidence"], abs=1e-6)
    result = command(*arguments, "absent")
    assert result.code == 2 and "Unknown node 'absent'" in result.err
