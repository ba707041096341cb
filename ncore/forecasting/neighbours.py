"""Links between entities as of a date, and the linked entities' outcomes as known at that date."""

import numpy as np
import pandas as pd

from ncore.core.features import Phrase
from ncore.core.times import format_duration
from ncore.forecasting.aggregates import WINDOW_MULTIPLES, FeatureColumns, FeatureLabel
from ncore.forecasting.events import EventStream
from ncore.forecasting.windows import WindowBounds


def list_neighbours(
    stream: EventStream, entities: np.ndarray, dates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (row index, other entity) for each distinct counterpart that a row has up to its date."""
    assert stream.counterparts is not None
    pairs = pd.DataFrame({"entity": stream.entities, "other": stream.counterparts})
    links = stream.filter_events((~pairs.duplicated() & (pairs["other"] >= 0)).to_numpy())
    assert links.counterparts is not None
    bounds = WindowBounds.from_rows(links.offsets, links.times, entities, dates, np.zeros(0, np.int64))
    degrees = bounds.stops - bounds.firsts
    rows = np.arange(len(entities)).repeat(degrees)
    return rows, links.counterparts[np.arange(len(rows)) + (bounds.stops - degrees.cumsum())[rows]]


def aggregate_neighbours(
    stream: EventStream,
    outcomes: EventStream,
    entities: np.ndarray,
    dates: np.ndarray,
    horizon: int,
    subject: str,
    predicate: str,
) -> FeatureColumns:
    """Yield how many of each row's counterparts in `stream` have an event in `outcomes`.

    The features are named "`subject` ... `predicate`", as in "users linked by ratings that were distrusted".
    """
    rows, others = list_neighbours(stream, entities, dates)
    length = WINDOW_MULTIPLES[0] * horizon
    bounds = WindowBounds.from_rows(outcomes.offsets, outcomes.times, others, dates[rows], np.array([length]))
    degrees = np.bincount(rows, minlength=len(entities))
    subject = f"{subject} linked by {stream.plural}"
    yield FeatureLabel(subject, Phrase(f"{{}} {subject}"), stream.name), degrees
    for window, span in enumerate((f"in the last {format_duration(length)}", "so far")):
        counts = np.bincount(rows, bounds.counts[:, window] > 0, len(entities))
        phrase = f"{{}} of the {{total}}{subject} {predicate} {span}"
        yield (
            FeatureLabel(f"{subject} that {predicate} {span}", Phrase(phrase, total=subject), stream.name),
            counts,
        )
        name = f"% of {subject} that {predicate} {span}"
        yield (
            FeatureLabel(name, Phrase(f"{{}}{name}", f"no {subject}"), stream.name),
            100 * counts / np.where(degrees, degrees, np.nan),
        )
