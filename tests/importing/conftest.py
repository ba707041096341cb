import numpy as np
import pytest

import ncore
from ncore.io.formats import File


@pytest.fixture
def read_texts():
    """Return `read_graph` for tables given as text or bytes."""

    def make_file(name, content):
        return (
            None if content is None else File(name, content.encode() if isinstance(content, str) else content)
        )

    def read_graph(nodes=None, edges=None, path=None, **options):
        return ncore.read_graph(
            make_file("data", path),
            nodes=make_file("nodes.csv", nodes),
            edges=make_file("edges.csv", edges),
            **options,
        )

    return read_graph


@pytest.fixture
def describe_graph():
    """Return a graph's labels, edges and features by id and name, independent of row and column order."""

    def describe_contents(graph):
        ids, matrix, arcs = list(graph.ids), graph.features.matrix.toarray(), graph.adjacency.tocoo()
        return {
            "labels": {
                ids[k]: graph.classes[label] if label >= 0 else None for k, label in enumerate(graph.labels)
            },
            "edges": {
                (ids[a], ids[b]): float(w)
                for a, b, w in zip(*arcs.coords, arcs.data, strict=True)
                if ids[a] < ids[b]
            },
            "features": {
                name: {
                    ids[k]: None if np.isnan(value) else round(float(value), 3)
                    for k, value in enumerate(column)
                }
                for name, column in zip(graph.features.names, matrix.T, strict=True)
            },
        }

    return describe_contents
