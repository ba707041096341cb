"""`ncore links`: transfer a link predictor, suggest missing links, and run the design-space study."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ncore.cli.common import (
    DEFAULT_MARGIN,
    JsonOption,
    LoadedGraph,
    MarginOption,
    RefinerOption,
    SchedulerOption,
    WorkersOption,
    create_console,
    print_json,
    print_table,
    print_warning,
    show_progress,
)
from ncore.cli.outputs import check_outputs
from ncore.cli.source import add_graph_parameters, load_graph
from ncore.core.errors import InputError, make_unknown_error
from ncore.runtime.progress import scale_progress
lazy from ncore.links.metrics import METRICS
lazy from ncore.links.model import LinkModel, fit_model
lazy from ncore.links.split import compute_edge_digest, split_edges
lazy from ncore.links.study.findings import summarise_significant_dimensions, tabulate_findings
lazy from ncore.links.study.plan import PROFILES
lazy from ncore.links.study.results import EXPORT_NAMES, get_studies_directory, read_study
lazy from ncore.links.study.runner import run_study
lazy from ncore.links.suggestions import MAX_TOP, suggest
lazy from ncore.links.transfer import COMPARED_POSITIVES, LinkScores, score
lazy from ncore.output.export import list_format_warnings, serialise_table
lazy from ncore.runtime.paths import write_file

links = typer.Typer(
    no_args_is_help=True, help="Predict links from structure alone, within and across graphs."
)

SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="Seeds the edge split and the network.")]
_GRAPH_HELP = "a name from `ncore datasets`, an edge list or a graph file."
_MAX_TEST_EDGES = 10_000  # for the metrics that `predict` reports; a judgement call
_MAX_PRINTED_LINKS = 20  # when the links are also written to a file


@links.command()
def transfer(
    source: Annotated[str, typer.Argument(help=f"The graph to train on: {_GRAPH_HELP}")],
    target: Annotated[str, typer.Argument(help=f"The unseen graph to score: {_GRAPH_HELP}")],
    refiner: RefinerOption = True,
    margin: MarginOption = DEFAULT_MARGIN,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Train on one graph, and score the held-out links of both it and another."""
    source_split, target_split = (split_edges(load_graph(name), seed) for name in (source, target))
    with show_progress() as progress:
        model = fit_model(
            source_split, refine=refiner, margin=margin, seed=seed, progress=scale_progress(progress, 0, 0.5)
        )
        scores_by_role = {
            "source": score(model, source_split, progress=scale_progress(progress, 0.5, 0.75)),
            "target": score(model, target_split, progress=scale_progress(progress, 0.75, 1)),
        }
    if json:
        print_json(
            {role: scores.metrics for role, scores in scores_by_role.items()}
            | {"test_edges": {role: scores.test_edge_count for role, scores in scores_by_role.items()}}
            | {"compared_auc": {role: scores.compared_auc for role, scores in scores_by_role.items()}}
            | _serialise_gate(model)
        )
    else:
        _print_scores(
            {f"{source} (source)": scores_by_role["source"], f"{target} (target)": scores_by_role["target"]},
            model,
        )


