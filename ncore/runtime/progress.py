"""Progress callbacks. A callback cancels the computation by raising Cancelled."""

from collections.abc import Callable

type Progress = Callable[[float, str], None]
"""Called with the completed fraction, from 0 to 1, and a short description of the current step."""


class Cancelled(Exception):
    """The user cancelled the computation."""


def ignore_progress(fraction: float, step: str) -> None:
    """Discard the report. This is the default Progress."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return a callback that maps fractions from [0, 1] to [start, stop] and passes them to `progress`."""
    return lambda fraction, step: progress(start + fraction * (stop - start), step)
