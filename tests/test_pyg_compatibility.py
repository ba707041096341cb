"""ncore.pyg makes PyG usable, patches nothing that works, and is not needed for node classification."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_torchscript_patch_is_still_needed():
    error = run_python("import torch_geometric").stderr
    assert "has no attribute 'script'" in error, "PyG imports unpatched: delete the script patch"


def test_the_annotation_patch_is_still_needed():
    from ncore import pyg

    assert pyg.torch_geometric.inspector.eval_type is pyg._evaluate_annotation, "delete _evaluate_annotation"


def test_a_users_own_layer_runs_and_torch_is_left_unchanged(tmp_path):
    script = tmp_path / "own_layer.py"
    script.write_text("""
import sys
import ncore.pyg
import torch
from torch_geometric.nn import MessagePassing, Sequential

class NeighbourSum(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j: "torch.Tensor") -> torch.Tensor:
        return x_j

if __name__ == "__main__":  # Sequential imports its caller's file
    network = Sequential("x: Tensor, edge_index", [(NeighbourSum(), "x, edge_index -> x")])
    print(network(torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])).flatten().tolist())
    print(hasattr(torch.jit, "script"), sorted(name for name in sys.modules if name.startswith("ncore.")))
""")
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.splitlines() == ["[0.0, 0.0, 3.0]", "False ['ncore.pyg']"]


def test_node_classification_runs_where_pyg_cannot_be_imported(load_benchmark):
    load_benchmark("texas")
    result = run_python("""
import os, sys, tempfile
sys.modules["torch_geometric"] = None
with tempfile.TemporaryDirectory() as os.environ["NCORE_CACHE"]:
    import ncore, ncore.ui.server, ncore.warmup
    ncore.warmup.warm_up()
    run = ncore.fit(ncore.load("texas"))
    print(run.gate is not None, len(run.explain(0).terms) > 0)
""")
    assert result.stdout.split() == ["True", "True"], result.stderr
