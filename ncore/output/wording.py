"""Sentences that describe predictions, explanations and comparisons. `quote` wraps user-supplied names."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

from ncore.core.edit import Edit
from ncore.core.explanation import Explanation, Item, ItemKind, Term, compute_lead
from ncore.core.graph import Graph
from ncore.core.metrics import softmax
from ncore.nodes.comparison import Comparison
from ncore.nodes.run import Run

_MIN_RELATIVE_MARGIN = 0.25  # A term is mentioned from this fraction of the largest margin; a judgement call.
_EPSILON = 1e-5
ESTIMATE_NOTE = (
    "≈ includes an estimate: the neural correction's total is exact, but its split into items is not."
)
_BOOLEAN_NAMES = ("yes", "no", "true", "false")


def format_class(name: str, quote: Callable[[str], str] = str) -> str:
    """Format a class name for a sentence.

    An ambiguous one such as "2", "B" or "no" gets the prefix "class".
    """
    is_ambiguous = sum(map(str.isalpha, name)) < 2 or name.lower() in _BOOLEAN_NAMES
    return f"class {quote(name)}" if is_ambiguous else quote(name)


def describe_refiner_caveat(run: Run) -> str:
    """Return a sentence to append to a claim that training scores are out-of-fold, or ""."""
    return " The refiner, though, was trained on the training labels." if run.gate_open else ""


def format_signed(value: float) -> str:
    """Format `value` with its sign and two decimals, or more if needed to show a non-zero digit."""
    decimals = 2 if abs(value) < _EPSILON else max(2, -math.floor(math.log10(abs(value))))
    return f"{round(value, decimals) + 0:+.{decimals}f}".replace("-", "−")


def format_contribution(value: float, is_estimate: bool) -> str:
    """Format a signed contribution, with "≈" if it is an estimate."""
    return "≈" * is_estimate + format_signed(value)


def format_percent(probability: float) -> str:
    """Format `probability` as a percentage that never rounds to 0% or 100%."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"


def select_top_evidence(explanation: Explanation, kinds: Collection[ItemKind], count: int) -> list[Item]:
    """Return the first `count` evidence items of `kinds` that have a non-zero margin."""
    pair = explanation.predicted, explanation.rival
    items = [
        item
        for item in explanation.evidence
        if item.kind in kinds and abs(compute_lead(item, *pair)) >= _EPSILON
    ]
    return items[:count]


def format_node(graph: Graph, node: int, quote: Callable[[str], str] = str) -> str:
    """Format `node` to start a sentence. A bare id gets the prefix "Node"."""
    name = graph.node_name(node)
    return f"Node {quote(name)}" if name == graph.ids[node] else quote(name)


def describe_outcome(run: Run, node: int, quote: Callable[[str], str] = str) -> str:
    """Describe `node`'s predicted class, and whether it matches its label."""
    graph, prediction, label = run.graph, run.predictions[node], run.graph.labels[node]
    confidence = format_percent(run.confidence[node])
    predicted = quote(graph.classes[prediction])
    sentence = f"{format_node(graph, node, quote)} is classed as {predicted}, with {confidence} confidence."
    if label < 0:
        return f"{sentence} It has no label to check that against."
    label_phrase = "Its true label"
    if node in run.split.train:
        usage = "which the refiner was trained on" if run.gate_open else "hidden while it was scored"
        label_phrase = f"Its training label, {usage},"
    if label == prediction:
        return f"{sentence} {label_phrase} agrees."
    return f"{sentence} {label_phrase} is {quote(graph.classes[label])}."


def describe_reasons(explanation: Explanation, rival: int, quote: Callable[[str], str] = str) -> str:
    """Describe the main terms for the predicted class against `rival`, and the main term for `rival`."""
    winner = explanation.predicted
    supporting, opposing = _select_main_terms(explanation, rival)
    winner_name, rival_name = (format_class(explanation.classes[side], quote) for side in (winner, rival))
    if not supporting:
        return f"No evidence sets it apart from {rival_name}."
    causes = " and ".join(_describe_term(term, winner, rival, quote) for term in supporting)
    sentence = f"It looks more like {winner_name} than {rival_name}, mainly because of {causes}."
    if opposing:
        sentence += (
            f" The best case for {rival_name} comes from {_describe_term(opposing, rival, winner, quote)}."
        )
    return sentence


