"""What the table reader and leakage screening record about a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ncore.core.features import Features


@dataclass(frozen=True, eq=False)
class Provenance:
    """How a graph was read. The defaults describe a graph that no reader made.

    Attributes
    ----------
    from_tables : bool
        Whether the features are columns of a user's tables, rather than a prepared matrix.
    schema : mapping or None
        How the reader interpreted the tables, as JSON values.
    warnings : tuple of str
        Warnings from reading and screening, which every result on the graph repeats.
    trusted : tuple of str
        Columns and relations that are exempt from leakage screening.
    unconfirmed : tuple of str
        Columns and relations that leakage screening could neither confirm nor reject. They are not saved.
    set_aside : Features or None
        Columns that only validation reads: dates, and repeated identifiers as integer codes.
    texts : mapping of str to pandas.Index
        For each column that a text model embedded, the start of every node's text, for citations.
    source_rows : pandas.DataFrame or None
        The unparsed cells of the predicted nodes' tables, indexed by node. Only uploads keep them, for
        export. No model reads them, so they are not part of `Graph.digest`.
    excluded_columns : tuple of str
        The columns of `source_rows` that the schema excludes. They may be sensitive, so they are not saved.
    """

    from_tables: bool = False
    schema: Mapping[str, Any] | None = None
    warnings: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    set_aside: Features | None = None
    unconfirmed: tuple[str, ...] = ()
    texts: Mapping[str, pd.Index] = frozendict()
    source_rows: pd.DataFrame | None = None
    excluded_columns: tuple[str, ...] = ()

    def select_saved_rows(self) -> pd.DataFrame | None:
        """Return `source_rows` without `excluded_columns`, or None if no column is left."""
        if self.source_rows is None:
            return None
        rows = self.source_rows.drop(columns=list(self.excluded_columns), errors="ignore")
        return None if rows.empty else rows
