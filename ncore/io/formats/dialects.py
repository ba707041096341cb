"""Detect the dialect of a delimited text file, and rewrite what Arrow's CSV parser has no option for."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from ncore.io.names import count_header_names

MAX_LINE_BYTES = 16_000_000
DOUBLE_COLON = "\x1f"  # replaces MovieLens's "::", since Arrow's delimiter is one character
_DELIMITERS = "\t;,|"
_SAMPLE_LINES, _SAMPLE_BYTES = 300, 1_000_000
_COMMENT = re.compile(rb"^[#%]+(?:[ \t][^\n]*)?$", re.MULTILINE)
_CELL_START, _CELL_END = rb"(?<![^\n\t;,| ])", rb"(?![^\n\t;,| ])"
_QUOTED = _CELL_START + rb'"[^"]*+(?:""[^"]*+)*"'
_BACKSLASH_QUOTED = _CELL_START + rb'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"' + _CELL_END


def normalize_dialect(text: bytes) -> tuple[bytes, str]:
    """Return `text` with LF line ends, RFC 4180 quoting and a one-character delimiter, and the delimiter."""
    if b"\r" in text:
        text = _normalize_line_ends(text)
    text = re.sub(rb"\A#(?=.*\n# GMT )", b"# ", text)  # NetworkX's first comment has no space after the "#"
    text = _replace_backslash_escapes(text)
    sample = sample_lines(text) or [""]
    delimiter = _detect_delimiter(mask_quoted(sample))
    text = _simplify_numbers(text, sample[0], delimiter)
    if delimiter == DOUBLE_COLON:
        text = text.replace(b"::", DOUBLE_COLON.encode())
    elif delimiter == " ":
        if b"\t" in text or b"  " in text or b"\n " in text or b" \n" in text or text.startswith(b" "):
            text = re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", text))
    elif any(f'{delimiter} "' in line for line in sample):  # a quote must be a cell's first character
        text = re.sub(b'(%s)|(?<=%s) +(?=")' % (_QUOTED, re.escape(delimiter.encode())), rb"\1", text)
    return text, delimiter


def sample_lines(text: bytes) -> list[str]:
    """Return the first lines that are neither blank nor comments."""
    sample, size = [], 0
    for line in islice(io.BytesIO(text), 100_000):
        if line.strip() and not _COMMENT.match(line):
            sample.append(line[:MAX_LINE_BYTES].rstrip(b"\n").decode(errors="ignore"))
            size += len(line)
        if len(sample) >= _SAMPLE_LINES or (size > _SAMPLE_BYTES and len(sample) > 5):
            break
    return sample


def mask_quoted(lines: list[str]) -> list[str]:
    """Mask the text that may contain any delimiter: quoted cells, and NetworkX's attribute dictionaries."""
    return re.sub(_QUOTED + rb"|\{'[^{}\n]*\}", b"x", "\n".join(lines).encode()).decode().split("\n")


def _normalize_line_ends(text: bytes) -> bytes:
    """Replace CR and CRLF with LF, except inside quoted cells, whose carriage returns are data."""
    if b'"' in text and any(line.count(b'"') % 2 for line in text.split(b"\r")):
        quoted_cell = (_QUOTED + _CELL_END).replace(rb"\n", rb"\r\n")
        return re.sub(rb"(%s)|\r+\n?" % quoted_cell, lambda match: match[1] or b"\n", text)
    return re.sub(rb"\r+\n?", b"\n", text.replace(b"\r\n", b"\n"))  # needs no Python call per cell


