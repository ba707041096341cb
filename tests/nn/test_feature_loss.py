"""The fused loss of the feature network against torch's autograd."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from ncore.core.features import to_compact_csr
from ncore.nn.backend import RandomSource, TorchSparseMatrix
from ncore.nodes.refiner.feature_training import compute_training_loss
from ncore.nodes.refiner.networks import FeatureNetwork

CPU = torch.device("cpu")


@pytest.mark.parametrize("class_count", [2, 7, 77])
def test_fused_loss_and_gradients_match_autograd(class_count):
    rng = np.random.default_rng(0)
    matrix = to_compact_csr(sp.random_array((90, 20), density=0.3, rng=rng, format="csr"))
    labels, folds = (torch.from_numpy(rng.integers(count, size=90)) for count in (class_count, 5))
    shapes = (20, 160), (160,), (5, class_count, 32), (5, class_count, 1)
    results = []
    for use_kernels in (True, False):
        random_source = RandomSource(0, CPU)
        weights = [random_source.sample_uniform(1, *shape).requires_grad_() for shape in shapes]
        inputs = TorchSparseMatrix(matrix, CPU, use_kernels)
        loss = compute_training_loss(FeatureNetwork(*weights), random_source, inputs, labels, folds) / 90
        results.append([loss, *torch.autograd.grad(loss, weights)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
