"""Signatures of the formats that ncore does not read, so that the error can name the format."""

import re
from collections.abc import Sequence

from ncore.core.errors import InputError

_SUPPORTED_FORMATS = (
    "ncore reads CSV, TSV, Excel, Parquet and JSON tables; SQLite and DuckDB files; edge lists, adjacency "
    "lists and matrices; "
    "GraphML, GEXF, GML, Pajek, Matrix Market and node-link JSON."
)
_EXPORT_GRAPH = "Export its nodes and links as CSV or GraphML."
_EXPORT_TABLES = "Save its tables as CSV or Parquet."
_LOAD_ARRAYS = "In Python, load its arrays and pass them to ncore.Graph.from_arrays."
_LOAD_OBJECT = "Load it in Python, and pass it to ncore.from_pandas, from_networkx or from_pyg."
_UNPACK = "Unpack it, and give the files inside."
_RESTORE_DUMP = "Load it into a SQLite or DuckDB file and give that file, or export its tables as CSV."
_BINARY_SIGNATURES = (
    (rb"\x93NUMPY", "a NumPy array", _LOAD_ARRAYS),
    (rb"\x89HDF|MATLAB \d", "an HDF5 or MATLAB file", _LOAD_ARRAYS),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code when opened", _LOAD_OBJECT),
    (rb"ARROW1|FEA1", "an Arrow or Feather file", _EXPORT_TABLES),
    (rb"PGDMP[^ -~]", "a PostgreSQL dump", _RESTORE_DUMP),
    (rb"RD[XA]\d\n|X\n\0\0", "an R data file", _EXPORT_TABLES),
    (rb"\$FL2|<stata_dta>", "an SPSS or Stata file", _EXPORT_TABLES),
    (rb"%PDF-", "a PDF document", "Give the tables that it was made from."),
    (rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar", "a compressed archive", _UNPACK),
)
_TEXT_SIGNATURES = (
    (
        r"(?>(--|\\restrict ).*\n|/\*[\s\S]*?\*/|[\s;])*"
        r"((create|drop) (\w+ ){0,2}(table|database|schema)\s|insert into\s"
        r"|pragma \w+ ?=|begin( transaction)?;|set \w+ ?=|use \S+(;|\s+go\b))",
        "a SQL dump",
        _RESTORE_DUMP,
    ),
    (r"(/[/*].*\n|\s)*(strict )?(di)?graph\b[^\[\n,]*\s*\{", "a Graphviz DOT file", _EXPORT_GRAPH),
    (r"#.*\n# GMT .*\n#.*\n(\S+ 0\s+)*\S+ \d+\s+\S+ \{", "a multi-line adjacency list", _EXPORT_GRAPH),
    (r"\s*nodedef>", "a GDF file", _EXPORT_GRAPH),
    (r"\s*dl\s+n[rc]?\s*=", "a UCINET DL file", _EXPORT_GRAPH),
    (r"\s*\*node (data|properties)", "a NetDraw VNA file", _EXPORT_GRAPH),
    (r"\s*\(tlp ", "a Tulip file", _EXPORT_GRAPH),
    (r"(c\b.*\n)*p (edge|sp|col|max|min) \d", "a DIMACS file", _EXPORT_GRAPH),
    (r"\s*LEDA\.GRAPH", "a LEDA file", _EXPORT_GRAPH),
    (r">>(graph|sparse)6<<", "a graph6 file", _EXPORT_GRAPH),
    (r"(#.*\n|\s)*@(prefix|base) ", "an RDF Turtle file", _EXPORT_GRAPH),
    (r"(%.*\n|\s)*@relation ", "a Weka ARFF file", _EXPORT_TABLES),
    (
        r"\s*<(!doctype html|html|table)\b",
        "a web page",
        "Download the file itself, or save its table as CSV.",
    ),
)
_ARCHIVE_MEMBERS = (
    (r".*\.pkl", "a PyTorch file, which could run code when opened", _LOAD_OBJECT),
    (r"[^/]*\.npy", "a NumPy archive", _LOAD_ARRAYS),
    (
        r"content\.xml|Index/.*\.iwa|xl/workbook\.bin",
        "an OpenDocument, Numbers or .xlsb file",
        "Save it as .xlsx.",
    ),
)


def reject_unsupported_format(name: str, data: bytes, head: str) -> None:
    """Raise InputError if `data` has a known unsupported format. `head` is its first bytes as ASCII."""
    for signature, description, advice in _BINARY_SIGNATURES:
        if re.match(signature, data, re.DOTALL):
            raise build_format_error(name, description, advice)
    for pattern, description, advice in _TEXT_SIGNATURES:
        if re.match(pattern, head, re.IGNORECASE):
            raise build_format_error(name, description, advice)


def build_archive_error(name: str, members: Sequence[str]) -> InputError:
    """Return the error for a zip file that is not a workbook."""
    if "ncore-model.json" in members:
        return InputError(f"{name} is a saved model. To use it on new files, run: ncore score {name} FILES")
    if "ncore-graph.json" in members:
        return InputError(
            f"{name} is a saved graph, not a table. Give it alone, with a name that ends in .ncore."
        )
    for pattern, description, advice in _ARCHIVE_MEMBERS:
        if any(re.fullmatch(pattern, member) for member in members):
            return build_format_error(name, description, advice)
    return build_format_error(name, "a zip archive", _UNPACK)


def build_format_error(name: str, description: str, advice: str = _EXPORT_GRAPH) -> InputError:
    return InputError(f"{name} is {description}, and is not read. {advice} {_SUPPORTED_FORMATS}")
