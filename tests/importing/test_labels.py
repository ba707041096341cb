"""Which values of a label column are classes, and which columns hold no classes at all."""

import numpy as np
import pyarrow as pa
import pytest

from ncore.core.errors import InputError
from ncore.io.features.labels import read_labels
from ncore.io.options import Options
from ncore.io.report import Report
from ncore.io.table import Table
from ncore.io.text import TEXT


def read_cell_labels(cells, name="c", known_classes=None, check=True, **options):
    """Return each row's class, and the warnings."""
    table, report = (
        Table("t.csv", {name: pa.array(map(str, cells), TEXT)}, np.arange(len(cells)) + 2),
        Report(),
    )
    codes, classes = read_labels(table, name, Options(**options), report, known_classes, check=check)
    return [classes[code] if code >= 0 else None for code in codes], report.warnings


@pytest.mark.parametrize(
    ("cells", "name", "is_class"),
    [
        ([-1, 0, 1, 1, ""], "c", True),
        ([-1, 0, 1, 1], "sentiment", True),
        ([-1, 0, 1, 1], "is_fraud", False),
        ([-1, -2, 1, 1], "c", True),
        ([-1, 0, 1, 2, 2], "c", False),
        ([-1, 0, 1, 2, 2, "unknown"], "c", True),
        ([-1, "a", "b", "b", ""], "c", False),
        (["NA", "EU", "APAC", "EU"], "c", True),
        (["NA", "DE", "FR", "FR", ""], "c", True),
        (["NA", "fraud", "ok", "ok"], "c", False),
        (["NA", "Y", "N", "N", ""], "c", False),
        (["NA", 0, 1, 1, ""], "c", False),
    ],
)
def test_the_column_shows_whether_an_ambiguous_value_is_a_class(cells, name, is_class):
    assert read_cell_labels(cells, name)[0][0] == (str(cells[0]) if is_class else None)


@pytest.mark.parametrize("cells", [["NA", "AI", "DB", "DB"], ["NA", "fraud", "ok", ""], [-1, -1, -1, 0, 1]])
def test_an_unresolved_value_raises_and_names_both_options(cells):
    value = str(cells[0])
    with pytest.raises(InputError, match=f"row 2: .*--as-class={value} or --unlabelled={value}"):
        read_cell_labels(cells)
    assert read_cell_labels(cells, as_class=[value])[0][0] == value
    assert read_cell_labels(cells, unlabelled=[value])[0][0] is None


@pytest.mark.parametrize(
    "cells", [["a", "b", "a;b", "a"], ["a|b", "b|a", "c", "c"], ["['a']", "['b']", "['a', 'b']", "['a']"]]
)
def test_cells_with_several_labels_are_refused(cells):
    with pytest.raises(InputError, match="several labels"):
        read_cell_labels(cells)
    assert read_cell_labels(cells, check=False)[0] == cells


def test_a_separator_inside_a_class_name_is_harmless():
    cells = ["food, drink", "food", "A+", "A", "HIV/AIDS", "C++", "C", "food"]
    assert read_cell_labels(cells)[0] == cells


def test_a_quantity_is_not_silently_many_classes():
    years = [*range(1980, 2022)] * 3
    with pytest.raises(InputError, match="42 different numbers, from 1980 to 2021"):
        read_cell_labels(years, "year")
    assert len(set(read_cell_labels(years, "year", check=False)[0])) == 42
    assert "quantity" in read_cell_labels([*range(40)] * 3, "visits")[1][0]
    assert not read_cell_labels([*range(40)] * 3, "class")[1]


def test_a_tentative_label_is_unknown_and_a_rare_class_gives_a_warning():
    labels, warnings = read_cell_labels(["fraud?", "Fraud (?)", "fruad"] + ["fraud"] * 30 + ["ok"] * 300)
    assert labels[:4] == [None, None, "fruad", "fraud"]
    assert "'fruad' has too few rows" in warnings[0]


def test_new_labels_map_to_the_models_classes():
    labels, warnings = read_cell_labels(
        ["OK ", "other", "?", "pending"], known_classes=["fraud", "ok"], unlabelled="pending"
    )
    assert labels == ["ok", None, None, None]
    assert len(warnings) == 1 and "row 3: 'other'" in warnings[0]
    assert read_cell_labels(["1", "FALSE", ""], known_classes=["No", "Yes"])[0] == ["Yes", "No", None]
    assert read_cell_labels(["-1", "1.0"], known_classes=["-1", "0", "1"])[0] == ["-1", "1"]
    assert read_cell_labels(["", ""], known_classes=["a", "b"]) == ([None, None], [])
