"""The Formula 1 database, by name."""

import pytest

import ncore
from ncore.data.databases import DATABASES

pytestmark = [pytest.mark.slow, pytest.mark.benchmark_data]


def test_the_suggested_question_beats_recency_and_names_the_drivers():
    entry = DATABASES["formula1"]
    if not entry.available:
        pytest.skip("The files of formula1 are absent; point NCORE_DATA at them.")
    forecast = ncore.forecast("formula1", **entry.question, as_of="2015-01-01", refine=False)
    assert "Lewis Hamilton" in forecast.table("yes", top=5)["name"].tolist()
    assert "Kimi Räikkönen" in forecast.table("yes")["name"].tolist()
    backtest = forecast.backtest()
    assert backtest["Average precision (%)"].mean() > backtest["Recency only"].mean()
    assert forecast.run.graph.about.credit == entry.credit
