"""Node search by id or name, and selection of example nodes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.analysis.slices import find_refiner_corrections
from ncore.core.graph import Graph
from ncore.nodes.run import Run

# Applied in order to lower-case NFKD text. Unicode has no decomposition for the letters.
_REPLACEMENTS = (
    (r"[\p{Mn}'’]", ""),
    *(("ß", "ss"), ("æ", "ae"), ("œ", "oe"), ("ø", "o"), ("ł", "l"), ("[đð]", "d"), ("ı", "i"), ("ς", "σ")),
    (r"[^\pL\pN\pM]+", " "),
)


def search_nodes(graph: Graph, text: str) -> np.ndarray:
    """Return the node whose id is `text`, or else the nodes whose kind, id, name and texts have its words.

    Word order, case, accents and punctuation are ignored. Matches inside a word count only if no node matches
    at the starts of words. Whole-word matches sort first, then target nodes, then early matches.
    """
    for query in filter(None, (text, text.strip())):
        if query in graph.ids:
            return np.array([graph.index(query)])
    words = _normalize_text(pa.array([text]))[0].as_py().split()
    if not words:
        return np.empty(0, np.int64)
    names = graph.derived(_build_search_index)
    nodes = _filter_names(names, [f" {word}" for word in words])
    if not len(nodes):
        nodes = _filter_names(pc.replace_substring(names, " ", ""), words)
    names = names.take(nodes)
    is_partial = np.ones(len(nodes), bool)
    is_partial[_filter_names(names, [f" {word} " for word in words])] = False
    offsets = pc.find_substring(names, words[0])
    return nodes[np.lexsort((pc.utf8_length(names), offsets, ~graph.targets[nodes], is_partial))]


def _build_search_index(graph: Graph) -> pa.Array:
    """Return each node's normalized words, with a space on both sides of every word."""
    names = " " + graph.ids + " "
    for texts in (graph.titles, *graph.provenance.texts.values()):
        if texts is not None:
            names += texts + " "
    if graph.kind_indices is not None:
        names += np.array([f"{kind} " for kind in graph.kinds], object)[graph.kind_indices]
    return _normalize_text(pa.array(names))


def _normalize_text(strings: pa.Array) -> pa.Array:
    strings = pc.utf8_lower(pc.utf8_normalize(strings, "NFKD"))
    for pattern, replacement in _REPLACEMENTS:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def _filter_names(names: pa.Array, substrings: list[str]) -> np.ndarray:
    """Return the indices of the `names` that contain all `substrings`."""
    indices = np.arange(len(names))
    for substring in substrings:
        is_match = pc.match_substring(names, substring)
        indices, names = indices[np.asarray(is_match)], names.filter(is_match)
    return indices


def select_example_node(run: Run) -> int:
    """Select a node to explain first: of a rare class, committed early, and with 4 to 15 neighbours."""
    nodes = run.fitted.order[run.graph.targets[run.fitted.order]]
    nodes = nodes if len(nodes) else run.split.train
    predictions, degrees = run.fitted.predictions[nodes], run.graph.degrees[nodes]
    class_counts = np.bincount(predictions)[predictions]
    return int(nodes[np.argmin(class_counts + len(nodes) * ((degrees < 4) | (degrees > 15)))])


def select_corrected_node(run: Run) -> int | None:
    """Return the validation node that the refiner improves most, or None if it corrects none."""
    nodes = find_refiner_corrections(run, run.split.val) if run.gate else run.split.val[:0]
    if not len(nodes):
        return None
    labels = run.graph.labels[nodes]
    gains = run.get_probabilities("refiner")[nodes, labels] - run.get_probabilities("scorer")[nodes, labels]
    return int(nodes[gains.argmax()])
