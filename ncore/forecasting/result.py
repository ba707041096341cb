"""`Forecast`: a `Prediction` whose nodes are (entity, date) rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncore.core.times import DAY, format_instant, to_timestamps
from ncore.forecasting.features import FeaturePlan
from ncore.forecasting.graph import RowTable
from ncore.prediction.result import Prediction


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast(Prediction):
    """A ranked list of entities, with a backtest. It has every attribute and method of a `Prediction`.

    Attributes
    ----------
    as_of : pandas.Timestamp
        No later event was read. It is in UTC, without a time zone.
    horizon : pandas.Timedelta
        How far ahead of its date a row's class is decided.
    """

    plan: FeaturePlan
    row_table: RowTable
    as_of_time: int
    recency_scores: tuple[float, ...] = ()  # the baseline's, for each of `quality.periods`

    @property
    def as_of(self) -> pd.Timestamp:
        return to_timestamps(np.array([self.as_of_time]))[0]

    @property
    def horizon(self) -> pd.Timedelta:
        return pd.Timedelta(microseconds=self.plan.task.horizon)

    def table(
        self, by: str | None = None, *, include_labelled: bool = False, top: int | None = None
    ) -> pd.DataFrame:
        """Return `Prediction.table` with the entity's own `id`, followed by the row's `date`."""
        frame, nodes = (
            super().table(by, include_labelled=include_labelled, top=top),
            self.rank_nodes(by, include_labelled=include_labelled, top=top),
        )
        rows = self.row_table.rows
        frame["id"] = self.row_table.history.ids[rows.entities[nodes]]
        dates, inverse = np.unique(rows.dates[nodes], return_inverse=True)
        frame.insert(1, "date", pd.array([format_instant(date) for date in dates], "str")[inverse])
        return frame

    def backtest(self) -> pd.DataFrame:
        """Return the metric in each period of the backtest, beside a model that reads only recency."""
        frame = self.quality.tabulate_periods()
        if self.recency_scores:
            frame.insert(frame.shape[1] - 1, "Recency only", np.round(self.recency_scores, 1))
        return frame

    def find_nodes(self, entity: str) -> np.ndarray:
        """Return the nodes of the entity with this id, from its earliest date to its latest."""
        return np.flatnonzero(
            self.row_table.rows.entities == self.row_table.history.ids.get_indexer([entity])[0]
        )

    def list_events(self, node: int) -> pd.DataFrame:
        """Return the `table`, `time` and `days ago` of each event of a node's entity, up to `as_of`."""
        rows = self.row_table.rows
        frames = []
        for stream in self.row_table.history.streams:
            times = stream.times[slice(*stream.offsets[rows.entities[node] : rows.entities[node] + 2])]
            ages = (rows.dates[node] - times) / DAY
            frames.append(
                pd.DataFrame({"table": stream.name, "time": to_timestamps(times), "days ago": ages})
            )
        return pd.concat(frames, ignore_index=True)
