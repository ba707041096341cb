import subprocess
import sys

import pytest

SCRIPT = """
import importlib, pathlib, sys
import ncore
from numba.core.dispatcher import Dispatcher
from ncore.numerics.kernels import blocks, sparse
from ncore.warmup import warm_up

warm_up(include_networks=False)
assert "torch" not in sys.modules
warm_up()
assert "torch_geometric" not in sys.modules
tilings = [sparse._choose_tiling(blocks.get_padded_width(columns)) for columns in range(1, 200)]
factories = sparse._compile_gather, sparse._compile_scatter
tiled = [factory(*tiling) for tiling in tilings for factory in factories]
assert all(kernel.signatures for kernel in tiled)
root = pathlib.Path(ncore.__file__).parent
for path in root.rglob("*.py"):  # also those that warming up never imported
    if "njit" in path.read_text("utf-8"):
        importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
kernels = {
    f"{name}.{key}": value
    for name, module in list(sys.modules.items())
    if name.startswith("ncore.")
    for key, value in vars(module).items()
    if isinstance(value, Dispatcher)
}
# A kernel that is only called by another is compiled into its caller.
inner = {name for kernel in (*kernels.values(), *tiled) for name in kernel.py_func.__code__.co_names}
print(*(name for name, kernel in kernels.items() if not kernel.signatures and kernel.__name__ not in inner))
"""


@pytest.mark.slow
def test_warming_up_leaves_no_kernel_to_compile():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == []
