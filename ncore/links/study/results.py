"""A study's table of trials, read from its database or from the copy that comes with ncore."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from ncore.links.study.plan import KEY_COLUMNS, SEARCH, StudyPlan, plan_first_stage, plan_second_stage
from ncore.links.study.ranking import reduce_space
from ncore.links.study.store import FORMAT_VERSION, open_store, parse_plan
from ncore.runtime import paths

SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")
EXPORT_NAMES = ("trials.csv", "similarities.csv", "study.json")


@dataclass(frozen=True, eq=False)
class Study:
    """A study's results. `trials` has a row per finished trial; a failed one has an `error` and no scores."""

    plan: StudyPlan
    trials: pd.DataFrame
    similarities: pd.DataFrame
    missing_count: int = 0  # planned trials that have not run yet
    note: str = ""  # where and when it was run

    @property
    def failed_count(self) -> int:
        return int(self.trials["error"].notna().sum())

    def export(self, directory: Path, note: str = "") -> None:
        """Write the tables as CSV, and the plan as JSON, to `directory`."""
        metadata = {
            "version": FORMAT_VERSION,
            "plan": asdict(self.plan),
            "missing": self.missing_count,
            "note": note,
        }
        texts = [
            table.to_csv(index=False, float_format="%.6g", lineterminator="\n")
            for table in (self.trials, self.similarities)
        ]
        for name, text in zip(EXPORT_NAMES, [*texts, json.dumps(metadata, indent=2) + "\n"], strict=True):
            paths.write_file(directory / name, text.encode())


def get_studies_directory() -> Path:
    """Return the default directory of study databases, which the Links page lists."""
    return paths.get_home_directory() / "studies"


def plan_trials(plan: StudyPlan, results: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the plannable trials joined with `results`, and the number not yet plannable."""
    trials = plan_first_stage(plan).merge(results, how="left", on=KEY_COLUMNS)
    if trials.loc[trials["part"] == SEARCH, "seconds"].isna().any() or not plan.comparison:
        return trials, 2 * plan.comparison
    reduced = plan_second_stage(plan, reduce_space(trials, False), reduce_space(trials, True))
    return pd.concat([trials, reduced.merge(results, how="left", on=KEY_COLUMNS)], ignore_index=True), 0


def read_study(path: Path) -> Study:
    """Read the study at `path`, which may be incomplete."""
    with open_store(path) as store:
        plan, similarities = store.plan, pd.DataFrame(store.get_metadata("similarities"))
        trials, unplanned_count = plan_trials(plan, store.read_results())
    finished = trials[trials["seconds"].notna()].reset_index(drop=True)
    return Study(plan, finished, similarities, len(trials) - len(finished) + unplanned_count)


@cache
def load_shipped_study() -> Study:
    metadata = json.loads((SHIPPED_DIRECTORY / "study.json").read_text(encoding="utf-8"))
    tables = (pd.read_csv(SHIPPED_DIRECTORY / f"{name}.csv") for name in ("trials", "similarities"))
    return Study(
        parse_plan(metadata["plan"]), next(tables), next(tables), metadata["missing"], metadata["note"]
    )
