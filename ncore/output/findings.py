"""Sentences for findings, worded for the interface that shows them.

Results and model files hold their warnings as strings, so the layers below `output` call this module. It
therefore imports only `ncore.core`. Sentences are formatted for Python, and `adapt_message` converts them
where another interface displays them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from ncore.core.findings import Finding, FindingKind, LeakageFinding, QualityDecline

type Interface = Literal["python", "terminal", "dashboard"]

_MAX_LISTED_FEATURES, _MAX_LISTED_COLUMNS = 6, 8  # names in one sentence, chosen for readability

# How each interface names an option. Model files contain these phrases, so `adapt_message` must keep
# recognising them.
_OPTION_HINTS: dict[str, dict[Interface, str]] = {
    "keep": {
        "python": "keep it (keep= in read_graph)",
        "terminal": "keep it (--keep)",
        "dashboard": "list it under “Use anyway” on Import",
    },
    "exclude": {
        "python": "exclude it (exclude= in read_graph)",
        "terminal": "exclude it (--exclude)",
        "dashboard": "list it under “Leave out” on Import",
    },
    "label": {
        "python": "known classes (label= in read_graph)",
        "terminal": "known classes (--label)",
        "dashboard": "known classes on Import",
    },
    "rank_by": {
        "python": "that class (by=)",
        "terminal": "that class (--rank-by)",
        "dashboard": "that class as the one to rank by",
    },
    "probability": {
        "python": "a fixed threshold (probability=)",
        "terminal": "a fixed threshold (--cut-off)",
        "dashboard": "a fixed threshold under “Flag by”",
    },
}
_READER_FLAGS = re.compile(r" \(--[a-z][^()]*\)")
# Phrases of other modules' messages that name a command, an option or a schema key.
_DASHBOARD_PHRASES = {
    "leave out --weight": "use no weight",
    "page and `ncore predict` give": "page gives",
    "Set active to all": "Enter “all” under “Active in the last”",
    "time_column and foreign_keys": "time column and foreign keys",
    "label_column in the schema, or ": "",
}

_RATES = "({reference:.0%} of labelled rows, {observed:.0%} of the rest)"
_KEEP = "To use it anyway, {keep}."
_EXCLUDE = "If it is filled in only once the class is known, {exclude}."
# Leakage findings are complete sentences. The others are clauses that follow "because" or a colon.
_TEMPLATES: dict[FindingKind, str] = {
    "contradicted": (
        "{subject} is left out as data leakage: it predicts the class {class_name!r} in the labelled rows, "
        "and the rows to be predicted contradict it, as happens when it is recorded with the label or "
        f"computed from the labels. {_KEEP}"
    ),
    "unconfirmed": (
        "{subject} may be data leakage: the model relies on it for the class {class_name!r}, and the rows to "
        "be predicted do not confirm it. It is used, and an estimate's range extends down to the score "
        f"without it. {_EXCLUDE} If it is known beforehand, {{keep}}."
    ),
    "missing_values": (
        "{subject} is left out as data leakage: the rows to be predicted lack the values that the labelled "
        f"rows have there {_RATES}. {_KEEP}"
    ),
    "label_copy": f"{{subject}} is left out as data leakage: it copies the label. {_KEEP}",
    "proxy": f"{{subject}} alone nearly decides the class, and may be data leakage. {_EXCLUDE}",
    "later_rows": "the rows to be predicted come later by {subject}",
    "earlier_rows": "the rows to be predicted come earlier by {subject}",
    "shared_entities": "labelled rows share values of {subject} that the rest lack",
    "near_duplicates": "labelled rows have near-duplicates among the labels, and the rest do not",
    "partly_isolated": "about {observed:.0%} of the rows to be predicted have no links to labels",
    "few_label_links": "the rows to be predicted have few links to labels",
    "no_label_links": "the rows to be predicted have no links to labels",
    "class_rarer": "the class {class_name!r} seems to be far rarer among them",
    "class_commoner": "the class {class_name!r} seems to be far commoner among them",
    "lower_confidence": "the model is far less sure of them",
    "lower_degree": "they have fewer links",
    "lower_connectivity": "they have far fewer links to labels",
}
_SOURCE_PREFIXES = {"nodes": "", "links": "In the links, ", "relations": "Among the kinds of link, "}
_NO_ESTIMATE = "No quality estimate is given, because"
_ADVICE = "To get a figure, label some rows that are picked at random."


def get_option_hint(option: str) -> str:
    """Return the phrase that names `option` in Python, in a form that `adapt_message` converts."""
    return _OPTION_HINTS[option]["python"]


def adapt_message(message: str, interface: Interface) -> str:
    """Reword the option hints in a warning or an error message for `interface`."""
    for hints in _OPTION_HINTS.values():
        for hint in hints.values():
            message = message.replace(hint, hints[interface])
    if interface != "dashboard":
        return message
    for phrase, replacement in _DASHBOARD_PHRASES.items():
        message = message.replace(phrase, replacement)
    return _READER_FLAGS.sub(" (on Import)", message)


def format_finding(finding: Finding) -> str:
    """Return a sentence for a leakage finding, or a subordinate clause for any other finding."""
    subject = repr(finding.column)
    if isinstance(finding, LeakageFinding):
        if finding.feature_names:
            subject = f"Part of {subject} ({_join_names(finding.feature_names, _MAX_LISTED_FEATURES)})"
        subject = _SOURCE_PREFIXES[finding.source] + subject
    hints = {option: get_option_hint(option) for option in _OPTION_HINTS}
    return _TEMPLATES[finding.kind].format(subject=subject, **vars(finding), **hints)


def format_selection_bias(finding: Finding, columns: Sequence[str], *, is_withheld: bool) -> str:
    """Describe drift between the held-out and the unlabelled rows, which differ most in `columns`."""
    opening = _NO_ESTIMATE if is_withheld else "The estimate may not hold, because"
    differences = f", and they differ in {', '.join(map(repr, columns))}" if columns else ""
    return (
        f"{opening} the labelled rows are unlike the rows to be predicted: {format_finding(finding)}"
        f"{differences}. The order of the list may still be good, but its probabilities are not to be "
        f"trusted. {_ADVICE}"
        + ("" if columns else " If they were, look for links or values that were changed with the labels.")
    )


def format_new_label_bias(finding: Finding) -> str:
    """Describe drift between a saved model's new labels and the unlabelled rows."""
    return (
        f"{_NO_ESTIMATE} the newly labelled rows are unlike the rows to be predicted: "
        f"{format_finding(finding)}. {_ADVICE}"
    )


