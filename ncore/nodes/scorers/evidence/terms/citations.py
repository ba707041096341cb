"""Attribution of a kernel ridge's output to the training rows that a node resembles."""

import numpy as np

from ncore.core.attributions import Attributions, AttributionSource, split_by_cost
from ncore.nodes.scorers.evidence.kernel_ridge import KernelFit, KernelView
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.slices import reshape_by_slice

OTHER_ROWS = "all other training rows"
_MAX_CITED_ROWS = 32  # in one explanation; a judgement call


def cite_training_rows(batch: NodeBatch, name: str, view: KernelView, fit: KernelFit) -> list[Attributions]:
    """Return attributions that sum to the weighted output of the view called `name`.

    They list each node's strongest rows and the sum of the others. With `batch.class_pairs`, a node has one
    entry: the whole margin, under the row of the winning class that adds most to it.
    """
    contrasts = batch.train_labels.contrasts
    projections = (batch.scorer.weights[name][:, None, None] * contrasts).astype(np.float32)
    table = batch.fitted.get_cached(  # [slices, classes, rows]
        name, lambda: projections.mT @ reshape_by_slice(fit.coefficients, len(contrasts)).transpose(1, 2, 0)
    )
    source = AttributionSource(
        "example",
        name,
        lambda nodes, rows: fit.citations[rows].tolist(),
        lambda node, row: (int(fit.nodes[row]),) * bool(fit.nodes[row] >= 0),
    )
    result = []
    width = len(fit.vectors) * (1 if batch.class_pairs else table.shape[1])
    for part in split_by_cost(np.full(len(batch.nodes), width)):
        rows, slices = np.arange(len(batch.nodes))[part], batch.slices[part]
        similarities = view.compute_similarities(fit, batch.nodes[part])
        if batch.class_pairs:
            winners, rivals = (classes[part] for classes in batch.class_pairs)
            margins = similarities * (table[slices, winners] - table[slices, rivals])
            # A row of another class is cited only if no row of the winning class adds to the margin.
            strongest = np.where(fit.labels == winners[:, None], margins, 1e-6 * margins).argmax(1)
            result.append(Attributions(source, rows, strongest, margins.sum(1, np.float64)[:, None]))
            continue
        values = (similarities[:, None] * table[slices]).mT.astype(np.float64)
        cited = np.argsort(-np.ptp(values, 2), axis=1, kind="stable")[:, :_MAX_CITED_ROWS]
        cited_values = np.take_along_axis(values, cited[:, :, None], 1)
        others = Attributions.from_offset(OTHER_ROWS, values.sum(1) - cited_values.sum(1))
        result += [
            Attributions(
                source, rows.repeat(cited.shape[1]), cited.ravel(), cited_values.reshape(cited.size, -1)
            ),
            Attributions(others.source, rows, others.indices, others.values),
        ]
    return result
