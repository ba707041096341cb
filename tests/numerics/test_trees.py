from dataclasses import replace
from functools import cache

import lightgbm
import numpy as np
import pytest
from scipy.special import log_softmax

from ncore.numerics.trees.bins import MISSING_CODE, NUM_CODES, Binner
from ncore.numerics.trees.boosting import BoostingParameters, fit_boosters
from ncore.numerics.trees.decomposition import decompose_boosters
from ncore.numerics.trees.growing import Trees
from ncore.numerics.trees.shapes import ShapeFunctions

ROWS, FOLDS = 1500, 3
CATEGORICAL = np.array([False, False, True, False, True])


def generate_example(classes):
    rng = np.random.default_rng(classes)
    values = rng.normal(size=(ROWS, 5)).astype(np.float32)
    values[:, 2], values[:, 4] = rng.integers(9, size=ROWS), rng.integers(2, size=ROWS)
    signal = (
        2 * values[:, 0] * (values[:, 2] % 3 == 0)
        + values[:, 1]
        + np.sign(values[:, 4] - 0.5) * np.sign(values[:, 3])
    )
    labels = np.digitize(signal + rng.normal(size=ROWS) / 2, np.linspace(-1, 1, classes - 1))
    values[:, 1:3][rng.random((ROWS, 2)) < 0.1] = np.nan
    return Binner.fit(values, CATEGORICAL).transform(values), labels


@cache
def fit_example(classes):
    codes, labels = generate_example(classes)
    initial_scores = np.zeros((ROWS, classes))
    boosters = fit_boosters(
        codes, CATEGORICAL, labels, initial_scores, np.arange(ROWS) % FOLDS, BoostingParameters(0.3, 0.7)
    )
    return codes, boosters, decompose_boosters(boosters, codes, FOLDS, np.arange(classes), classes)


def predict_scores(trees, codes):
    """Return the centred scores of `trees`, by walking each from its root to a leaf."""
    scores, rows = np.zeros((len(codes), trees.values.shape[2])), np.arange(len(codes))
    for inputs, sides, values in zip(*trees, strict=True):
        side = sides[0, codes[:, inputs[0]]]
        scores += values[2 * side + sides[1 + side, codes[rows, inputs[1 + side]]]]
    return scores - scores.mean(1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 4, 9])
def test_the_shapes_add_up_to_the_trees_scores_on_any_codes(classes):
    codes, boosters, shapes = fit_example(classes)
    unseen = np.random.default_rng(0).integers(NUM_CODES, size=(2000, 5), dtype=np.uint8)
    codes, all_shapes = np.vstack([codes, unseen]), np.arange(len(shapes.inputs))
    expected = [predict_scores(trees, codes) for trees in boosters.values()]
    assert len(boosters[0].inputs) > 10
    assert [3, 4, 4] in boosters[0].inputs.tolist()
    for slice_index, scores in enumerate([*expected, np.mean(expected, 0)]):
        total = shapes.sum_scores(codes, np.full(len(codes), slice_index), all_shapes)
        np.testing.assert_allclose(total + shapes.intercept[slice_index], scores, atol=1e-5)
        np.testing.assert_allclose(
            shapes.values[shapes.find_cells(codes, all_shapes), slice_index].sum(1), total, atol=1e-5
        )


@pytest.mark.parametrize("classes", [2, 4])
def test_the_out_of_fold_loss_is_as_low_as_lightgbms(classes):
    (codes, labels), folds = generate_example(classes), np.arange(ROWS) % FOLDS
    shapes = fit_example(classes)[2]
    scores = shapes.sum_scores(codes, folds, np.arange(len(shapes.inputs))) + shapes.intercept[folds]
    objective = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    settings = {"max_depth": 2, "learning_rate": 0.3, "lambda_l2": 1, "num_threads": 1, "verbose": -1}
    values = np.where(codes == MISSING_CODE, np.nan, codes)
    history = lightgbm.cv(
        settings | objective,
        lightgbm.Dataset(values, labels, categorical_feature=np.flatnonzero(CATEGORICAL).tolist()),
        200,
        [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(FOLDS)],
    )
    expected = min(next(losses for name, losses in history.items() if name.endswith("mean")))
    assert -log_softmax(scores, 1)[np.arange(ROWS), labels].mean() < 1.02 * expected