def format_drift_since_training(finding: Finding) -> str:
    """Describe drift between the rows that a saved model was tested for and the rows that it scores."""
    return (
        f"{_NO_ESTIMATE} these rows are unlike those that the model was tested for: "
        f"{format_finding(finding)}. Fit it on newer data, or label some rows that are picked at random."
    )


def format_column_drift(shifts: Mapping[str, float]) -> str:
    """Describe the columns that drifted since training, given the fraction of each that moved."""
    items = [f"{column!r} ({fraction:.0%})" for column, fraction in shifts.items()]
    names = _join_names(items, _MAX_LISTED_COLUMNS)
    return f"These columns have shifted since training, by that share of their values: {names}."


def format_quality_decline(decline: QualityDecline, metric_name: str, score: float) -> str:
    """Describe a decline in quality. `score` is the metric on the last period, in percent."""
    direction, last, needed = (
        ("into the past", "earliest", "older") if decline.is_reversed else ("over time", "latest", "recent")
    )
    return (
        f"Quality is falling {direction}: ROC AUC went from {decline.first_auc:.0f}% around {decline.start} "
        f"to {decline.last_auc:.0f}% by {decline.end}. {metric_name} is {score:.1f}% on the {last} labels, "
        f"and the estimate allows for a further fall. Label some {needed} rows."
    )


def _join_names(names: Sequence[str], max_count: int) -> str:
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
