"""A table of (entity, date, label), as users save it."""

import numpy as np
import pandas as pd
import pytest

import ncore


@pytest.fixture(scope="module")
def tables(make_ratings):
    return make_ratings(0)


@pytest.fixture(scope="module")
def labels(tables):
    rows = tables["users"].merge(
        pd.DataFrame({"date": pd.date_range("2024-02-15", periods=8, freq="30D")}), "cross"
    )
    classes = np.where(rows["user_id"].str[1:].astype(int) % 4 == 0, "bad", "none")
    return rows.assign(label=pd.Series(classes).mask(rows["date"] == rows["date"].max()))


def forecast_labels(tables, labels, **options):
    return ncore.forecast(tables, labels=labels, horizon="30d", refine=False, **options)


def test_a_saved_file_gives_the_same_list_as_a_frame(tables, labels, tmp_path):
    saved = labels.set_axis(["User ID", "Cutoff", "Verdict"], axis=1).sample(frac=1, random_state=0)
    saved.to_csv(tmp_path / "labels.csv", sep=";", index=False, date_format="%d.%m.%Y", na_rep="NA")
    expected = forecast_labels(tables, labels)
    assert expected.run.graph.classes == ("bad", "none") and len(expected.table()) == 40
    pd.testing.assert_frame_equal(forecast_labels(tables, tmp_path / "labels.csv").table(), expected.table())


def test_tables_of_labels_among_the_sources_are_not_read(tables, labels, tmp_path):
    last_rows = labels[labels["label"].isna()]
    for name, frame in (tables | {"truth": last_rows.assign(label="bad")}).items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    actual = forecast_labels(tmp_path, labels)
    assert actual.plan.overwritten == ()  # "truth" has one row for each user, but is not joined to them
    pd.testing.assert_frame_equal(actual.table(), forecast_labels(tables, labels).table())


def test_as_of_freezes_the_events_that_later_rows_see(tables, labels):
    ratings, as_of = tables["ratings"], pd.Timestamp("2024-08-01")
    truncated = tables | {"ratings": ratings[ratings["rated_at"] <= as_of]}
    actual = forecast_labels(tables, labels, as_of=as_of).table()
    pd.testing.assert_frame_equal(actual, forecast_labels(truncated, labels, as_of=as_of).table())
    assert not actual.equals(forecast_labels(tables, labels).table())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels.replace("u3", "u999"), "user_id 'u999' is not in 'users'"),
        (
            lambda labels: pd.concat([labels, labels.head(1).assign(label="none")]),
            "'u0' has different labels",
        ),
        (lambda labels: labels.drop(columns="date"), "an entity key, one date and a label"),
        (lambda labels: labels[labels["date"] >= "2024-08-01"], "too little history for a backtest"),
    ],
)
def test_a_bad_table_of_labels_names_its_cause(tables, labels, change, message):
    with pytest.raises(ncore.InputError, match=message):
        forecast_labels(tables, change(labels))