@links.command()
@add_graph_parameters
def predict(
    graph: LoadedGraph,
    source: list[str],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many links to suggest.")] = 20,
    node: Annotated[str | None, typer.Option(metavar="ID", help="Suggest links for this node only.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the links and their terms to a .csv or .xlsx.")
    ] = None,
    train_on: Annotated[
        str | None, typer.Option(metavar="GRAPH", help="Train on another graph, if this one is too small.")
    ] = None,
    refiner: RefinerOption = True,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Rank the likeliest missing links of a graph, each with its reason."""
    if out and out.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"--out must end in .csv or .xlsx; got {out.name!r}.")
    if top > MAX_TOP:
        raise InputError(f"--top must be from 1 to {MAX_TOP:,} links, got {top:,}.")
    check_outputs([out], [*source, *filter(None, [train_on])])
    node_index = None if node is None else graph.index(node)
    training_graph = load_graph(train_on) if train_on else graph
    split = split_edges(training_graph, seed)
    # A network is used only on the graph that validated it, so none is trained on another graph.
    refiner &= split.scoring.source_digest == graph.derived(compute_edge_digest)
    with show_progress() as progress:
        model = fit_model(split, refine=refiner, seed=seed, progress=scale_progress(progress, 0, 0.5))
        scores = score(model, split, _MAX_TEST_EDGES, scale_progress(progress, 0.5, 0.6))
        suggestions = suggest(model, graph, top, node_index, scale_progress(progress, 0.6, 1))
    if out:
        table = suggestions.table.join(suggestions.terms)
        write_file(out, serialise_table(table, out.suffix.lower(), "Links"))
        for warning in list_format_warnings(table, out):
            print_warning(warning)
    if json:
        rows = suggestions.table.assign(terms=suggestions.terms.to_dict("records")).to_dict("records")
        quality = {
            "trained_on": training_graph.about.name,
            "test": scores.metrics,
            "compared_auc": scores.compared_auc,
        }
        print_json(
            {"links": rows, "pairs_scored": suggestions.scored_count} | quality | _serialise_gate(model)
        )
        return
    printed_links = suggestions.table.head(_MAX_PRINTED_LINKS if out else top)
    printed_rows = zip(
        printed_links["source"],
        printed_links["target"],
        printed_links["reason"],
        printed_links["score"].map("{:.2f}".format),
        strict=True,
    )
    print_table(["Source", "Target", "Reason", "Score"], printed_rows, text_columns=3)
    create_console().print()
    _print_scores({training_graph.about.name: scores}, model)
    if out:
        create_console().print(f"Wrote {len(suggestions.table):,} links to {out}.", soft_wrap=True)


@links.command()
def study(
    profile: Annotated[
        str, typer.Option(help="quick (minutes), or full: the thesis's 25 bases and 3 seeds (hours).")
    ] = "quick",
    bases: Annotated[int | None, typer.Option(help="Random base designs per dimension.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Repeats of each trial of the search.")] = None,
    comparison: Annotated[
        int | None, typer.Option(help="Random trials from the full and each reduced space.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The maximum number of training steps per trial.")] = None,
    test_edges: Annotated[
        int | None, typer.Option(help="The maximum number of test edges per graph.")
    ] = None,
    graph: Annotated[
        list[str] | None,
        typer.Option(help=f"Replaces the default graphs; repeatable. Each is {_GRAPH_HELP}"),
    ] = None,
    network: Annotated[
        list[str] | None,
        typer.Option(help="Add a layer of torch_geometric.nn, such as TransformerConv; repeatable."),
    ] = None,
    run: Annotated[bool, typer.Option(help="With --no-run, only report the trials in the database.")] = True,
    database: Annotated[
        Path | None,
        typer.Option(help="The SQLite file of trials.", show_default="studies/PROFILE.sqlite in NCORE_HOME"),
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Also write the tables as CSV.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    json: JsonOption = False,
) -> None:
    """Search the network's design choices for those that transfer. Run it again to resume or extend it."""
    if profile not in PROFILES:
        raise make_unknown_error("profile", profile, PROFILES)
    overrides: dict[str, Any] = {"bases": bases, "seeds": seeds, "comparison": comparison, "steps": steps}
    overrides |= {"test_positives": test_edges, "graphs": tuple(graph) if graph else None}
    overrides |= {"extra_networks": tuple(network or ())}
    plan = replace(
        PROFILES[profile], **{name: value for name, value in overrides.items() if value is not None}
    )
    path = database or get_studies_directory() / f"{profile}.sqlite"
    export_paths = [export / name for name in EXPORT_NAMES] if export else []
    check_outputs([path if run else None, *export_paths], plan.graphs)
    if run:
        graphs = {name: load_graph(name) for name in plan.graphs}
        create_console(stderr=True).print(f"{plan.describe()}. Trials are kept in {path}.", soft_wrap=True)
        with show_progress() as progress:
            run_study(plan, graphs, path, workers=workers, scheduler=scheduler, progress=progress)
    result = read_study(path)
    if export:
        result.export(export)
    table = tabulate_findings(result)
    if json:
        counts = {"trials": len(result.trials), "failed": result.failed_count, "database": str(path)}
        print_json({"plan": asdict(result.plan), "findings": table.to_dict("records")} | counts)
    else:
        table["Held"] = table["Held"].map({True: "yes", False: "no"})
        print_table(list(table), table.to_numpy(), text_columns=len(table.columns))
        create_console().print(f"{len(result.trials):,} trials, of which {result.failed_count:,} failed.")
        create_console().print(summarise_significant_dimensions(result), soft_wrap=True)


def _serialise_gate(model: LinkModel) -> dict[str, Any]:
    gate = model.gate
    validation = gate and {"scorer": gate.scorer / 100, "network": gate.refiner / 100}
    return {"gate": "open" if gate and gate.open else "closed", "validation_auc": validation}


def _print_scores(scores_by_graph: dict[str, LinkScores], model: LinkModel) -> None:
    def format_values(values: dict[str, float]) -> list[str]:
        return [f"{value:.3f}" for value in values.values()]

    rows = [
        (name, f"{scores.test_edge_count:,}", *format_values(scores.metrics))
        for name, scores in scores_by_graph.items()
    ]
    print_table(["Held-out links of", "Edges", *METRICS.values()], rows)
    create_console().print()
    header = [
        f"AUC on up to {COMPARED_POSITIVES:,} edges",
        *next(iter(scores_by_graph.values())).compared_auc,
    ]
    print_table(
        header, [(name, *format_values(scores.compared_auc)) for name, scores in scores_by_graph.items()]
    )
    create_console().print(f"\n{model.describe_gate()}", soft_wrap=True)
