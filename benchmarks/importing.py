"""Time and peak memory of reading a user's tables as they grow tenfold."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import ncore
from benchmarks.common import log_step, print_table, run_in_subprocess, time_call

_WARM_UP_NODES = 2000
_DATA_DESCRIPTION = (
    "The tables are generated: text ids, two numbers, a date, a category, a yes/no value, five words, "
    "a label, five edges for each node, and a device that links rows. A tenth of the rows share one device."
)


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks importing", description=__doc__)
    parser.add_argument("--nodes", nargs="+", type=int, default=(100_000, 1_000_000))
    parser.add_argument(
        "--formats", nargs="+", choices=("csv", "csv.gz", "parquet"), default=("csv", "parquet")
    )
    arguments = parser.parse_args(argv)
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for suffix in arguments.formats:
            run_in_subprocess(_write_tables, directory, _WARM_UP_NODES, suffix)
            base_megabytes, reference = (
                run_in_subprocess(_time_read, directory, _WARM_UP_NODES, suffix)[1],
                None,
            )
            for nodes in arguments.nodes:
                log_step(f"reading {nodes:,} nodes as {suffix}")
                run_in_subprocess(_write_tables, directory, nodes, suffix)
                size = sum(path.stat().st_size for path in _get_table_paths(directory, nodes, suffix))
                (seconds, edges), peak = run_in_subprocess(_time_read, directory, nodes, suffix)
                reference = reference or (seconds, max(peak - base_megabytes, 1))
                rows.append(
                    {
                        "Format": suffix,
                        "Nodes": f"{nodes:,}",
                        "Edges": f"{edges:,}",
                        "Files MB": f"{size / 1e6:,.0f}",
                        "Seconds": f"{seconds:.2f}",
                        "Time ratio": f"{seconds / reference[0]:.1f}",
                        "Peak MB": f"{peak:,.0f}",
                        "Memory ratio": f"{max(peak - base_megabytes, 1) / reference[1]:.1f}",
                    }
                )
    print_table(
        "Importing",
        rows,
        f"{_DATA_DESCRIPTION} The memory ratio leaves out what a {_WARM_UP_NODES:,}-node import takes.",
    )


def _get_table_paths(directory: Path, nodes: int, suffix: str) -> list[Path]:
    return [directory / f"{name}-{nodes}.{suffix}" for name in ("accounts", "transfers")]


def _write_tables(directory: Path, nodes: int, suffix: str) -> None:
    rng = np.random.default_rng(0)
    ids = "A" + pd.Series(np.arange(nodes)).astype(str).str.zfill(7)
    words = np.array([f"word{number}" for number in range(1000)], object)[rng.integers(1000, size=(nodes, 5))]
    device = np.where(rng.random(nodes) < 0.1, 0, rng.integers(nodes, size=nodes))
    accounts = {
        "account_id": ids,
        "age": rng.integers(1, 3000, nodes),
        "balance": rng.lognormal(5, 2, nodes).round(2),
        "opened": np.datetime64("2020-01-01") + rng.integers(1500, size=nodes),
        "country": rng.choice(["DE", "ES", "FR", "IT", "PL"], nodes),
        "verified": rng.choice(["yes", "no"], nodes),
        "notes": list(map(" ".join, words)),
        "device": "D" + pd.Series(device).astype(str),
        "status": rng.choice(["fraud", "honest", ""], nodes, p=[0.02, 0.48, 0.5]),
    }
    transfers = {
        endpoint: ids.array[rng.integers(nodes, size=5 * nodes)] for endpoint in ("source", "target")
    }
    for columns, path in zip((accounts, transfers), _get_table_paths(directory, nodes, suffix), strict=True):
        frame = pd.DataFrame(columns)
        (frame.to_parquet if suffix == "parquet" else frame.to_csv)(path, index=False)


def _time_read(directory: Path, nodes: int, suffix: str) -> tuple[float, int]:
    def count_edges(size: int) -> int:
        accounts, transfers = _get_table_paths(directory, size, suffix)
        return ncore.read_graph(
            nodes=accounts, edges=transfers, label="status", link_on="device"
        ).graph.num_edges

    count_edges(_WARM_UP_NODES)
    return time_call(lambda: count_edges(nodes))
