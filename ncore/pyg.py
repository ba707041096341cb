"""PyTorch Geometric, patched to import and run on torch 2.16 and Python 3.15.

Run `import ncore.pyg` before the first `import torch_geometric`. PyG 2.8.1 has two faults on this toolchain,
and each is patched only if the installed version has it:

- It calls `torch.jit.script` on import, and torch 2.16 removed that function.
- `inspector.eval_type` calls a private function of `typing` whose signature changed in Python 3.15.
"""

import typing
from types import SimpleNamespace
from typing import Any

import torch

_NEEDS_SCRIPT_PATCH = not hasattr(torch.jit, "script")
if _NEEDS_SCRIPT_PATCH:
    vars(torch.jit)["script"] = lambda definition: definition
try:
    import torch_geometric
finally:
    if _NEEDS_SCRIPT_PATCH:
        del vars(torch.jit)["script"]


def _evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Resolve the forward references in `annotation`, using only the public API of `typing`."""
    owner = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(owner, namespace, include_extras=True)["value"]


try:
    torch_geometric.inspector.eval_type("int", {})
except TypeError:
    torch_geometric.inspector.eval_type = torch_geometric.nn.sequential.eval_type = _evaluate_annotation

nn = torch_geometric.nn
Data = torch_geometric.data.Data
