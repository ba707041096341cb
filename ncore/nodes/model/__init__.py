"""The state of a fitted model, which holds no graph. `ncore.nodes.run.Model` adds applying and saving it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.core.gate import Gate
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT, shuffle_keys
from ncore.io.stored_schema import has_node_ids
from ncore.nodes.model.drift import ColumnDrift, FeatureProfile
from ncore.nodes.model.identity import compute_node_identities
from ncore.nodes.model.signature import GraphSignature
from ncore.nodes.refiner.model import Refiner
from ncore.nodes.scorers.base import FoldedLabels, Scorer
from ncore.numerics.graph_inputs import InputConstants
from ncore.validation.subsets import UNUSED_LINKS, drop_relations

MODEL_SUFFIX = ".ncore-model"
PRIVACY_NOTICE = (
    "A model file holds the node ids of the training graph, and words and category values from its data. "
    "With a text model or a vector column, it also holds training rows' vectors, names, classes and text."
)


@dataclass(frozen=True)
class FitSettings:
    """The arguments of a fit, with the metric resolved."""

    scorer: str
    metric: str
    margin: float
    seed: int
    split: int | None  # None if a Split object was given
    weights: Mapping[str, float] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ModelState:
    """The fields of a `Model`, which are what a model file stores, and their alignment with a graph."""

    settings: FitSettings
    signature: GraphSignature
    constants: InputConstants
    profile: FeatureProfile
    ids: pd.Index  # of the training graph's nodes; per-node coefficients are looked up by id
    folds: np.ndarray  # each id's cross-validation fold, or -1 if it was not a training node
    class_counts: np.ndarray  # of the training labels
    scorer: Scorer
    refiner: Refiner | None = None
    gate: Gate | None = None
    has_external_refiner: bool = False  # the refiner was a user's function, which is not stored
    adjustments: Mapping[str, float] = field(default_factory=dict)  # the factors given to `scale_terms`
    schema: Mapping[str, Any] | None = None  # how the training tables were read
    warnings: tuple[str, ...] = ()
    decision: Mapping[str, Any] = field(default_factory=dict)  # how its predictions are ranked and flagged
    forecast: Mapping[str, Any] | None = None  # how a forecast's rows and features are made from tables

    def __post_init__(self) -> None:
        if self.folds.shape != self.ids.shape or not (self.folds < FOLD_COUNT).all():
            raise ValueError("the folds do not match the node ids")
        if len(self.class_counts) != len(self.signature.classes):
            raise ValueError("the class counts do not match the classes")
        if len(self.constants.encoder.nonzero_fractions) != len(self.signature.features.names):
            raise ValueError("the encoder does not match the features")

    def align_graph(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """Return `graph` with the training graph's classes, features and relations, and any warnings."""
        return self.signature.align_graph(drop_relations(graph, self._get_unused_names(UNUSED_LINKS)))

    def _get_unused_names(self, key: str) -> tuple[str, ...]:
        names = (self.schema or {}).get(key, ())
        if not isinstance(names, list | tuple):
            raise InputError(f"The model is damaged: its {key!r} entry is not a list of names.")
        return tuple(map(str, names))

    def detect_drift(self, graph: Graph) -> dict[str, float]:
        """Return the total variation distance of each column that has drifted since training."""
        return {column: drift.distance for column, drift in self.measure_drift(graph).items()}

    def measure_drift(self, graph: Graph) -> dict[str, ColumnDrift]:
        """Return the distributions of each column that has drifted since training."""
        return self.profile.measure_drift(self.align_graph(graph)[0], self.constants)

    def get_trained_mask(self, graph: Graph) -> np.ndarray:
        """Return a mask of the nodes of `graph` that were training nodes."""
        return np.append(self.folds, -1)[self.get_training_indices(graph)] >= 0

    def get_training_indices(self, graph: Graph) -> np.ndarray:
        """Return each node's index in the training graph, or -1."""
        ids = (
            graph.ids
            if has_node_ids(self.schema)
            else compute_node_identities(self.align_graph(graph)[0], self.schema)
        )
        if self.ids.equals(ids):
            return np.arange(graph.num_nodes)
        if not self.ids.is_unique:
            raise InputError("The model is damaged: it lists a node id twice.")
        return self.ids.get_indexer(ids)

    def build_folded_labels(
        self, graph: Graph, nodes: np.ndarray, training_indices: np.ndarray
    ) -> FoldedLabels:
        """Return the labels of `nodes` with folds. A training node keeps the fold that it had in the fit."""
        folds = np.append(self.folds, -1)[training_indices[nodes]]
        hashed_folds = (shuffle_keys(graph.keys[nodes], self.settings.seed) % np.uint64(FOLD_COUNT)).astype(
            np.int64
        )
        return FoldedLabels(nodes, graph.labels[nodes], np.where(folds >= 0, folds, hashed_folds))

    def check_self_contained(self, action: str) -> None:
        if self.has_external_refiner:
            raise InputError(
                f"This model cannot be {action}: its refiner is your own function, and ncore has only its "
                "output for the training graph. Use run.scorer_alone().model instead."
            )

    def __repr__(self) -> str:
        gate = "no refiner" if self.gate is None else f"gate {'open' if self.gate.open else 'closed'}"
        return f"<Model: {self.settings.scorer} from {self.class_counts.sum():,} labels, {gate}>"
