"""The explanation of one prediction: items sum to their term, and terms sum to the class scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.attributions import (
    Attributions,
    Breakdown,
    ItemKind,
    TermDescription,
    merge_attributions,
    select_top_entries,
)
from ncore.core.display import Displayable
from ncore.core.graph import Graph

TOP_ITEMS = 8


@dataclass(frozen=True, eq=False)
class Item:
    """One contribution to a term. `index` is a feature column or a node index, depending on `kind`."""

    name: str
    values: np.ndarray  # float64, one for each class
    kind: ItemKind
    index: int | None = None
    terms: tuple[str, ...] = ()  # the terms that it contributes to, if it is summed over terms
    nodes: tuple[int, ...] = ()  # the nodes that it aggregates, if any
    is_estimate: bool = False  # it includes an approximate attribution of the neural correction


@dataclass(frozen=True, eq=False)
class Term:
    """One addend of the scores. `items` sum to `values`, and so does `by_feature` if it is not empty."""

    name: str
    values: np.ndarray
    items: tuple[Item, ...] = ()
    by_feature: tuple[Item, ...] = ()
    phrase: str = ""  # a noun phrase that completes "because of"
    meaning: str = ""  # a sentence that defines the term

    @classmethod
    def from_items(cls, name: str, items: list[Item]) -> Term:
        """Return the term whose values are the sum of `items`."""
        return cls(name, np.sum([item.values for item in items], 0), tuple(items))


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayable):
    """The additive decomposition of the class scores of one node or link, as `Run.explain` returns it.

    Items are ordered by the absolute change that they make to the predicted class's lead over `rival`.

    Attributes
    ----------
    subject : str
        The display name of the node or link.
    classes : tuple of str
        The class names.
    scores : numpy.ndarray
        The score of each class, which is the sum of `terms`.
    predicted : int
        The index of the predicted class.
    terms : tuple of Term
        The addends of `scores`, each split into items.
    notes : tuple of str
        Caveats to show with the explanation.
    evidence : tuple of Item
        Each feature, node and statistic once, with its contribution summed over all terms.
    compared_with : int or None
        The class that was requested as `rival`, if any.
    node_attributions : Attributions or None
        Every node's contribution, summed over all terms. `evidence` lists only the largest.

    Examples
    --------
    >>> import ncore
    >>> explanation = ncore.fit(ncore.load("karate"), refine=False).explain(0)
    >>> np.allclose(sum(term.values for term in explanation.terms), explanation.scores)
    True
    >>> list(explanation.to_frame().columns)
    ['term', 'item', 'kind', 'class', 'value']
    """

    subject: str
    classes: tuple[str, ...]
    scores: np.ndarray
    predicted: int
    terms: tuple[Term, ...]
    notes: tuple[str, ...] = ()
    evidence: tuple[Item, ...] = ()
    compared_with: int | None = None
    node_attributions: Attributions | None = None

    @classmethod
    def from_breakdowns(
        cls,
        graph: Graph,
        node: int,
        scores: np.ndarray,
        predicted: int,
        breakdowns: Sequence[Breakdown],
        top: int | None,
        rival: int | None = None,
    ) -> Explanation:
        """Build the explanation of `node`, naming the `top` items of each source, or all if `top` is None."""
        explanation = cls(graph.node_name(node), graph.classes, scores, predicted, (), compared_with=rival)
        selection = node, predicted, explanation.rival, top
        terms, term_attributions = [], []
        for breakdown in breakdowns:
            attributions = merge_attributions(breakdown.attributions)
            by_feature = merge_attributions(breakdown.by_feature())
            total = sum(
                (group.values.sum(0, dtype=np.float64) for group in attributions), np.zeros(len(scores))
            )
            description = breakdown.description
            items, feature_items = (
                tuple(build_items(group, *selection)) for group in (attributions, by_feature)
            )
            if description.is_estimate:
                items, feature_items = (
                    tuple(replace(item, is_estimate=item.kind != "offset") for item in group)
                    for group in (items, feature_items)
                )
            terms.append(
                Term(description.name, total, items, feature_items, description.phrase, description.meaning)
            )
            if any(group.source.parent for group in attributions):
                attributions = merge_attributions(map(Attributions.to_parent_source, attributions))
            attributions += [group for group in by_feature if group.source.kind == "neighbours' feature"]
            term_attributions += [
                (description, group) for group in attributions if group.source.kind != "offset"
            ]
        totals = merge_attributions(group for _, group in term_attributions)
        return replace(
            explanation,
            terms=tuple(terms),
            evidence=_build_evidence(totals, term_attributions, *selection),
            node_attributions=next((group for group in totals if group.source.kind == "node"), None),
        )

    @property
    def runner_up(self) -> int:
        """The index of the highest-scoring class other than `predicted`."""
        return int(find_rivals(self.scores[None], np.array([self.predicted]))[0])

    @property
    def rival(self) -> int:
        """The class that items are ranked against: `compared_with` if it differs from `predicted`, else
        `runner_up`.
        """
        requested = self.compared_with
        return self.runner_up if requested is None or requested == self.predicted else requested

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as JSON-compatible values."""

        def serialise_values(part: Item | Term) -> dict[str, Any]:
            return {"name": part.name, "values": part.values.tolist()}

        def serialise_term(term: Term) -> dict[str, Any]:
            by_feature = (
                {"by_feature": [serialise_values(item) for item in term.by_feature]}
                if term.by_feature
                else {}
            )
            return (
                serialise_values(term)
                | {"items": [serialise_values(item) for item in term.items]}
                | by_feature
            )

        return {
            "subject": self.subject,
            "predicted": self.classes[self.predicted],
            "classes": list(self.classes),
            "scores": self.scores.tolist(),
            "terms": [serialise_term(term) for term in self.terms],
            "evidence": [serialise_values(item) | {"kind": item.kind} for item in self.evidence],
            "notes": list(self.notes),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row per term, item and class. A class's values sum to its score."""
        rows = [
            (term.name, item.name, item.kind, name, value)
            for term in self.terms
            for item in term.items or [Item(term.name, term.values, "offset")]
            for name, value in zip(self.classes, item.values.tolist(), strict=True)
        ]
        return pd.DataFrame(rows, columns=["term", "item", "kind", "class", "value"])

    def __repr__(self) -> str:
        winner, rival = self.predicted, self.rival
        lead = f"{self.scores[winner] - self.scores[rival]:.2f} ahead of {self.classes[rival]}"
        return f"<Explanation of {self.subject}: {self.classes[winner]}, {lead}>"


def compute_lead(part: Term | Item, winner: int, rival: int) -> float:
    """Return the contribution of `part` to the score of class `winner` minus that to class `rival`."""
    return float(part.values[winner] - part.values[rival])


def find_rivals(scores: np.ndarray, winners: np.ndarray) -> np.ndarray:
    """Return the highest-scoring class in each row of `scores`, excluding that row's entry in `winners`."""
    return np.where(np.arange(scores.shape[1]) == winners[:, None], -np.inf, scores).argmax(1)


def build_items(
    attributions: Iterable[Attributions], node: int, winner: int, rival: int, top: int | None
) -> list[Item]:
    """Return the items for one node's merged `attributions`: each source's `top` largest,
    "others", offsets.
    """
    top_items: list[Item] = []
    offsets: list[Item] = []
    remainders = []
    for group in attributions:
        items, remainder = _select_items(group, node, winner, rival, top)
        (offsets if group.source.kind == "offset" else top_items).extend(items)
        remainders += [] if remainder is None else [remainder]
    top_items.sort(key=lambda item: -abs(compute_lead(item, winner, rival)))
    return [*top_items, *([Item("others", np.sum(remainders, 0), "others")] if remainders else []), *offsets]


def _select_items(
    attributions: Attributions, node: int, winner: int, rival: int, top: int | None
) -> tuple[list[Item], np.ndarray | None]:
    """Return the `top` items with the largest absolute lead, and the sum of the others, or None."""
    source, values = attributions.source, np.asarray(attributions.values, np.float64)
    if source.kind == "offset":
        return [Item(source.key, values[0], source.kind)], None
    # A matrix product, because NumPy's sum along a short last axis is slow.
    nonzero = np.flatnonzero(np.abs(values) @ np.ones(values.shape[1]))
    leads = (values[:, winner] - values[:, rival])[nonzero]
    order = nonzero[select_top_entries(np.zeros_like(nonzero), np.abs(leads), None)]
    selected = order if top is None or len(order) <= top + 1 else order[:top]
    indices = attributions.indices[selected]
    names = source.format_names(np.full(len(selected), node), indices) if len(selected) else ()
    items = [
        Item(name, row, source.kind, index, nodes=source.get_member_nodes(node, index))
        for name, row, index in zip(names, values[selected], indices.tolist(), strict=True)
    ]
    return items, values[order[len(selected) :]].sum(0) if len(selected) < len(order) else None


def _build_evidence(
    totals: list[Attributions],
    term_attributions: list[tuple[TermDescription, Attributions]],
    node: int,
    winner: int,
    rival: int,
    top: int | None,
) -> tuple[Item, ...]:
    """Return the `top` items of each source's `totals`, which sum `term_attributions` over the terms."""
    evidence = []
    for total in totals:
        items = _select_items(total, node, winner, rival, top)[0]
        indices = np.array([item.index or 0 for item in items], np.int64)
        term_masks = {  # merged attributions have sorted indices
            term: attributions.indices.take(np.searchsorted(attributions.indices, indices), mode="clip")
            == indices
            for term, attributions in term_attributions
            if attributions.source == total.source
        }
        for item_index, item in enumerate(items):
            terms = [term for term, mask in term_masks.items() if mask[item_index]]
            is_estimate = any(term.is_estimate for term in terms)
            evidence.append(replace(item, terms=tuple(term.name for term in terms), is_estimate=is_estimate))
    return tuple(sorted(evidence, key=lambda item: -abs(compute_lead(item, winner, rival))))
