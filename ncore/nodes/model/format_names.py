"""The type names and keys of the model file format, and the classes and fields that they stand for.

The stored names are part of the format and never change. To rename a class or a field, change only its Python
name here. A new field needs a key, a default, an entry in `OPTIONAL_KEYS` and a new format version.
"""

from dataclasses import dataclass
from typing import Self

from ncore.core.gate import Gate
from ncore.nodes.model import FitSettings, ModelState
from ncore.nodes.model.drift import FeatureProfile
from ncore.nodes.model.signature import FeatureSignature, GraphSignature, RelationSignature
from ncore.nodes.refiner.inputs import InputEncoder, RelationStatistics
from ncore.nodes.refiner.model import Refiner
from ncore.nodes.refiner.networks import FeatureNetwork, GraphNetwork
from ncore.nodes.scorers.evidence.kernel_ridge import KernelFit
from ncore.nodes.scorers.evidence.scorer import EvidenceScorer
from ncore.nodes.scorers.evidence.terms.distant_labels import LabelPropagationFit
from ncore.nodes.scorers.evidence.trees import TreeInputs, TreeModel
from ncore.nodes.scorers.evidence.views import RidgeFit
from ncore.nodes.scorers.paper.class_statistics import ClassStatistics
from ncore.nodes.scorers.paper.scorer import PaperScorer
from ncore.nodes.scorers.paper.similarity import ClassSums, Scaling
from ncore.nodes.scorers.paper.weights import Weights
from ncore.numerics.aggregates import DegreeStatistics, LinkAggregates, NeighbourAggregates
from ncore.numerics.encoding import Encoder, QuantileTransformer, VectorScaler
from ncore.numerics.extractors import OwnColumns
from ncore.numerics.graph_inputs import EdgeConstants, InputConstants
from ncore.numerics.routes import Route
from ncore.numerics.trees.bins import Binner
from ncore.numerics.trees.shapes import ShapeFunctions
from ncore.validation.link_times import AsOfRule


@dataclass(frozen=True)
class StoredType:
    """The name of a class in a model file, and the key of each of its fields."""

    name: str
    keys: dict[str, str]  # field name → key

    @classmethod
    def from_names(cls, name: str, keys: str, /, **key_by_field: str) -> Self:
        """`keys` lists, separated by spaces, the keys that equal a field's name. Keywords give the rest."""
        return cls(name, {key: key for key in keys.split()} | key_by_field)


