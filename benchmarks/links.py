"""Link prediction: the default model over all ordered pairs of graphs, and a trial against stock PyG."""

import argparse
from collections.abc import Sequence
from functools import partial

lazy import torch

import ncore
from benchmarks.common import log_step, print_table, time_call
from ncore.links import GRAPHS
from ncore.links.design import MAX_STEPS
from ncore.links.model import fit_model
from ncore.links.split import EdgeSplit, split_edges
from ncore.links.transfer import COMPARED_POSITIVES, compute_mean_transfer, compute_transfer_matrix, score
from ncore.links.trial import run_trial
lazy from benchmarks.seal import DESIGN, run_stock_trial

TIMED_PAIRS = ("cora:citeseer", "twitch-pt:ppi-medulla")  # two hops on sparse graphs, and one on dense
AUC_TARGET = "must 0.92, goal 0.93"
SPEED_TARGET = "must 10, goal 25"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks links", description=__doc__)
    parser.add_argument("--only", choices=("auc", "speed"))
    parser.add_argument("--graphs", nargs="+", default=GRAPHS, help="for the AUC")
    parser.add_argument("--pairs", nargs="+", default=TIMED_PAIRS, metavar="SOURCE:TARGET", help="to time")
    parser.add_argument("--steps", type=int, default=MAX_STEPS, help="of a timed trial")
    parser.add_argument("--test-edges", type=int, help="of a timed trial (default: all)")
    arguments = parser.parse_args(argv)
    if arguments.only != "speed":
        _report_transfer(arguments.graphs)
    if arguments.only != "auc":
        _report_speed(arguments.pairs, arguments.steps, arguments.test_edges)


def _report_transfer(names: Sequence[str]) -> None:
    splits, models = {name: split_edges(ncore.load(name)) for name in names}, {}
    for name, split in splits.items():
        log_step(f"training on {name}")
        models[name] = fit_model(split)
    log_step("scoring every graph")
    gated = compute_transfer_matrix(models, splits)
    table, rows = gated.pivot(index="source", columns="target", values="auc"), []
    for name, model in models.items():
        auc_values = {
            "On itself": table.loc[name, name],
            "As source": table.loc[name].drop(name).mean(),
            "As target": table[name].drop(name).mean(),
        }
        baselines = list(score(model, splits[name], COMPARED_POSITIVES).compared_auc.items())[1:]
        rounded = {column: f"{value:.3f}" for column, value in (*auc_values.items(), *baselines)}
        rows.append({"Graph": name, "Gate": "open" if model.network else "closed"} | rounded)
    print_table(
        "Test AUC of the default link model",
        rows,
        f"Mean target AUC over {len(names) * (len(names) - 1)} ordered pairs: "
        f"{compute_mean_transfer(gated):.4f} ({AUC_TARGET}). "
        f"Mean target accuracy: {compute_mean_transfer(gated, 'accuracy'):.4f}.",
        f"One edge split, whole test sets. Baselines use up to {COMPARED_POSITIVES:,} test edges a graph.",
    )


def _report_speed(pairs: Sequence[str], steps: int, test_positives: int | None) -> None:
    def run_ncore_trial(
        source: EdgeSplit, target: EdgeSplit, steps: int, positives: int | None
    ) -> dict[str, float]:
        return run_trial(DESIGN, source, target, steps=steps, test_positives=positives, stop_early=False)

    torch.set_num_threads(1)  # as a study runs them: one trial a core
    rows, warm_up_split = [], split_edges(ncore.load("karate"))
    for pair in pairs:
        seconds, row = [], {"Source:target": pair}
        for name, trial in (("ncore", run_ncore_trial), ("Stock PyG", run_stock_trial)):
            log_step(f"{name} on {pair}")
            trial(warm_up_split, warm_up_split, 5, None)
            source, target = (split_edges(ncore.load(graph)) for graph in pair.split(":"))
            elapsed, result = time_call(partial(trial, source, target, steps, test_positives))
            seconds.append(elapsed)
            row[f"{name}, seconds"] = f"{elapsed:.2f}"
            row[f"{name}, AUC"] = f"{result['source_auc']:.3f} → {result['target_auc']:.3f}"
        rows.append(row | {"Times faster": f"{seconds[1] / seconds[0]:.1f}"})
    print_table(
        "One trial against stock PyG SEAL",
        rows,
        f"Target: {SPEED_TARGET}. One thread each, after warm-up. Both extract and label subgraphs, train a "
        f"2-layer GCN (degree, drnl, 32 wide, Adam) for {steps:,} steps, and score both graphs' test links.",
    )
