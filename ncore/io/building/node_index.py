"""`NodeIndex`: the graph's nodes, and the lookup from ids to them. Ids stay exactly as typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.core.limits import check_size
from ncore.io.factorize import factorize, find_indices
from ncore.io.inference.keys import IdSet
from ncore.io.report import Report, format_count, format_examples
from ncore.io.rows import OTHER_KIND, normalize_ids
from ncore.io.text import TEXT, TextColumn

_SAMPLE_SIZE = 2000


@dataclass
class NodeIndex:
    """The rows of the node tables, followed by the ids that only foreign keys mention."""

    report: Report
    kinds: list[str]
    ids: pa.Array = field(default_factory=lambda: pa.array([], TEXT))
    kind_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int16))
    row_count: int = 0  # nodes that are rows of a table
    file_names: dict[str, str] = field(default_factory=dict)  # by kind, for the kinds that have a table

    def add_nodes(self, ids: pa.Array, kinds: Sequence[str], kind_indices: np.ndarray | int = 0) -> None:
        check_size(nodes=len(self.ids) + len(ids))
        self.kinds += [kind for kind in kinds if kind not in self.kinds]
        indices = np.array([self.kinds.index(kind) for kind in kinds], np.int16)[kind_indices]
        self.kind_indices = np.concatenate([self.kind_indices, np.broadcast_to(indices, len(ids))])
        self.ids = pa.concat_arrays([self.ids, ids])

    def mask_kinds(self, kinds: Sequence[str]) -> np.ndarray:
        """Return a mask of the nodes of `kinds`."""
        return np.isin(self.kind_indices, [self.kinds.index(kind) for kind in kinds if kind in self.kinds])

    def resolve_ids(self, ids: pa.Array, kinds: Sequence[str], file_name: str) -> np.ndarray:
        """Return the node among `kinds` for each of the distinct `ids`, adding nodes for unknown ids."""
        new_kind = kinds[0] if len(kinds) == 1 else OTHER_KIND
        candidates = np.flatnonzero(self.mask_kinds([*kinds, new_kind]))
        known_ids = self.ids if len(candidates) == len(self.ids) else self.ids.take(candidates)
        nodes = np.append(candidates, -1)[self._match_ids(ids, known_ids)]
        if len(kinds) > 1:
            self._check_unambiguous(ids, known_ids, candidates, file_name)
        if not len(unknown := np.flatnonzero(nodes < 0)):
            return nodes
        unknown_ids = ids.take(unknown)
        originals = find_indices(normalize_ids(unknown_ids), unknown_ids)  # "1.0" is the same node as "1"
        originals = np.where(originals < 0, np.arange(len(unknown)), originals)
        is_new = originals == np.arange(len(unknown))
        count = int((~is_new).sum())
        message = f"Matched {format_count(count, 'id')} that the links write in two ways."
        self.report.add("merged", "id spellings", count, message)
        nodes[unknown] = len(self.ids) + (np.cumsum(is_new) - 1)[originals]
        if row_count := int(np.searchsorted(candidates, self.row_count)):
            node_file = next(self.file_names[kind] for kind in kinds if kind in self.file_names)
            self._check_added_ids(
                unknown_ids.filter(is_new), ids, known_ids[:row_count], node_file, file_name
            )
        self.add_nodes(unknown_ids.filter(is_new), [new_kind])
        return nodes

    def make_unique_ids(self, prefixed_kinds: list[str], preferred_kinds: Sequence[str]) -> pa.Array:
        """Return the ids, as "product:7" for `prefixed_kinds`, to which kinds with clashing ids are added.

        Of two kinds that clash, one in `preferred_kinds` keeps its ids.
        """
        if len(self.kinds) == 1:
            return self.ids
        codes = factorize(self.ids)[1]
        is_taken = np.zeros(len(codes), bool)
        for kind in sorted(self.kinds, key=lambda kind: kind not in preferred_kinds):
            own_codes = codes[self.kind_indices == self.kinds.index(kind)]
            if kind not in prefixed_kinds and is_taken[own_codes].any():
                prefixed_kinds.append(kind)
            is_taken[own_codes] |= kind not in prefixed_kinds
        prefixes = pa.array([f"{kind}:" if kind in prefixed_kinds else "" for kind in self.kinds], TEXT)
        return pc.binary_join_element_wise(prefixes.take(self.kind_indices), self.ids, pa.scalar("", TEXT))

    def _match_ids(self, ids: pa.Array, known_ids: pa.Array) -> np.ndarray:
        """Return each id's index in `known_ids`, or -1. "1.0" matches "1" if that is unambiguous."""
        indices = find_indices(ids, known_ids)
        unmatched = np.flatnonzero(indices < 0)
        if not len(unmatched) or not len(known_ids):
            return indices
        normalized = TextColumn(known_ids, np.arange(len(known_ids))).replace_values(normalize_ids(known_ids))
        originals = np.full(len(normalized.values) + 1, -1)
        originals[normalized.codes] = np.arange(len(known_ids))
        originals[:-1][normalized.counts > 1] = -1
        indices[unmatched] = originals[find_indices(normalize_ids(ids.take(unmatched)), normalized.values)]
        if len(matched := unmatched[indices[unmatched] >= 0]):
            example = f"{ids[matched[0]].as_py()!r} and {known_ids[indices[matched[0]]].as_py()!r}"
            message = f"Matched {format_count(len(matched), 'id')} written in two ways, such as {example}."
            self.report.add("merged", "id spellings", len(matched), message)
        return indices

    def _check_unambiguous(
        self, ids: pa.Array, known_ids: pa.Array, nodes: np.ndarray, file_name: str
    ) -> None:
        indices = find_indices(known_ids, ids)
        counts = np.bincount(indices[indices >= 0], minlength=1)
        if counts.max() > 1:
            kinds = [self.kinds[kind] for kind in self.kind_indices[nodes[indices == counts.argmax()]]]
            raise InputError(
                f"{file_name}: the id {ids[counts.argmax()].as_py()!r} could be a node of several kinds "
                f"({format_examples(kinds)}), and the column does not say which."
            )

    def _check_added_ids(
        self, added_ids: pa.Array, ids: pa.Array, row_ids: pa.Array, node_file: str, edge_file: str
    ) -> None:
        """Report the ids that have no row, and raise if the two files seem to write their ids differently."""
        if len(added_ids) == 1 and len(ids) >= 4:
            _check_offset(added_ids[0].as_py(), ids, row_ids, node_file, edge_file)
        similar = find_indices(_simplify_ids(added_ids[:_SAMPLE_SIZE]), _simplify_ids(row_ids))
        hint = ""
        for index in np.flatnonzero(similar >= 0)[:1]:
            hint = (
                f" {added_ids[index].as_py()!r} differs from the node "
                f"{row_ids[similar[index]].as_py()!r} only in "
                "leading zeros, letter case or a decimal point; ids must be written alike."
            )
        if len(added_ids) == len(ids):
            raise make_disjoint_error(edge_file, added_ids, node_file, row_ids, hint)
        message = (
            f"Added {format_count(len(added_ids), 'node')} that only edges mention, without features "
            f"({format_examples(added_ids[:4].to_pylist())}).{hint}"
        )
        is_suspect = bool(hint) or len(added_ids) > len(row_ids) / 2
        self.report.add("added", "added nodes", len(added_ids), message, warning=is_suspect)


