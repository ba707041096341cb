"""Time, accuracy and memory of ncore and its peers on one split, each warmed up in its own process."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import ncore
from benchmarks.common import log_step, print_table, run_in_subprocess, time_call
from ncore.core.graph import Graph
from ncore.data import catalogue
lazy from benchmarks import peers

STOCK_GCN = "Stock GCN"
FAST_PEERS = ("Sparse-input GCN", "Correct & Smooth", "Tuned SGC")
# The scorer, whether it is refined, and its target speed-up over the stock GCN.
NCORE_MODELS = {
    "evidence": ("evidence", False, 90),
    "evidence, gated": ("evidence", True, 20),
    "paper": ("paper", False, 1),
}
FASTEST_PEER_TARGET = 2
_QUICK_SECONDS, _QUICK_REPEATS = 0.5, 15  # short runs are noisy, and cheap to repeat
MODELS = (*NCORE_MODELS, STOCK_GCN, *FAST_PEERS)
METHOD = (
    "Split 0. ncore's time includes all tuning, all label-free work on a fresh graph, and one explanation. "
    "Peers start from the same sparse arrays. Memory is the process's peak, imports included."
)


class Measurement(NamedTuple):
    seconds: float
    accuracy: float
    megabytes: float


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks speed", description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=("cora", "citeseer", "actor", "pubmed"))
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--repeats", type=int, default=1, help="of slow models; the median is shown")
    arguments = parser.parse_args(argv)
    results = {}
    for name in arguments.graphs:
        run_in_subprocess(_cache_parsed_graph, name)
        results[name] = measure_models(catalogue.load, name, arguments.models, arguments.repeats)
    print_report(results)
    if set(arguments.models) == set(MODELS):
        print_table("Times faster", _tabulate_speedups(results))


def measure_models(
    load: Callable[[str], Graph], name: str, models: Sequence[str], repeats: int
) -> dict[str, Measurement]:
    measurements = {}
    for model in models:
        log_step(f"{name}, {model}")
        (seconds, accuracy), megabytes = run_in_subprocess(_time_model, load, name, model, repeats)
        measurements[model] = Measurement(seconds, accuracy, megabytes)
    return measurements


def print_report(results: dict[str, dict[str, Measurement]], *notes: str) -> None:
    rows = []
    for name, measurements in results.items():
        for model, (seconds, accuracy, megabytes) in measurements.items():
            row = {"Graph and model": f"{name}: {model}", "Seconds": f"{seconds:.3f}"}
            if STOCK_GCN in measurements:
                row["Times faster than stock GCN"] = f"{measurements[STOCK_GCN].seconds / seconds:.1f}"
            rows.append(row | {"Test accuracy": f"{accuracy:.1f}", "Peak MB": f"{megabytes:,.0f}"})
    print_table("Time, accuracy and memory", rows, METHOD, *notes)


def _tabulate_speedups(results: dict[str, dict[str, Measurement]]) -> list[dict[str, object]]:
    def build_row(model: str, peer_names: Sequence[str], against: str, target: int) -> dict[str, object]:
        ratios = {
            name: f"{min(by_model[peer].seconds for peer in peer_names) / by_model[model].seconds:.1f}"
            for name, by_model in results.items()
        }
        return {"Work": f"{model}, against {against}", **ratios, "Target": target}

    rows = [
        build_row(model, [STOCK_GCN], "stock GCN", target) for model, (_, _, target) in NCORE_MODELS.items()
    ]
    return [*rows, build_row("evidence", FAST_PEERS, "the fastest peer", FASTEST_PEER_TARGET)]


def _cache_parsed_graph(name: str) -> None:
    """Parse the benchmark into the disk cache, so that parsing does not count toward a model's memory."""
    catalogue.load(name)


def _time_model(load: Callable[[str], Graph], name: str, model: str, repeats: int) -> tuple[float, float]:
    graph = load(name)
    split = graph.split(0)

    def run_ncore() -> float:
        scorer, refine, _ = NCORE_MODELS[model]
        fresh = replace(graph)  # without the label-free work that earlier runs left on the graph
        run = ncore.fit(fresh, split, scorer, refine=refine, device="cpu")
        run.explain(int(split.test[0]))
        return run.score(metric="accuracy")

    if model in NCORE_MODELS:
        run_model: Callable[[], float] = run_ncore
    else:
        run_model = peers.prepare_peer(model, graph, split)
    run_model()
    first_timing = time_call(run_model)
    if first_timing[0] > _QUICK_SECONDS:
        return first_timing if repeats == 1 else time_call(run_model, repeats)
    return time_call(run_model, max(repeats, _QUICK_REPEATS))
