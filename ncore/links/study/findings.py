"""A comparison of a study's results with those of the thesis."""

from collections.abc import Iterable, Iterator

import pandas as pd

from ncore.links.design import DIMENSIONS, Space
from ncore.links.metrics import METRICS
from ncore.links.study import analyses
from ncore.links.study.plan import REDUCED
from ncore.links.study.ranking import find_best_choices
from ncore.links.study.results import Study

THESIS = "Design Space Exploration of Graph Neural Networks for Inductive Link Prediction (2023), chapter 4"
THESIS_REDUCED: Space = {
    "positional": ["degree", "rni"],
    "structural": ["de", "de+", "drnl"],
    "network": ["gcn", "sage"],
    "layers": [1, 2],
    "hidden": [32, 64],
    "optimiser": ["adam", "sgd"],
    "rate": [0.001, 0.0001],
}
_THESIS_DROPS = {"auc": "0.7476 → 0.7321", "accuracy": "0.6567 → 0.6484", "precision": "0.7385 → 0.7245"}
_THESIS_BEST: Space = {
    "positional": ["degree"],
    "structural": ["drnl", "de+"],
    "network": ["gcn"],
    "layers": [1],
    "rate": [0.0001],
}
_METRIC_NAMES = {metric: title if title.isupper() else metric for metric, title in METRICS.items()}
COLUMNS = ["Question", "The thesis found", "Here, by its method", "Held", "Here, by the sounder method"]

type _Row = tuple[str, str, str, bool, str]


def tabulate_findings(study: Study) -> pd.DataFrame:
    """Return a row per finding of the thesis. "Held" is True if the thesis's method replicates it."""
    checks = (
        _check_metric_drops,
        _check_best_choices,
        _check_dimension_gaps,
        _check_reduced_space,
        _check_similarity,
    )
    return pd.DataFrame([row for check in checks for row in check(study)], columns=COLUMNS)


def summarise_significant_dimensions(study: Study) -> str:
    """Describe the dimensions whose choices differ significantly in target AUC, by increasing p-value."""
    tests = analyses.compare_choices(study.trials, "auc").set_index("dimension")
    ranks = analyses.compute_mean_ranks(study.trials, "auc", corrected=True).sort_values(
        "rank", kind="stable"
    )

    def describe_dimension(dimension: str) -> str:
        best, *_, worst = ranks[ranks["dimension"] == dimension].itertuples()
        return (
            f"the {DIMENSIONS[dimension].lower()} (“{best.choice}” ranks best, with a mean AUC of "
            f"{best.score:.2f}, and “{worst.choice}” last, with {worst.score:.2f})"
        )

    if not (
        significant_text := " and ".join(
            map(describe_dimension, tests[tests["significant"]].sort_values("p").index)
        )
    ):
        return "No choice made a clear difference on an unseen graph. A study with more bases may find one."
    other_names = join_choices(
        DIMENSIONS[dimension].lower() for dimension in tests.index[~tests["significant"]]
    )
    other_text = f" No clear difference was found for: {other_names}." if other_names else ""
    return f"What matters on an unseen graph is {significant_text}.{other_text}"


def join_choices(choices: Iterable[object]) -> str:
    return ", ".join(map(str, choices))


def _check_metric_drops(study: Study) -> Iterator[_Row]:
    uncorrected, corrected = (
        analyses.compare_source_and_target(study.trials, flag).set_index("metric") for flag in (False, True)
    )
    for metric, name in _METRIC_NAMES.items():
        study_result, thesis_result = uncorrected.loc[metric], _THESIS_DROPS.get(metric)
        yield (
            f"Is {name} lower on the target?",
            f"yes: {thesis_result}" if thesis_result else "no",
            f"{_format_test(study_result)}: {study_result['source']:.3f} → {study_result['target']:.3f}",
            _is_replicated(study_result, bool(thesis_result)),
            _format_test(corrected.loc[metric]),
        )


def _check_best_choices(study: Study) -> Iterator[_Row]:
    tests = analyses.compare_choices(study.trials, "auc").set_index("dimension")
    for dimension, thesis_result in _THESIS_BEST.items():
        study_result = find_best_choices(study.trials, dimension, "target_auc", average_seeds=False)
        yield (
            f"{DIMENSIONS[dimension]}: which ranks best by AUC?",
            " or ".join(map(str, thesis_result)),
            join_choices(study_result),
            bool(set(study_result) & set(thesis_result)),
            f"do choices differ? {_format_test(tests.loc[dimension])}",
        )


def _check_dimension_gaps(study: Study) -> Iterator[_Row]:
    def describe_metrics(corrected: bool) -> str:
        table = analyses.run_gap_anova(study.trials, corrected)
        significant_names, other_names = (
            table.loc[table["significant"] == flag, "metric"].map(_METRIC_NAMES) for flag in (True, False)
        )
        if len(other_names) < 2:
            return "for all metrics" + "".join(f" but {name}" for name in other_names)
        return f"for {join_choices(significant_names) or 'no metric'}"

    thesis_result, study_result = "for all metrics but precision", describe_metrics(False)
    yield (
        "Does the drop differ between dimensions?",
        thesis_result,
        study_result,
        study_result == thesis_result,
        describe_metrics(True),
    )


def _check_reduced_space(study: Study) -> Iterator[_Row]:
    if not (study.trials["part"] == REDUCED).any():
        return
    uncorrected, corrected = (
        analyses.compare_reduced_and_full(study.trials, flag).iloc[0] for flag in (False, True)
    )
    study_result = [
        f"{_format_test(row)}: {row['reduced']:.3f} against {row['full']:.3f}"
        for row in (uncorrected, corrected)
    ]
    question = "Does the reduced space raise target AUC?"
    yield (
        question,
        "no: 0.7384 against 0.7205",
        study_result[0],
        _is_replicated(uncorrected, False),
        study_result[1],
    )


def _check_similarity(study: Study) -> Iterator[_Row]:
    uncorrected, corrected = (
        analyses.correlate_similarity_and_gap(study.trials, study.similarities, "auc", flag).iloc[0]
        for flag in (False, True)
    )
    yield (
        "Does Pyramid Match go with the drop in AUC?",
        "no (p = 0.057): r = −0.06",
        f"{_format_test(uncorrected)}: r = {uncorrected['statistic']:.2f}".replace("-", "−"),
        _is_replicated(uncorrected, False),
        f"{_format_test(corrected)}: ρ = {corrected['statistic']:.2f}".replace("-", "−"),
    )


def _is_replicated(test: pd.Series, significant_in_thesis: bool) -> bool:
    """Return whether `test` agrees with the thesis. A test with no p-value never does."""
    return bool(pd.notna(test["p"]) and test["significant"] == significant_in_thesis)


def _format_test(test: pd.Series) -> str:
    if pd.isna(test["p"]):
        return "too few trials"
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    return f"{'yes' if test['significant'] else 'no'} ({p})"
