"""Relations between rows that share a value (`link_on`)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from ncore.core.features import Features
from ncore.core.limits import check_size
from ncore.core.relations import Relation
from ncore.io.building.context import BuildContext
from ncore.io.features.labels import UNLABELLED_TOKENS
from ncore.io.parsing.lists import infer_tag_separator, tokenize_tags
from ncore.io.report import Report, format_count
from ncore.io.text import TEXT, TextColumn

RING_RADIUS = 5  # rows that share a value link to this many on each side, so groups of up to 11 are cliques


def link_shared_values(context: BuildContext, earlier: Sequence[Relation]) -> list[Relation]:
    """Return a relation for each `link_on` column. `earlier` are the graph's other relations."""
    relations = list(earlier)
    for name, nodes in context.node_ranges.items():
        for column in context.schema.tables[name].link_on:
            ids = context.index.ids[nodes.start : nodes.stop].to_numpy(zero_copy_only=False)
            text, rows = context.tables[name].get_text(column), np.arange(len(nodes), dtype=np.int32)
            encoding = context.state.encodings[name].get(column)
            if separator := infer_tag_separator(text) if encoding is None else encoding.get("separator"):
                rows, text = tokenize_tags(text, separator).explode_rows()
            sort_keys = pd.util.hash_array(ids, categorize=False)[rows]
            edges = rows[_link_rows(column, text, sort_keys, context.report)] + np.int32(nodes.start)
            is_taken = any(relation.name == column for relation in relations)
            relation_name = f"{context.schema.get_kind(name)}: {column}" if is_taken else column
            relations.append(Relation(relation_name, edges, False, Features.from_matrix(None, len(edges))))
            check_size(edges=sum(len(relation.edges) for relation in relations))
    return relations[len(earlier) :]


def _link_rows(name: str, text: TextColumn, sort_keys: np.ndarray, report: Report) -> np.ndarray:
    """Return pairs of rows that share a value.

    Each group is a ring lattice ordered by `sort_keys`, so the edge count is linear in the group's size.
    """
    text = text.mask_tokens().mask_tokens(pa.array([*UNLABELLED_TOKENS, "0"], TEXT)).merge_spellings()
    counts = text.counts
    rows = np.flatnonzero(text.expand_to_rows(counts > 1, False))
    rows = rows[np.lexsort((sort_keys[rows], text.codes[rows]))].astype(np.int32)
    group_sizes = np.where(counts > 1, counts, 0)
    starts, sizes = (np.cumsum(group_sizes) - group_sizes)[text.codes[rows]], counts[text.codes[rows]]
    positions = np.arange(len(rows)) - starts
    parts = []
    for step in range(1, RING_RADIUS + 1):
        is_new = (2 * step < sizes) | ((2 * step == sizes) & (positions < step))
        parts.append(np.column_stack([rows[is_new], rows[(starts + (positions + step) % sizes)[is_new]]]))
    pairs = np.concatenate(parts)
    message = f"{name!r}: {format_count(len(pairs), 'edge')} between rows that share a value."
    report.add("added", "shared values", len(pairs), message)
    report.add("ignored", "nothing shared", not len(pairs), f"No two rows share {name!r}.", warning=True)
    common_count = int((counts > 2 * RING_RADIUS + 1).sum())
    message = (
        f"{name!r}: {format_count(common_count, 'value')} shared by more than "
        f"{2 * RING_RADIUS + 1} rows (up to "
        f"{counts.max(initial=0):,}). Each such row is linked to {2 * RING_RADIUS} of the others."
    )
    report.add("changed", "common values", common_count, message)
    return pairs
