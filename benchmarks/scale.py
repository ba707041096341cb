"""Time and peak memory as a generated graph grows tenfold, and `ncore predict` from its CSV files."""

import argparse
import io
import json
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

import ncore
from benchmarks.common import log_step, print_table, run_in_subprocess, time_call
from ncore import cli
from ncore.data.generate import scale_graph

GRAPH = "The graph is generated: mean degree 10, 10 of 1,000 features set, 5 classes."
TABLE = "Nodes also have 16 measurements and 4 categories, and links have 2 attributes. "


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks scale", description=__doc__)
    parser.add_argument("--nodes", nargs="+", type=int, default=(100_000, 1_000_000))
    parser.add_argument("--only", choices=("fit", "predict"))
    parser.add_argument("--repeats", type=int, default=1, help="of the fit; the median is shown")
    parser.add_argument("--table", action="store_true", help="predict with 20 columns and link attributes")
    parser.add_argument("--output-directory", type=Path, help="keep the CSV files and the predictions here")
    arguments = parser.parse_args(argv)
    if arguments.only != "predict":
        _report_fits(arguments.nodes, arguments.repeats)
    if arguments.only != "fit":
        with tempfile.TemporaryDirectory() as temporary_directory:
            _report_predict(
                max(arguments.nodes), arguments.output_directory or Path(temporary_directory), arguments.table
            )


def _report_fits(sizes: Sequence[int], repeats: int) -> None:
    rows, times = [], []
    for nodes in sizes:
        log_step(f"fitting {nodes:,} nodes")
        (seconds, accuracy), megabytes = run_in_subprocess(_time_fit, nodes, repeats)
        times.append(seconds)
        row = {"Nodes": f"{nodes:,}", "Seconds": f"{seconds:.2f}", "Time ratio": f"{seconds / times[0]:.1f}"}
        rows.append(row | {"Test accuracy": f"{accuracy:.1f}", "Peak MB": f"{megabytes:,.0f}"})
    targets = "Targets: a ratio of at most 15 from 100,000 to 1,000,000 nodes, and at most 4,000 MB."
    print_table("The evidence scorer", rows, f"{GRAPH} Memory includes generating it. {targets}")


def _report_predict(nodes: int, directory: Path, table: bool) -> None:
    log_step(f"predicting {nodes:,} nodes")
    run_in_subprocess(write_tables, nodes, directory, table)
    (seconds, output), megabytes = run_in_subprocess(_time_predict, directory)
    row = {
        "Nodes": f"{nodes:,}",
        "Rows written": f"{output['rows']:,}",
        "Gate": output["gate"],
        "Held-out accuracy": f"{output['quality']['accuracy']:.1f}",
        "Seconds": f"{seconds:.1f}",
        "Peak MB": f"{megabytes:,.0f}",
    }
    description = (
        "The XOR of word pairs also encodes the class, for the refiner. Half the nodes have a label."
    )
    title = f"ncore predict, with default settings{', on a table' if table else ''}"
    print_table(title, [row], f"{GRAPH} {description} {TABLE if table else ''}Reading the files is included.")


def _time_fit(nodes: int, repeats: int) -> tuple[float, float]:
    ncore.fit(scale_graph(5000), refine=False)
    graph = scale_graph(nodes)
    split = graph.split(0)
    return time_call(lambda: ncore.fit(replace(graph), split, refine=False).score(), repeats)


def write_tables(nodes: int, directory: Path, with_columns: bool = False) -> None:
    graph = scale_graph(nodes, interaction=1.0)
    vocabulary = np.array([f"word{column}" for column in range(len(graph.features))], object)
    words = vocabulary[graph.features.matrix.indices.reshape(nodes, -1)]
    labels = pd.Series(graph.labels).map("class {}".format).where(np.arange(nodes) % 2 == 0)
    directory.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"id": np.arange(nodes), "text": list(map(" ".join, words)), "label": labels})
    edges = sp.triu(graph.adjacency)
    links = pd.DataFrame({"source": edges.row, "target": edges.col})
    if with_columns:
        table, links = _add_columns(table, links, graph.labels)
    table.to_csv(directory / "nodes.csv", index=False)
    links.to_csv(directory / "edges.csv", index=False)


def _add_columns(
    nodes: pd.DataFrame, links: pd.DataFrame, labels: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add numeric columns whose means depend weakly on the class and on one of the added categories."""
    rng = np.random.default_rng(0)
    categories = rng.integers(8, size=(4, len(labels)))
    class_means = rng.normal(0, 0.15, (16, labels.max() + 1, 8))
    columns = {f"colour {index}": np.array(list("abcdefgh"))[codes] for index, codes in enumerate(categories)}
    for index, means in enumerate(class_means):
        columns[f"measure {index}"] = rng.normal(means[labels, categories[index % 4]]).round(3)
    prices = rng.lognormal(3 + 0.1 * labels[links.source]).round(2)
    return nodes.assign(**columns), links.assign(price=prices, rating=rng.integers(-2, 11, len(links)))


def _time_predict(directory: Path) -> tuple[float, dict[str, Any]]:
    files = [f"--{name}={directory / name}.csv" for name in ("nodes", "edges", "out")]
    with redirect_stdout(io.StringIO()) as output:
        seconds, _ = time_call(
            lambda: cli.app(["predict", *files, "--label=label", "--json"], standalone_mode=False)
        )
    return seconds, json.loads(output.getvalue())