def summarize_reasons(explanation: Explanation, quote: Callable[[str], str] = str) -> str:
    """Return a short form of `describe_reasons`, for use beside a waterfall."""
    winner, rival, causes = explanation.predicted, explanation.rival, []
    for term in _select_main_terms(explanation, rival)[0]:
        item = _select_main_item(term, winner, rival)
        if item and item.kind == "example":
            causes.append("similar training rows")
        else:
            is_value = item and item.kind in ("feature", "statistic", "combination")
            causes.append(quote(item.name) if item and is_value else term.phrase)
    winner_name, rival_name = (format_class(explanation.classes[side], quote) for side in (winner, rival))
    if not causes:
        return f"No evidence sets it apart from {rival_name}."
    return f"More {winner_name} than {rival_name}, mainly from {' and '.join(dict.fromkeys(causes))}."


def describe_edit(graph: Graph, edit: Edit, quote: Callable[[str], str] = str) -> str:
    """List the changes that `edit` makes."""
    features, row = graph.features, graph.features.get_row(edit.node)
    changes = [f"no link to {quote(graph.node_name(other))}" for other in edit.drop_edges]
    changes += [
        f"{quote(graph.node_name(other))} is {format_class(graph.classes[label], quote)}"
        for other, label in edit.labels.items()
    ]
    changes += [
        quote(features.format_value(column, value))
        for column, value in edit.features.items()
        if value != row[column]
    ]
    return "; ".join(changes) or "no value changed"


def compare_edit(
    edited_run: Run, node: int, before: Explanation, quote: Callable[[str], str] = str
) -> tuple[str, Explanation]:
    """Return a sentence on how an edit changes the prediction, and the explanation after the edit.

    That explanation keeps the predicted class of `before`, so its lead is negative if the class changes.
    """
    after, old_class = edited_run.explain(node, rival=before.rival), before.predicted
    temperature = 1 if edited_run.gate_open else edited_run.fitted.temperature
    old, new = (softmax(explanation.scores / temperature) for explanation in (before, after))
    old_name, new_name = (format_class(before.classes[side], quote) for side in (old_class, after.predicted))
    start, end = format_percent(old[old_class]), format_percent(new[old_class])
    change = f"stays at {start}" if start == end else f"goes from {start} to {end}"
    if after.predicted == old_class:
        return f"The prediction stays {old_name}: its probability {change}.", after
    sentence = (
        f"The prediction changes to {new_name}, at {format_percent(new[after.predicted])}. "
        f"The probability of {old_name} {change}."
    )
    after = edited_run.explain(node, rival=old_class)
    return sentence, replace(after, predicted=old_class, compared_with=after.predicted)


def describe_significance(gain: float, low: float, high: float) -> str:
    """Describe whether the 95% interval [`low`, `high`] of `gain` excludes 0."""
    if math.isnan(gain + low + high):
        return ""
    verdict = "could be luck" if low <= 0 <= high else "is unlikely to be luck"
    sentence = (
        f"The difference of {gain:+.2f} points {verdict}: its 95% interval is {low:+.1f} to {high:+.1f}."
    )
    return sentence.replace("-", "−")


def describe_disagreement(comparison: Comparison) -> str:
    """Describe on how many nodes two models differ, and how many of those each predicts correctly."""
    nodes, pair = comparison.disagreement_indices, (comparison.reference, comparison.challenger)
    if not len(nodes):
        return "They agree on every node outside training."
    labels = comparison.run.graph.labels[nodes]
    own_correct, other_correct = (int((model.predictions[nodes] == labels).sum()) for model in pair)
    unlabelled_note = f", and there is no label for {(labels < 0).sum():,}" if (labels < 0).any() else ""
    return (
        f"They differ on {len(nodes):,} of the nodes outside training. There, {pair[0].name} is right on "
        f"{own_correct:,} and {pair[1].name} on {other_correct:,}{unlabelled_note}."
    )


def _select_main_terms(explanation: Explanation, rival: int) -> tuple[list[Term], Term | None]:
    """Return up to two main terms for the predicted class, and the main term for `rival`, if any."""
    leads = {term: compute_lead(term, explanation.predicted, rival) for term in explanation.terms}
    terms = sorted(leads, key=lambda term: -leads[term])
    threshold = _MIN_RELATIVE_MARGIN * leads[terms[0]]
    supporting = [term for term in terms[:2] if leads[term] >= threshold > 0]
    return supporting, terms[-1] if -leads[terms[-1]] >= threshold else None


def _select_main_item(term: Term, winner: int, rival: int) -> Item | None:
    named = [item for item in term.by_feature or term.items if item.kind not in ("offset", "others")]
    best = max(named, key=lambda item: compute_lead(item, winner, rival), default=None)
    return best if best and term.phrase and compute_lead(best, winner, rival) > 0 else None


def _describe_term(term: Term, winner: int, rival: int, quote: Callable[[str], str]) -> str:
    phrase, item = term.phrase or term.name.lower(), _select_main_item(term, winner, rival)
    if item is None:
        return phrase
    return f"{phrase} ({'it' if item.kind == 'example' else 'led by'} {quote(item.name)})"
