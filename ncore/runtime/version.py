"""The versions of ncore's source and of its numerical dependencies, for cache keys."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_NUMERICAL_PACKAGES = (
    "lightgbm",
    "numba",
    "numpy",
    "pandas",
    "scikit-learn",
    "scipy",
    "torch",
    "torch-geometric",
)


@cache
def hash_source() -> str:
    """Return a hash of ncore's source files, which changes with every edit."""
    hasher = hashlib.sha256()
    for name, path in _list_source_files().items():
        hasher.update(name.encode() + path.read_text("utf-8").encode())
    return hasher.hexdigest()


def has_source_changed() -> bool:
    """Return whether a source file changed after this process started, so that it may run mixed versions."""
    try:
        return _get_modification_times() != _INITIAL_MODIFICATION_TIMES
    except FileNotFoundError:
        return True


@cache
def get_package_versions() -> dict[str, str]:
    """Return the installed version of each numerical dependency."""
    return {name: version(name) for name in _NUMERICAL_PACKAGES}


def _list_source_files() -> dict[str, Path]:
    names = sorted(
        path.relative_to(_PACKAGE_DIRECTORY).as_posix() for path in _PACKAGE_DIRECTORY.rglob("*.py")
    )
    # _app exists only in a wheel. It is excluded so that a wheel and a checkout have the same hash.
    return {name: _PACKAGE_DIRECTORY / name for name in names if not name.startswith("_app/")}


def _get_modification_times() -> dict[str, int]:
    return {name: path.stat().st_mtime_ns for name, path in _list_source_files().items()}


_INITIAL_MODIFICATION_TIMES = _get_modification_times()
