"""Test scores over the fixed splits, beside baselines, published figures and the project's targets."""

import argparse
from collections.abc import Sequence

import ncore
from benchmarks.common import log_step, print_table
from ncore.evaluation import Evaluation, evaluate, evaluate_baselines, table
from ncore.nodes.scorers import SCORERS

MAIN_GRAPHS = ("texas", "cornell", "wisconsin", "actor", "citeseer", "cora", "pubmed")
EXTRA_GRAPHS = ("chameleon-filtered", "squirrel-filtered", "minesweeper", "tolokers")
# Target test scores for the gated evidence scorer, in percent.
TARGETS = {"actor": 38.0, "citeseer": 78.0, "cora": 88.1, "pubmed": 89.9}
TARGETS |= dict(zip(EXTRA_GRAPHS, (48.5, 44.3, 99.0, 85.6), strict=True))
MEAN_TARGET = 79.1


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks accuracy", description=__doc__)
    parser.add_argument("--graphs", nargs="+", help="default: the seven main graphs, then four more")
    parser.add_argument("--splits", type=int, default=10, help="how many, from split 0")
    parser.add_argument("--scorers", nargs="+", default=SCORERS, choices=SCORERS)
    parser.add_argument("--no-refiner", action="store_true")
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args(argv)
    for names in [arguments.graphs] if arguments.graphs else [MAIN_GRAPHS, EXTRA_GRAPHS]:
        evaluations, baselines, splits = [], {}, range(arguments.splits)
        for graph in map(ncore.load, names):
            for scorer in arguments.scorers:
                log_step(f"{graph.about.name}, {scorer}")
                evaluations.append(evaluate(graph, scorer, splits=splits, refine=not arguments.no_refiner))
            if not arguments.no_baselines:
                log_step(f"{graph.about.name}, baselines")
                baselines[graph.about.name] = evaluate_baselines(graph, splits=splits)
        _print_report(evaluations, baselines)


def _print_report(evaluations: list[Evaluation], baselines: dict[str, dict[str, list[float]]]) -> None:
    frame = table.build_accuracy_table(evaluations, baselines)
    graphs = list(dict.fromkeys(evaluation.graph for evaluation in evaluations))
    frame.loc[len(frame)] = ["Target for evidence, gated", *(str(TARGETS.get(name, "–")) for name in graphs)]
    if tuple(graphs) == MAIN_GRAPHS:
        frame["Mean"] = [*map(_format_mean, frame.to_numpy()[:-1, 1:]), str(MEAN_TARGET)]
    print_table("Accuracy", frame, *table.build_table_notes(evaluations))
    gate_rows: dict[str, dict[str, object]] = {}
    for evaluation in filter(lambda candidate: candidate.has_refiner, evaluations):
        row = gate_rows.setdefault(evaluation.scorer, {"Scorer": evaluation.scorer})
        row[evaluation.title] = (
            f"{sum(result.gate_open for result in evaluation.splits)} of {len(evaluation.splits)}"
        )
    if gate_rows:
        print_table("Splits on which the gate opened", gate_rows.values())


def _format_mean(cells: Sequence[str]) -> str:
    return "–" if "–" in cells else f"{sum(float(cell.split()[0]) for cell in cells) / len(cells):.2f}"
