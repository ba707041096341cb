"""Hold-out strategies. Each splitter divides a graph's labelled nodes into trials."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from ncore.core.graph import Graph
from ncore.core.metrics import select_positive_class
from ncore.core.splits import FOLD_COUNT, assign_folds, shuffle_keys
from ncore.validation.groups import EntityGroups, compute_group_keys
from ncore.validation.timeline import Timeline

# What happens to held-out rows' links to labels: reduced to the unlabelled rows' level, kept, or all cut.
type LabelLinks = Literal["match", "keep", "cut"]

USER_REQUEST = "you asked for it"

# The sizes below are judgement calls that trade the width of the interval against the number of fits.
MIN_LABEL_COUNT = 10  # with fewer labels, none is held out
_TARGET_TEST_ROWS = 4000  # held-out rows after which no further trial runs
_TARGET_RARE_ROWS = 400  # the same for the rarer of two classes
_MIN_PART_ROWS = 10_000  # rows in each part, before the labels are divided into more than FOLD_COUNT parts
_MIN_UNITS_PER_PART = 500  # with fewer groups in a part, every part is held out in turn
_TIME_SLICE_COUNT = FOLD_COUNT * FOLD_COUNT  # so that the first block alone can be divided into inner folds


@dataclass(frozen=True, eq=False)
class Trial:
    """The node indices of one fit. If `val` is None, the gate is evaluated on `test`."""

    train: np.ndarray
    val: np.ndarray | None
    test: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Splitter(ABC):
    """A hold-out strategy. A subclass sets `strategy`, and implements `description` and `split`."""

    strategy: ClassVar[str]  # reported as `hold_out.by` in JSON output

    reason: str = USER_REQUEST  # completes "The hold-out is <description>, because ..."
    is_user_specified: bool = False  # if so, drift gives a warning and does not withhold the estimate
    label_links: LabelLinks = "match"
    timeline: Timeline | None = None  # set if the trials are ordered in time
    groups: EntityGroups | None = None  # labelled rows that must stay on one side of a trial
    seed: int = 0

    @property
    @abstractmethod
    def description(self) -> str:
        """How the held-out rows are chosen. It completes "The hold-out is ..."."""

    @abstractmethod
    def split(self, graph: Graph) -> tuple[Trial, ...]:
        """Return the trials, in the order to run them. The first one decides the gate."""

    def get_units(self, graph: Graph) -> np.ndarray | None:
        """Return a code for each node, or None if rows are independent. A unit is never divided."""
        return None if self.groups is None else _expand_to_nodes(graph, self.groups.codes)

    def assign_inner_folds(self, graph: Graph, train: np.ndarray) -> np.ndarray | None:
        """Return each node's cross-validation fold within `train`, or None for the scorer's default.

        The inner folds keep units whole, so the scorer tunes under the conditions of the test.
        """
        units = self.get_units(graph)
        if units is None or len(np.unique(units[train])) < FOLD_COUNT:
            return None
        folds = np.zeros(graph.num_nodes, np.int64)
        folds[train] = self._partition_units(graph, train, units[train], FOLD_COUNT)
        return folds

    def _partition_units(
        self, graph: Graph, nodes: np.ndarray, units: np.ndarray, part_count: int
    ) -> np.ndarray:
        """Assign whole units to parts in serpentine order, which balances sizes and classes."""
        units = pd.factorize(units)[0]
        sizes, labels = np.bincount(units), graph.labels[nodes]
        keys = shuffle_keys(compute_group_keys(units, graph.keys[nodes]), self.seed)
        # Large units are ordered by size. Small ones share a size bucket, and are ordered by their classes.
        size_buckets = sizes * 10 * part_count // len(nodes)
        label_excess = np.bincount(units, labels) - sizes * labels.mean()
        ranks = np.argsort(np.lexsort((keys, label_excess.round(6), -size_buckets)))
        rounds, offsets = np.divmod(ranks, part_count)
        return np.where(rounds % 2, part_count - 1 - offsets, offsets)[units]


@dataclass(frozen=True, eq=False)
class PredefinedSplitter(Splitter):
    """The single trial that the graph's own split defines."""

    strategy = "own"
    description = "the graph's own test set"

    trial: Trial

    def split(self, graph: Graph) -> tuple[Trial, ...]:
        return (self.trial,)


class RandomSplitter(Splitter):
    """Stratified k-fold, stopped as soon as enough labels are held out for a precise estimate."""

    strategy = "random"
    description = "chosen at random"

    def split(self, graph: Graph) -> tuple[Trial, ...]:
        labelled = np.flatnonzero(graph.labels >= 0)
        if len(labelled) < MIN_LABEL_COUNT:
            return ()
        test_size = _compute_test_size(graph.labels[labelled])
        part_count = _count_parts(len(labelled), test_size)
        parts = assign_folds(graph.keys[labelled], graph.labels[labelled], self.seed, part_count)
        return _rotate_parts(labelled, parts, part_count, test_size)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupSplitter(Splitter):
    """Grouped k-fold: no group has rows on both sides of a trial."""

    strategy = "group"

    groups: EntityGroups

    @property
    def description(self) -> str:
        return f"by {self.groups.description}"

    def split(self, graph: Graph) -> tuple[Trial, ...]:
        labelled, group_count = np.flatnonzero(graph.labels >= 0), len(np.unique(self.groups.codes))
        test_size = _compute_test_size(graph.labels[labelled])
        part_count = _count_parts(len(labelled), test_size)
        if group_count < _MIN_UNITS_PER_PART * part_count:
            part_count, test_size = min(group_count, FOLD_COUNT), len(labelled)
        parts = self._partition_units(graph, labelled, self.groups.codes, part_count)
        return _rotate_parts(labelled, parts, part_count, test_size)


