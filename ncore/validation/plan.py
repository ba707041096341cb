"""Validation plans: trials in which held-out rows lack whatever the unlabelled rows lack.

`choose_splitter` selects the hold-out strategy. `plan_validation` takes any splitter, removes later links,
leakage and extrapolated dates from the graph, and matches the held-out rows' links to the unlabelled rows'.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ncore.core.errors import InputError, format_name_list, make_unknown_error
from ncore.core.findings import Finding, FindingKind
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT, make_stratified_split
from ncore.core.times import Instant
from ncore.output.findings import format_finding
from ncore.validation.as_of import LabelledHistory, detect_as_of_column, resolve_as_of
from ncore.validation.connectivity import LabelConnectivity, detect_connectivity_shift
from ncore.validation.groups import EntityGroups, compute_group_keys, detect_groups, group_by_column
from ncore.validation.labelled_split import get_labelled_split
from ncore.validation.leakage import find_removed_inputs, remove_leakage, trust_all_inputs
from ncore.validation.link_times import AGE_SUFFIX, AsOfRule, select_inputs
from ncore.validation.rewiring import isolate_blocks, partition_nodes
from ncore.validation.splitters import (
    MIN_LABEL_COUNT,
    USER_REQUEST,
    ClusterSplitter,
    GroupSplitter,
    LabelLinks,
    PredefinedSplitter,
    RandomSplitter,
    Splitter,
    TimeSplitter,
    Trial,
    is_nested_in_time,
)
from ncore.validation.subsets import get_unlabelled_targets, hash_to_uniform
from ncore.validation.timeline import (
    detect_timeline,
    drop_date_columns,
    find_extrapolated_dates,
    get_timeline,
)

_LABEL_LINKS: dict[str, LabelLinks] = {"auto": "match", "random": "keep", "unlinked": "cut"}  # by `hold_out`

# Judgement calls.
_RECENT_QUANTILE = 0.7  # training rows from this quantile of time onwards are compared in weak leakage tests
_MIN_DISTINCT_DAYS = 4  # with fewer held-out days, rows are resampled one by one and not by day


@dataclass(frozen=True, eq=False)
class ValidationPlan:
    """The trials to run, and the graph that each of them and the final model may read."""

    graph: Graph  # without leakage and extrapolated dates
    splitter: Splitter
    trials: tuple[Trial, ...]  # the first decides the gate
    description: str  # how the held-out rows are chosen
    reason: str  # why they are chosen that way
    groups: np.ndarray | None = None  # a code for each node; rows of one group are not independent tests
    connectivity: LabelConnectivity | None = None  # set if links to labels are cut down to this level
    history: LabelledHistory | None = None  # set if the links are dated
    notes: tuple[str, ...] = ()

    @property
    def is_batched(self) -> bool:
        """Whether each trial holds out one batch of linked rows, as the unlabelled rows are one batch."""
        return self.connectivity is not None and self.splitter.timeline is None and len(self.trials) > 1

    @property
    def labelled_nodes(self) -> np.ndarray:
        """The nodes that the final model trains on."""
        return np.flatnonzero(self.history.usable_mask if self.history else self.graph.labels >= 0)

    @property
    def is_forecast(self) -> bool:
        """Whether the labels describe an earlier as-of date than the predictions."""
        return bool(self.history and (self.history.label_date or self.history.dated.rule.column))

    @cached_property
    def current_graph(self) -> Graph:
        """The graph as the unlabelled rows see it."""
        if not self.history or self.history.is_current:
            return self.graph
        return select_inputs(self.history.current.build_current_view(), self.graph)

    def get_sampling_units(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bootstrap unit and the time of each of `nodes`. Times are 0 without a timeline."""
        timeline = self.splitter.timeline
        if timeline is None:
            return nodes if self.groups is None else self.groups[nodes], np.zeros(len(nodes))
        times = timeline.values[nodes].astype(np.float64)
        days = np.floor(times) if timeline.is_date else times
        return days if len(np.unique(days)) >= _MIN_DISTINCT_DAYS else -1.0 - nodes, times

    def build_trial_graph(self, trial: Trial) -> Graph:
        """Return the graph that `trial` may read: later links hidden, and links to labels cut."""
        graph, history = self.graph, self.history
        if history and not history.is_current and (self.splitter.timeline or history.dated.rule.column):
            graph = select_inputs(history.build_view(np.r_[trial.train, trial.test]), graph)
        if self.connectivity is None:
            return graph
        # Each inner fold is a block. The next two blocks are the validation rows and the test rows.
        blocks, folds = (
            np.full(graph.num_nodes, FOLD_COUNT),
            self.splitter.assign_inner_folds(graph, trial.train),
        )
        blocks[trial.train] = 0 if folds is None else folds[trial.train]
        blocks[trial.test] = FOLD_COUNT + 1
        labelled = np.flatnonzero(graph.labels >= 0)
        keys = graph.keys[labelled]
        if (groups := self.splitter.groups) and not self.splitter.timeline:
            keys = compute_group_keys(groups.codes, keys)[groups.codes]
        is_isolated = hash_to_uniform(keys, 5) < self.connectivity.isolated_fraction
        return isolate_blocks(graph, labelled, blocks[labelled], is_isolated, self.connectivity)


