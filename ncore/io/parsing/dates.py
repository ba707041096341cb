"""Dates, times of day and durations, from typed columns, numbers or text."""

import datetime
import re
from contextlib import suppress
from functools import cache
lazy import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy from babel.dates import get_month_names

from ncore.core.errors import InputError
from ncore.io import names
from ncore.io.factorize import to_mask
from ncore.io.options import Options
from ncore.io.parsing.column_types import Date
from ncore.io.parsing.numbers import LETTERS, ParsedColumn, is_mostly_parsable, parse_plain_numbers, to_floats
from ncore.io.report import Note, format_count, format_examples
from ncore.io.table import Table
from ncore.io.text import TEXT, TextColumn, blanks_to_null, match_pattern

# Words in a column's name. Under the first two sets, numbers may be dates in any encoding.
_DATE_WORDS = {"date", "opened", "created", "joined", "registered", "since", "seen", "datum", "timestamp"}
_DATE_WORDS |= {"founded", "signup", "updated", "modified"}
_BIRTH_WORDS = {"dob", "birth", "born", "birthday", "birthdate", "geburtsdatum", "naissance", "nacimiento"}
_FUTURE_WORDS = {"due", "expiry", "expires", "expiration", "maturity", "until", "deadline", "renewal"}
# These may also name a quantity, as in "response time", so only numbers in the range of Unix time count.
_TIME_WORD = re.compile(r"t|ts|dt|at|on|utc|when|last|login|zeit|fecha|epoch.*|unix.*|.*(time|date|stamp)")

# How far in the future a two-digit year may lie, by default and under _FUTURE_WORDS. Judgement calls.
_DEFAULT_YEARS_AHEAD, _MAX_YEARS_AHEAD = 10, 50
# Unix time in seconds: February 1970, 1979 and 2103. Smaller numbers are more likely to be quantities.
_MIN_UNIX_TIME, _MIN_RECENT_UNIX_TIME, _MAX_UNIX_TIME = 3e6, 3e8, 4.2e9
_SERIAL_DAY_OF_1970, _JULIAN_DAY_OF_1970 = 25_569, 2_440_587.5

_NAT, _EPOCH = np.datetime64("NaT", "us"), np.datetime64(0, "us")
_DAY, _MICROSECONDS_PER_HOUR = np.timedelta64(1, "D"), 3.6e9
# Dates outside this range are sentinels, such as 0001-01-01 for "not set" and 9999-12-31 for "still open".
_MIN_DATE, _MAX_DATE = np.datetime64("1000-01-03"), np.datetime64("2900-01-01")
# The zero and maximum dates of common systems are sentinels if the other dates are over ten years away.
_BOUNDARY_DATES = np.array(
    ["1601-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01", "2099-12-31"],
    "M8[D]",
)
_MIN_SENTINEL_GAP = 3653 * _DAY

_LANGUAGES = "en de de_AT fr es it pt nl pl cs sv da nb fi ro el ru uk tr"
_SECONDS = r"(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
_HALF_DAY = r" ?(?P<half>[ap]\.?m\.?)?"
_CLOCK = rf"(?P<hours>\d{{1,5}}):(?P<minutes>[0-5]\d)(?::{_SECONDS})?{_HALF_DAY}"
# After a date, the separator may be a dot: Oracle and Db2 write 13.05.00.
_DATE_CLOCK = rf"(?P<hours>\d\d?)[:.](?P<minutes>[0-5]\d)(?:[:.]{_SECONDS})?{_HALF_DAY}"
_ZONE = (
    r"[ a-z]*(?:(?P<offset_hours>[-+]\d\d):?(?P<offset_minutes>\d\d)?)?[ a-z]*"
    r"(?:[ \[](?P<zone>[a-z]+/[-+\w/]+)\]?)?"
)
_TIME = rf"(?:(?:[ t,]+| at | um |[-:]){_DATE_CLOCK}{_ZONE})?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = rf"(?:[{LETTERS}-]+\.?,? )?"
_MONTH_NAME = rf"(?P<month_name>[{LETTERS}]{{3,}})\.?"
_DAY_OF_MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|o)?"
_YEAR_LAST = rf"(?P<first>\d\d?)(?P<separator>[-/.]) ?(?P<second>\d\d?)[-/.] ?{_YEAR}"
_DATE_PATTERNS = (
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[日.]?" + _TIME,
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>0[1-9]|1[0-2])",
    _YEAR_LAST + _TIME,
    rf"{_WEEKDAY}{_DAY_OF_MONTH}[-/. ]*(?:de |of )?{_MONTH_NAME},?[-/ ]*(?:del? )?{_YEAR}"
    rf"(?: ?[rгр]\.?)?{_TIME}",
    rf"{_WEEKDAY}{_MONTH_NAME}[- ]{_DAY_OF_MONTH},?[- ]{_YEAR}{_TIME}",
    rf"{_MONTH_NAME},?[- ](?:de )?{_YEAR}",
    # 20240131T101500Z, and Mon Jan 05 10:00:00 +0000 2024
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)t(?P<hours>\d\d)(?P<minutes>\d\d)(?P<seconds>\d\d)?z?",
    rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY_OF_MONTH}{_TIME} {_YEAR}",
)
_HOURS_PER_UNIT = {
    "y(?:ears?|rs?)?": 8766,
    "mo(?:nths?)?": 730.5,
    "w(?:eeks?|ks?)?": 168,
    "d(?:ays?)?t?": 24,
    "h(?:ours?|rs?)?": 1,
    "m(?:in(?:ute)?s?)?": 1 / 60,
    "s(?:ec(?:ond)?s?)?": 1 / 3600,
}
_DURATION = "(?:pt?)?{}(?:\\+?{})?".format(
    "".join(
        rf"(?:(?P<unit{index}>-?\d+(?:[.,]\d+)?) ?{unit}[, ]*)?" for index, unit in enumerate(_HOURS_PER_UNIT)
    ),
    _CLOCK,
)


