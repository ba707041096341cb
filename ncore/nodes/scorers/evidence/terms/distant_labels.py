"""Label propagation: the training labels, diffused along the edges."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from ncore.core.attributions import Attributions, Breakdown, TermDescription, get_entry_rows, make_node_source
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.ridge import RidgeTargets
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.views import View, ViewFit
from ncore.numerics.graph_inputs import build_edge_inputs
from ncore.numerics.kernels.blocks import allocate_block, get_padded_width, to_block
from ncore.numerics.kernels.operators import DiffusionOperator

_VIEW_NAME = "distant_labels"
# The step range and the exponent are judgement calls.
_MIN_STEPS, _MAX_STEPS = 5, 20
_NORMALISATION_EXPONENT = 0.8


class DistantLabels(EvidenceTerm):
    description = TermDescription(
        "Distant labels", "the known labels around it", "Known labels, spread a few steps along the edges."
    )

    def build_views(self, graph: Graph) -> dict[str, View]:
        edges = graph.derived(build_edge_inputs)
        return {
            _VIEW_NAME: LabelPropagationView(
                transition=edges.transition, prior_weight=0.5, enabled=edges.constants.has_edges
            )
        }

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        return Breakdown(self.description, attribute_to_labels(batch, _VIEW_NAME))


def attribute_to_labels(batch: NodeBatch, name: str) -> list[Attributions]:
    """Attribute the output of the LabelPropagationView `name` to the labelled nodes."""
    view, fit, train_labels = batch.views[name], batch.scorer.fits.get(name), batch.train_labels
    if not (isinstance(view, LabelPropagationView) and isinstance(fit, LabelPropagationFit)):
        return []
    diffusion = view.get_diffusion(fit)
    weights = diffusion.get_rows(batch.nodes, batch.detail)
    labels = train_labels.visible_labels.ravel().take(
        weights.indices * np.int64(NUM_SLICES) + batch.slices.take(get_entry_rows(weights))
    )
    weights.data = weights.data * (labels >= 0)
    labels = labels[weights.data != 0]
    weights.eliminate_zeros()
    if batch.detail == "all":
        totals = weights.sum(1)
    else:  # `weights` omits distant labels
        totals = batch.fitted.get_cached(
            name, lambda: diffusion.forward(to_block(train_labels.visible_labels >= 0))
        )[batch.nodes, batch.slices]
    projections = batch.scorer.weights[name][:, None, None] * train_labels.contrasts
    attributions = batch.attribute_entries(
        make_node_source(batch.graph), weights, train_labels.label_contrasts, projections, labels
    )
    return [attributions.scale_rows(1 / _compute_normaliser(totals))]


@dataclass(frozen=True)
class LabelPropagationFit(ViewFit):
    num_steps: int

    def __post_init__(self) -> None:
        if not _MIN_STEPS <= self.num_steps <= _MAX_STEPS:
            raise ValueError(f"num_steps must be from {_MIN_STEPS} to {_MAX_STEPS}, got {self.num_steps}")


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelPropagationView(View):
    transition: sp.csr_array
    _diffusions: dict[LabelPropagationFit, DiffusionOperator] = field(default_factory=dict, init=False)

    @property
    def cost(self) -> float:
        return np.inf  # a single long task, so schedule it first

    def fit(self, train_labels: SlicedLabels, targets: RidgeTargets) -> LabelPropagationFit:
        """Choose the number of steps: more for a lower fraction of labelled nodes."""
        num_steps = np.ceil(3 * (train_labels.num_nodes / len(train_labels.nodes)) ** 0.5)
        return LabelPropagationFit(int(np.clip(num_steps, _MIN_STEPS, _MAX_STEPS)))

    def get_diffusion(self, fit: LabelPropagationFit) -> DiffusionOperator:
        """Return the operator for `fit`, cached because it holds per-graph arrays."""
        diffusion = DiffusionOperator(self.transition, fit.num_steps, restart=max(1 / fit.num_steps, 0.1))
        return self._diffusions.setdefault(fit, diffusion)

    def predict_block(self, fit: ViewFit, train_labels: SlicedLabels) -> np.ndarray:
        assert isinstance(fit, LabelPropagationFit)
        size, labels = len(train_labels.contrasts), train_labels.visible_labels
        mass_columns = slice(NUM_SLICES * size, NUM_SLICES * (size + 1))
        # Each label diffuses its contrasts, and a 1 that measures the label mass reaching a node.
        seeds = allocate_block(len(labels), get_padded_width(mass_columns.stop))
        seeds[:] = 0
        seeds[:, mass_columns] = labels >= 0
        contrasts = np.vstack([train_labels.label_contrasts, np.zeros(size)], dtype=np.float32)
        # Label -1 takes the row of zeros.
        seeds[:, : mass_columns.start] = contrasts.take(labels, 0).reshape(len(labels), -1)
        diffused = self.get_diffusion(fit).forward(seeds)
        normalisers = _compute_normaliser(diffused[:, mass_columns]).repeat(size, 1)
        return to_block(diffused[:, : mass_columns.start] / normalisers)


def _compute_normaliser(label_mass: np.ndarray) -> np.ndarray:
    """Return the divisor of diffused labels. The exponent below 1 keeps distant labels weaker."""
    return (label_mass + 1e-9) ** _NORMALISATION_EXPONENT
