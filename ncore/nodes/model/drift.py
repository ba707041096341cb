"""Feature drift: the node columns, link attributes and link counts that differ from the training graph's."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind, Features, format_number
from ncore.core.graph import Graph
from ncore.numerics.encoding import Encoder, encode_piecewise_linear, extract_dense_columns, sample_nodes
from ncore.numerics.graph_inputs import InputConstants
from ncore.validation.link_times import AGE_SUFFIX

# A column has drifted if its total variation distance exceeds MIN_DRIFT_DISTANCE plus an allowance for
# sampling noise, of NOISE_STANDARD_ERRORS in each bin. Both values are judgement calls.
MIN_DRIFT_DISTANCE = 0.1
NOISE_STANDARD_ERRORS = 1.5
_DAMAGED = "The model is damaged: its feature profile does not match its columns."


@dataclass(frozen=True, eq=False)
class ColumnDrift:
    """A drifted column's total variation distance, and its distribution in training and in the new rows."""

    distance: float
    bins: pd.DataFrame  # the fractions of rows `before` and `after`, indexed by the bin's label
    is_numeric: bool


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """A histogram of each numeric column, and the fraction of nodes with each other feature.

    Each node kind has its own profile in `by_kind`. Otherwise a change in the mix of kinds would look like
    drift in every column. Model format 1 has one profile for all nodes.
    """

    histograms: np.ndarray  # [numeric columns, bins]; the last bin is for missing values
    sample_size: int
    node_count: int
    nonzero_fractions: np.ndarray | None = None  # None in format 1: the encoder's are used
    by_kind: dict[str, FeatureProfile] = field(default_factory=dict)
    by_link_table: dict[str, FeatureProfile] | None = None  # see `_build_link_tables`; None before format 3
    encoder: Encoder | None = None  # of a link table; nodes use the model's

    @classmethod
    def from_graph(cls, graph: Graph, encoder: Encoder) -> FeatureProfile:
        kinds = {
            kind: cls._from_rows(graph.features, graph.keys, encoder, nodes)
            for kind, nodes in _group_nodes_by_kind(graph, skip_empty=True).items()
        }
        link_tables = {}
        for name, (table, keys) in _build_link_tables(graph).items():
            table_encoder = Encoder.fit(table, keys)
            profile = cls._from_rows(table, keys, table_encoder, np.arange(len(keys)))
            link_tables[name] = replace(profile, encoder=table_encoder)
        return cls(np.zeros((0, 0)), 0, graph.num_nodes, by_kind=kinds, by_link_table=link_tables)

    def measure_drift(self, graph: Graph, constants: InputConstants) -> dict[str, ColumnDrift]:
        """Return each drifted column of the aligned `graph`, by decreasing distance."""
        distances = dict[str, ColumnDrift]()
        skip_empty = self.by_link_table is not None
        kinds = _group_nodes_by_kind(graph, skip_empty) if self.by_kind else {"": np.arange(graph.num_nodes)}
        for kind, profile in (self.by_kind or {"": self}).items():
            if kind in kinds:
                distances |= profile._compute_distances(
                    graph.features, graph.keys, constants.encoder, kinds[kind]
                )
        link_tables = _build_link_tables(graph) if self.by_link_table else {}
        for name, profile in (self.by_link_table or {}).items():
            if name in link_tables and profile.encoder:
                table, keys = link_tables[name]
                distances |= profile._compute_distances(table, keys, profile.encoder, np.arange(len(keys)))
        return dict(sorted(distances.items(), key=lambda item: -item[1].distance))

    @classmethod
    def _from_rows(
        cls, table: Features, keys: np.ndarray, encoder: Encoder, indices: np.ndarray
    ) -> FeatureProfile:
        if len(table) != len(encoder.nonzero_fractions):
            raise InputError(_DAMAGED)
        rows, numeric_columns, matrix = indices[sample_nodes(keys[indices])], encoder.numbers, table.matrix
        ranks = encoder.ranker.transform(extract_dense_columns(matrix, numeric_columns, rows))
        totals = encode_piecewise_linear(ranks, numeric_columns).matrix.sum(0, dtype=np.float64)
        histograms = totals.reshape(len(numeric_columns), -1 if len(numeric_columns) else 0) / len(rows)
        nonzero_fractions = np.bincount(matrix[rows].indices, minlength=matrix.shape[1]) / len(rows)
        for scaler in encoder.vectors:  # a dimension is never 0, so count the values above its training mean
            nonzero_fractions[scaler.features] = (scaler.transform(matrix, rows) > 0).mean(0)
        return cls(histograms, len(rows), len(indices), nonzero_fractions.astype(np.float32))

    def _compute_distances(
        self, table: Features, keys: np.ndarray, encoder: Encoder, indices: np.ndarray
    ) -> dict[str, ColumnDrift]:
        current = self._from_rows(table, keys, encoder, indices)
        columns, variance = (
            np.array(table.columns, object),
            1 / self.sample_size + 1 / current.sample_size,
        )
        count_columns = np.setdiff1d(np.arange(len(columns)), encoder.numbers)
        before, after = (
            encoder.nonzero_fractions if profile.nonzero_fractions is None else profile.nonzero_fractions
            for profile in (self, current)
        )
        if self.histograms.shape != current.histograms.shape or before.shape != after.shape:
            raise InputError(_DAMAGED)
        bin_columns = columns[encoder.numbers].repeat(self.histograms.shape[1])
        bins = pd.concat(
            [
                _compare_bins(bin_columns, self.histograms.ravel(), current.histograms.ravel(), variance),
                _compare_bins(columns[count_columns], before[count_columns], after[count_columns], variance),
            ]
        )
        totals = bins.groupby("column", sort=False).sum()
        # Values in no bin, such as a false flag or an unseen category, form one more bin.
        unbinned_difference = (
            (1 - totals["before"]).clip(lower=0) - (1 - totals["after"]).clip(lower=0)
        ).abs()
        size = 2 * totals[["before", "after"]].max(axis=1).clip(lower=1)
        distances, noise = (totals["moved"] + unbinned_difference) / size, 2 * totals["noise"] / size
        # Ages rise whenever a history grows, which says nothing of how the data is generated.
        ages = columns[np.array([name.endswith(AGE_SUFFIX) for name in table.names], bool)]
        drifted = distances[(distances > MIN_DRIFT_DISTANCE + noise) & ~distances.index.isin(ages)]
        if drifted.empty:
            return {}
        bins["label"] = _list_bin_labels(table, encoder, self.histograms.shape[1], count_columns)
        bins_by_column, numeric_columns = bins.groupby("column"), set(bin_columns)
        return {
            str(column): ColumnDrift(
                round(float(distance), 3),
                _merge_bins(bins_by_column.get_group(column)),
                column in numeric_columns,
            )
            for column, distance in drifted.items()
        }