class _Fields:
    """The named groups of the first of `patterns` that each of `values` matches."""

    def __init__(self, values: pa.Array, patterns: tuple[str, ...] = _DATE_PATTERNS) -> None:
        self._nulls = pa.nulls(len(values), TEXT)
        self._groups: dict[str, pa.Array] = {}
        unmatched = _strip_accents(values)
        for pattern in patterns:
            groups = pc.extract_regex(unmatched, f"^{pattern}$")
            if groups.null_count < len(values):
                for field, group in zip(groups.type, groups.flatten(), strict=True):
                    self._groups[field.name] = pc.coalesce(self.get_text(field.name), blanks_to_null(group))
                unmatched = pc.if_else(groups.is_valid(), None, unmatched)

    def get_text(self, group: str) -> pa.Array:
        return self._groups.get(group, self._nulls)

    def get_number(self, group: str, default: float | np.ndarray = np.nan) -> np.ndarray:
        values = to_floats(pc.replace_substring(self.get_text(group), ",", "."))
        return np.where(np.isnan(values), default, values)

    def get_hours(self) -> np.ndarray:
        hours, half = self.get_number("hours", 0), self.get_text("half")
        hours = np.where(to_mask(half.is_valid()), hours % 12 + 12 * match_pattern(half, "p.*"), hours)
        return hours + self.get_number("minutes", 0) / 60 + self.get_number("seconds", 0) / 3600

    def get_months(self) -> np.ndarray:
        """Return the months that are given by name, or by number after the year; NaN for the others."""
        words = TextColumn.from_array(self.get_text("month_name"))
        months = np.array([_load_month_names().get(word, np.nan) for word in words.values.to_pylist()], float)
        return self.get_number("month", words.expand_to_rows(months, np.nan))


def infer_date_type(table: Table, name: str, options: Options, *, forced: bool = False) -> Date | None:
    """Return how to read the column as dates, or None if it holds something else and is not `forced`."""
    numbers = parse_plain_numbers(table, name)
    if _is_temporal(table.columns[name]) or (
        numbers is not None and (forced or _are_date_numbers(name, numbers))
    ):
        return Date(options.day_first, _DEFAULT_YEARS_AHEAD)
    if numbers is not None:
        return None
    values = pa.array([], TEXT)  # those that do not start with the year
    if not _is_temporal(_cast_iso_dates(table.columns[name])):
        text = table.get_text(name).mask_tokens()
        if not (forced or is_mostly_parsable(text, _match_dates)):
            return None
        values = text.values.filter(~match_pattern(text.values, r"\d{4}-.*"))
    fields = _Fields(values)
    return Date(_infer_day_first(table, name, fields, options.day_first), _infer_years_ahead(name, fields))


