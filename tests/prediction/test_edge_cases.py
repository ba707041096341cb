"""Very few labels, dates, groups or links must give a result that can be saved, never a traceback."""

from dataclasses import replace

import numpy as np
import pytest

import ncore
from benchmarks import situations
from ncore.output import export

JOB, ROW = situations.make_clean(0, 120, 0.3, 1.5), np.arange(120)
CASES = {
    "three dates": (JOB.with_columns(on=situations.format_dates(ROW // 40)), {"latest_by": "on"}),
    "one date holds most": (
        JOB.with_columns(on=situations.format_dates(np.maximum(ROW - 110, 0))),
        {"latest_by": "on"},
    ),
    "blank dates": (
        JOB.with_columns(on=np.where(ROW % 2, situations.format_dates(ROW), "")),
        {"latest_by": "on"},
    ),
    "early rows of one class": (
        replace(JOB, fraud=JOB.fraud & (ROW > 60)).with_columns(on=situations.format_dates(ROW)),
        {"latest_by": "on", "hold_out": "unlinked"},
    ),
    "three groups": (
        JOB.with_columns(site=np.array(list("xyz"))[ROW % 3]),
        {"group_by": "site", "hold_out": "unlinked"},
    ),
    "paper by group": (
        JOB.with_columns(site=np.char.add("s", (ROW % 9).astype(str))),
        {"group_by": "site", "scorer": "paper"},
    ),
    "one link": (replace(JOB, transfers=JOB.transfers[:1]), {"hold_out": "unlinked"}),
    "no columns": (replace(JOB, accounts=JOB.accounts[[]]), {}),
    "one fraud": (replace(JOB, fraud=ROW == 0, reviewed=ROW < 12), {}),
    "one row to predict": (replace(JOB, reviewed=ROW > 0), {}),
    "nothing to predict": (replace(JOB, reviewed=ROW >= 0), {"hold_out": "unlinked"}),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", CASES)
def test_degenerate_graph_is_predicted_saved_and_rescored(case):
    job, options = CASES[case]
    graph = job.to_graph()
    prediction = ncore.predict(graph, refine=False, **options).flagging("fraud", probability=0.5)
    rescored = ncore.score(ncore.load_model(prediction.run.model.to_bytes()), graph)
    assert len(rescored.table()) == (~job.reviewed).sum() and export.summarise_prediction(rescored)
    assert np.allclose(rescored.run.probabilities, prediction.run.probabilities, atol=1e-4)
    assert rescored.warnings == prediction.warnings and rescored.expected() == prediction.expected()
