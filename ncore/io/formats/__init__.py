"""Read the tables in a file's bytes. The content determines the format, since extensions are often wrong."""

import codecs
import io
import re
import zlib
from collections.abc import Sequence
from compression import bz2, gzip, lzma, zstd
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

lazy from charset_normalizer import from_bytes

from ncore.core.errors import InputError
from ncore.io.formats.databases import is_database, read_database
from ncore.io.formats.delimited import read_delimited
from ncore.io.formats.excel import read_workbook
from ncore.io.formats.frames import read_parquet
from ncore.io.formats.gml import read_gml
from ncore.io.formats.json_files import read_json
from ncore.io.formats.matrices import convert_adjacency_table, read_matrix_market
from ncore.io.formats.pajek import read_pajek
from ncore.io.formats.unsupported import reject_unsupported_format
from ncore.io.formats.xml_graphs import read_xml
from ncore.io.limits import check_bytes, check_shape
from ncore.io.report import Note
from ncore.io.table import Table, attach_notes

_DEFAULT_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]  # what spreadsheets write; others must be named
_CODECS = {rb"\x1f\x8b": gzip, rb"\(\xb5/\xfd": zstd, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_XML = re.compile(r"\s*<(\?xml|!--|!DOCTYPE|graphml|gexf)")
_TEXT_READERS = {
    r"(?i)^\s*%+MatrixMarket": read_matrix_market,
    r"(?im)^\s*\*vertices\s+\d": read_pajek,
    r'^((//|```).*\n|\s)*(\[\s*)?\{\s*"[^"]*"\s*:|^\s*\[\s*\[': read_json,
    r"(?im)^\s*graph\s*\[": read_gml,
}


@dataclass(frozen=True)
class File:
    """A file's name and content, such as an upload."""

    name: str
    data: bytes

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        file = Path(path).expanduser()
        try:
            size = file.stat().st_size
            check_bytes(file.name, size, size)
            return cls(file.name, file.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_tables(
    file: File, expected_names: Sequence[str] = (), encoding: str | None = None, sheets: Sequence[str] = ()
) -> list[Table]:
    """Return every table in `file`.

    `expected_names` are column names that help to locate a header row. `sheets` are the sheets of a workbook
    to read even if hidden, or the only tables of a database to read.
    """
    name, data = file.name, _decompress_file(file)
    head = data[:2000].replace(b"\0", b"").decode("ascii", "ignore")
    reject_unsupported_format(name, data, head)
    if is_database(data):
        with TemporaryDirectory() as directory:  # DuckDB opens only paths
            path = Path(directory, "upload.db")
            path.write_bytes(data)
            return read_database(name, path, sheets)
    if data.startswith(b"PAR1"):
        tables = [read_parquet(name, data)]
    elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        tables = read_workbook(name, data, expected_names, sheets)
    elif _XML.match(head):
        tables = read_xml(name, data)
    else:
        reader = next((reader for pattern, reader in _TEXT_READERS.items() if re.search(pattern, head)), None)
        check_shape(name, 0 if reader else data.count(b"\n"))
        text, note = _decode_text(name, data, encoding)
        tables = reader(name, text) if reader else read_delimited(name, text.encode(), expected_names)
        tables = attach_notes(tables, note)
    if not tables:
        raise InputError(f"{name} is empty.")
    return [part for table in tables for part in convert_adjacency_table(table) or [table]]


def _decode_text(name: str, data: bytes, encoding: str | None) -> tuple[str, Note]:
    """Return the text, and a note whose count is 1 if Windows-1252 was assumed."""
    try:
        encodings = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _DEFAULT_ENCODINGS
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Names look like utf-8, cp1251 or gbk.") from error
    match = from_bytes(data, cp_isolation=encodings, threshold=10).best()
    if match is None:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text, a workbook, a database, or a Parquet or graph file. "
            "Save it as CSV UTF-8, or name its encoding (--encoding)."
        )
    message = (
        f"{name} is not UTF-8, and was read as Western European. If letters look wrong, "
        "set the encoding (--encoding)."
    )
    is_assumed = match.encoding == "cp1252" and not encoding
    return str(match).lstrip("\ufeff"), Note("assumed", "encoding", int(is_assumed), message, True)


def _decompress_file(file: File) -> bytes:
    """Return the uncompressed content. A first pass checks its size without keeping it in memory."""
    codec = next((codec for signature, codec in _CODECS.items() if re.match(signature, file.data)), None)
    if codec is None:
        return file.data
    try:
        with io.BytesIO(file.data) as compressed, codec.open(compressed) as stream:
            while stream.read(1 << 22):
                check_bytes(file.name, stream.tell(), compressed.tell())
        return bytes(codec.decompress(file.data))
    except (OSError, EOFError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
        codec_name = codec.__name__.removeprefix("compression.")
        raise InputError(f"{file.name} is a damaged {codec_name} file: {error}.") from error
