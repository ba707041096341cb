"""`python -m benchmarks [PART] [OPTIONS]`. Without a part, all of them run with their defaults."""

import argparse
import os
import subprocess
import sys
from importlib import import_module

from ncore.core.errors import InputError
lazy from benchmarks.common import describe_hardware

PARTS = {
    "accuracy": "both scorers, the gate and the baselines over ten splits",
    "tables": "seven graphs whose nodes are table rows, against LightGBM, for score and time",
    "forecasts": "six forecasting tasks against Featuretools, DuckDB and LightGBM",
    "text": "Banking77 with a pretrained text model, against logistic regression and word counts",
    "few-labels": "20 labels a class, and no features, against GCN and label propagation",
    "explanations": "attributions of the neural correction against ablation and GNNExplainer",
    "speed": "time, score and memory against a stock GCN and the fastest peers",
    "shapes": "the same on dense features, 40 classes, hubs and a dense graph",
    "scale": "100,000 and 1,000,000 nodes, in Python and through `ncore predict`",
    "coverage": "how often the intervals of `ncore predict` contain the true score",
    "saved-model": "`ncore score` against `ncore predict`, at 200,000 nodes",
    "importing": "reading users' tables",
    "links": "link prediction across graphs",
    "browser": "the dashboard against a bare Streamlit page",
}


def main() -> None:
    part_list = "\n".join(f"  {name:12}{summary}" for name, summary in PARTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog=f"parts, each with its own --help:\n{part_list}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--threads", type=int, help="for ncore and its peers alike (default: all cores)")
    parser.add_argument("part", nargs="?", choices=PARTS, metavar="PART")
    parser.add_argument("options", nargs=argparse.REMAINDER, metavar="OPTIONS")
    arguments = parser.parse_args()
    if arguments.threads:  # before numpy or torch loads
        os.environ.update(dict.fromkeys(("NCORE_THREADS", "OMP_NUM_THREADS"), str(arguments.threads)))
    if arguments.part is None:  # one process per part, so that peak memory is measured separately
        failed = [part for part in PARTS if subprocess.call([sys.executable, "-m", "benchmarks", part])]
        sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)

    print(f"## {arguments.part}: {PARTS[arguments.part]}\n\n{describe_hardware()}\n", flush=True)
    try:
        import_module(f"benchmarks.{arguments.part.replace('-', '_')}").main(arguments.options)
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
