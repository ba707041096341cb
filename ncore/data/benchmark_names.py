"""Names for the classes and features that the benchmark files only number, where a source confirms them.

WebKB's classes were matched row by row with the original `.content` files, Cora's and CiteSeer's by class
size with the files of Shchur et al. 2018, Tolokers' columns with its authors' table, and Minesweeper's with
its mines. No vocabulary was published with these files, so words keep their numbers.
"""

from typing import Any


def _make_word_names(word_count: int, *classes: str) -> dict[str, tuple[str, ...]]:
    return {"classes": classes, "feature_names": tuple(f"word {index}" for index in range(word_count))}


# Keyword arguments of `Graph.from_arrays`, in class and column order.
BENCHMARK_NAMES: dict[str, dict[str, Any]] = {
    "texas": _make_word_names(1703, "course", "staff", "project", "student", "faculty"),
    "cornell": _make_word_names(1703, "course", "staff", "faculty", "student", "project"),
    "wisconsin": _make_word_names(1703, "staff", "course", "student", "faculty", "project"),
    "cora": _make_word_names(
        1433,
        *("theory", "reinforcement learning", "genetic algorithms", "neural networks"),
        *("probabilistic methods", "case based", "rule learning"),
    ),
    "citeseer": _make_word_names(
        3703,
        *("AI", "machine learning", "information retrieval", "databases", "agents"),
        "human-computer interaction",
    ),
    "tolokers": {
        "classes": ("not banned", "banned"),
        "feature_names": (
            *(f"{outcome} rate" for outcome in ("approved", "skipped", "expired", "rejected")),
            *(f"education = {level}" for level in ("none", "basic", "middle", "high")),
            *("English in profile", "English tested"),
        ),
    },
    "minesweeper": {
        "classes": ("safe", "mine"),
        "feature_names": (
            "count hidden",
            *(f"mines around it = {count}" for count in (0, 1, 2, 3, 4, "5 or more")),
        ),
    },
}