def choose_splitter(
    graph: Graph,
    latest_by: str | None = None,
    group_by: str | None = None,
    hold_out: str = "auto",
    seed: int = 0,
) -> Splitter:
    """Return the requested splitter, or the one whose held-out rows are most like the unlabelled rows."""
    if hold_out not in _LABEL_LINKS:
        raise make_unknown_error("hold-out", hold_out, _LABEL_LINKS)
    request_count = (latest_by is not None) + (group_by is not None) + (hold_out == "random")
    if request_count > 1:
        raise InputError("Choose one way to hold labels out: by date, by group or at random.")
    is_user_specified = request_count > 0 or hold_out != "auto"
    if not is_user_specified and (trial := _get_predefined_trial(graph, seed)):
        return PredefinedSplitter(trial, reason="the graph has one", label_links="keep", seed=seed)

    labelled = np.flatnonzero(graph.labels >= 0)
    if request_count:
        timeline = None if latest_by is None else get_timeline(graph, latest_by)
        groups = None if group_by is None else group_by_column(graph, labelled, group_by)
    else:
        timeline = detect_timeline(graph)
        groups = detect_groups(graph, labelled, by_date=timeline is not None)
    if len(labelled) < MIN_LABEL_COUNT:
        return RandomSplitter(reason="", is_user_specified=is_user_specified, seed=seed)

    splitter: Splitter
    if timeline:
        if groups and is_nested_in_time(groups, timeline.values[labelled]):
            groups = None
        kind: FindingKind = "earlier_rows" if timeline.is_reversed else "later_rows"
        reason = USER_REQUEST if is_user_specified else format_finding(Finding(kind, timeline.name))
        splitter = TimeSplitter(timeline=timeline, groups=groups, reason=reason)
    elif groups:
        reason = format_finding(groups.finding) if groups.finding else USER_REQUEST
        splitter = GroupSplitter(groups=groups, reason=reason)
    elif is_user_specified:
        splitter = RandomSplitter()
    elif len(get_unlabelled_targets(graph)):
        splitter = RandomSplitter(
            reason="no date, group or lack of links sets the rows to be predicted apart"
        )
    else:
        splitter = RandomSplitter(reason="there are no unlabelled rows to match")
    return replace(
        splitter, is_user_specified=is_user_specified, label_links=_LABEL_LINKS[hold_out], seed=seed
    )


def plan_validation(graph: Graph, splitter: Splitter, as_of: Instant | None = None) -> ValidationPlan:
    """Remove the inputs that the unlabelled rows cannot use, and plan `splitter`'s trials on the rest."""
    trials, groups = splitter.split(graph), splitter.groups
    date_columns, history = find_extrapolated_dates(graph, splitter.timeline), None
    if dated := resolve_as_of(graph, as_of, AsOfRule.from_graph(graph)):
        history = LabelledHistory(detect_as_of_column(dated), graph.labels >= 0, splitter.timeline)
        trials = _restrict_trials(trials, history.usable_mask)
        graph = history.build_joint_view()
        graph = graph.with_provenance(warnings=(*graph.provenance.warnings, *history.describe_label_date()))
        date_columns += history.list_overwritten_dates()
        date_columns = [name for name in graph.features.names if name in date_columns]
    # Along a timeline, ages differ between labelled and unlabelled rows without being leaks.
    ages = _list_age_columns(graph) if splitter.timeline else ()
    graph = graph.with_provenance(
        trusted=(*graph.provenance.trusted, *date_columns, *ages, *(groups.columns if groups else ()))
    )
    screen = partial(_screen_leakage, graph, splitter)
    is_predefined = isinstance(splitter, PredefinedSplitter)
    screened = screen(trials[0].train if is_predefined and trials else np.flatnonzero(graph.labels >= 0))
    units = splitter.get_units(graph)
    plan = ValidationPlan(
        screened, splitter, trials, splitter.description, splitter.reason, units, history=history
    )
    plan = _drop_dates(plan, date_columns)
    if is_predefined or not trials:
        return plan
    if splitter.label_links != "keep":
        plan = _match_connectivity(plan)
    if not (leaks := find_removed_inputs(graph, screened)):
        return plan
    # A trial counts only if its training labels show every leak, so held-out labels never select features.
    trials = tuple(trial for trial in plan.trials if leaks <= find_removed_inputs(graph, screen(trial.train)))
    names = format_name_list(sorted(leaks))
    note = f"It takes every label to show the leak in {names}, so none could be held out."
    return replace(plan, trials=trials, notes=plan.notes if trials else (*plan.notes, note))


