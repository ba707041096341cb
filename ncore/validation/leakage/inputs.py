"""A model's inputs as one table, and a fast additive surrogate model that scores each input separately."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from ncore.core.features import FeatureKind, Features, to_compact_csr
from ncore.core.findings import InputSource
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.numerics.encoding import EncodedMatrix, Encoder
from ncore.validation.subsets import UNNAMED_RELATION, select_feature_rows

type InputKey = tuple[InputSource, str]

# Judgement calls.
_PRIOR_ROW_COUNT = 5  # shrinks the surrogate's weight of a rare value towards 0
_SHRINKAGE_Z_SCORE = 1.5  # a weight with this z-score is halved
_MAX_MEAN_RATIO = 1.25  # between the labelled and the unlabelled rows' link counts, for them to be similar


@dataclass(frozen=True, eq=False)
class InputTable:
    """The encoded inputs of a sample of rows. An input is a table column, a link attribute or a relation."""

    keys: list[InputKey]
    matrix: sp.csr_array  # [rows, encoded columns]
    membership: sp.csr_array  # [encoded columns, inputs], one-hot

    @classmethod
    def from_graph(cls, graph: Graph, rows: np.ndarray, labels: np.ndarray) -> Self:
        """Encode the inputs of `rows`. `labels` [nodes] is -1 wherever a label may not be read."""
        indices: dict[InputKey, int] = {}
        matrices, owners = [], []
        for source, features in _list_feature_blocks(graph, rows, labels):
            encodings = Encoder.fit(features, graph.keys[rows]).encode(features.matrix)
            words = EncodedMatrix(encodings.presence.matrix.sign(), encodings.presence.sources)
            encoded = EncodedMatrix.from_parts([encodings.curves, words, encodings.vectors])
            inputs = [indices.setdefault((source, column), len(indices)) for column in features.columns]
            matrices.append(encoded.matrix)
            owners.append(np.array(inputs, np.int64)[encoded.sources])
        membership = _encode_one_hot(np.concatenate(owners), len(indices))
        return cls(list(indices), sp.hstack(matrices, format="csr"), membership)

    def estimate_gains(self, labels: np.ndarray) -> np.ndarray:
        """Return the squared error [inputs, classes] that each input explains, less that due to chance.

        `labels` are those of the first rows.
        """
        matrix, targets = self.matrix[: len(labels)], _encode_one_hot(labels, labels.max() + 1)
        fractions = targets.mean(0)
        residual_sums = (matrix.T @ targets).toarray() - np.outer(matrix.sum(0), fractions)
        chance = np.outer(matrix.power(2).sum(0), fractions * (1 - fractions))
        masses = abs(matrix).sum(0)[:, None] + _PRIOR_ROW_COUNT
        return self.membership.T @ ((residual_sums**2 - chance) / masses)

    def select_inputs(self, inputs: np.ndarray) -> Self:
        membership = self.membership[:, inputs]
        columns = np.flatnonzero(np.diff(membership.indptr))
        return type(self)(
            [self.keys[index] for index in inputs], self.matrix[:, columns], membership[columns]
        )

    def score_out_of_fold(self, is_positive: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return the evidence [rows, inputs] for `is_positive`, which labels the first rows.

        Each encoded column's weight is the mean residual of its rows in the other `folds`. Unlabelled rows
        have folds too, so that they are scored exactly as labelled rows are.
        """
        labelled = self.matrix[: len(is_positive)]
        is_training = folds[: len(is_positive), None] != np.arange(FOLD_COUNT)
        residuals = is_training * (is_positive[:, None] - is_positive @ is_training / is_training.sum(0))
        sums, variances = labelled.T @ residuals, is_positive.var() * (labelled.power(2).T @ is_training)
        # Insignificant weights are shrunk, or the noise of a text's many words would hide a leaking one.
        shrinkage = sums**2 / (sums**2 + _SHRINKAGE_Z_SCORE**2 * variances + 1e-9)
        weights = shrinkage * sums / (abs(labelled).T @ is_training + _PRIOR_ROW_COUNT)
        scores, membership = np.empty((len(folds), len(self.keys)), np.float32), self.membership
        for fold in range(FOLD_COUNT):
            scores[folds == fold] = (self.matrix[folds == fold] @ (membership * weights[:, [fold]])).toarray()
        return scores


