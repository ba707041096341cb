"""Pajek networks: one-mode and two-mode, with several relations, as edge lists or matrices."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from ncore.core.errors import InputError
from ncore.core.limits import check_size
from ncore.io.formats.graph_builder import GraphBuilder
from ncore.io.formats.unsupported import build_format_error
from ncore.io.table import Table

# A quoted text, a time interval such as [1-5] (which is skipped), or a word.
_TOKEN = re.compile(r'"([^"]*)"|\[[-\d*, ]*\]|(\S+)')
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)
_SHAPES = {"ellipse", "box", "diamond", "cross", "triangle", "empty", "house", "man", "woman"}
_EDGE_SECTIONS = ("*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix")

type _Line = list[str]
type _Edge = tuple[int, int, dict[str, str]]


def read_pajek(name: str, text: str) -> list[Table]:
    """Return the node and edge tables. Vertex names are the ids if they are unique; otherwise numbers are."""
    builder = GraphBuilder(name)
    ids: dict[int, str] = {}
    first_mode_count = 0
    for heading, lines in _split_sections(text):
        section = heading[0].lower()
        if section not in ("*network", "*vertices", *_EDGE_SECTIONS):
            raise build_format_error(name, f"a Pajek file with a {section} section")
        try:
            if section == "*vertices":
                if ids:
                    raise ValueError("the file has more than one network")
                first_mode_count = int(heading[2]) if len(heading) > 2 else 0
                ids = _add_vertices(builder, int(heading[1]), first_mode_count, lines)
            elif section in _EDGE_SECTIONS:
                # A heading such as `*Arcs :2 "likes"` numbers and names a relation.
                relation = {"relation": heading[-1].lstrip(":")} if ":" in "".join(heading[1:2]) else {}
                directed = section.startswith("*arcs") or (section == "*matrix" and not first_mode_count)
                for source, target, attributes in _parse_edges(section, lines, first_mode_count):
                    builder.add_edge(ids[source], ids[target], relation | attributes, directed)
        except InputError:
            raise
        except (ValueError, LookupError) as error:
            cause = f"vertex {error} is not declared" if isinstance(error, KeyError) else error
            raise InputError(f"{name}: the Pajek section {heading[0]} is not valid: {cause}.") from error
    return builder.build_tables()


def _split_sections(text: str) -> list[tuple[_Line, list[_Line]]]:
    """Return the tokens of each section's heading and lines, without comments."""
    sections: list[tuple[_Line, list[_Line]]] = [(["*network"], [])]
    for line in map(str.strip, text.splitlines()):
        tokens = [match[match.lastindex] for match in _TOKEN.finditer(line) if match.lastindex]
        if line.startswith("*"):
            sections.append((tokens, []))
        elif tokens and not line.startswith(("%", "/*", "#")):
            sections[-1][1].append(tokens)
    return sections


def _add_vertices(
    builder: GraphBuilder, count: int, first_mode_count: int, lines: list[_Line]
) -> dict[int, str]:
    """Add `count` vertices, of which `lines` may list any subset. Return the id of each vertex number."""
    check_size(nodes=count)
    names = {number: str(number) for number in range(1, count + 1)}
    listed = {int(number): tokens for number, *tokens in lines}
    if undeclared := listed.keys() - names.keys():
        raise KeyError(min(undeclared))
    names |= {number: tokens[0] for number, tokens in listed.items() if tokens and tokens[0]}
    has_duplicates = len(set(names.values())) < count
    message = f"{builder.name}: vertex names repeat, so the vertex numbers are the ids."
    builder.report.add("assumed", "repeated names", has_duplicates, message, warning=True)
    ids = {number: str(number) for number in names} if has_duplicates else names
    for number, node in ids.items():
        tokens = list(dropwhile(_NUMBER.fullmatch, listed.get(number, [])[1:]))  # the coordinates
        has_shape = len(tokens) % 2 or (bool(tokens) and tokens[0].lower() in _SHAPES)
        attributes = _pair_tokens(tokens[has_shape:]) | ({"label": names[number]} if has_duplicates else {})
        if first_mode_count:
            attributes["node type"] = "first mode" if number <= first_mode_count else "second mode"
        builder.add_node(node, attributes)
    return ids


def _parse_edges(section: str, lines: list[_Line], first_mode_count: int) -> Iterator[_Edge]:
    """Yield each edge's vertex numbers and attributes."""
    for row, tokens in enumerate(lines, 1):
        if section == "*matrix":
            for column, weight in enumerate(tokens, first_mode_count + 1):
                if float(weight):
                    yield row, column, {"weight": weight}
        elif section.endswith("list"):
            yield from ((abs(int(tokens[0])), abs(int(target)), {}) for target in tokens[1:])
        else:
            attributes = {"relation": tokens.pop(0)[:-1]} if tokens[0].endswith(":") else {}
            source, target, *rest = tokens
            if rest and _NUMBER.fullmatch(rest[0]):
                attributes["weight"] = rest.pop(0)
            yield int(source), int(target), attributes | _pair_tokens(rest)


def _pair_tokens(tokens: _Line) -> dict[str, str]:
    return dict(zip(tokens[::2], tokens[1::2], strict=False))
