"""A refiner applied to one graph. Corrections are computed on first use."""

from functools import cached_property
from typing import Any

import numpy as np

from ncore.core.attributions import Breakdown, ClassPairs
from ncore.core.edit import Edit
from ncore.core.graph import Graph
from ncore.nodes.refiner.breakdown import attribute_correction
from ncore.nodes.refiner.inputs import NO_FOLD, NetworkInputs
from ncore.nodes.refiner.model import MAX_LOCAL_FRACTION, Refiner
from ncore.nodes.scorers.base import FoldedLabels


class Refinement:
    """`refiner` on `graph`, which has no labels and is aligned with the training graph."""

    def __init__(self, refiner: Refiner, graph: Graph, train_labels: FoldedLabels) -> None:
        self.refiner, self.graph, self.train_labels = refiner, graph, train_labels
        self.prior_weight = refiner.prior_weight
        # (nodes, corrections), keyed by whether the nodes are labelled. Unlabelled nodes need one forward
        # pass over the graph, and labelled nodes one for each fold.
        self._groups: dict[bool, tuple[np.ndarray, np.ndarray]] = {}
        self._last_breakdown: tuple[int, Breakdown] | None = None

    @property
    def correction(self) -> np.ndarray:
        """The correction [nodes, classes]. A labelled node is scored with the labels of its fold masked."""
        return self.compute_correction(np.arange(self.graph.num_nodes))

    def compute_correction(self, nodes: np.ndarray) -> np.ndarray:
        """Return `correction[nodes]`. For a few nodes, only their receptive field is computed."""
        correction = np.empty((len(nodes), len(self.refiner.bias)), np.float32)
        for labelled in (False, True):
            mask = (self._inputs.folds[nodes] != NO_FOLD) == labelled
            if (
                labelled not in self._groups
                and np.count_nonzero(mask) > MAX_LOCAL_FRACTION * self.graph.num_nodes
            ):
                group = np.flatnonzero((self._inputs.folds != NO_FOLD) == labelled)
                self._groups[labelled] = group, self.refiner.compute_correction(self._inputs, group)
            if labelled in self._groups:
                group, values = self._groups[labelled]
            else:
                group = np.unique(nodes[mask])
                values = self.refiner.compute_correction(self._inputs, group)
            correction[mask] = values[np.searchsorted(group, nodes[mask])]
        return correction

    def compute_breakdown(self, nodes: np.ndarray, class_pairs: ClassPairs | None = None) -> Breakdown:
        """Attribute the correction of `nodes`, or only its difference within `class_pairs`."""
        if class_pairs or len(nodes) != 1:
            return attribute_correction(self.refiner, self._inputs, nodes, class_pairs)
        cached_breakdown = self._last_breakdown
        if cached_breakdown is None or cached_breakdown[0] != nodes[0]:
            cached_breakdown = self._last_breakdown = (
                int(nodes[0]),
                attribute_correction(self.refiner, self._inputs, nodes),
            )
        return cached_breakdown[1]

    def apply_edit(self, edit: Edit, graph: Graph) -> Refinement:
        """Return this refinement on the edited `graph`. The labels of `edit` are visible to every fold."""
        if edit == Edit(edit.node):
            return self
        train_labels, (nodes, labels) = (
            self.train_labels,
            np.array(list(edit.labels.items()), int).reshape(-1, 2).T,
        )
        node_labels, node_folds = self._inputs.labels.copy(), self._inputs.folds.copy()
        node_labels[nodes], node_folds[nodes] = labels, NO_FOLD
        labelled_nodes = np.union1d(train_labels.nodes, nodes)
        return Refinement(
            self.refiner,
            graph,
            FoldedLabels(labelled_nodes, node_labels[labelled_nodes], node_folds[labelled_nodes]),
        )

    @cached_property
    def _inputs(self) -> NetworkInputs:
        return self.refiner.build_inputs(self.graph, self.train_labels)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_inputs"}
        return state | {"_last_breakdown": None}  # a Breakdown holds closures, which cannot be pickled
