"""The window kernels against a slow reference."""

import numpy as np
import pytest

from ncore.forecasting.windows import WindowBounds, sort_events


@pytest.mark.parametrize("seed", range(20))
def test_counts_sums_and_means_match_a_reference_with_ties_and_unsorted_events(seed):
    random = np.random.default_rng(seed)
    event_count = random.integers(0, 60)
    entities, times = (
        random.integers(6, size=event_count, dtype=np.int32),
        random.integers(-5, 12, event_count),
    )
    values = np.where(random.random(event_count) < 0.2, np.nan, random.normal(size=event_count))
    row_entities, dates, lengths = np.sort(random.integers(7, size=30)), random.integers(-7, 14, 30), [1, 4]

    order, offsets = sort_events(entities, times, 7)
    bounds = WindowBounds.from_rows(offsets, times[order], row_entities, dates, np.array(lengths))
    sums, means = bounds.sum_values(np.nan_to_num(values[order])), bounds.average_values(values[order])

    for row, (entity, date) in enumerate(zip(row_entities, dates, strict=True)):
        visible = (entities == entity) & (times <= date)
        latest = visible & (times == times[visible].max(initial=-99))
        for window, mask in enumerate(
            [*(visible & (times > date - each) for each in lengths), visible, latest]
        ):
            present = values[mask & ~np.isnan(values)]
            assert bounds.counts[row, window] == mask.sum()
            assert sums[row, window] == pytest.approx(present.sum())
            assert means[row, window] == pytest.approx(
                present.mean() if len(present) else np.nan, nan_ok=True
            )


def test_another_entitys_large_values_do_not_change_the_rounding():
    offsets, times = np.array([0, 1, 3]), np.array([0, 0, 1])
    bounds = WindowBounds.from_rows(offsets, times, np.array([0, 1]), np.array([5, 5]), np.array([9]))
    assert bounds.sum_values(np.array([1e20, 0.25, 0.5]))[1, 0] == 0.75
