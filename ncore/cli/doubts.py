"""`ncore doubts`"""

from typing import Annotated

import typer

from ncore.cli import common, listing
from ncore.cli.outputs import check_outputs
from ncore.cli.source import add_graph_parameters
lazy from ncore.analysis.label_errors import doubtful_labels
lazy from ncore.output import export
lazy from ncore.output.findings import adapt_message
lazy from ncore.runtime.paths import write_file

_PRINTED_ROW_COUNT = 20


@add_graph_parameters
def run_doubts(
    graph: common.LoadedGraph,
    source: list[str],
    out: listing.OutOption = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="List only this many.")] = None,
    scorer: common.ScorerOption = "evidence",
    as_json: common.JsonOption = False,
) -> None:
    """List the labels that look wrong, the most doubtful first, with reasons."""
    suffix = out and export.validate_suffix(out)
    check_outputs([out], source)
    with common.show_progress(graph.about.name) as progress:
        table, run_warnings = doubtful_labels(graph, scorer, top=top, progress=progress)
    warnings = [
        *(adapt_message(text, "terminal") for text in run_warnings),
        *(export.list_format_warnings(table, out) if out else ()),
    ]
    if out and suffix:
        write_file(out, export.serialise_table(table, suffix, "Doubtful labels", warnings))
    for warning in warnings:
        common.print_warning(warning)
    if as_json:
        summary = {"rows": len(table), "out": out and str(out), "warnings": warnings}
        common.print_json(summary | {"labels": None if out else table.to_dict("records")})
        return
    if len(table):
        print(f"{len(table):,} listed. With its label hidden, each is confidently put in another class.")
        rows = table.head(_PRINTED_ROW_COUNT if out or not top else top)
        listing.print_rows(rows[["id", "label", "predicted", "reason 1", "probability of the label"]])
    else:
        print("No row is confidently put in another class when its label is hidden.")
    listing.print_destination(len(table), out)
