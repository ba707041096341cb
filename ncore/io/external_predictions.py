"""Convert an external model's predictions, from a table or an array, to probabilities for a graph's nodes."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.errors import InputError, format_name_list
from ncore.core.graph import Graph
from ncore.core.metrics import softmax
from ncore.io import names
from ncore.io.formats import File, read_tables
from ncore.io.formats.frames import convert_frame
from ncore.io.options import Options
from ncore.io.parsing.numbers import parse_numbers
from ncore.io.table import Table

_PREDICTION_COLUMNS = (
    "predicted",
    "prediction",
    "pred",
    "predictedclass",
    "predictedlabel",
    "ypred",
    "class",
    "label",
)
_PROBABILITY_COLUMN = re.compile(
    r"(?i)^(probability of|probability|proba|prob|logit|score|class|p)[ _:(=-]*(.+?)\)?$"
)
_SPLIT_COLUMN = re.compile(r"(?i)(?:split[ _-]?)?(\d{1,6})")


def read_predictions(source: Any, graph: Graph, split: int | None) -> dict[int | None, np.ndarray]:
    """Return probabilities [nodes, classes] by split number, with NaN for a node that has no prediction.

    `source` is a File, a frame, an array or a tensor. If it names no split, it is assigned to `split`.
    """
    if isinstance(source, File) and source.data.startswith(b"\x93NUMPY"):
        try:
            source = np.load(io.BytesIO(source.data), allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise InputError(f"{source.name} is damaged, or not an array of numbers: {error}") from error
    if isinstance(source, pd.Series):
        source = source.to_frame("predicted")
    if isinstance(source, File):
        by_split = _convert_table(read_tables(source, _PREDICTION_COLUMNS)[0], graph)
    elif isinstance(source, pd.DataFrame):
        by_split = _convert_table(convert_frame("The predictions", source, "nodes"), graph)
    else:
        by_split = _convert_array(to_numpy(source), graph)
    return {split if number is None else number: probabilities for number, probabilities in by_split.items()}


def to_numpy(values: Any) -> np.ndarray:
    """Convert a list, an array or a torch tensor on any device."""
    try:
        return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)
    except ValueError as error:
        raise InputError(f"The predictions cannot be converted to an array: {error}") from error


def _convert_array(array: np.ndarray, graph: Graph) -> dict[Any, np.ndarray]:
    node_count, class_count = graph.num_nodes, len(graph.classes)

    def convert_split(values: np.ndarray) -> np.ndarray:
        has_fractions = values.dtype.kind == "f" and np.any(np.nan_to_num(values) % 1)
        if values.ndim == 1 and has_fractions and class_count == 2:
            return _normalize_probabilities(_add_complement(values, 1))
        return (
            _normalize_probabilities(values)
            if values.ndim == 2
            else _encode_one_hot(pd.Series(values), graph)
        )

    array = array[:, 0] if array.shape == (node_count, 1) else array
    if array.shape in ((node_count,), (node_count, class_count)):
        return {None: convert_split(array)}
    if array.shape[1:] in ((node_count,), (node_count, class_count)) and len(array):
        return dict(enumerate(map(convert_split, array)))
    raise InputError(
        f"The predictions have shape {list(array.shape)}. This graph needs [{node_count}, {class_count}] for "
        f"probabilities or [{node_count}] for classes, with the splits before that if there are several."
    )


def _convert_table(table: Table, graph: Graph) -> dict[Any, np.ndarray]:
    if not len(table):
        raise InputError(f"{table.name} has no rows.")
    id_column = next(
        iter(names.find_known_names(table.column_names, (*names.ID_NAMES, "index"))), table.column_names[0]
    )
    ids = table.get_text(id_column)
    if len(blank_rows := np.flatnonzero(ids.codes < 0)):
        raise InputError(f"{table.format_location(blank_rows)}: the column {id_column!r} has no id.")
    node_indices = graph.ids.get_indexer(ids.values.to_pandas())
    if unknown := ids.values.filter(node_indices < 0).to_pylist():
        raise InputError(
            f"{table.name}: the column {id_column!r} has ids that are not in the graph: "
            f"{format_name_list(unknown)}. "
            f"The graph's ids look like {graph.ids[0]!r}."
        )
    nodes, columns = node_indices[ids.codes], [name for name in table.column_names if name != id_column]
    parts: dict[Any, tuple[np.ndarray, np.ndarray]]
    if split_columns := [
        name for name in columns if name.lower().startswith("split") and _SPLIT_COLUMN.fullmatch(name)
    ]:
        parts = {
            int(_SPLIT_COLUMN.sub(r"\1", name)): (nodes, _encode_one_hot(_to_categorical(table, name), graph))
            for name in split_columns
        }
    else:
        probabilities, splits = _read_probabilities(table, columns, graph), _read_split_numbers(table)
        parts = {
            split: (nodes[splits == split], probabilities[splits == split]) for split in pd.unique(splits)
        }
    return {split: _scatter_to_nodes(*part, graph, table.name) for split, part in parts.items()}


def _scatter_to_nodes(nodes: np.ndarray, probabilities: np.ndarray, graph: Graph, name: str) -> np.ndarray:
    if len(duplicates := np.flatnonzero(np.bincount(nodes) > 1)):
        raise InputError(
            f"{name} has several rows for {format_name_list(graph.ids[duplicates])}. "
            "If they are for different splits, add a column 'split' with the split's number."
        )
    result = np.full((graph.num_nodes, len(graph.classes)), np.nan)
    result[nodes] = probabilities
    return result


def _read_split_numbers(table: Table) -> np.ndarray:
    """Return each row's split number, or None for every row if there is no numeric "split" column."""
    if (name := table.find_column("split")) and (parsed := parse_numbers(table, name, Options())):
        if len(invalid_rows := np.flatnonzero(~(parsed.values % 1 == 0))):
            raise InputError(
                f"{table.format_location(invalid_rows)}: the column {name!r} needs a split's number."
            )
        return parsed.values.astype(int).astype(object)
    return np.full(len(table), None)