def parse_datetimes(table: Table, name: str, options: Options | None = None) -> np.ndarray:
    """Return the column as `datetime64[us]` in UTC, with NaT for a blank or a sentinel such as 9999-12-31.

    A value without a time zone is read as UTC, and a date without a time as the midnight that starts it.
    Raises InputError if a cell is not a date, or if `options.day_first` is needed and not set.
    """
    options = options or Options()
    parsed = _parse_column(table, name, infer_date_type(table, name, options, forced=True) or Date(), options)
    if len(parsed.invalid_rows):
        values = table.columns[name].take(parsed.invalid_rows[:4]).to_pylist()
        raise InputError(
            f"{table.format_location(parsed.invalid_rows)}: {format_examples(values)} in {name!r} cannot "
            "be read as a date."
        )
    return np.where(_find_sentinels(parsed.values), _NAT, parsed.values)


def read_dates(table: Table, name: str, column_type: Date, options: Options) -> ParsedColumn:
    """Return the column as days since 1970. Sentinel dates are NaN, and the result's note names them."""
    parsed = _parse_column(table, name, column_type, options)
    rows = np.flatnonzero(_find_sentinels(parsed.values))
    days = (parsed.values - _EPOCH) / _DAY
    days[rows] = np.nan
    sentinels = TextColumn.from_array(table.columns[name].take(rows[:100])).values.to_pylist()
    message = (
        f"{name!r}: {format_examples(sentinels)} in {format_count(len(rows), 'row')} is a placeholder for "
        "no date, "
        "and counts as missing."
    )
    note = Note("changed", "sentinel dates", len(rows), message, True)
    return ParsedColumn(days, parsed.invalid_rows, parsed.detail, (note,) if len(rows) else ())


def _parse_column(table: Table, name: str, column_type: Date, options: Options) -> ParsedColumn:
    """Return the column as `datetime64[us]` in UTC, sentinels included."""
    column = _cast_iso_dates(table.columns[name])
    if _is_temporal(column):
        return ParsedColumn.from_rows(column.to_numpy(zero_copy_only=False).astype("M8[us]"))
    numbers = parse_plain_numbers(table, name)
    if numbers is not None and (decoded := _decode_numbers(numbers)):
        return decoded
    text = table.get_text(name).mask_tokens()
    fields = _Fields(text.values)
    default = column_type.day_first if options.day_first is None else options.day_first
    day_first = _infer_day_first(table, name, fields, default)
    day, month = map(fields.get_number, ("first", "second") if day_first else ("second", "first"))
    year, max_year = fields.get_number("year"), datetime.date.today().year + column_type.years_ahead
    has_two_digits = to_mask(pc.equal(pc.binary_length(fields.get_text("year")), 2))
    year = np.where(has_two_digits, max_year - (max_year - year) % 100, year)
    dates = _compose_dates(
        year,
        np.where(np.isnan(month), fields.get_months(), month),
        np.where(np.isnan(day), fields.get_number("day", 1), day),
    )
    dates[year == 0] = np.datetime64("0001-01-01")  # MySQL writes 0000-00-00
    datetimes = _convert_to_utc(dates + _to_timedelta(fields.get_hours() * _MICROSECONDS_PER_HOUR), fields)
    detail = "" if np.isnan(day).all() else "day first" if day_first else "month first"
    return ParsedColumn.from_distinct(text, datetimes, detail)


def _cast_iso_dates(column: pa.Array) -> pa.Array:
    """Return `column` as timestamps if every filled cell is ISO 8601 text, else unchanged."""
    for zone in (None, "UTC") if column.type == TEXT else ():  # without offsets, or with one in every cell
        with suppress(pa.ArrowInvalid):
            blanks_to_null(column[:20]).cast(pa.timestamp("us", zone))  # fails early
            return blanks_to_null(column).cast(pa.timestamp("us", zone))
    return column


def _convert_to_utc(local_times: np.ndarray, fields: _Fields) -> np.ndarray:
    """Apply each value's UTC offset or, if it has none, its IANA time zone. An unknown zone gives NaT."""
    hours = fields.get_number("offset_hours", 0)
    offset = hours + np.copysign(fields.get_number("offset_minutes", 0), hours) / 60
    utc_times = local_times - _to_timedelta(offset * _MICROSECONDS_PER_HOUR)
    zones = TextColumn.from_array(
        pc.if_else(fields.get_text("offset_hours").is_null(), fields.get_text("zone"), None)
    )
    for code, zone in enumerate(zones.values.to_pylist()):
        rows = (zones.codes == code) & (local_times > _MIN_DATE) & (local_times < _MAX_DATE)
        if key := _load_zone_keys().get(zone):
            # The hour that repeats when daylight saving time ends is read as its first occurrence.
            zoned = pd.DatetimeIndex(local_times[rows]).tz_localize(key, True, "shift_forward")
            utc_times[rows] = zoned.tz_convert(None)
        else:
            utc_times[rows] = _NAT
    return utc_times


