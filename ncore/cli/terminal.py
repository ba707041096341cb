"""Escaping of user text on a terminal. Control codes in an id could move the cursor or hide a warning."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_codes(text: str) -> str:
    """Replace each control code in `text` with its Python escape sequence."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _EscapingStream:
    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def write(self, text: str) -> int:
        self.unescaped.write(escape_control_codes(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextmanager
def escape_output() -> Iterator[None]:
    """Escape control codes in everything that is printed inside the block."""
    with redirect_stdout(_EscapingStream(sys.stdout)), redirect_stderr(_EscapingStream(sys.stderr)):  # type: ignore[type-var]
        yield


class TextConsole(Console):
    """A console that prints text literally, without markup. Only its own styling emits control codes."""

    def __init__(self, *, stderr: bool = False) -> None:
        stream = sys.stderr if stderr else sys.stdout
        super().__init__(
            file=getattr(stream, "unescaped", stream), markup=False, emoji=False, highlight=False
        )

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_codes(text), **options)
