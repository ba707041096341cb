"""Data leakage: inputs that predict the class in labelled rows and are uninformative in unlabelled rows.

Dropping an input is model selection, so the screening reads training labels only.
"""

from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.special import bdtr

from ncore.core.features import FeatureKind, Features
from ncore.core.graph import Graph
from ncore.output.findings import format_finding
from ncore.validation.groups import detect_groups
from ncore.validation.leakage.screening import screen_reliance, screen_values
from ncore.validation.subsets import (
    draw_node_sample,
    drop_features,
    drop_inputs,
    get_unlabelled_targets,
    list_input_columns,
    list_relation_names,
    restrict_columns,
    select_feature_rows,
)

# Judgement calls.
_MIN_LABEL_COUNT = 12  # with fewer labels, a column can match them by chance
_MAX_LABELLED_ROWS, _MAX_UNLABELLED_ROWS = 30_000, 15_000  # sample sizes, which bound the time
# Significance levels at which a word of a leaking text is depleted: if its rate is halved, and otherwise.
_WORD_ALPHAS = 0.15, 0.005


def remove_leakage(graph: Graph, train: np.ndarray, comparable: np.ndarray | None = None) -> Graph:
    """Drop the inputs that leak the labels of `train`, record the unconfirmed ones, and warn of both.

    Drift and repeated rows resemble weak leakage. If `comparable` is given (the latest training nodes, or
    one of each group), weak leakage must therefore show in those nodes.
    """
    trusted = set(graph.provenance.trusted)
    is_trusted = {*list_input_columns(graph), *(relation.name for relation in graph.relations)} <= trusted
    if is_trusted or len(train) < _MIN_LABEL_COUNT:
        return graph
    labelled = draw_node_sample(graph, train, _MAX_LABELLED_ROWS)
    unlabelled = draw_node_sample(graph, get_unlabelled_targets(graph), _MAX_UNLABELLED_ROWS)
    if not np.ptp(graph.labels[labelled]):
        return graph
    rows, labels = np.r_[labelled, unlabelled], np.full(graph.num_nodes, -1)
    labels[train] = graph.labels[train]
    is_comparable = np.isin(rows, rows if comparable is None else np.r_[comparable, unlabelled])

    sample, original = select_feature_rows(graph.features, rows), graph
    findings = {
        finding.column: finding
        for finding in screen_values(sample, labels[labelled], is_independent=comparable is None)
        if finding.column not in trusted
    }
    graph = drop_inputs(graph, [name for name, finding in findings.items() if finding.is_dropped])
    # A text loses only its leaking words at first, and the second pass tests the remaining words.
    for is_first_pass in (True, False):
        has_partial_drop = False
        for finding in list(screen_reliance(graph, rows, labels, is_comparable)):
            name = finding.column
            if finding.source == "relations" and len(graph.relations) < 2:
                finding = replace(finding, kind="unconfirmed")
            words = _find_depleted_words(graph.features, name, labelled, unlabelled)
            if finding.is_dropped and is_first_pass and len(words):
                finding = replace(finding, feature_names=tuple(graph.features.names[word] for word in words))
                # The embedding of the text encodes those words too.
                dropped = [*words, *graph.features.vector_columns.get(name, ())]
                features = drop_features(graph.features, np.isin(np.arange(len(graph.features)), dropped))
                graph, has_partial_drop = restrict_columns(graph, features, graph.relations), True
            elif finding.is_dropped:
                graph = drop_inputs(graph, [name])
            if finding.is_dropped or is_first_pass:
                findings[name] = finding
        if not has_partial_drop:
            break
    if not findings:
        return graph
    # A customer id also fails the rule, but its remedy is a hold-out by group, which needs the column.
    groups = detect_groups(original, np.sort(train), by_date=False) if comparable is None else None
    if groups and findings.keys() & set(groups.columns):
        return remove_leakage(original.with_provenance(trusted=(*sorted(trusted), *groups.columns)), train)
    return trust_all_inputs(graph).with_provenance(
        warnings=(*graph.provenance.warnings, *map(format_finding, findings.values())),
        unconfirmed=tuple(name for name in findings if findings[name].kind == "unconfirmed"),
    )


def find_removed_inputs(graph: Graph, screened: Graph) -> set[str]:
    """Return the columns and relations of `graph` that `screened` lacks, wholly or in part."""
    return set(_count_features(graph) - _count_features(screened))


def trust_all_inputs(graph: Graph) -> Graph:
    """Mark every column and relation as trusted, which exempts it from the screening."""
    return graph.with_provenance(trusted=(*list_input_columns(graph), *list_relation_names(graph)))


def _count_features(graph: Graph) -> Counter[str]:
    """Count the features of each column. A relation counts as one."""
    tables = [graph.features, *(relation.attributes for relation in graph.relations)]
    return Counter(
        chain(*(table.columns for table in tables), (relation.name for relation in graph.relations))
    )


def _find_depleted_words(
    features: Features, column: str, labelled: np.ndarray, unlabelled: np.ndarray
) -> np.ndarray:
    """Return the words of `column` that are rarer in the unlabelled rows, the most frequent first."""
    hits, other_hits = (
        np.bincount(features.matrix[rows].indices, minlength=len(features)) for rows in (labelled, unlabelled)
    )
    p_values = bdtr(other_hits, hits + other_hits, len(unlabelled) / (len(labelled) + len(unlabelled)))
    is_halved = 2 * other_hits * len(labelled) < hits * len(unlabelled)
    is_depleted = (p_values < np.where(is_halved, *_WORD_ALPHAS)) | ((other_hits == 0) & (hits > 0))
    is_word = (features.kinds == FeatureKind.WORD) & (np.array(features.columns, object) == column)
    words = np.flatnonzero(is_depleted & is_word)
    return words[np.argsort(-hits[words], kind="stable")]