def _find_sentinels(datetimes: np.ndarray) -> np.ndarray:
    """Return a mask of the values that stand for no date."""
    is_sentinel = (datetimes < _MIN_DATE) | (datetimes >= _MAX_DATE)
    days = datetimes.astype("M8[D]")
    is_boundary = np.isin(days, _BOUNDARY_DATES)
    others = days[~(is_sentinel | is_boundary | np.isnat(days))]
    for day in np.unique(days[is_boundary]) if len(others) else ():
        if np.abs(others - day).min() > _MIN_SENTINEL_GAP:
            is_sentinel |= days == day
    return is_sentinel


def _are_date_numbers(name: str, numbers: np.ndarray) -> bool:
    """Return whether the column's name and the range of its `numbers` both suggest dates."""
    words = set(names.split_words(name))
    if words & (_DATE_WORDS | _BIRTH_WORDS) or names.split_words(name)[-1:] == ("at",):  # as in sent_at
        return (
            _decode_numbers(numbers, _MIN_UNIX_TIME if words & _BIRTH_WORDS else _MIN_RECENT_UNIX_TIME)
            is not None
        )
    is_time_name = words & _FUTURE_WORDS or any(map(_TIME_WORD.fullmatch, words))
    return bool(is_time_name) and _decode_unix_time(numbers, _MIN_RECENT_UNIX_TIME) is not None