STORED_TYPES: dict[type, StoredType] = {
    ModelState: StoredType.from_names(
        "Model",
        "settings signature constants profile ids folds class_counts scorer refiner gate "
        "adjustments schema warnings decision forecast",
        has_external_refiner="outside_refiner",
    ),
    FitSettings: StoredType.from_names("Settings", "scorer metric margin seed split weights"),
    GraphSignature: StoredType.from_names(
        "Signature", "classes features directed relations kinds as_of_rule"
    ),
    AsOfRule: StoredType.from_names("AsOfRule", "time_names event_names column"),
    FeatureSignature: StoredType.from_names("FeatureNames", "names kinds columns"),
    RelationSignature: StoredType.from_names("RelationName", "name directed attributes"),
    InputConstants: StoredType.from_names("InputConstants", "encoder word_ranker edges"),
    Encoder: StoredType.from_names(
        "Encoder",
        "words numbers ranker flags vectors",
        idf="rarity",
        presence_weights="commonness",
        flag_scales="flag_sizes",
        nonzero_fractions="shares",
    ),
    VectorScaler: StoredType.from_names("VectorScaler", "features means scales"),
    QuantileTransformer: StoredType.from_names("Ranker", "knots counts"),
    EdgeConstants: StoredType.from_names(
        "EdgeConstants",
        "ranker degree_cap routes",
        has_edges="linked",
        has_one_way_arcs="one_way",
        mean_weight="typical_weight",
    ),
    Route: StoredType.from_names("Route", "relation direction sign", sign_attribute="signed_by"),
    FeatureProfile: StoredType.from_names(
        "FeatureProfile",
        "histograms by_kind by_link_table encoder",
        sample_size="sampled",
        node_count="nodes",
        nonzero_fractions="shares",
    ),
    PaperScorer: StoredType.from_names("PaperScorer", "weights temperature", class_statistics="profiles"),
    Weights: StoredType.from_names(
        "Weights",
        "prior neighbours similarity compatibility order_inferred order_known "
        "order_similarity centroid_drift",
    ),
    ClassStatistics: StoredType.from_names(
        "ClassProfiles", "prior compatibility scaling", class_sums="members"
    ),
    Scaling: StoredType.from_names("Scaling", "mean deviation"),
    ClassSums: StoredType.from_names("Members", "sums sizes"),
    EvidenceScorer: StoredType.from_names(
        "EvidenceScorer",
        "fits weights bias matrices routes route_matrices trees factors",
        class_counts="counts",
        initial_weights="first_weights",
        initial_bias="first_bias",
    ),
    RidgeFit: StoredType.from_names(
        "RidgeFit", "coefficients offset centred", centred_means="typical", has_node_columns="by_node"
    ),
    KernelFit: StoredType.from_names("KernelFit", "vectors coefficients gamma nodes labels citations"),
    LabelPropagationFit: StoredType.from_names("LabelReach", "", num_steps="steps"),
    TreeModel: StoredType.from_names("Trees", "inputs shapes", binner="bins"),
    TreeInputs: StoredType.from_names(
        "TreeInputs",
        "",
        own_columns="own",
        belief_classes="believed",
        aggregates="summaries",
        aggregate_indices="kept",
    ),
    OwnColumns: StoredType.from_names("OwnColumns", "columns"),
    DegreeStatistics: StoredType.from_names("EdgeStatistics", "route"),
    NeighbourAggregates: StoredType.from_names(
        "NeighbourSummaries", "flags routes", numeric_features="measurements"
    ),
    LinkAggregates: StoredType.from_names("LinkSummaries", "routes"),
    Binner: StoredType.from_names("Bins", "", thresholds="cuts"),
    ShapeFunctions: StoredType.from_names(
        "Shapes", "inputs starts values", code_offsets="places", intercept="offset"
    ),
    Refiner: StoredType.from_names(
        "Refiner",
        "encoder prior_weight bias feature_network graph_network training_loss holdout_loss warnings",
        baseline="typical",
        holdout_folds="honest_folds",
    ),
    InputEncoder: StoredType.from_names(
        "InputEncoder", "ranker", relation_statistics="roles", means="centres", standard_deviations="spreads"
    ),
    RelationStatistics: StoredType.from_names("Roles", "routes", kind_count="kinds"),
    FeatureNetwork: StoredType.from_names(
        "FeatureNetwork",
        "bias",
        input_weights="of_columns",
        output_weights="to_classes",
        output_bias="class_bias",
    ),
    GraphNetwork: StoredType.from_names(
        "GraphNetwork",
        "bias layer_bias",
        input_weights="of_columns",
        label_weights="of_labels",
        self_weights="of_self",
        neighbour_weights="of_neighbours",
        output_weights="to_classes",
    ),
    Gate: StoredType.from_names("Gate", "metric margin scorer refiner fixed broken size"),
}

# The (type name, key) pairs that an older version lacks. Reading such a file uses the field's default.
OPTIONAL_KEYS = {
    ("FeatureProfile", "shares"),  # added in version 2
    ("FeatureProfile", "by_kind"),  # version 2
    ("Model", "forecast"),  # version 3
    ("Signature", "as_of_rule"),  # version 3
    ("FeatureProfile", "by_link_table"),  # version 3
    ("FeatureProfile", "encoder"),  # version 3
    ("Encoder", "vectors"),  # version 4
}
