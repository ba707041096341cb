"""Escaping and formatting of user text for labels, alerts, metrics and tabs, which all render Markdown."""

import re

from ncore.core.graph import Graph
from ncore.output.wording import format_class, format_node

# ASCII punctuation, except a hyphen or dot inside a word, which Markdown ignores.
_PUNCTUATION = re.compile(r"(?!(?<=\w)[-.]\w)[!-/:-@\[-`{-~]")
# Streamlit detects links, :emoji: and arrows after unescaping, so a word joiner must split them.
_AUTOFORMAT_BOUNDARY = re.compile(
    r"(?<=:)(?=\S)|(?<=@)(?=\w)|(?<=www)(?=\.)|(?<=[-<])(?=[->=])|(?<=[>~])(?==)", re.I
)
_WORD_JOINER = "\u2060"


def escape(text: object) -> str:
    """Return Markdown that displays `text` literally, on one line."""
    line = _AUTOFORMAT_BOUNDARY.sub(_WORD_JOINER, " ".join(str(text).split()))
    return _PUNCTUATION.sub(r"\\\g<0>", line)


def format_bold(text: object) -> str:
    """Return Markdown that displays `text` literally, in bold."""
    return f"**{escape(text) or _WORD_JOINER}**"


def format_bold_class(name: str) -> str:
    """Return the class `name` in bold, worded for use in a sentence."""
    return format_class(name, format_bold)


def describe_context_node(graph: Graph, node: int) -> str:
    """Return the message for a `node` that is not a prediction target."""
    reason = "It passes evidence along to the nodes that it is linked with."
    return f"{format_node(graph, node, format_bold)} is not among the nodes to be predicted. {reason}"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` with its noun, such as "1 node" or "2,708 nodes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
