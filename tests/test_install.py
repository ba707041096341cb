"""ncore declares its dependencies, and runs read-only, under a CPU quota and with a legacy code page."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ncore
from ncore.runtime import threads

ROOT = Path(__file__).parents[1]
OPTIONAL_PACKAGES = {"distributed", "ipython"}  # imported only for a Dask scheduler, and only inside IPython
OPTIONAL_PACKAGES |= {"huggingface-hub", "sentence-transformers", "transformers"}  # the extra "text"


def read_requirements(name):
    lines = (ROOT / name).read_text("utf-8").splitlines()
    return {
        canonicalize_name(requirement.name): requirement
        for requirement in map(Requirement, (line for line in lines if line[:1].isalpha()))
    }


get_distributions = cache(packages_distributions)


def list_imported_packages(*patterns):
    """Return the third-party distributions that the files matching `patterns` import."""
    names = set()
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    modules = (
        {name.split(".")[0] for name in names} - sys.stdlib_module_names - {"ncore", "benchmarks", "tests"}
    )
    distributions = get_distributions()
    return {canonicalize_name(distributions.get(module, [module])[0]) for module in modules}


def test_every_import_is_declared():
    needed = list_imported_packages("app.py", "pages/*.py", "ncore/**/*.py")
    assert needed - set(read_requirements("requirements.txt")) == OPTIONAL_PACKAGES


def test_the_tests_and_benchmarks_import_only_what_is_declared():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    declared = {canonicalize_name(Requirement(line).name) for line in extras["dev"]} | OPTIONAL_PACKAGES
    assert (
        not list_imported_packages("tests/**/*.py", "benchmarks/*.py")
        - declared
        - set(read_requirements("requirements.txt"))
    )


def test_every_requirement_is_a_range_that_contains_its_pinned_version():
    ranges = read_requirements("requirements.txt")
    for name, requirement in ranges.items():
        operators = {bound.operator for bound in requirement.specifier}
        assert ">=" in operators and "==" not in operators, name
    pins = read_requirements("constraints.txt")
    for name, requirement in ranges.items():
        (pin,) = pins[name].specifier
        assert pin.version in requirement.specifier, name
    assert "://" not in (ROOT / "constraints.txt").read_text("utf-8")


@pytest.mark.slow
def test_redirected_output_keeps_every_character_under_an_old_code_page(tmp_path):
    rows = [f"{row},{'東京' if row % 2 else 'Łódź'},{row % 7}" for row in range(40)]
    (tmp_path / "nodes.csv").write_text("\n".join(["id,label,size", *rows]), "utf-8")
    arguments = ["stats", "--nodes", tmp_path / "nodes.csv", "--label", "label"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(
        [sys.executable, "-m", "ncore", *arguments], env=environment, cwd=ROOT, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert "東京" in result.stdout.decode("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("cache_is_writable", [True, False])
def test_a_read_only_installation_with_no_home_compiles_its_kernels(tmp_path, cache_is_writable):
    package = shutil.copytree(
        ROOT / "ncore", tmp_path / "ncore", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file with the directory's name stops even root from writing there.
    for blocked in [
        tmp_path / "home",
        *(path.with_name("__pycache__") for path in package.rglob("__init__.py")),
    ]:
        blocked.touch()
    cache = tmp_path / ("cache" if cache_is_writable else "home/cache")
    (tmp_path / "tmp").mkdir()
    environment = {"HOME": tmp_path / "home", "NCORE_CACHE": cache, "TMPDIR": tmp_path / "tmp"}
    code = "import numba, ncore.numerics.kernels.blocks as b; b.to_block(b.np.ones((3, 2))); print(b)"
    assert str(package) in subprocess.check_output(
        [sys.executable, "-c", code], env=environment, cwd=tmp_path, text=True
    )
    assert any(tmp_path.glob("cache/kernels/*")) == cache_is_writable
    assert not any((tmp_path / "tmp").iterdir())


def test_the_cores_are_those_that_a_container_allows_unless_the_user_says(monkeypatch):
    monkeypatch.delenv("NCORE_THREADS", raising=False)
    monkeypatch.setattr(threads, "_count_allowed_cores", threads._count_allowed_cores.__wrapped__)
    monkeypatch.setattr(threads, "cpu_count", lambda: 37)  # which reads the affinity and the cgroup's quota
    assert threads.count_cores() == 37
    monkeypatch.setenv("NCORE_THREADS", "3")
    assert threads.count_cores() == 3
    monkeypatch.setenv("NCORE_THREADS", "many")
    with pytest.raises(ncore.InputError, match="NCORE_THREADS must be a whole number"):
        threads.count_cores()
