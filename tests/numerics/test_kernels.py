from typing import get_args

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from ncore.core.features import to_compact_csr
from ncore.numerics.kernels import sparse
from ncore.numerics.kernels.binning import digitize_columns
from ncore.numerics.kernels.blocks import to_block
from ncore.numerics.kernels.operators import (
    Detail,
    DiffusionOperator,
    ProductOperator,
    SparseOperator,
    build_mean_operator,
    normalize_adjacency,
)

fast_settings = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def make_random_matrix(rng, rows, columns, density=0.2):
    return to_compact_csr(sp.random_array((rows, columns), density=density, rng=rng, format="csr"))


@fast_settings
@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 9, 24, 47, 70]))
def test_products_match_dense_ones(seed, rows, columns, width):
    rng = np.random.default_rng(seed)
    matrix = make_random_matrix(rng, rows, columns)
    block, other = (to_block(rng.normal(size=(size, width))) for size in (columns, rows))
    selected = np.flatnonzero(rng.random(rows) < 0.5).astype(np.int32)
    dense, weights = matrix.toarray(), rng.normal(size=rows)
    assert np.allclose(sparse.multiply_block(matrix, block), dense @ block, atol=1e-5)
    blended = sparse.multiply_block(matrix, block, selected, blend=(0.25, other))
    assert np.allclose(blended, (0.75 * dense @ block + 0.25 * other)[selected], atol=1e-5)
    transposed = sparse.multiply_transposed(matrix, to_block(other[selected]), selected)
    assert np.allclose(transposed, dense[selected].T @ other[selected], atol=1e-5)
    assert np.allclose(sparse.multiply_vector(weights, matrix), weights @ dense)
    assert np.array_equal(sparse.take_rows(matrix, selected[::-1]).toarray(), dense[selected[::-1]])


@pytest.mark.parametrize("density", [0.6, 1.0])
@pytest.mark.parametrize(
    "rows", [None, np.arange(4999, 0, -3, dtype=np.int32), np.empty(0, np.int32)], ids=["all", "some", "none"]
)
def test_wide_products_of_dense_matrices_match_scipy_on_any_number_of_threads(monkeypatch, density, rows):
    rng = np.random.default_rng(0)
    matrix = make_random_matrix(rng, 5000, 20, density)
    selected = matrix if rows is None else matrix[rows]
    block, other = (to_block(rng.normal(size=(size, 96))) for size in selected.shape[::-1])
    results = []
    for count in ("1", "3"):
        monkeypatch.setenv("NCORE_THREADS", count)
        products = sparse.multiply_block(matrix, block, rows), sparse.multiply_transposed(matrix, other, rows)
        results.append(np.vstack(products))
    assert np.array_equal(*results)
    assert np.allclose(results[0], np.vstack([selected @ block, selected.T @ other]), atol=1e-3)


@pytest.mark.parametrize("columns", [200, 40_000])
@pytest.mark.parametrize("rows", [None, np.arange(0, 80_000, 2, dtype=np.int32)], ids=["all", "some"])
def test_large_products_are_the_same_on_any_number_of_threads(monkeypatch, columns, rows):
    rng = np.random.default_rng(0)
    matrix = make_random_matrix(rng, 80_000, columns, density=28 / columns)
    selected = matrix if rows is None else matrix[rows]
    block, other = (to_block(rng.normal(size=(size, 24))) for size in selected.shape[::-1])
    results = []
    for count in ("1", "3"):
        monkeypatch.setenv("NCORE_THREADS", count)
        results.append(
            np.vstack(
                [sparse.multiply_block(matrix, block, rows), sparse.multiply_transposed(matrix, other, rows)]
            )
        )
    assert np.array_equal(*results)
    assert np.allclose(results[0], np.vstack([selected @ block, selected.T @ other]), atol=1e-3)


@fast_settings
@given(st.integers(0, 999), st.integers(0, 600))
def test_digitize_columns_matches_searchsorted(seed, rows):
    rng = np.random.default_rng(seed)
    values = rng.integers(-5, 6, (rows, 3)).astype(np.float32)
    values[rng.random(values.shape) < 0.1] = np.nan
    thresholds = np.array([[-3, 0, 2], [1, np.inf, np.inf], [np.inf] * 3], np.float32)
    expected = [np.searchsorted(*pair, "right") for pair in zip(thresholds, values.T, strict=True)]
    assert np.array_equal(
        digitize_columns(values, thresholds, 99), np.where(np.isnan(values.T), 99, expected)
    )


def test_high_degree_row_is_summed_accurately():
    hub = build_mean_operator(to_compact_csr(sp.csr_array(np.ones((1, 300_000)))))
    assert hub.forward(to_block(np.full((300_000, 1), 0.7)))[0, 0] == pytest.approx(0.7, abs=2e-5)


@fast_settings
@given(st.integers(0, 999))
def test_operators_match_dense_matrices(seed):
    rng = np.random.default_rng(seed)
    arcs = make_random_matrix(rng, 12, 12)
    adjacency, features = to_compact_csr(arcs + arcs.T), make_random_matrix(rng, 12, 5, 0.5)
    looped = adjacency.toarray() + 2 * np.eye(12)
    step = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1)))
    dense = np.eye(12)
    for _ in range(3):
        dense = 0.8 * step @ dense + 0.2 * np.eye(12)
    dense = dense @ features.toarray()
    operator = ProductOperator(
        DiffusionOperator(normalize_adjacency(adjacency, 2.0), 3, 0.2), SparseOperator(features)
    )
    rows = np.array([1, 4, 7], np.int32)
    forward_block, backward_block = (to_block(rng.normal(size=(size, 3))) for size in (5, 3))
    assert np.allclose(operator.forward(forward_block, rows), dense[rows] @ forward_block, atol=1e-5)
    assert np.allclose(operator.backward(backward_block, rows), dense[rows].T @ backward_block, atol=1e-5)
    assert np.allclose(operator.outer.get_rows(rows) @ features.toarray(), dense[rows], atol=1e-6)
    assert np.allclose(operator.outer.sum_rows()[rows], operator.outer.get_rows(rows).sum(1), atol=1e-6)
    exact, strong, adjacent = (operator.outer.get_rows(rows, detail).toarray() for detail in get_args(Detail))
    exact[np.arange(3), rows] = 0
    assert np.allclose(strong, exact * (exact > 0.02 * exact.max(1, keepdims=True)), atol=1e-6)
    assert (
        np.array_equal(adjacent > 0, adjacency[rows].toarray() * exact > 0)
        and (adjacent <= exact + 1e-6).all()
    )
