"""Typed results of the leakage and drift tests. `ncore.output.findings` turns them into sentences."""

from dataclasses import dataclass
from math import nan
from typing import Literal

type InputSource = Literal["nodes", "links", "relations"]

# What a test detected. "Unlabelled rows" are the rows to be predicted.
type FindingKind = Literal[
    # Data leakage in one input: a column, a link attribute or a relation.
    "contradicted",  # the score relies on it, and it is uninformative in the unlabelled rows
    "unconfirmed",  # the score relies on it, and the unlabelled rows cannot tell
    "missing_values",  # it is mostly blank, or constant, in the unlabelled rows
    "label_copy",
    "proxy",  # its values determine the class, and no unlabelled rows contradict it
    # Differences between labelled and unlabelled rows that select a splitter.
    "later_rows",
    "earlier_rows",
    "shared_entities",
    "near_duplicates",
    "partly_isolated",
    "few_label_links",
    "no_label_links",
    # Drift that invalidates a quality estimate.
    "class_rarer",
    "class_commoner",
    "lower_confidence",
    "lower_degree",
    "lower_connectivity",
]


@dataclass(frozen=True)
class Finding:
    """A positive test result, with the test statistic on both sides of the comparison."""

    kind: FindingKind
    column: str | None = None
    class_name: str | None = None
    reference: float = nan  # the statistic in the labelled or held-out rows
    observed: float = nan  # the same statistic in the unlabelled rows


@dataclass(frozen=True, kw_only=True)
class LeakageFinding(Finding):
    """A column, link attribute or relation that leaks the label, or may do so."""

    column: str
    source: InputSource = "nodes"
    feature_names: tuple[str, ...] = ()  # the dropped words, most frequent first, if the others are kept

    @property
    def is_dropped(self) -> bool:
        return self.kind not in ("unconfirmed", "proxy")


@dataclass(frozen=True)
class QualityDecline:
    """A significant decline in ROC AUC across the periods of a hold-out by date."""

    first_auc: float
    last_auc: float
    retained_fraction: float  # of the last period's AUC above 50, extrapolated to the unlabelled rows' time
    start: str
    end: str
    is_reversed: bool  # the unlabelled rows precede the labelled rows