def have_similar_means(counts: np.ndarray, is_unlabelled: np.ndarray) -> bool:
    """Return whether labelled and unlabelled rows have similar mean `counts`."""
    low, high = sorted(counts[side].sum() / max(side.sum(), 1) for side in (is_unlabelled, ~is_unlabelled))
    return bool(high <= _MAX_MEAN_RATIO * low)


def _list_feature_blocks(
    graph: Graph, rows: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[InputSource, Features]]:
    """Yield the rows' own columns, and summaries of linked tables, of relations and of link attributes."""
    yield "nodes", select_feature_rows(graph.features, rows)
    if graph.context_mask is not None:
        context = np.flatnonzero(graph.context_mask)
        context_features = select_feature_rows(graph.features, context)
        yield "nodes", _average_features(graph.adjacency[rows][:, context], context_features)
    if not graph.relations:
        yield "relations", _describe_neighbours(UNNAMED_RELATION, graph.adjacency[rows], labels, rows)
    row_indices = np.full(graph.num_nodes, -1, np.int32)
    row_indices[rows] = np.arange(len(rows))
    for relation in graph.relations:
        endpoints = row_indices[relation.edges]
        links, sides = np.nonzero(endpoints >= 0)
        owners, ones = endpoints[links, sides], np.ones(len(links), np.float32)
        shape = len(rows), graph.num_nodes
        neighbours = sp.csr_array((ones, (owners, relation.edges[links, 1 - sides])), shape)
        yield "relations", _describe_neighbours(relation.name, neighbours, labels, rows)
        for mask in (sides == 0, sides == 1) if relation.directed else (sides >= 0,):
            shape = len(rows), len(relation.edges)
            incidence = sp.csr_array((ones[mask], (owners[mask], links[mask])), shape)
            yield "links", _average_features(incidence, relation.attributes)


def _average_features(weights: sp.csr_array, features: Features) -> Features:
    """Return the mean of `features` under each row of `weights`. Missing values count as 0."""
    used = np.flatnonzero(np.bincount(weights.indices))
    values = features.matrix[used]
    values.data = np.nan_to_num(values.data)
    means = to_compact_csr(sp.csr_array(_normalise_rows(weights[:, used]) @ values))
    return Features(means, features.names, features.kinds, features.columns)


def _describe_neighbours(
    name: str, neighbours: sp.csr_array, labels: np.ndarray, rows: np.ndarray
) -> Features:
    """Return the degree in one relation, and the class fractions among the labelled neighbours.

    The fractions are 0 if labelled and unlabelled rows differ in their number of labelled neighbours,
    because the hold-out strategy already allows for that.
    """
    labelled = np.flatnonzero(labels >= 0)
    votes = neighbours[:, labelled] @ _encode_one_hot(labels[labelled], labels.max() + 1)
    fractions = _normalise_rows(votes) * have_similar_means(votes.sum(1), labels[rows] < 0)
    matrix = sp.hstack([sp.csr_array(neighbours.sum(1)[:, None]), fractions], format="csr")
    kinds = [FeatureKind.NUMBER, *[FeatureKind.FLAG] * votes.shape[1]]
    return Features.from_matrix(matrix, len(rows), None, kinds, [name] * len(kinds))


def _normalise_rows(matrix: sp.csr_array) -> sp.csr_array:
    return sp.diags_array(1 / np.maximum(matrix.sum(1), 1e-9)) @ matrix


def _encode_one_hot(codes: np.ndarray, width: int) -> sp.csr_array:
    return sp.eye_array(width, dtype=np.float32, format="csr")[codes]
