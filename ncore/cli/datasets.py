"""`ncore datasets`"""

import shlex

from ncore.cli.common import JsonOption, print_json, print_table
lazy from ncore.data.catalogue import CATALOGUE, CatalogueEntry, is_available
lazy from ncore.data.databases import DATABASES, DatabaseEntry
lazy from ncore.runtime.paths import get_data_directory

_FIELDS = (
    *("name", "title", "nodes", "edges", "classes", "directed", "metric"),
    *("labelled", "builtin", "generated", "description", "credit"),
)
_DATABASE_FIELDS = ("name", "title", "builtin", "generated", "available", "description", "credit", "question")


def run_datasets(as_json: JsonOption = False) -> None:
    """List the graphs and databases that ncore knows by name."""
    entries = CATALOGUE.values()
    if as_json:
        records = [
            {field: getattr(entry, field) for field in _FIELDS} | {"available": is_available(entry.name)}
            for entry in entries
        ]
        databases = [
            {field: getattr(entry, field) for field in _DATABASE_FIELDS} for entry in DATABASES.values()
        ]
        print_json({"folder": str(get_data_directory()), "datasets": records, "databases": databases})
        return
    rows = [
        (
            *_describe_entry(entry, is_available(entry.name)),
            f"{entry.nodes:,}",
            f"{entry.edges:,}",
            entry.classes or "links only",
        )
        for entry in entries
    ]
    print_table(("Graph", "Files", "Nodes", "Edges", "Classes"), rows, text_columns=2)
    print()
    database_rows = [
        (
            *_describe_entry(entry, entry.available),
            " ".join(f"--{option} {shlex.quote(value)}" for option, value in entry.question.items()),
        )
        for entry in DATABASES.values()
    ]
    print_table(("Database", "Files", "A question for `ncore forecast`"), database_rows, text_columns=3)
    print(f"\nFiles are downloaded on first use, to {get_data_directory()}")


def _describe_entry(entry: CatalogueEntry | DatabaseEntry, is_present: bool) -> tuple[str, str]:
    """Return the name of `entry`, and where its files are."""
    location = "built in" if entry.builtin else "here" if is_present else "to download"
    return entry.name + " (generated)" * entry.generated, location