def _read_probabilities(table: Table, columns: Sequence[str], graph: Graph) -> np.ndarray:
    """Read a column for each class, or one column for either of two classes, or else the
    predicted classes.
    """
    lookup, class_count, by_class = _build_class_lookup(graph), len(graph.classes), {}
    for name in columns:
        if (
            label := lookup.get(name, lookup.get(_PROBABILITY_COLUMN.sub(r"\2", name).casefold()))
        ) is not None:
            if (parsed := parse_numbers(table, name, Options())) is None:
                raise InputError(f"{table.name}: the column {name!r} does not hold numbers.")
            by_class[label] = parsed.values
    if len(by_class) == class_count:
        return _normalize_probabilities(np.column_stack([by_class[label] for label in range(class_count)]))
    if by_class and class_count == 2:
        ((label, values),) = by_class.items()
        return _normalize_probabilities(_add_complement(values, label))
    sole_column = columns if len(columns) == 1 and not by_class else []
    if predicted := names.find_known_names(columns, _PREDICTION_COLUMNS) or sole_column:
        return _encode_one_hot(_to_categorical(table, predicted[0]), graph)
    missing_classes = [name for label, name in enumerate(graph.classes) if label not in by_class]
    raise InputError(
        f"{table.name} needs a column 'predicted', or a column of probabilities named after each class. "
        f"There is none for {format_name_list(missing_classes)}; its columns are "
        f"{format_name_list(table.column_names)}."
    )


def _to_categorical(table: Table, name: str) -> pd.Series:
    text = table.get_text(name)
    return pd.Series(pd.Categorical.from_codes(text.codes, text.values.to_pylist()))


def _build_class_lookup(graph: Graph) -> dict[str, int]:
    """Map to each class's index its name, its case-folded name and, unless a name is a number, the index as
    text.
    """
    has_numeric_names = any(name.lstrip("-").isdecimal() for name in graph.classes)
    aliases = [
        [] if has_numeric_names else map(str, range(len(graph.classes))),
        map(str.casefold, graph.classes),
    ]
    return {name: label for alias_list in (*aliases, graph.classes) for label, name in enumerate(alias_list)}


def _encode_one_hot(classes: pd.Series, graph: Graph) -> np.ndarray:
    codes, values = classes.factorize()
    lookup, texts = _build_class_lookup(graph), [str(value) for value in values]
    labels = [lookup.get(name, lookup.get(name.removesuffix(".0").casefold())) for name in texts]
    if unknown := [name for name, label in zip(texts, labels, strict=True) if label is None]:
        raise InputError(
            f"The predictions have classes that the graph lacks: {format_name_list(unknown)}. Its classes "
            "are "
            f"{format_name_list(graph.classes)}. A column of probabilities must be named after its class."
        )
    class_count = len(graph.classes)
    return np.vstack([np.eye(class_count)[np.array(labels, int)], np.full(class_count, np.nan)])[codes]


def _add_complement(values: np.ndarray, label: int) -> np.ndarray:
    """Return two columns from the probabilities or logits of the class `label`."""
    other = 1 - values if not np.any((values < 0) | (values > 1)) else np.zeros(len(values))
    return np.column_stack([other, values] if label else [values, other])


def _normalize_probabilities(values: np.ndarray) -> np.ndarray:
    """Scale rows of values in [0, 1] to sum to 1. Any other values are read as logits."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"Probabilities must be numbers, not {values.dtype}.")
    values = values.astype(np.float64)
    with np.errstate(invalid="ignore"):  # a row with NaN, or of zeros, has no prediction
        return softmax(values) if np.any((values < 0) | (values > 1)) else values / values.sum(1)[:, None]
