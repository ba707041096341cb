"""Items and reasons name the user's tables and give a typical value."""

import re

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.gate import Gate
from ncore.prediction.reasons import build_reason_columns


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    has_churned = rng.random(601) < 0.3
    vocabulary = [first + second for first in ("ka", "lo", "mi", "nu", "pe", "ra") for second in "bdfgjkmnpt"]
    customers = pd.DataFrame(
        {
            "customer_id": [f"C{index}" for index in range(601)],
            "age": rng.integers(18, 60, 601) + 15 * has_churned,
            "note": [" ".join(rng.choice(vocabulary, 6 + 2 * flag)) for flag in has_churned],
            "status": np.where(has_churned, "churned", "active"),
        }
    )
    buyers = np.arange(601).repeat(rng.poisson(np.where(has_churned, 1, 3)))
    orders = pd.DataFrame(
        {
            "customer_id": customers["customer_id"].to_numpy()[buyers],
            "product_id": [f"P{index}" for index in rng.integers(0, 60, len(buyers))],
            "amount": rng.integers(10, 100, len(buyers)) * (1 + 2 * has_churned[buyers]),
        }
    )
    products = pd.DataFrame(
        {"product_id": [f"P{index}" for index in range(60)], "price": np.arange(60) * 3.5}
    )
    return {"customers": customers, "orders": orders, "products": products}


@pytest.mark.slow
def test_items_name_tables_and_cite_the_median_of_the_predicted_nodes(tables):
    graph, _ = ncore.read_graph(schema=ncore.infer_schema(tables), label="status")
    run = ncore.fit(graph, refine=False)
    names = {
        item.name for node in np.flatnonzero(graph.targets)[:40] for item in run.explain(node, None).evidence
    }
    text = "\n".join(names)
    assert (
        f"(typical: {tables['customers']['age'].median():g})" in re.search(r"(?m)^age = \d+ \(.*?\)", text)[0]
    )
    highest = tables["orders"].groupby("customer_id")["amount"].max().quantile(0.5, interpolation="higher")
    assert set(re.findall(r"highest amount of orders = \d+ \(typical: (\d+)\)", text)) == {str(highest)}
    assert "no orders, so no highest amount" in text and "number of words in note = " in text
    assert not re.search("of links|those features|no highest amount of", text)


@pytest.mark.slow
@pytest.mark.parametrize(("scorer", "refine"), [("evidence", False), ("paper", False), ("evidence", True)])
def test_no_item_or_reason_cites_a_column_of_another_node_kind(tables, scorer, refine):
    customers = tables["customers"].assign(age=lambda rows: rows["age"].mask(rows.index % 5 == 0))
    graph, _ = ncore.read_graph(schema=ncore.infer_schema(tables | {"customers": customers}), label="status")
    run = ncore.fit(graph, 0, scorer, refine=refine)
    run = run.replace_model_fields(gate=Gate("accuracy", 0.5, 80, 90, 1, 1, 100)) if refine else run
    nodes, names = np.flatnonzero(graph.targets)[:20], set()
    for node in nodes:
        explanation = run.explain(node, None)
        assert sum(term.values for term in explanation.terms) == pytest.approx(explanation.scores, abs=1e-3)
        names |= {item.name for term in explanation.terms for item in (*term.items, *term.by_feature)}
    for column in build_reason_columns(run, nodes, run.predictions[nodes]):
        names |= set(column.to_pylist())
    assert "price" in graph.features.names
    assert "age is missing" in names or scorer == "paper"  # which imputes the mean
    assert not re.search(r"price is missing|is (customer|product) =", "\n".join(names))