def test_a_folds_trees_do_not_depend_on_its_labels():
    (codes, labels), folds = generate_example(4), np.arange(ROWS) % FOLDS
    changed = np.where(folds == 0, np.maximum(labels, 1), labels)
    first, second = (
        fit_boosters(
            codes[:, :3], CATEGORICAL[:3], targets, np.zeros((ROWS, 4)), folds, BoostingParameters(0.1, 1)
        )
        for targets in (labels, changed)
    )
    np.testing.assert_array_equal(first[0].values[:10], second[0].values[:10])
    assert not np.array_equal(first[1].values[:10], second[1].values[:10])


def test_shapes_are_centred_and_tables_have_no_main_effects():
    codes, _, shapes = fit_example(2)
    items = shapes.values[shapes.find_cells(codes, np.arange(len(shapes.inputs))), -1, 1]
    assert np.abs(items.mean(0)).max() < 2e-3
    pure_interaction, strongest = np.argsort(-np.abs(items).mean(0) * ~shapes.is_curve)[:2]
    assert shapes.inputs[[pure_interaction, strongest]].tolist() == [[3, 4], [0, 2]]
    table = items[:, strongest]
    for side, column in enumerate([0, 2]):
        groups = shapes.code_offsets[strongest, side, codes[:, column]]
        assert max(abs(table[groups == group].mean()) for group in np.unique(groups)) < 0.02 * table.std()


def test_added_shapes_score_the_sum_with_one_shape_for_each_pair():
    codes, boosters, long = fit_example(2)
    first_trees = {fold: Trees(*(array[:5] for array in trees)) for fold, trees in boosters.items()}
    short = decompose_boosters(first_trees, codes, FOLDS, np.arange(2), 2)
    both, slices = (
        ShapeFunctions.from_sum([long, short.scale_slices(np.arange(FOLDS + 1))]),
        np.arange(ROWS) % (FOLDS + 1),
    )
    first, second, added = (
        model.sum_scores(codes, slices, np.arange(len(model.inputs))) for model in (long, short, both)
    )
    np.testing.assert_allclose(added, first + slices[:, None] * second, atol=1e-5)
    assert len(both.inputs) == len(long.inputs)


def test_pruning_tables_leaves_other_shapes_unchanged():
    codes, _, shapes = fit_example(2)
    pruned, slices = shapes.prune_tables(codes, 1), np.arange(ROWS) % (FOLDS + 1)
    remaining = np.flatnonzero(shapes.is_curve | (shapes.inputs == [3, 4]).all(1))
    assert len(pruned.inputs) == len(remaining) < len(shapes.inputs)
    np.testing.assert_array_equal(
        pruned.sum_scores(codes, slices, np.arange(len(remaining))),
        shapes.sum_scores(codes, slices, remaining),
    )


def test_noise_grows_no_trees_and_prints_nothing(capfd):
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(ROWS, 5), dtype=np.uint8)
    labels, initial_scores = rng.integers(2, size=ROWS), np.zeros((ROWS, 2))
    boosters = fit_boosters(
        codes, CATEGORICAL, labels, initial_scores, np.arange(ROWS) % FOLDS, BoostingParameters(0.3, 1)
    )
    assert not len(decompose_boosters(boosters, codes, FOLDS, np.arange(2), 2).inputs)
    fit_example(3)
    assert capfd.readouterr().out == ""


def test_codes_match_searchsorted_and_saturate_beyond_the_fitted_range():
    rng = np.random.default_rng(0)
    values = np.c_[
        rng.normal(size=999), np.maximum(rng.normal(size=999), 0), rng.integers(MISSING_CODE, size=999)
    ]
    binner = Binner.fit(values.astype(np.float32), np.array([False, False, True]))
    codes = binner.transform(values)
    for column in range(3):
        assert (
            codes[:, column] == np.searchsorted(binner.thresholds[column], values[:, column], "right")
        ).all()
    assert (codes[:, 2] == values[:, 2]).all()
    assert ((codes[:, 1] == 0) == (values[:, 1] == 0)).all()
    assert binner.transform(np.array([[1e9, np.nan, 0]])).tolist() == [[codes[:, 0].max(), MISSING_CODE, 0]]


def test_out_of_range_code_offsets_are_rejected():
    shapes = fit_example(2)[2]
    with pytest.raises(ValueError, match="inconsistent"):
        replace(shapes, code_offsets=shapes.code_offsets + 1)