class ClusterSplitter(GroupSplitter):
    """Grouped k-fold over clusters of linked nodes, for a hold-out whose links to labels are cut."""

    strategy = "unlinked"
    description = "without links to labels"


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeSplitter(Splitter):
    """Expanding window: each fifth of the labels is predicted from the earlier ones."""

    strategy = "date"

    timeline: Timeline

    @property
    def description(self) -> str:
        grouping = f", and by {self.groups.description}" if self.groups else ""
        return (
            f"the {'earliest' if self.timeline.is_reversed else 'latest'} by {self.timeline.name}{grouping}"
        )

    def split(self, graph: Graph) -> tuple[Trial, ...]:
        blocks = self._assign_periods(graph)[1]
        last = int(blocks.max())
        if np.sum(blocks == last) >= _compute_test_size(graph.labels[graph.labels >= 0]):
            schedule = [(last - 1, last)]
        else:
            schedule = [(block, block) for block in (last - 1, last, *range(last - 2, 0, -1))]
        trials = (self._build_trial(graph, blocks, *pair) for pair in schedule)
        return tuple(trial for trial in trials if len(trial.train) and len(trial.test))

    def get_units(self, graph: Graph) -> np.ndarray:
        return _expand_to_nodes(graph, self._assign_periods(graph)[0])

    def _partition_units(
        self, graph: Graph, nodes: np.ndarray, units: np.ndarray, part_count: int
    ) -> np.ndarray:
        """Assign consecutive time slices to the same part."""
        ranks = np.unique(units, return_inverse=True)[1]
        return ranks * part_count // (ranks.max() + 1)

    def _assign_periods(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return each labelled node's time slice, and the block of slices that it is held out with."""
        times = self.timeline.values[graph.labels >= 0]
        slices = _assign_time_slices(times)
        blocks = np.unique(slices // FOLD_COUNT, return_inverse=True)[1]
        if blocks.max() < 2:  # One date has most of the labels, so the last two dates are the test blocks.
            times = np.nan_to_num(times, nan=-np.inf)
            slices = blocks = np.searchsorted(np.unique(times)[-2:], times, "right")
        return slices, blocks

    def _build_trial(self, graph: Graph, blocks: np.ndarray, val_block: int, test_block: int) -> Trial:
        labelled = np.flatnonzero(graph.labels >= 0)
        is_train, is_held_out = blocks < val_block, np.isin(blocks, (val_block, test_block))
        if self.groups:
            # Of the groups that span the boundary, half train and the other half are held out.
            codes = self.groups.codes
            prefers_train = compute_group_keys(codes, graph.keys[labelled])[codes] % 2 == 0
            is_train &= prefers_train | ~np.isin(codes, codes[is_held_out])
            is_held_out &= ~np.isin(codes, codes[is_train])
        val = None if val_block == test_block else labelled[is_held_out & (blocks == val_block)]
        return Trial(labelled[is_train], val, labelled[is_held_out & (blocks == test_block)])


def is_nested_in_time(groups: EntityGroups, times: np.ndarray) -> bool:
    """Return whether over 90% of the rows are in groups that lie within one time block, as a day's do."""
    block_counts = (
        pd.Series(_assign_time_slices(times) // FOLD_COUNT).groupby(groups.codes).transform("nunique")
    )
    return bool((block_counts > 1).mean() < 0.1)


def _assign_time_slices(times: np.ndarray) -> np.ndarray:
    """Bin `times` by quantile. Equal times share a slice, and NaN goes to the first."""
    has_time = ~np.isnan(times)
    _, inverse, counts = np.unique(times[has_time], return_inverse=True, return_counts=True)
    midpoints = (np.cumsum(counts) - counts / 2) / counts.sum()
    slices = np.zeros(len(times), np.int64)
    slices[has_time] = (midpoints * _TIME_SLICE_COUNT).astype(np.int64)[inverse]
    return slices


def _compute_test_size(labels: np.ndarray) -> float:
    """Return the number of held-out rows that gives a precise estimate."""
    positive = select_positive_class(labels)
    return max(_TARGET_TEST_ROWS, 0 if positive is None else _TARGET_RARE_ROWS / np.mean(labels == positive))


def _count_parts(label_count: int, test_size: float) -> int:
    return max(FOLD_COUNT, int(label_count // max(test_size, _MIN_PART_ROWS)))


def _rotate_parts(
    nodes: np.ndarray, parts: np.ndarray, part_count: int, test_size: float
) -> tuple[Trial, ...]:
    """Return one trial if a part has `test_size` rows, or else hold parts out in turn until that many are."""
    if len(nodes) >= FOLD_COUNT * test_size:
        return (Trial(nodes[parts > 1], nodes[parts == 1], nodes[parts == 0]),)
    trial_count = min(part_count, int(np.ceil(test_size * part_count / len(nodes))))
    return tuple(Trial(nodes[parts != part], None, nodes[parts == part]) for part in range(trial_count))


def _expand_to_nodes(graph: Graph, codes: np.ndarray) -> np.ndarray:
    """Scatter the labelled nodes' `codes` into an array over all nodes, with -1 elsewhere."""
    units = np.full(graph.num_nodes, -1)
    units[graph.labels >= 0] = codes
    return units
