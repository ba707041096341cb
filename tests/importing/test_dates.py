"""Dates at full precision: time zones, Unix time and sentinel values."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from ncore.core.errors import InputError
from ncore.io.options import Options
from ncore.io.parsing.column_types import Date
from ncore.io.parsing.dates import infer_date_type, parse_datetimes, read_dates
from ncore.io.table import Table
from ncore.io.text import TEXT


def build_table(cells, name="when"):
    column = cells if isinstance(cells, pa.Array) else pa.array(map(str, cells), TEXT)
    return Table("t.csv", {name: column}, np.arange(len(column)) + 2, delimiter=",")


def assert_datetimes(cells, expected, name="when"):
    table = build_table(cells, name)
    assert infer_date_type(table, name, Options()) is not None
    np.testing.assert_array_equal(parse_datetimes(table, name), np.array(expected, "M8[us]"), strict=True)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-31T23:59:59.999999", "2024-03-31T23:59:59.999999"),
        ("2024-03-31", "2024-03-31T00:00"),
        ("2024-03-31 00:15:00-03:30", "2024-03-31T03:45"),
        ("05-SEP-22 01.38.07.250000000 PM", "2022-09-05T13:38:07.25"),
        ("05-SEP-22 12.38.00 AM +02:00", "2022-09-04T22:38"),
        ("2022-09-05-13.38.00.000001", "2022-09-05T13:38:00.000001"),
        ("05SEP2022:13:38:00", "2022-09-05T13:38"),
        ("2023-07-01 12:00:00.000 Europe/London", "2023-07-01T11:00"),
        ("2023-01-01 12:00:00 America/Argentina/Buenos_Aires", "2023-01-01T15:00"),
        ("2023-11-05 01:30 America/New_York", "2023-11-05T05:30"),
        ("2023-11-05T01:30-05:00[America/New_York]", "2023-11-05T06:30"),
        ("1603-03-24", "1603-03-24"),
    ],
)
def test_text_is_parsed_to_utc_microseconds(cell, expected):
    assert_datetimes([cell, ""], [expected, "NaT"])


@pytest.mark.parametrize(
    ("last_cell", "expected"),
    [("2024-03-31T10:00:00+02:00", "2024-03-31T08:00"), ("31 March 2024", "2024-03-31"), ("N/A", "NaT")],
)
def test_a_late_cell_may_differ_in_format_from_iso_cells(last_cell, expected):
    assert_datetimes(["2024-01-02 03:04:05"] * 30 + [last_cell], ["2024-01-02T03:04:05"] * 30 + [expected])


@pytest.mark.parametrize("name", ["sent_at", "sentAt", "opened"])
@pytest.mark.parametrize("day_number", [45_382.25, 2_460_400.75])
def test_serial_and_julian_days_are_dates(name, day_number):
    assert_datetimes(pa.array([day_number, None]), ["2024-03-31T06:00", "NaT"], name)


def test_typed_timestamps_are_converted_to_utc():
    times = pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Asia/Tokyo"))
    assert_datetimes(times, ["2023-11-14T22:13:20.123456", "NaT"])


@pytest.mark.parametrize("cell", ["2023-02-29", "2023-04-00", "2023-07-01 12:00 Europe/Atlantis", "soon"])
def test_invalid_date_raises_with_its_row(cell):
    with pytest.raises(InputError, match=f"row 3: '{cell}' in 'when' cannot be read as a date"):
        parse_datetimes(build_table(["2023-01-01", cell]), "when")


@pytest.mark.parametrize("name", ["ts", "event_time", "createdAt", "unixReviewTime", "last_login", "expires"])
@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_time_in_any_unit(name, per_second):
    cells = [1_700_000_000 * per_second, 0, 1_700_086_400 * per_second]
    assert_datetimes(cells, ["2023-11-14T22:13:20", "NaT", "2023-11-15T22:13:20"], name)


@pytest.mark.parametrize("per_second", [1, 1000])
def test_birthdays_in_unix_time_may_precede_1970(per_second):
    expected = np.array(["1950-06-01", "1972-01-01", "1999-12-31"], "M8[s]")
    assert_datetimes(expected.astype(int) * per_second, expected, "birthday")


@pytest.mark.parametrize(
    ("name", "cells"),
    [("response_time", [20_000, 45_000]), ("ts", [1, 2, 3]), ("revenue", [1_700_000_000, 1_600_000_000])],
)
def test_quantities_are_not_unix_time(name, cells):
    assert infer_date_type(build_table(cells, name), name, Options()) is None


@pytest.mark.parametrize(
    "sentinel", ["9999-12-31", "9999-12-31 23:59:59", "0001-01-01", "0000-00-00", "1900-01-01", "31.12.2999"]
)
def test_sentinel_dates_are_missing_and_reported(sentinel):
    parsed = read_dates(build_table(["2023-01-01", sentinel, sentinel]), "when", Date(), Options())
    np.testing.assert_array_equal(parsed.values, [19_358, np.nan, np.nan])
    (note,) = parsed.notes
    assert (note.count, note.warning, len(parsed.invalid_rows)) == (2, True, 0)
    assert sentinel in note.text


def test_typed_and_numeric_sentinels_are_missing():
    assert_datetimes(pa.array([datetime.date(2023, 1, 1), datetime.date.max]), ["2023-01-01", "NaT"])
    assert_datetimes([20_230_101, 99_991_231], ["2023-01-01", "NaT"], "end_date")


def test_a_boundary_date_near_other_dates_is_kept():
    assert_datetimes(["1900-01-01", "1903-05-06"], ["1900-01-01", "1903-05-06"])