def _replace_backslash_escapes(text: bytes) -> bytes:
    r"""Rewrite \" as "" in quoted cells, if that dialect leaves fewer quotes unpaired than RFC 4180 does.

    Arrow's `escape_char` is not used, because it also applies outside quotes and would turn \N into N.
    """

    def count_unpaired(quoted_cell: bytes) -> int:
        return re.sub(quoted_cell, b"", text).count(b'"')

    def unescape_cell(cell: re.Match[bytes]) -> bytes:
        return re.sub(rb'\\["\\]', lambda escape: b'""' if escape[0] == b'\\"' else b"\\", cell[0])

    if (
        b"\\" in text
        and b'\\"' in text
        and count_unpaired(_BACKSLASH_QUOTED) < count_unpaired(_QUOTED + _CELL_END)
    ):
        return re.sub(_BACKSLASH_QUOTED, unescape_cell, text)
    return text


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that occurs in the most lines, and equally often in each."""

    def count_in_every_line(delimiter: str) -> int:
        counts = {line.count(delimiter) for line in lines}
        return counts.pop() if len(counts) == 1 else 0

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        modal_count, frequency = counts.most_common(1)[0] if counts else (0, 0)
        return counts.total() + frequency, modal_count

    # At one "::" in each cell of another delimiter, it is part of the values, as in IPv6 addresses.
    other_count = max(map(count_in_every_line, _DELIMITERS + " "))
    if count_in_every_line("::") > other_count + bool(other_count):
        return DOUBLE_COLON
    if sum(";" in line or "\t" in line for line in lines) > 0.8 * len(lines) and (
        ";" in lines[0] or "\t" in lines[0] or "," not in lines[0]
    ):
        lines = [re.sub(r"(?<=\d),(?=\d)", "", line) for line in lines]  # decimal commas
    best = max(_DELIMITERS, key=score_delimiter)
    delimited_count, word_counts = sum(best in line for line in lines), [len(line.split()) for line in lines]
    has_single_header = word_counts[0] == 1 and count_header_names(lines[:1], ())
    mixes_tabs_and_spaces = best == "\t" and delimited_count < len(lines) and len(set(word_counts)) == 1
    has_words = not has_single_header and sum(count > 1 for count in word_counts) > len(lines) / 2
    if has_words and (delimited_count < len(lines) / 2 or mixes_tabs_and_spaces):
        return " "
    return best if delimited_count else ","


def _simplify_numbers(text: bytes, first_line: str, delimiter: str) -> bytes:
    """Replace NetworkX's {'weight': 2} with 2, and NumPy's 7.400000000000000000e+01 with 74."""
    cells = first_line.split(None if delimiter == " " else delimiter, 2) or [""]
    if (delimiter == " " and b"{" in text) or (len(cells) == 3 and re.match(r"\{['}]", cells[2])):
        dictionary = re.escape(delimiter.encode()) + rb"\{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*"
        return re.sub(dictionary, delimiter.encode() + rb"\1", text)
    if re.fullmatch(r"\d\.\d{18}e\+0\d", cells[0]):
        return re.sub(rb"\d\.\d{9}0{9}e\+0\d", lambda match: b"%.10g" % float(match[0]), text)
    return text


def remove_comments(
    text: bytes, delimiter: str, width: int, expected_names: Sequence[str]
) -> tuple[bytes, int]:
    """Return `text` with its comment lines emptied, and their count.

    The last comment above the data is kept if it is a header of `width` cells. "#tag,3" is data.
    """
    preamble = re.findall(rb"\A(?:[ \t]*\n|[#%][^\n]*\n){0,1000}", text)[0]
    lines, count = preamble.decode().split("\n"), 0
    last = max((index for index, line in enumerate(lines) if line.strip()), default=-1)
    for index, line in enumerate(lines):
        content = " ".join(line.lstrip("#% \t").split()) if delimiter == " " else line.lstrip("#% \t")
        cells = mask_quoted([content])[0].split(delimiter)
        if index == last and len(cells) == width > 1 and line[1:2] in " \t#":
            lines[index] = content if delimiter != " " or count_header_names(cells, expected_names) else ""
        elif _COMMENT.match(line.encode()) or len(cells) != width:
            lines[index] = ""
        count += bool(line.strip()) and not lines[index]
    body = text[len(preamble) :]
    if any(prefix in body and b"\n" + prefix in body for prefix in (b"#", b"%")):  # one byte is found faster
        pattern = re.compile(b"(?m)(%s)|%s" % (_QUOTED, _COMMENT.pattern))  # a quoted cell is kept
        body, count = pattern.sub(rb"\1", body), count + pattern.findall(body).count(b"")
    return "\n".join(lines).encode() + body, count
