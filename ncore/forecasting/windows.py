"""Point-in-time window aggregates over events that are sorted by entity and time.

A window is two binary searches and a difference of prefix sums. The sums restart for each entity, so neither
another entity's events nor later events can change a result, even by rounding.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit


@dataclass(frozen=True, eq=False)
class WindowBounds:
    """The event index ranges of a batch of (entity, date) rows, which are sorted by entity.

    Window `w` of row `r` is `starts[r, w]:stops[r]`, and the entity's events begin at `firsts[r]`.
    """

    firsts: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def from_rows(
        cls,
        offsets: np.ndarray,
        times: np.ndarray,
        entities: np.ndarray,
        dates: np.ndarray,
        lengths: np.ndarray,
    ) -> WindowBounds:
        """Find the events in (date - length, date] for each of `lengths`.

        Two windows follow those: all events up to the date, and the events at the latest time up to the date.
        Entity `e` has the events `offsets[e]:offsets[e + 1]`. Times, dates and lengths are int64.
        """
        return cls(offsets[entities], *_search_windows(offsets, times, entities, dates, lengths))

    @property
    def counts(self) -> np.ndarray:
        """The event counts [rows, windows]."""
        return self.stops[:, None] - self.starts

    def compute_age(self, times: np.ndarray, dates: np.ndarray, events: np.ndarray) -> np.ndarray:
        """Return the time from one event of each row to its date, or NaN for a row without events."""
        return np.where(self.stops > self.firsts, dates - np.append(times, 0)[events], np.nan)

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        """Return the sums [rows, windows] of one finite value per event."""
        return _sum_windows(values, self.firsts, self.starts, self.stops)

    def average_values(self, values: np.ndarray) -> np.ndarray:
        """Return the means [rows, windows] of the values that are not NaN, or NaN if a window has none."""
        missing = np.isnan(values)
        with np.errstate(invalid="ignore"):
            if missing.any():
                return self.sum_values(np.where(missing, 0, values)) / self.sum_values(~missing)
            return self.sum_values(values) / self.counts


def sort_events(entities: np.ndarray, times: np.ndarray, entity_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the order that sorts events by entity and time, and the entities' offsets in that order."""
    offsets = np.r_[0, np.bincount(entities, minlength=entity_count).cumsum()]
    return _sort_within_entities(entities, times, offsets), offsets


@njit(cache=True, nogil=True)
def _sort_within_entities(entities: np.ndarray, times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Counting sort by entity, then a stable sort by time of each entity that is not in order yet."""
    order, cursors = np.empty(len(entities), np.int64), offsets[:-1].copy()
    for event, entity in enumerate(entities):
        order[cursors[entity]] = event
        cursors[entity] += 1
    for entity in range(len(cursors)):
        events = order[offsets[entity] : offsets[entity + 1]]
        for index in range(1, len(events)):
            if times[events[index]] < times[events[index - 1]]:
                events[:] = events[np.argsort(times[events], kind="mergesort")]
                break
    return order


@njit(cache=True, nogil=True)
def _search_windows(
    offsets: np.ndarray, times: np.ndarray, entities: np.ndarray, dates: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    starts, stops = np.empty((len(dates), len(lengths) + 2), np.int64), np.empty(len(dates), np.int64)
    for row, entity in enumerate(entities):
        first = offsets[entity]
        history = times[first : offsets[entity + 1]]
        history = history[: np.searchsorted(history, dates[row], "right")]
        stops[row] = first + len(history)
        for window, length in enumerate(lengths):
            starts[row, window] = first + np.searchsorted(history, dates[row] - length, "right")
        starts[row, -2] = first
        starts[row, -1] = first + (np.searchsorted(history, history[-1]) if len(history) else 0)
    return starts, stops


@njit(cache=True, nogil=True)
def _sum_windows(values: np.ndarray, firsts: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    sums = np.empty(starts.shape)
    prefix = np.zeros((stops - firsts).max() + 1 if len(stops) else 1)
    first, summed = -1, 0
    for row in range(len(stops)):
        if firsts[row] != first:
            first, summed = firsts[row], 0
        length = stops[row] - first
        while summed < length:
            prefix[summed + 1] = prefix[summed] + values[first + summed]
            summed += 1
        for window in range(starts.shape[1]):
            sums[row, window] = prefix[length] - prefix[starts[row, window] - first]
    return sums