def make_disjoint_error(
    edge_file: str, ids: pa.Array, node_file: str, row_ids: pa.Array, hint: str = ""
) -> InputError:
    return InputError(
        f"No id in {edge_file} ({format_examples(ids[:4].to_pylist())}) is in {node_file} "
        f"({format_examples(row_ids[:4].to_pylist())}).{hint or ' Check the id, source and target columns.'}"
    )


def _check_offset(added_id: str, ids: pa.Array, row_ids: pa.Array, node_file: str, edge_file: str) -> None:
    """Raise if one file counts from 0 and the other from 1."""
    rows, edge_ids = IdSet(row_ids).integers, IdSet(ids).integers
    if rows is None or edge_ids is None or np.ptp(rows) + 1 != len(rows) or rows.min() not in (0, 1):
        return
    offset = 1 if rows.min() else -1
    if rows.min() <= edge_ids.min() + offset and edge_ids.max() + offset <= rows.max():
        raise InputError(
            f"The ids seem to be off by one: {node_file} counts from {rows.min()} ({rows.min()} to "
            f"{rows.max():,}) and {edge_file} from {1 - rows.min()} ({edge_ids.min()} to {edge_ids.max():,}),"
            " so every link would join the wrong nodes. Number both alike or, "
            f"if {added_id!r} really is one more node, give it a row."
        )


def _simplify_ids(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"^0+(.)|[.,]0+$", r"\1")
