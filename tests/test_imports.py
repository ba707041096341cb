"""Slow packages load only when they are needed. `make lint` checks the layers and the absence of cycles."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def list_loaded_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.split())


def test_help_loads_no_numerical_package():
    modules = list_loaded_modules("from ncore.cli import app; app(['--help'], standalone_mode=False)")
    assert not modules & {"numpy", "pandas", "streamlit"}


def test_the_server_listens_before_it_loads_a_numerical_package():
    assert not list_loaded_modules("from ncore.ui import navigation, server") & {"pandas", "scipy", "numba"}


@pytest.mark.slow
def test_the_first_page_loads_no_other_pages_packages():
    modules = list_loaded_modules("from ncore.ui import shell; from ncore.ui.views import overview")
    assert not modules & {"ncore.forecasting", "sklearn", "torch"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["marketplace", "texas"])
def test_parsing_and_scoring_a_graph_imports_no_torch(name, load_benchmark):
    load_benchmark(name)
    code = f"""
import ncore
graph = ncore.load({name!r})
for scorer in ("evidence", "paper"):
    ncore.fit(graph, 0, scorer, refine=False).explain(0)
ncore.evaluate(graph, splits=[0], refine=False, persist=True)
"""
    assert not list_loaded_modules(code) & {"torch", "torch_geometric", "streamlit", "distributed"}


@pytest.mark.slow
def test_no_command_imports_torch_without_a_network_to_train(tmp_path):
    code = f"""
import os, numpy
from ncore.cli import app
os.chdir({str(tmp_path)!r})
numpy.save("mine.npy", numpy.zeros(34))
for command in (
    "stats karate",
    "explain karate --node 1 --no-refiner",
    "compare karate --predictions mine.npy --no-refiner",
    "report karate --out report.html --no-refiner",
    "predict karate --all --save-model model --no-refiner",
    "score model karate --all",
    "links predict karate --no-refiner",
):
    app(command.split(), standalone_mode=False)
"""
    assert not list_loaded_modules(code) & {"torch", "torch_geometric"}
