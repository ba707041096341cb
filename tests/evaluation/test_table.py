import math

import pandas as pd
import pytest
from scipy import stats

from ncore.core.gate import Gate
from ncore.data.catalogue import CATALOGUE
from ncore.evaluation import Evaluation, SplitResult, paired_test, table
from ncore.evaluation.published import PUBLISHED_SCORES


def build_evaluation(graph, metric="accuracy", catalogued=True):
    splits = [
        SplitResult(split_index, 0, 70, test, val, 90, Gate(metric, 0.5, 70, val, 0, 0, 9), None, {}, 48, 20)
        for split_index, (test, val) in enumerate([(60, 70), (80, 75)])
    ]
    return Evaluation(graph, "evidence", metric, 0.5, tuple(splits), catalogued)


def test_rows_are_scorers_then_baselines_then_published_scores():
    both = [build_evaluation("texas"), build_evaluation("citeseer")]
    frame = table.build_accuracy_table(both, {"texas": {"GCN": [50, 54]}})
    assert list(frame.columns) == ["Model", "Texas", "CiteSeer"]
    assert frame.to_numpy().tolist() == [
        ["evidence scorer", "70.00 ± 10.00", "70.00 ± 10.00"],
        ["evidence + refiner", "90.00 ± 0.00", "90.00 ± 0.00"],
        ["evidence, gated", "75.00 ± 15.00", "75.00 ± 15.00"],
        ["GCN", "52.00 ± 2.00", "–"],
        ["Vahidi 2025, with its gate", "78.11", "–"],
        ["DJ-GNN", "84.32", "76.57"],
        ["Strong published", "88.38", "78.02"],
    ]
    assert "Luan et al. 2022 (Texas); Geom-GCN (CiteSeer)" in table.build_table_notes(both)[-1]


def test_published_figures_need_the_same_graph_and_metric():
    assert set(PUBLISHED_SCORES) <= set(CATALOGUE)
    assert table.get_published_scores(build_evaluation("minesweeper", "roc_auc"))
    assert not table.get_published_scores(build_evaluation("minesweeper"))
    assert not table.get_published_scores(build_evaluation("texas", catalogued=False))


def test_exports_keep_users_text_as_text():
    frame = pd.DataFrame({"Model": ["[a](b) <i>"], "x|y_1\n50%": [r"\input{z} ± &"]})
    assert [" ".join(line.split()) for line in table.to_markdown(frame).splitlines()[::2]] == [
        r"| Model | x\|y\_1 50% |",
        r"| \[a\](b) \<i\> | \\input{z} ± & |",
    ]
    entities = table.to_markdown(frame, ["Correct & Smooth, R&D &lt; &#60;"])
    assert entities.splitlines()[-1] == r"Correct & Smooth, R&D \&lt; &\#60;"
    latex = table.to_latex(frame, ["100% #1"])
    assert r"Model & x\textbar{}y\_1 50\% \\" in latex
    assert r"\textbackslash{}input\{z\} $\pm$ \& \\" in latex
    assert r"\caption{100\% \#1}" in latex


def test_paired_test_matches_scipy_and_widens_for_overlapping_splits():
    first, second = [80, 82, 79, 85, 81], [78, 82, 80, 81, 77]
    plain, reference = paired_test.run_paired_t_test(first, second), stats.ttest_rel(first, second)
    assert (plain.difference, plain.wins, plain.ties, plain.losses) == (1.8, 3, 1, 1)
    assert (plain.p_value, plain.low, plain.high) == pytest.approx(
        (reference.pvalue, *reference.confidence_interval())
    )
    corrected = paired_test.run_paired_t_test(first, second, test_train_ratio=0.6)
    assert corrected.high - 1.8 == pytest.approx(2 * (plain.high - 1.8))


def test_paired_test_handles_ties_and_single_splits():
    assert paired_test.run_paired_t_test([1, 2], [1, 2]).p_value == 1
    assert math.isnan(paired_test.run_paired_t_test([1, math.nan], [0, 0]).p_value)
    assert paired_test.compare_with_evaluation(build_evaluation("texas"), [50, 70]).difference == 15


def test_a_wide_latex_table_shrinks_to_the_page():
    graphs = ["texas", "cornell", "actor", "citeseer", "cora", "pubmed"]
    wide, narrow = (
        table.to_latex(table.build_accuracy_table(list(map(build_evaluation, graphs[:n])))) for n in (6, 3)
    )
    assert "graphicx" in wide and r"\resizebox" in wide and wide.count("{") == wide.count("}")
    assert "graphicx" not in narrow and r"\resizebox" not in narrow


def test_no_source_contains_the_separator():
    assert not [
        score.source for figures in PUBLISHED_SCORES.values() for score in figures if ";" in score.source
    ]


def test_one_score_has_no_deviation():
    frame = table.build_accuracy_table([build_evaluation("texas")], {"texas": {"Upload": [math.nan, 54]}})
    assert frame.set_index("Model").loc["Upload", "Texas"] == "54.00"


def test_the_best_score_of_each_column_is_marked():
    columns = {"Model": list("abc"), "Mean": ["9.50 ± 20.00", "10.25 ± 1.00", "–"], "0": [50.01, 50.04, None]}
    assert table.mark_best_scores(pd.DataFrame(columns)).to_numpy().tolist() == [
        ["a", "9.50 ± 20.00", "50.0 ★"],
        ["b", "10.25 ± 1.00 ★", "50.0 ★"],
        ["c", "–", "–"],
    ]
