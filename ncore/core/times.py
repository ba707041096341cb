"""Instants and durations as int64 microseconds, in UTC."""

import re
from datetime import date, timedelta

import numpy as np
import pandas as pd

from ncore.core.errors import InputError

type Duration = str | timedelta
type Instant = str | date

DAY = 86_400_000_000
NEVER = np.iinfo(np.int64).max  # the time of an event that has none, so that no date can see it

_UNITS = {"hour": DAY // 24, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}
_MAX_DURATION = 1000 * _UNITS["year"]  # keeps every multiple of a horizon within int64


def parse_duration(value: Duration, name: str) -> int:
    """Convert "90d", "12 hours", "2w", "3mo", "1y" or a timedelta. `name` is the option, for the error."""
    length = 0.0
    if isinstance(value, timedelta):
        length = value / timedelta(microseconds=1)
    elif match := re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+?)s?", str(value).strip().lower()):
        # "m" could be minutes or months.
        sizes = [size for unit, size in _UNITS.items() if unit.startswith(match[2]) and match[2] != "m"]
        length = float(match[1]) * sum(sizes)
    if not 1 <= length <= _MAX_DURATION:
        raise InputError(
            f"{name} must be a positive duration with a unit, such as 12h, 90d, 2w, 3mo or 1y, got {value!r}."
        )
    return round(length)


def parse_instant(value: Instant, name: str) -> int:
    """Convert an ISO 8601 date or time. A date without a time of day is the midnight that starts it."""
    parsed = pd.to_datetime(pd.Series([str(value).strip()]), format="ISO8601", utc=True, errors="coerce")
    if parsed.hasnans:
        raise InputError(f"{name} must be a date such as 2024-03-31 or 2024-03-31T18:00, got {value!r}.")
    return int(to_microseconds(parsed)[0])


def to_microseconds(dates: pd.Series) -> np.ndarray:
    """Convert a datetime column, with or without a time zone. A missing date becomes NEVER."""
    values = pd.DatetimeIndex(dates).ceil("us") if dates.dt.unit == "ns" else pd.DatetimeIndex(dates)
    return np.where(values.isna(), NEVER, values.as_unit("us").asi8)


def to_timestamps(times: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.asarray(times).astype("datetime64[us]"))


def format_instant(time: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(time), "us"), "s" if time % DAY else "D"))


def format_duration(length: int) -> str:
    count, unit = (length / DAY, "day") if length >= DAY else (24 * length / DAY, "hour")
    return f"{round(count, 1):,g} {unit}{'' if count == 1 else 's'}"