def check_random_split(graph: Graph) -> tuple[str, ...]:
    """Return a warning if a random split of a user's graph would be optimistic. Call via `graph.derived`."""
    if not graph.provenance.from_tables or graph.fixed_splits or not len(get_unlabelled_targets(graph)):
        return ()
    if not (graph.labels >= 0).any():
        return ()
    plan = plan_validation(trust_all_inputs(graph), choose_splitter(graph))
    if isinstance(plan.splitter, RandomSplitter):
        return ()
    return (
        f"Scores on a random split may flatter the model, because {plan.reason}. The Predictions page and "
        "`ncore predict` give an estimate that allows for this.",
    )


def _get_predefined_trial(graph: Graph, seed: int) -> Trial | None:
    """Return the labelled nodes of the graph's first split, if its training and test sets have any."""
    if not graph.fixed_splits or not (graph.labels[graph.fixed_splits[0].train] >= 0).any():
        return None
    split = get_labelled_split(graph, 0)
    if not len(split.test):
        return None
    if len(split.val):
        return Trial(split.train, split.val, split.test)
    train_labels = np.where(np.isin(np.arange(graph.num_nodes), split.train), graph.labels, -1)
    inner = make_stratified_split(graph.keys, train_labels, seed, (3, 1, 0))
    return Trial(inner.train, inner.val, split.test)


def _screen_leakage(graph: Graph, splitter: Splitter, train: np.ndarray) -> Graph:
    """Remove the leaks that the labels of `train` show. Weak ones must show in independent, recent rows."""
    comparable, units = None, splitter.get_units(graph)
    if splitter.groups:
        ordered = train[np.argsort(graph.keys[train])]
        codes = splitter.groups.codes[np.searchsorted(np.flatnonzero(graph.labels >= 0), ordered)]
        comparable = ordered[np.unique(codes, return_index=True)[1]]
    if splitter.timeline and units is not None:
        recent = train[units[train] >= np.quantile(units[train], _RECENT_QUANTILE)]
        comparable = recent if comparable is None else np.intersect1d(recent, comparable)
    return remove_leakage(graph, train, comparable)


def _restrict_trials(trials: tuple[Trial, ...], keep_mask: np.ndarray) -> tuple[Trial, ...]:
    """Return the trials with only the nodes in `keep_mask`, without those that have no nodes left."""
    restricted = []
    for trial in trials:
        train, test = (nodes[keep_mask[nodes]] for nodes in (trial.train, trial.test))
        val = None if trial.val is None or not keep_mask[trial.val].any() else trial.val[keep_mask[trial.val]]
        if len(train) and len(test):
            restricted.append(Trial(train, val, test))
    return tuple(restricted)


def _list_age_columns(graph: Graph) -> list[str]:
    tables = [graph.features, *(relation.attributes for relation in graph.relations)]
    pairs = (pair for table in tables for pair in zip(table.names, table.columns, strict=True))
    return [column for name, column in pairs if name.endswith(AGE_SUFFIX)]


def _drop_dates(plan: ValidationPlan, date_columns: list[str]) -> ValidationPlan:
    graph, notes = plan.graph, []
    if date_columns:
        graph = drop_date_columns(graph, date_columns)
        notes.append(
            f"The model does not read {', '.join(map(repr, date_columns))}: what a date told of the labelled "
            "rows cannot be carried over to other dates."
        )
    # Trusted inputs stop each fit from repeating the leakage tests on fewer labels.
    return replace(plan, graph=trust_all_inputs(graph), notes=tuple(notes))


def _match_connectivity(plan: ValidationPlan) -> ValidationPlan:
    """Give the held-out rows as few links to labels as the unlabelled rows have."""
    graph, splitter, first = plan.graph, plan.splitter, plan.trials[0]
    visible = first.train if first.val is None else np.concatenate([first.train, first.val])
    connectivity = (
        LabelConnectivity.without_label_links(graph)
        if splitter.label_links == "cut"
        else detect_connectivity_shift(graph, first.test, visible)
    )
    if connectivity is None:
        return plan
    reason = format_finding(connectivity.finding)
    if isinstance(splitter, RandomSplitter):
        clusters = EntityGroups(partition_nodes(graph, np.flatnonzero(graph.labels >= 0), connectivity))
        reason = splitter.reason if splitter.is_user_specified else reason
        splitter = ClusterSplitter(
            groups=clusters, is_user_specified=splitter.is_user_specified, seed=splitter.seed
        )
        trials = splitter.split(graph)
        trials = _restrict_trials(trials, plan.history.usable_mask) if plan.history else trials
        plan = replace(plan, splitter=splitter, trials=trials, description=splitter.description)
    else:
        reason = f"{plan.reason}, and {reason}"
        plan = replace(plan, description=f"{plan.description}, {ClusterSplitter.description}")
    plan = replace(plan, reason=reason, connectivity=connectivity)
    if not plan.is_batched:
        return plan
    batches = np.zeros(graph.num_nodes, np.int64)
    for index, trial in enumerate(plan.trials):
        batches[trial.test] = index
    return replace(plan, groups=batches)
