"""(entity, date) rows as the nodes of an ordinary graph."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ncore.core.features import FeatureKind, Features, Phrase
from ncore.core.graph import Graph, GraphMetadata
from ncore.core.provenance import Provenance
from ncore.core.splits import Split
from ncore.core.times import format_instant
from ncore.forecasting.aggregates import FeatureLabel
from ncore.forecasting.events import EntityHistory
from ncore.forecasting.neighbours import list_neighbours
from ncore.forecasting.task import Rows

_TYPICAL_SAMPLE_SIZE = 5000  # rows from which a feature's median is taken


@dataclass(frozen=True, eq=False)
class RowTable:
    """The rows with their feature values [rows, features], from which a graph of any subset can be built."""

    history: EntityHistory
    rows: Rows
    labels: list[FeatureLabel]
    values: np.ndarray
    linked: bool
    about: GraphMetadata = field(default_factory=GraphMetadata)
    title_column: str | None = None  # of the entity table

    @cached_property
    def ids(self) -> pd.Index:
        """Each row's node id: "C17 @ 2024-03-31"."""
        dates, inverse = np.unique(self.rows.dates, return_inverse=True)
        suffixes = pd.Index([f" @ {format_instant(date)}" for date in dates], dtype=str)
        return self.history.ids[self.rows.entities] + suffixes[inverse]

    @cached_property
    def keys(self) -> np.ndarray:
        """A hash of each row's id, for sampling that does not depend on the order of rows."""
        return pd.util.hash_array(self.ids.to_numpy(object), categorize=False)

    @cached_property
    def edges(self) -> np.ndarray:
        """The pairs [E, 2] of rows with the same date whose entities were linked by that date."""
        entities, dates = self.rows.entities, self.rows.dates
        pairs = [np.empty((0, 2), np.int64)]
        for stream in self.history.streams:
            if self.linked and stream.counterparts is not None:
                sources, others = list_neighbours(stream, entities, dates)
                index = pd.MultiIndex.from_arrays([entities, dates])
                targets = index.get_indexer(pd.MultiIndex.from_arrays([others, dates[sources]]))
                pairs.append(np.column_stack([sources, targets])[targets >= 0])
        return np.concatenate(pairs)

    @cached_property
    def phrases(self) -> dict[str, Phrase]:
        """How reasons cite each measurement. The typical value is the median of the unlabelled rows."""
        peers = np.flatnonzero(self.rows.labels < 0)
        peers = peers if len(peers) else np.arange(len(self.values))
        sample = peers[np.argsort(self.keys[peers])[:_TYPICAL_SAMPLE_SIZE]]
        medians = pd.DataFrame(self.values[sample]).median()
        return {
            label.name: replace(label.phrase, typical=None if np.isnan(median) else median)
            for label, median in zip(self.labels, medians, strict=True)
            if label.phrase
        }

    def build_graph(self, indices: np.ndarray, splits: tuple[Split, ...] = ()) -> Graph:
        """Return the graph of the rows at the ascending `indices`. It holds nothing of the other rows."""
        nodes = np.full(len(self.values), -1)
        nodes[indices] = np.arange(len(indices))
        edges = nodes[self.edges]
        names = [label.name for label in self.labels]
        kinds = [FeatureKind.NUMBER if label.phrase else FeatureKind.FLAG for label in self.labels]
        columns = [label.name if label.phrase else label.name.partition(" = ")[0] for label in self.labels]
        features = Features.from_matrix(self.values[indices], len(indices), names, kinds, columns)
        titles = self.history.attributes.get(self.title_column)
        graph = Graph.from_arrays(
            edges[(edges >= 0).all(1)],
            replace(features, phrases=self.phrases),
            self.rows.labels[indices],
            ids=self.ids[indices],
            titles=None if titles is None else titles.iloc[self.rows.entities[indices]],
            classes=self.rows.classes,
            splits=splits,
            about=replace(self.about, name=f"{self.history.table} forecast"),
        )
        # Point-in-time features cannot leak, and a strong one must not be mistaken for a leak.
        return replace(graph, provenance=Provenance(from_tables=True, trusted=tuple(dict.fromkeys(columns))))
