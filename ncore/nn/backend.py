"""torch helpers: device selection, thread limits, sparse products and seeded random numbers."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn import functional

from ncore.core.errors import InputError
from ncore.nn.arrays import (
    NORM_EPSILON,
    RowSelection,
    compute_layer_norm,
    compute_layer_norm_gradient,
    multiply_sparse_dense,
)

_MASK_PADDING = 4099  # minimum number of distinct offsets into a dropout mask

_threads_lock = threading.Lock()
_serial_threads: list[int] = []  # one entry for each active call of `limit_torch_threads`
_default_thread_count = 1


def select_device(name: str) -> torch.device:
    """Return the device called `name`. "auto" selects a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device_type, _, index = name.lower().partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"The device {name!r} is not available: torch sees {torch.cuda.device_count()} GPUs."
        )
    return torch.device(name.lower())


def run_on_device[T](name: str, function: Callable[[torch.device], T]) -> tuple[T, str | None]:
    """Return `function(device)` and a warning or None. If the GPU that "auto" chose fails, use the CPU."""
    device = select_device(name)
    if device.type == "cpu":
        return function(device), None
    try:
        return function(device), None
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:  # any GPU failure
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__
        if name != "auto":
            raise InputError(f"The device {name!r} failed ({cause}). Choose cpu or auto.") from error
    return function(torch.device("cpu")), f"The GPU failed ({cause}), so the network was trained on the CPU."


@contextmanager
def limit_torch_threads(max_threads: int = 1) -> Iterator[None]:
    """Run torch on `max_threads`. Training uses one, because floating-point sums depend on the count.

    torch keeps a count for each Python thread, and a new thread inherits the last count set in any thread. An
    overlapping call may therefore read 1, so every call restores the count that the first one read.
    """
    global _default_thread_count
    thread_id = threading.get_ident()
    with _threads_lock:
        thread_count = torch.get_num_threads()  # the first call in a thread also initialises its count
        if not _serial_threads:
            _default_thread_count = thread_count
        _serial_threads.append(thread_id)
        torch.set_num_threads(max_threads)
    try:
        yield
    finally:
        with _threads_lock:
            _serial_threads.remove(thread_id)
            if thread_id not in _serial_threads:
                torch.set_num_threads(_default_thread_count)


class TorchSparseMatrix:
    """A constant sparse matrix that multiplies tensors: by ncore's kernels on the CPU, else by torch."""

    def __init__(
        self,
        matrix: sp.csr_array,
        device: torch.device,
        use_kernels: bool | None = None,
        rows: np.ndarray | None = None,
    ) -> None:
        """Represent `matrix`, or `matrix[rows]` for int32 `rows`, which the kernels read without a copy."""
        self.matrix, self.device, self.rows = matrix, device, rows
        self.use_kernels = device.type == "cpu" if use_kernels is None else use_kernels

    def __matmul__(self, dense: torch.Tensor) -> torch.Tensor:
        return _SparseProduct.apply(dense, self)

    def multiply(self, dense: torch.Tensor, transposed: bool) -> torch.Tensor:
        if not self.use_kernels:
            return self._tensors[transposed] @ dense
        return torch.from_numpy(
            multiply_sparse_dense(self.matrix, dense.detach().numpy(), self.rows, transposed)
        )

    @cached_property
    def _tensors(self) -> list[torch.Tensor]:
        matrix = self.matrix.copy() if self.rows is None else self.matrix[self.rows]
        matrix.sum_duplicates()
        # torch warns that CSR tensors are in beta.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return [
                torch.sparse_csr_tensor(part.indptr, part.indices, part.data, part.shape, device=self.device)
                for part in (matrix, matrix.T.tocsr())
            ]


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: torch.Tensor, sparse: TorchSparseMatrix) -> torch.Tensor:
        context.sparse = sparse
        return sparse.multiply(dense, transposed=False)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:  # type: ignore[override]
        return context.sparse.multiply(gradient, transposed=True), None


class _LayerNorm(torch.autograd.Function):
    """Layer normalisation on the CPU.

    Forward and backward on 20,000 rows of 32 values take 0.7 ms, against 2.0 ms for
    `torch.nn.functional.layer_norm` (torch 2.16, one thread).
    """

    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        context.outputs = compute_layer_norm(values.detach().contiguous().numpy())
        return torch.from_numpy(context.outputs[0])

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return torch.from_numpy(compute_layer_norm_gradient(gradient.contiguous().numpy(), *context.outputs))


class RandomSource:
    """Initial weights and dropout masks from one seeded NumPy generator, identical on every device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.rng, self.device = np.random.default_rng(seed % 2**64), device
        self._masks: dict[float, torch.Tensor] = {}

    def sample_uniform(self, bound: float, *shape: int) -> torch.Tensor:
        values = (2 * self.rng.random(shape, np.float32) - 1) * np.float32(bound)
        return torch.from_numpy(values).to(self.device)

    def sample_dropout_mask(self, values: torch.Tensor, rate: float) -> torch.Tensor:
        """Return a mask for `values`: a random slice of a cached one. A new one costs more than the layer."""
        size = values.numel()
        if rate not in self._masks or len(self._masks[rate]) < size + _MASK_PADDING:
            keep_mask = self.rng.random(size + size // 8 + _MASK_PADDING, np.float32) >= rate
            self._masks[rate] = torch.from_numpy(keep_mask / np.float32(1 - rate)).to(self.device)
        start = int(self.rng.integers(len(self._masks[rate]) - size))
        return self._masks[rate][start : start + size].view(values.shape)


@dataclass(frozen=True)
class TorchOperations:
    """`arrays.Operations` on torch tensors, with gradients and dropout."""

    random_source: RandomSource
    dropout_rate: float = 0.0

    def multiply_sparse(
        self, matrix: TorchSparseMatrix, dense: torch.Tensor, rows: RowSelection | None = None
    ) -> torch.Tensor:
        if not isinstance(rows, np.ndarray):
            return matrix @ dense
        if matrix.use_kernels:
            return TorchSparseMatrix(matrix.matrix, matrix.device, rows=rows) @ dense
        return self.take_rows(matrix @ dense, rows)  # the whole matrix is on the device already

    def take_rows(self, values: torch.Tensor, rows: RowSelection) -> torch.Tensor:
        if isinstance(rows, slice):
            return values if rows.stop == len(values) else values[rows]
        return values.index_select(0, torch.from_numpy(rows).to(values.device))

    def map_row_batches(
        self, compute: Callable[[RowSelection], torch.Tensor], rows: RowSelection
    ) -> torch.Tensor:
        return compute(rows)

    def activate(self, values: torch.Tensor) -> torch.Tensor:
        if self.dropout_rate:
            values.mul_(self.random_source.sample_dropout_mask(values, self.dropout_rate))
        return torch.relu_(values)

    def layer_norm(self, values: torch.Tensor) -> torch.Tensor:
        if values.device.type == "cpu":
            return _LayerNorm.apply(values)
        return functional.layer_norm(values, values.shape[1:], eps=NORM_EPSILON)
