"""Explainable node classification on graphs."""

import os

lazy from ncore.analysis.label_errors import doubtful_labels

# Lazy, so that `ncore --help` and the dashboard start without the numerical stack.
lazy from ncore.core.edit import Edit
lazy from ncore.core.errors import InputError
lazy from ncore.core.explanation import Explanation
lazy from ncore.core.graph import Graph
lazy from ncore.core.release import VERSION as __version__  # noqa: F401
lazy from ncore.core.splits import Split
lazy from ncore.data.catalogue import load
lazy from ncore.evaluation import evaluate
lazy from ncore.forecasting.pipeline import forecast, score_forecast
lazy from ncore.io.objects import from_networkx, from_pandas, from_pyg
lazy from ncore.io.reader import infer_schema, read_graph
lazy from ncore.io.schema import Schema, load_schema
lazy from ncore.nodes.fitting import fit
lazy from ncore.nodes.run import Model, Run, load_model
lazy from ncore.output.notebook import describe
lazy from ncore.prediction import predict, score
lazy from ncore.runtime.paths import move_kernel_cache

__all__ = [
    "Edit",
    "Explanation",
    "Graph",
    "InputError",
    "Model",
    "Run",
    "Schema",
    "Split",
    "describe",
    "doubtful_labels",
    "evaluate",
    "fit",
    "forecast",
    "from_networkx",
    "from_pandas",
    "from_pyg",
    "infer_schema",
    "load",
    "load_model",
    "load_schema",
    "predict",
    "read_graph",
    "score",
    "score_forecast",
]

# numba caches kernels beside their source, and fails on import if that and the home directory are read-only.
_BYTECODE_DIRECTORY = os.path.join(__path__[0], "__pycache__")
_CACHE_DIRECTORY = _BYTECODE_DIRECTORY if os.path.exists(_BYTECODE_DIRECTORY) else __path__[0]
if not os.access(_CACHE_DIRECTORY, os.W_OK | os.X_OK) and not os.environ.get("NUMBA_CACHE_DIR"):
    move_kernel_cache()
