"""Nothing after a row's date reaches its features, and nothing after the as-of date reaches the forecast."""

import numpy as np
import pandas as pd
import pytest

import ncore

QUESTION = {
    "entity": "users",
    "event": "ratings",
    "via": "to_user_id",
    "where": "rating < 0",
    "horizon": "30d",
}
OPTIONS = QUESTION | {"refine": False}


def change_future(tables, date, seed):
    """Delete, change and add ratings after `date`, and shuffle all the rows."""
    random, ratings = np.random.default_rng(seed), tables["ratings"]
    future = ratings[ratings["rated_at"] > date]
    changed = future.sample(frac=1.3, replace=True, random_state=seed)
    changed = changed.assign(
        to_user_id=random.permutation(changed["to_user_id"].to_numpy()),
        rating=random.normal(0, 1e6, len(changed)),
        topic="a new topic",
        rated_at=date + pd.to_timedelta(random.integers(1, 200 * 86_400, len(changed)), "s"),
    )
    ratings = pd.concat([ratings[ratings["rated_at"] <= date], changed])
    return tables | {"ratings": ratings.sample(frac=1, random_state=seed).reset_index(drop=True)}


def get_features(forecast):
    graph = forecast.run.graph
    return pd.DataFrame(graph.features.matrix.toarray(), graph.ids, graph.features.names)


@pytest.mark.parametrize("seed", range(4))
def test_events_after_the_as_of_date_do_not_change_the_forecast(make_ratings, seed):
    tables, as_of = make_ratings(seed), pd.Timestamp("2024-08-20")
    expected = ncore.forecast(tables, **OPTIONS, as_of=as_of)
    actual = ncore.forecast(change_future(tables, as_of, seed), **OPTIONS, as_of=as_of)
    assert expected.run.graph.num_edges > 0
    pd.testing.assert_frame_equal(actual.table(), expected.table())
    assert actual.quality.estimate == expected.quality.estimate


@pytest.mark.parametrize("seed", range(4))
def test_events_after_a_rows_date_do_not_change_its_features_or_links(make_ratings, seed):
    tables, as_of = make_ratings(seed), pd.Timestamp("2024-10-20")
    date = as_of - pd.Timedelta(days=90)
    expected = ncore.forecast(tables, **OPTIONS, as_of=as_of)
    actual = ncore.forecast(change_future(tables, date, seed), **OPTIONS, as_of=as_of)

    def select_earlier_rows(forecast):
        features = get_features(forecast).assign(degree=forecast.run.graph.degrees)
        return features[pd.to_datetime(features.index.str.partition(" @ ").get_level_values(2)) <= date]

    assert (select_earlier_rows(expected).index.str.endswith(str(date.date()))).any()
    pd.testing.assert_frame_equal(select_earlier_rows(actual), select_earlier_rows(expected))
    assert not get_features(actual).equals(get_features(expected))


def test_features_and_labels_match_a_slow_reference(make_ratings):
    tables = make_ratings(0)
    forecast = ncore.forecast(tables, **OPTIONS)
    graph, features, ratings = forecast.run.graph, get_features(forecast), tables["ratings"]
    outcome = "ratings (to user id) with rating < 0"
    for node in range(0, graph.num_nodes, 7):
        user, date = graph.ids[node].split(" @ ")
        ages = (pd.Timestamp(date) - ratings["rated_at"]).dt.days
        received, past, row = ratings["to_user_id"] == user, ages >= 0, features.iloc[node]
        recent = ratings[received & past & (ages < 120)]
        rated = set(ratings["to_user_id"][past & (ratings["from_user_id"] == user)])
        distrusted = set(ratings["to_user_id"][past & (ratings["rating"] < 0)])
        expected = {
            "ratings (to user id) in the last 120 days": len(recent),
            "average rating (to user id) rating in the last 120 days": recent["rating"].mean(),
            "days since last rating (to user id)": ages[received & past].min(),
            "% of ratings (to user id) in the last 120 days with topic = money": 100
            * (recent["topic"] == "money").mean(),
            f"users linked by ratings (from user id) that had {outcome} so far": len(rated & distrusted),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True, abs=1e-4)
        if graph.labels[node] >= 0:
            assert graph.labels[node] == (received & ages.between(-30, -1) & (ratings["rating"] < 0)).any()


def test_time_zones_do_not_change_the_forecast(make_ratings):
    tables = make_ratings(1)
    times = tables["ratings"]["rated_at"].dt.tz_localize("UTC").dt.tz_convert("America/Los_Angeles")
    zoned = tables | {"ratings": tables["ratings"].assign(rated_at=times)}
    actual = ncore.forecast(zoned, **OPTIONS, as_of="2024-08-20T02:00+02:00")
    pd.testing.assert_frame_equal(
        actual.table(), ncore.forecast(tables, **OPTIONS, as_of="2024-08-20").table()
    )


def test_an_event_one_second_after_the_date_belongs_to_the_horizon(make_ratings):
    tables, date = make_ratings(2), pd.Timestamp("2024-07-21")
    times = [date, date + pd.Timedelta(seconds=1)]
    extra = pd.DataFrame(
        {"from_user_id": "u0", "to_user_id": "new", "rated_at": times, "rating": [3.0, -3.0]}
    )
    tables = {
        "users": pd.concat([tables["users"], pd.DataFrame({"user_id": ["new"]})], ignore_index=True),
        "ratings": pd.concat([tables["ratings"], extra], ignore_index=True),
    }
    forecast = ncore.forecast(tables, **OPTIONS, as_of="2024-08-20")
    graph = forecast.run.graph
    assert graph.ids[forecast.find_nodes("new")].tolist() == ["new @ 2024-07-21", "new @ 2024-08-20"]
    assert get_features(forecast).loc["new @ 2024-07-21", "ratings (to user id) so far"] == 1
    assert graph.classes[graph.labels[graph.index("new @ 2024-07-21")]] == "yes"


def test_a_label_is_evidence_only_from_one_horizon_after_its_date(make_ratings):
    tables = make_ratings(3)
    dates = pd.date_range("2024-02-01", periods=12, freq="15D")
    labels = tables["users"].merge(pd.DataFrame({"date": dates}), how="cross")
    labels["label"] = np.random.default_rng(0).choice(["bad", "good"], len(labels))
    labels.loc[labels["date"] == dates[-1], "label"] = None
    forecast = ncore.forecast(tables, labels=labels, horizon="30d", refine=False)
    known = labels[(labels["user_id"] == "u5") & (labels["date"] <= dates[4])]
    row = get_features(forecast).loc[f"u5 @ {dates[6].date()}"]
    assert row["% of earlier labels so far that were good"] == pytest.approx(
        100 * (known["label"] == "good").mean()
    )
    # The horizon of the last labelled date ends after the date that is predicted.
    assert not forecast.run.graph.ids.str.endswith(str(dates[-2].date())).any()
    assert set(forecast.table()["date"]) == {str(dates[-1].date())}
