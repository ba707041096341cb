"""Parsers that convert verified benchmark files to keyword arguments of `Graph.from_arrays`.

They return the same data as PyTorch Geometric's dataset classes, without importing it or torch.
"""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.splits import SPLIT_PARTS, Split, convert_masks_to_splits

type GraphArguments = dict[str, Any]

# The current names of the modules that Planetoid's Python 2 pickles refer to.
_RENAMED_MODULES = {"scipy.sparse.csr": "scipy.sparse"}


def parse_webkb(files: Sequence[Path]) -> GraphArguments:
    arguments = _parse_geom_gcn(files)
    return arguments | {"features": np.loadtxt(arguments["features"], np.float32, delimiter=",")}


def parse_actor(files: Sequence[Path]) -> GraphArguments:
    """Parse the Actor files, in which a node's features are a list of word indices."""
    arguments = _parse_geom_gcn(files)
    words = arguments["features"].str.split(",").explode().astype(int)
    return arguments | {"features": sp.coo_array((np.ones(len(words)), (words.index, words))).tocsr() > 0}


def parse_planetoid(files: Sequence[Path]) -> GraphArguments:
    """Parse Planetoid files. The index file gives the test rows' nodes, and unlisted nodes get zero rows."""
    paths = {file.suffix[1:]: file for file in files}
    arrays = {name: _load_pickle(paths[name]) for name in ("allx", "ally", "tx", "ty", "graph")}
    row_nodes = np.r_[: len(arrays["ally"]), np.loadtxt(paths["index"], np.int64)]
    row_to_node = sp.csr_array((np.ones(len(row_nodes), np.float32), (row_nodes, np.arange(len(row_nodes)))))
    return {
        "edges": [
            (node, neighbour) for node, neighbours in arrays["graph"].items() for neighbour in neighbours
        ],
        "features": row_to_node @ sp.vstack([arrays["allx"], arrays["tx"]]),
        "labels": (row_to_node @ np.vstack([arrays["ally"], arrays["ty"]])).argmax(1),
        "splits": _read_splits(files),
    }


def parse_amazon(files: Sequence[Path]) -> GraphArguments:
    with np.load(files[0]) as arrays:
        adjacency, words = (
            sp.csr_array(
                tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
                arrays[f"{name}_shape"],
            )
            for name in ("adj", "attr")
        )
        return {
            "edges": np.column_stack(adjacency.nonzero()),
            "features": words > 0,
            "labels": arrays["labels"],
        }


def parse_heterophilous(files: Sequence[Path]) -> GraphArguments:
    with np.load(files[0]) as arrays:
        return {
            "edges": arrays["edges"],
            "features": arrays["node_features"],
            "labels": arrays["node_labels"],
            "splits": convert_masks_to_splits(*(arrays[f"{part}_masks"].T for part in SPLIT_PARTS)),
        }


def parse_twitch(files: Sequence[Path]) -> GraphArguments:
    return _reindex_edges(pd.read_csv(files[0]).to_numpy())


def parse_tissue(files: Sequence[Path]) -> GraphArguments:
    return _reindex_edges(np.loadtxt(files[0], np.int64))


def _reindex_edges(edges: np.ndarray) -> GraphArguments:
    ids, indices = np.unique(edges, return_inverse=True)
    return {"edges": indices.reshape(-1, 2), "ids": ids}


def _parse_geom_gcn(files: Sequence[Path]) -> GraphArguments:
    """Parse the file layout of Pei et al. 2020, leaving each node's features as a string."""
    nodes = pd.read_csv(files[0], sep="\t", header=0, names=["features", "label"]).sort_index()
    return {
        "edges": np.loadtxt(files[1], np.int64, skiprows=1),
        "features": nodes["features"],
        "labels": nodes["label"].to_numpy(),
        "splits": _read_splits(files),
    }


def _read_splits(files: Sequence[Path]) -> list[Split]:
    def read_split(file: Path) -> Split:
        with np.load(file) as arrays:
            return Split(*(arrays[f"{part}_mask"] > 0 for part in SPLIT_PARTS))

    return [read_split(file) for file in files if file.suffix == ".npz"]


def _load_pickle(file: Path) -> Any:
    """Unpickle `file`. The caller must have verified its checksum."""

    class LegacyUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(_RENAMED_MODULES.get(module, module), name)

    with file.open("rb") as stream:
        return LegacyUnpickler(stream, encoding="latin-1").load()