def _list_bin_labels(table: Features, encoder: Encoder, bin_count: int, others: np.ndarray) -> list[str]:
    """Return the training quantile nearest to each histogram bin, then a label for each of `others`."""
    labels = []
    for index, knots, count in zip(encoder.numbers, encoder.ranker.knots, encoder.ranker.counts, strict=True):
        centres = knots[np.linspace(0, max(count - 1, 0), bin_count - 1).round().astype(int)]
        prefix = table.names[index].removeprefix(table.columns[index]).strip(" :,")
        texts = [format_number(table.kinds[index], centre) if count else "present" for centre in centres]
        labels += [f"{prefix} {text}".strip() for text in (*texts, "missing")]
    for index in others:
        suffix = table.names[index].removeprefix(table.columns[index]).strip(" =:")
        labels.append(suffix or ("yes" if table.kinds[index] >= FeatureKind.FLAG else "not 0"))
    return labels


def _merge_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Sum one column's `bins` by label, add a bin for values that are in none, and drop the empty ones."""
    merged = bins.groupby("label", sort=False)[["before", "after"]].sum().astype(float)
    merged.loc["no" if merged.index.tolist() == ["yes"] else "(other)"] = (1 - merged.sum()).clip(lower=0)
    return merged[merged.max(axis=1) > 1e-4]


def _group_nodes_by_kind(graph: Graph, skip_empty: bool) -> dict[str, np.ndarray]:
    """Group nodes by kind and by whether they are predicted, since context nodes often have no features.

    `skip_empty` omits context nodes without links, such as events after the as-of date, which no row reads.
    """
    codes = 2 * (0 if graph.kind_indices is None else graph.kind_indices.astype(np.int64)) + ~graph.targets
    codes[~graph.targets & (graph.degrees == 0) & skip_empty] = -1
    names = [f"{kind}, {role}" for kind in graph.kinds or ("node",) for role in ("predicted", "bystander")]
    return {names[code]: np.flatnonzero(codes == code) for code in np.unique(codes[codes >= 0])}


def _build_link_tables(graph: Graph) -> dict[str, tuple[Features, np.ndarray]]:
    """Return samples of each relation's attributes and of the targets' link counts, with row keys."""
    tables, counts = {}, {}
    for relation in graph.relations:
        suffix = f" ({relation.name})" * (len(graph.relations) > 1)
        counts[f"number of links{suffix}"] = np.bincount(relation.edges.ravel(), minlength=graph.num_nodes)
        attributes = relation.attributes
        if len(attributes) and len(relation.edges):
            keys = graph.keys[relation.edges[:, 0]] + 3 * graph.keys[relation.edges[:, 1]]
            rows = np.arange(len(keys))[sample_nodes(keys)]
            columns = tuple(
                f"{column}{suffix or ' (links)' * (column in graph.features.columns)}"
                for column in attributes.columns
            )
            tables[f"attributes{suffix}"] = (
                replace(attributes.select_rows(rows), columns=columns),
                keys[rows],
            )
    nodes = np.flatnonzero(graph.targets)
    if len(nodes := nodes[sample_nodes(graph.keys[nodes])]):
        counts = counts or {"number of links": graph.degrees}
        values = np.column_stack([column[nodes] for column in counts.values()])
        table = Features.from_matrix(
            values, len(nodes), list(counts), [FeatureKind.NUMBER] * len(counts), list(counts)
        )
        tables["counts"] = table, graph.keys[nodes]
    return tables


def _compare_bins(
    columns: np.ndarray, before: np.ndarray, after: np.ndarray, variance: float
) -> pd.DataFrame:
    pooled = np.clip((before + after) / 2, 0, 1)
    noise = NOISE_STANDARD_ERRORS * np.sqrt(pooled * (1 - pooled) * variance) / 2
    difference = np.abs(after - before)
    return pd.DataFrame(
        {"column": columns, "before": before, "after": after, "moved": difference, "noise": noise}
    )
