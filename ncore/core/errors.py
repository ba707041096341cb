"""The exception for invalid input, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

# The most names and choices that one message lists; judgement calls.
_MAX_LISTED_NAMES = 10
_MAX_LISTED_CHOICES = 30


class InputError(ValueError):
    """Invalid input. The message names the cause.

    The command line and the dashboard show the message without a traceback.

    Examples
    --------
    >>> import ncore
    >>> try:
    ...     ncore.Graph.from_arrays([[0, -1]])
    ... except ncore.InputError as error:
    ...     print(error)
    An edge names node -1; node indices start at 0.
    """


def make_unknown_error(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`, with the closest match as a hint."""
    options = list(choices)
    matches = get_close_matches(str(name), options, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    suffix = ", …" if len(options) > _MAX_LISTED_CHOICES else "."
    return InputError(
        f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(options[:_MAX_LISTED_CHOICES])}{suffix}"
    )


def format_name_list(names: Iterable[str]) -> str:
    """Return the first _MAX_LISTED_NAMES distinct `names`, quoted, and the count of the others."""
    unique_names = list(dict.fromkeys(names))
    suffix = (
        f" and {len(unique_names) - _MAX_LISTED_NAMES:,} more"
        if len(unique_names) > _MAX_LISTED_NAMES
        else ""
    )
    return ", ".join(map(repr, unique_names[:_MAX_LISTED_NAMES])) + suffix
