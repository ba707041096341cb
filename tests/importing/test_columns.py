"""Column type inference, and reading new columns with a stored type."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ncore.core.errors import InputError
from ncore.io.concatenation import concatenate_columns
from ncore.io.factorize import factorize, find_indices
from ncore.io.features.encoding import apply_encoding, encode_column, join_blocks
from ncore.io.features.type_inference import infer_type_name
from ncore.io.formats.frames import to_arrow_array
from ncore.io.options import Options
from ncore.io.report import Report
from ncore.io.schema import FEATURE_TYPES
from ncore.io.table import Table
from ncore.io.text import TEXT, trim_whitespace

RNG = np.random.default_rng(0)
NAN = np.nan


def read_cells(cells, name="c", known=None, keep=False, report=None, other_cells=(), **options):
    """Return the feature block of one column of a tab-separated table."""
    values = cells if isinstance(cells, pa.Array) else pa.array(map(str, cells), TEXT)
    columns = {name: values} | ({"other": pa.array(other_cells, TEXT)} if other_cells else {})
    table = Table("t.tsv", columns, np.arange(len(values)) + 2, delimiter="\t")
    options, report = Options(**options), report or Report()
    if known is not None:
        return apply_encoding(table, name, json.loads(json.dumps(known.schema)), options, report)
    type_name = next(iter(options.types.values()), None) or infer_type_name(table, name, options, keep=keep)
    return encode_column(table, name, type_name, options, report)


def get_features(block):
    return dict(zip(block.names, block.matrix.toarray().T.tolist(), strict=True))


def assert_values(block, expected):
    np.testing.assert_allclose(block.matrix.toarray().squeeze(), expected, rtol=1e-6)


def to_days(*dates):
    return np.array(dates, "datetime64[D]").astype(float)


def draw_tag_cells(words, count, separator, rows=60):
    return [separator.join(RNG.choice(words, RNG.integers(1, count + 1), False)) for _ in range(rows)]


SAMPLES = {
    "number": [f"{value:.2f}".replace(".", ",") for value in RNG.normal(size=60)],
    "date": [f"{day % 28 + 1}/{day % 12 + 1}/2024" for day in range(60)],
    "duration": [f"{k}h {k % 7}m" for k in range(60)],
    "category": ["red", "Red", "blue", "", "green"] * 12,
    "yes/no": ["yes", "no", ""] * 20,
    "tags": draw_tag_cells(["sea", "sun", "hill top", "snow", "rain", "fog"], 3, ";"),
    "text": [f"note {k} is about thing{k % 9} and thing{k % 5}" for k in range(60)],
    "vector": [str(RNG.normal(size=3).round(3).tolist()) for _ in range(60)],
    "identifier": [f"x{k}" for k in range(60)],
}


@pytest.mark.parametrize("kind", FEATURE_TYPES)
def test_stored_type_reproduces_the_training_features(kind):
    cells = np.array(SAMPLES[kind])
    trained, rows = read_cells(cells), RNG.permutation(60)[:4]
    assert trained.schema["type"] == kind.replace("identifier", "left out")
    assert read_cells(cells[::-1]).schema == read_cells(cells, types={"C": kind}).schema == trained.schema
    again = read_cells(cells[rows], known=trained)
    assert (again.names, again.kind, again.schema) == (trained.names, trained.kind, trained.schema)
    if kind != "identifier":
        np.testing.assert_array_equal(again.matrix.toarray(), trained.matrix.toarray()[rows])
        assert set(join_blocks([again], 6).columns) == {"c"}


def test_stored_date_order_and_decimal_mark_resolve_new_values():
    assert_values(
        read_cells(["01/02/2024"], known=read_cells(["01/31/2024", "02/01/2024"])), to_days("2024-01-02")
    )
    assert_values(
        read_cells(["01/02/2024"], known=read_cells(["31/01/2024", "02/01/2024"])), to_days("2024-02-01")
    )
    commas = read_cells(["0,5", "1.200"])
    assert_values(read_cells(["1.234", "5"], known=commas), [1234, 5])
    assert_values(read_cells(["1.234", "5.5"], known=commas), [1.234, 5.5])
    assert_values(read_cells(pa.array([1.234, 5]), known=commas), [1.234, 5])
    with pytest.raises(InputError, match="--decimal"):
        read_cells(["1.234", "5"], known=commas, other_cells=["0.5", "2.25"])


def test_an_unseen_category_is_pooled_and_counted():
    report = Report()
    result = get_features(
        read_cells(["BLUE", "pink", "teal", "pink"], known=read_cells(["red", "blue"] * 2), report=report)
    )
    assert result == {"c = blue": [1, 0, 0, 0], "c = red": [0, 0, 0, 0]}
    assert report.count("rare values") == 2 and "in 3 rows" in report.warnings[0]
    many = read_cells([f"v{k % 40}" for k in range(120)] + ["once"])
    assert get_features(read_cells(["pink", "v1"], known=many))["c is a rare value"] == [1, 0]


def test_column_that_does_not_match_its_stored_type_raises():
    with pytest.raises(InputError, match="rows 2, 3: 'high', 'low' in 'c' cannot be read as a number"):
        read_cells(["high", "low", "3"], known=read_cells([2, 3]))
    with pytest.raises(InputError, match="cannot be read as a number"):
        read_cells(["$5", "$6"], known=read_cells(["€2", "€3"]))


@pytest.mark.parametrize(
    "schema",
    [
        [],
        {"type": "code"},
        {"type": "number", "decimal": ";"},
        {"type": "number", "units": []},
        {"type": "vector", "length": 10**9},
        {"type": "category", "values": ["a", "a"]},
        {"type": "category", "values": [1]},
        {"type": "tags", "separator": "", "tags": ["a"]},
        {"type": "date", "format": "%s"},
    ],
)
def test_invalid_stored_type_raises(schema):
    table = Table("t", {"c": pa.array(["a"], TEXT)}, np.array([1]))
    with pytest.raises(InputError, match="damaged"):
        apply_encoding(table, "c", schema, Options(), Report())


@pytest.mark.parametrize(
    "cells",
    [
        ["[1.5, -2, 3e2]", "", "[0, 0.5, 1]"],
        ["[ 1.5e+00 -2.0e+00\n  3.0e+02]", "", "[0.  0.5 1. ]"],
        ["1.5;-2;300", "NA", "0;0.5;1"],
        ["tensor([1.5, -2., 300.])", "", "(0, 0.5, 1)"],
        pa.array([[1.5, -2, 300], None, [0, 0.5, 1]]),
    ],
)
def test_a_vector_in_one_cell(cells):
    assert_values(read_cells(cells), [[1.5, -2, 300], [NAN] * 3, [0, 0.5, 1]])


@pytest.mark.parametrize(
    "cells",
    [
        ["a;b c", "B C; a", "", "d", "a;d"],
        ["a|b c", "b c|a", "", "d", "d|a"],
        ["['a', 'b c']", '["b c","a"]', "[]", "['d']", "['a' 'd']"],
        pa.array([["a", "b c"], ["b c", "a"], None, ["d"], ["a", "d"]]),
    ],
)
def test_tags(cells):
    assert get_features(read_cells(cells)) == {
        'tag "a" in c': [1, 1, 0, 0, 1],
        'tag "b c" in c': [1, 1, 0, 0, 0],
        'tag "d" in c': [0, 0, 0, 1, 1],
    }


@pytest.mark.parametrize(
    "cells",
    [
        ["Paris, Texas", "Austin, Texas", "Paris, France"],
        ["1/2", "2/3", "3/4"],
        ["(0.5, 1.5]", "(1.5, 2.5]", "(2.5, 3.5]"],
        ["1.10.12", "2.0.1", "1.2.3"],
    ],
)
def test_a_separator_in_a_category_makes_no_list(cells):
    assert read_cells(cells * 3).use == "category"


def test_units_and_multiples():
    assert_values(read_cells(["5kg", "7.5 kg"]), [5, 7.5])
    assert_values(read_cells(["$900", "$1.5k", "$2M", "$0.5 bn"]), [900, 1500, 2e6, 5e8])
    assert_values(read_cells(["900 €", "1,5 Mio. €"]), [900, 1.5e6])


def test_periods_and_time_stamps_are_dates():
    assert_values(
        read_cells(to_arrow_array(pd.Series(pd.period_range("1970-01", periods=2, freq="M")))), [0, 31]
    )
    assert_values(read_cells(["19700102T120000Z", "Sat Jan 03 07:00:00 +0100 1970"]), [1.5, 2.25])


@pytest.mark.parametrize(
    "words", [["钢材", "运输", "水果", "订单", "新鲜", "服务"], ["りんご", "配送", "テスト", "注文", "です"]]
)
def test_text_without_spaces_has_words(words):
    cells = ["".join(RNG.choice(words, 5)) + "。" for _ in range(50)]
    counts = get_features(read_cells(cells))[f'word "{words[1]}" in c']
    assert counts == [cell.count(words[1]) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["1:30:00", "1 day, 2:00:00", "0:00:36.0"],
        ["0 days 01:30:00", "1 days 02:00:00", "0 days 00:00:36"],
        ["PT1H30M", "P1DT2H", "PT36S"],
        ["1h 30m", "26 hours", "36 sec"],
        pa.array(pd.to_timedelta([5400, 93_600, 36], "s")),
    ],
)
def test_durations_are_hours(cells):
    assert_values(read_cells(cells), [1.5, 26, 0.01])


def test_times_of_day_are_hours():
    assert_values(read_cells(pa.array([datetime.time(1, 30), datetime.time(23)])), [1.5, 23])
    assert_values(read_cells(["12:30 AM", "11:00 pm"]), [0.5, 23])


def test_identifier_names_exclude_a_column_unless_keep_is_set():
    sizes = RNG.permutation(900)[:60] + 2
    assert_values(read_cells(sizes, "lines_of_code"), sizes)
    assert read_cells(sizes, "order_no").use == "left out"
    assert_values(read_cells(sizes, "order_no", keep=True), sizes)
    people = [f"{first} {last}" for first in ["ann", "bob", "cy", "dee", "eve", "flo"] for last in "uvwxyz"]
    assert (read_cells(people, "name").use, read_cells(people, "name", keep=True).use) == ("left out", "text")


def test_the_user_can_give_a_type():
    assert list(read_cells([5411, 742, 5411], "mcc", types={"mcc": "category"}).names) == [
        "mcc = 5411",
        "mcc = 742",
    ]
    assert_values(read_cells([19_700_102, 19_700_201], types={"c": "date"}), [1, 31])
    assert_values(read_cells(["1", "2", "many", "1", "many"], types={"c": "number"}), [1, 2, NAN, 1, NAN])
    with pytest.raises(InputError, match="Did you mean 'category'"):
        read_cells([1, 2], types={"c": "categorical"})
    with pytest.raises(InputError, match="cannot be read as a date"):
        read_cells(["soon", "later"], types={"c": "date"})


def test_a_blank_is_neither_yes_nor_no():
    block = read_cells(["Yes", "no", "", "NA"])
    result = join_blocks([block], 4)
    descriptions = [
        [result.format_value(k, value) for k, value in enumerate(result.get_row(node)) if value]
        for node in range(4)
    ]
    assert descriptions == [["c = yes"], ["c = no"], ["c is missing"], ["c is missing"]]
    report = Report()
    read_cells(["1", ""], known=read_cells(["yes", "no"]), report=report)
    assert "had none in training" in report.warnings[0]


@pytest.mark.parametrize(
    "cells",
    [
        ["3. März 2024", "1. Okt. 2023"],
        ["3 mars 2024", "dimanche 1er octobre 2023"],
        ["3 de marzo de 2024", "1 ott 2023"],
        ["3 marca 2024 r.", "1 октября 2023"],
        ["03-Mrz-24", "01-out-23"],
        ["Sunday, March 3rd, 2024", "Oct. 1 2023"],
        ["2024年3月3日", "2023/10/1"],
    ],
)
def test_months_by_name(cells):
    assert_values(read_cells(cells), to_days("2024-03-03", "2023-10-01"))


def test_century_of_a_two_digit_year_depends_on_name_and_range():
    def get_year_offsets(name, *ahead):
        now = datetime.date.today().year
        result = read_cells([f"25/03/{(now + step) % 100:02}" for step in ahead], name).matrix.toarray()
        return (
            result.ravel().astype(int).astype("datetime64[D]").astype("datetime64[Y]").astype(int)
            + 1970
            - now
        ).tolist()

    assert get_year_offsets("opened", -3, 22, 4) == [-3, -78, -96]
    assert get_year_offsets("visit", -3, 2) == [-3, 2]
    assert get_year_offsets("date of birth", -3, 2) == [-3, -98]
    assert get_year_offsets("expiry", -3, 22) == [-3, 22]


def test_nonexistent_date_is_reported():
    report = Report()
    assert_values(
        read_cells(["28/02/2023"] * 5 + ["30/02/2023"], report=report),
        [*to_days("2023-02-28").repeat(5), NAN],
    )
    assert "row 7: '30/02/2023'" in report.warnings[0]


def test_ranges_among_a_few_numbers_make_a_category():
    block = read_cells(["1 vehicle"] * 90 + ["2 vehicles"] * 6 + ["3 to 4"] * 3 + ["more than 8"])
    assert (block.use, len(block.names)) == ("category", 4)


def test_each_currency_is_a_separate_feature():
    block = read_cells(["€5", "6 EUR", "$7.50", "£8", ""])
    assert list(block.names) == ["c (EUR)", "c (GBP)", "c (USD)"]
    assert_values(block, [[5, NAN, NAN], [6, NAN, NAN], [NAN, NAN, 7.5], [NAN, 8, NAN], [NAN] * 3])
    assert_values(read_cells(["€5", "6 EUR", "7"]), [5, 6, 7])


def test_concatenation_preserves_typed_numbers():
    assert_values(
        read_cells(concatenate_columns([pa.array([1.377]), pa.array(["1.377", "0,5"], TEXT)])),
        [1.377, 1377, 0.5],
    )


@pytest.mark.parametrize(("prefix", "multiplier"), [("", None), ("é\0", None), ("twelve bytes", 1 << 45)])
def test_sort_based_factorization_matches_arrow(prefix, multiplier, monkeypatch):
    """A poor hash multiplier forces collisions, which must not change the result."""
    if multiplier:
        monkeypatch.setattr("ncore.io.factorize._HASH_MULTIPLIER", np.uint64(multiplier))
    numbers = RNG.integers(900_000, size=440_000)
    cells = pc.replace_substring_regex(
        pa.array(numbers, mask=numbers < 9000).cast(TEXT), "^(.)", prefix + r"\1"
    )
    longer = pc.replace_substring_regex(cells, "(.)$", r"\1 and a long end \1")
    cells = pc.if_else(numbers > 890_000, "", pc.if_else(RNG.random(len(cells)) < 0.01, longer, cells))[7:]
    values, codes = factorize(cells)
    expected = cells.dictionary_encode()
    assert values == expected.dictionary
    assert codes.tolist() == expected.indices.fill_null(-1).to_pylist()
    first, second = cells[:220_000].drop_null(), cells[220_000:]
    assert find_indices(second, first).tolist() == pc.index_in(second, first).fill_null(-1).to_pylist()


@pytest.mark.parametrize("last", ["b", " b", "b\xa0", "\ufeffb"])
def test_a_long_column_is_trimmed_if_any_cell_needs_it(last):
    assert trim_whitespace(pa.array([" x", *["a"] * 20_000, last], TEXT)[1:])[-1].as_py() == "b"


@pytest.mark.parametrize("placeholder", ["\\N", "<NA>", ".", "unknown", "#DIV/0!"])
def test_missing_value_tokens_do_not_make_numbers_categorical(placeholder):
    assert_values(read_cells([*[1, 2, 3] * 4, placeholder, placeholder]), [*[1, 2, 3] * 4, NAN, NAN])


def test_accounting_dash_is_zero():
    assert_values(read_cells([" $-   ", "$1,200.50", " $ - ", "$3.00", "-"]), [0, 1200.5, 0, 3, NAN])
