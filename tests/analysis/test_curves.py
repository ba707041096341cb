import numpy as np
import pytest

import ncore
from ncore.analysis.curves import SampledShapeFunctions
from ncore.core.explanation import compute_lead


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("marketplace"), refine=False).scale_terms(
        {"Combinations": 2, "Own features": 0.5}
    )


def test_a_node_marker_matches_its_explanation(run):
    node = int(run.split.test[0])
    result, explanation = SampledShapeFunctions(run, node), run.explain(node, None)
    class_pair = explanation.predicted, explanation.rival
    contrast = np.subtract(*np.eye(len(run.graph.classes))[list(class_pair)])
    items = {item.name: compute_lead(item, *class_pair) for item in explanation.evidence}
    numeric_shapes = [
        shape
        for shape in result.rank_shapes(contrast, False)
        if not result.inputs[result.pairs[shape, 0]].is_category
    ]
    for compute_shape, shapes in (
        (result.compute_curve, numeric_shapes),
        (result.compute_table, result.rank_shapes(contrast, True)),
    ):
        assert len(shapes) >= 5
        for shape in shapes[:5]:
            shape_function, marker = compute_shape(shape)
            assert marker.contributions @ contrast == pytest.approx(items[marker.description], abs=1e-4)
            assert shape_function.counts[marker.index] >= 1
            assert shape_function.counts.sum() == len(result.batch.nodes)


def test_a_graph_with_too_few_labels_for_trees_still_has_curves():
    values = np.random.default_rng(0).normal(size=(200, 2))
    result = SampledShapeFunctions(
        ncore.fit(ncore.Graph.from_arrays([], values, values[:, 1] > 0), refine=False)
    )
    contrast = np.array([-1, 1])
    curve = result.compute_curve(result.rank_shapes(contrast, False)[0])[0]
    assert curve.name == "feature 1"
    assert np.corrcoef(curve.positions, curve.contributions @ contrast)[0, 1] > 0.8
    assert not result.rank_shapes(contrast, True)