def _decode_numbers(numbers: np.ndarray, min_seconds: float = _MIN_UNIX_TIME) -> ParsedColumn | None:
    """Decode serial or Julian days, digits such as 20240131, or Unix time; else return None."""
    present = numbers[~np.isnan(numbers)]
    if not len(present):
        return None
    if (
        present.min() > 10_000 and ((present < 80_000) | (present == 2_958_465)).all()
    ):  # 1927 to 2119, or 9999
        return _decode_days(numbers - _SERIAL_DAY_OF_1970, "spreadsheet serial numbers")
    if present.min() > 2_415_000 and present.max() < 2_500_000:  # 1900 to 2132, as SQLite stores dates
        return _decode_days(numbers - _JULIAN_DAY_OF_1970, "Julian days")
    if present.min() > 19_000_000 and ((present < 22_000_000) | (present == 99_991_231)).all():
        dates = _compose_dates(numbers // 10_000, numbers // 100 % 100, numbers % 100)
        return ParsedColumn.from_rows(dates) if (~np.isnat(dates)).sum() == len(present) else None
    return _decode_unix_time(numbers, min_seconds)


def _decode_days(days: np.ndarray, detail: str) -> ParsedColumn:
    """Decode `days` since 1970, to the millisecond."""
    return ParsedColumn.from_rows(_EPOCH + _to_timedelta(np.round(days * 86_400_000) * 1000), detail)


def _decode_unix_time(numbers: np.ndarray, min_seconds: float) -> ParsedColumn | None:
    """Decode seconds, milliseconds, microseconds or nanoseconds since 1970.

    The unit is the first in which nine in ten values lie between `min_seconds` and _MAX_UNIX_TIME from 1970.
    0 and -1 are not counted, since programs write them for "not set".
    """
    magnitudes = np.abs(numbers[np.abs(numbers) > 1])
    for per_second in (1, 1e3, 1e6, 1e9) if len(magnitudes) else ():
        if (
            (magnitudes > min_seconds * per_second) & (magnitudes < _MAX_UNIX_TIME * per_second)
        ).mean() >= 0.9:
            microseconds = np.clip(np.where(numbers == -1, 0, numbers) * (1e6 / per_second), -1e18, 1e18)
            return ParsedColumn.from_rows(_EPOCH + _to_timedelta(microseconds), "Unix time")
    return None


def _to_timedelta(microseconds: np.ndarray) -> np.ndarray:
    return np.round(microseconds).astype("m8[us]")


def _compose_dates(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return `datetime64[us]`, with NaT for a date that does not exist."""
    months = ((year - 1970) * 12 + month - 1).astype("m8[M]") + np.datetime64(0, "M")
    dates = months + (day - 1).astype("m8[D]")
    return np.where((month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months), dates, _NAT)


def _is_temporal(column: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def _match_dates(values: pa.Array) -> np.ndarray:
    fields = _Fields(values)
    lower, upper = np.sort([fields.get_number("first"), fields.get_number("second")], axis=0)
    return ~np.isnan(fields.get_months()) | ((lower >= 1) & (lower <= 12) & (upper <= 31))


def _infer_years_ahead(name: str, fields: _Fields) -> int:
    """Return how far in the future a two-digit year may lie: 0 if the column goes back decades."""
    words, years = set(names.split_words(name)), fields.get_number("year")
    if words & _FUTURE_WORDS:
        return _MAX_YEARS_AHEAD
    ahead = (years[years < 100] - datetime.date.today().year) % 100
    spans_decades = ((ahead > _DEFAULT_YEARS_AHEAD) & (ahead <= _MAX_YEARS_AHEAD)).any()
    return 0 if words & _BIRTH_WORDS or spans_decades else _DEFAULT_YEARS_AHEAD


def _infer_day_first(table: Table, name: str, fields: _Fields, default: bool | None) -> bool | None:
    """Return the order in dates such as 01/02/2024: as the values show it, or else `default`."""
    first, second = fields.get_number("first"), fields.get_number("second")
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first != month_first:
        return bool(day_first)
    if default is not None or np.isnan(first).all():
        return default
    if not day_first and pc.all(pc.equal(fields.get_text("separator"), ".")).as_py():
        return True
    if not day_first and np.array_equal(first, second, equal_nan=True):
        return None
    text = table.get_text(name)
    row, value = text.find_first_row(match_pattern(text.values, f"{_YEAR_LAST}.*"))
    problem = "mixes day-first and month-first dates" if day_first else "could be day first or month first"
    raise InputError(
        f"{table.format_location([row])}: {name!r} {problem}, as in {value!r}. "
        "Set the date order (--day-first or --month-first)."
    )


def is_duration_column(table: Table, name: str) -> bool:
    return pa.types.is_duration(table.columns[name].type) or is_mostly_parsable(
        table.get_text(name).mask_tokens(), lambda values: ~np.isnan(_parse_hours(values))
    )


def read_durations(table: Table, name: str) -> ParsedColumn:
    """Return times of day or durations, such as 14:30 or "1 day, 2:00:00", in hours."""
    column = table.columns[name]
    if pa.types.is_duration(column.type):
        return ParsedColumn.from_rows(
            column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "h"), "in hours"
        )
    text = table.get_text(name).mask_tokens()
    return ParsedColumn.from_distinct(text, _parse_hours(text.values), "in hours")


def _parse_hours(values: pa.Array) -> np.ndarray:
    fields = _Fields(values, (_DURATION,))
    terms = [
        fields.get_number(f"unit{index}") * hours for index, hours in enumerate(_HOURS_PER_UNIT.values())
    ]
    is_matched = ~np.isnan(terms).all(0) | to_mask(fields.get_text("hours").is_valid())
    return np.where(is_matched, np.nansum(terms, 0) + fields.get_hours(), np.nan)


def is_month_name(word: str) -> bool:
    """Return whether `word` names a month. Three-letter forms do not count, since many are other words."""
    return len(word) > 3 and _strip_accents(pa.array([word], TEXT))[0].as_py() in _load_month_names()


def _strip_accents(values: pa.Array) -> pa.Array:
    """Return `values` in lower case, without diacritics."""
    lower = pc.utf8_lower(values)
    if pc.all(pc.string_is_ascii(lower)).as_py():
        return lower
    return pc.replace_substring_regex(pc.utf8_normalize(lower, "NFKD"), r"\pM", "")


@cache
def _load_zone_keys() -> dict[str, str]:
    return {key.lower(): key for key in zoneinfo.available_timezones()}


@cache
def _load_month_names() -> dict[str, int]:
    """Return the month of each name in _LANGUAGES, and of each unambiguous prefix of 3 or more letters."""
    entries = [(3, "mrz")] + [
        (month, word.rstrip(".").removeprefix("de "))
        for language in _LANGUAGES.split()
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for month, word in get_month_names(width, context, language).items()
    ]
    months, words = zip(*reversed(entries), strict=True)  # on a conflict, the first language is kept
    by_name = dict(zip(_strip_accents(pa.array(words, TEXT)).to_pylist(), months, strict=True))
    by_prefix: dict[str, set[int]] = {}
    for word, month in by_name.items():
        for length in range(3, len(word)):
            by_prefix.setdefault(word[:length], set()).add(month)
    return {prefix: min(matches) for prefix, matches in by_prefix.items() if len(matches) == 1} | by_name
