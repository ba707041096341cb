"""Manual term factors in the URL, as in `weights=0-paper-Prior-1.1~3-evidence-Position-0`."""

import re
from collections.abc import Mapping

from ncore.ui import url_state

_ENTRY = re.compile(r"(\d{1,9})-(\w+)-(.+?)-(\d+(?:\.\d+)?)(?:~|$)")  # split, scorer, term and factor


def read_factors(split: int, scorer: str) -> dict[str, float]:
    """Return the factor of each adjusted term for `split` and `scorer`."""
    return _parse_factors().get((split, scorer), {})


def write_factors(split: int, scorer: str, factors: Mapping[str, float]) -> None:
    """Replace the factors for `split` and `scorer`, preserving all others."""
    entries = [
        f"{run_split}-{run_scorer}-{term}-{factor:g}"
        for (run_split, run_scorer), terms in (_parse_factors() | {(split, scorer): factors}).items()
        for term, factor in terms.items()
        if factor != 1
    ]
    url_state.write_params(weights="~".join(entries) or None)


def _parse_factors() -> dict[tuple[int, str], dict[str, float]]:
    factors_by_run: dict[tuple[int, str], dict[str, float]] = {}
    for split, scorer, term, factor in _ENTRY.findall(url_state.read_params().get("weights", "")):
        if float(factor) != 1:
            factors_by_run.setdefault((int(split), scorer), {})[term] = float(factor)
    return factors_by_run
