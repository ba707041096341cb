"""`ncore score` with a saved model against `ncore predict`, on the same generated files."""

import argparse
import io
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from benchmarks.common import log_step, print_table, run_in_subprocess, time_call
from benchmarks.scale import GRAPH, write_tables
from ncore import cli

_WARM_UP_NODES = 5000


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks saved-model", description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        log_step("compiling any kernels")
        run_in_subprocess(write_tables, _WARM_UP_NODES, directory)
        _time_commands(directory)
        log_step(f"predicting and scoring {arguments.nodes:,} nodes")
        run_in_subprocess(write_tables, arguments.nodes, directory)
        measurements = _time_commands(directory)
        predicted, scored = (pd.read_csv(directory / f"{name}.csv", index_col="id") for name in measurements)
        model_megabytes = (directory / "model").stat().st_size / 1e6
    rows = [
        {
            "Command": f"ncore {name}",
            "Seconds": f"{seconds:.1f}",
            "Times faster": f"{measurements['predict'][0] / seconds:.1f}",
            "Peak MB": f"{megabytes:,.0f}",
        }
        for name, (seconds, megabytes) in measurements.items()
    ]
    max_difference = (predicted["confidence"] - scored["confidence"]).abs().max()
    print_table(
        f"{arguments.nodes:,} nodes, half of them labelled",
        rows,
        f"{GRAPH} Each command has a new process; reading the files and writing the list are included. The "
        f"model is {model_megabytes:.1f} MB, and the confidences differ by at most {max_difference:.4f}. "
        "Target: 2× faster.",
    )


def _time_commands(directory: Path) -> dict[str, tuple[float, float]]:
    tables, model = (
        [f"--{name}={directory / name}.csv" for name in ("nodes", "edges")],
        str(directory / "model"),
    )
    commands = {"predict": ["--label=label", "--save-model", model], "score": [model]}
    return {
        name: run_in_subprocess(_time_command, [name, *argv, *tables, f"--out={directory / name}.csv"])
        for name, argv in commands.items()
    }


def _time_command(argv: list[str]) -> float:
    with redirect_stdout(io.StringIO()):
        return time_call(lambda: cli.app(argv, standalone_mode=False))[0]
