"""Compile the numba kernels before the first run. They are cached on disk, so later calls only load them."""

import atexit
import threading
from dataclasses import replace

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from ncore.core.features import Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.data import catalogue
from ncore.data.shop import generate_shop
from ncore.forecasting.pipeline import forecast
from ncore.links.design import NetworkDesign
from ncore.links.model import fit_model
from ncore.links.split import split_edges
from ncore.links.suggestions import suggest
from ncore.nn.arrays import compute_layer_norm, compute_layer_norm_gradient
from ncore.nodes.fitting import fit
from ncore.nodes.refiner.inputs import InputEncoder, NetworkInputs
from ncore.nodes.refiner.model import Refiner
from ncore.nodes.refiner.networks import GraphNetwork
from ncore.nodes.refiner.refinement import Refinement
from ncore.nodes.run import Run
from ncore.nodes.scorers import SCORERS
from ncore.numerics.kernels.blocks import TILE_WIDTHS, to_block
from ncore.numerics.kernels.sparse import multiply_block, multiply_transposed
from ncore.prediction.reasons import build_reason_columns
lazy from ncore.links.batches import Batcher


def warm_up(include_networks: bool = True) -> None:
    """Run every kernel, in the order that the dashboard needs them.

    `include_networks` adds the kernels of the link networks, which import torch. PyG is never imported.
    """
    graph = catalogue.load("marketplace")  # it has every kind of feature
    for scorer in SCORERS:
        _compile_explanation_kernels(fit(graph, 0, scorer, refine=False))
    table_run = fit(_build_table_graph(), 0, refine=False)
    _compile_explanation_kernels(table_run)
    _compile_refiner_kernels(table_run)
    for tile in (*TILE_WIDTHS, 2 * TILE_WIDTHS[-1]):
        block = to_block(np.zeros((graph.num_nodes, tile)))
        multiply_block(graph.adjacency, block)
        multiply_transposed(graph.adjacency, block)
    forecast(generate_shop(60), entity="customers", event="orders", horizon="90d", refine=False)
    _compile_link_kernels(catalogue.load("karate"), include_networks)


def warm_up_in_background() -> None:
    """Start `warm_up` in a daemon thread, for a server that has no visitor yet."""
    # LLVM can crash a process that exits during a compilation, which numba cannot cancel. Acquiring numba's
    # lock at exit waits for the current kernel only, whereas joining the thread would wait for all.
    atexit.register(global_compiler_lock.acquire)
    threading.Thread(target=warm_up, args=(False,), name="warm-up", daemon=True).start()


def _compile_explanation_kernels(run: Run) -> None:
    nodes = run.split.test[:1]
    run.explain(int(nodes[0]))
    build_reason_columns(run, nodes, run.predictions[nodes])


def _build_table_graph() -> Graph:
    """Return a graph with a link attribute, whose labels only the boosted trees can learn."""
    rng, nodes = np.random.default_rng(0), 1000
    columns = rng.normal(size=(nodes, 2))
    edges = np.column_stack([np.arange(1, nodes), rng.integers(np.arange(1, nodes))]).astype(np.int32)
    links = Relation("pays", edges, True, Features.from_matrix(rng.normal(size=(len(edges), 1)), len(edges)))
    labels = (columns[:, 0] * columns[:, 1] > 0) ^ (rng.random(nodes) < 0.25)  # noise stops the trees
    graph = Graph.from_arrays(edges, columns, labels, directed=True)
    return replace(graph, relations=(links,))


def _compile_refiner_kernels(run: Run) -> None:
    """Attribute the correction of a network with constant weights, since training one would import torch."""
    graph, train_labels, classes, width = run.fitted.graph, run.fitted.train_labels, len(run.graph.classes), 4
    inputs = NetworkInputs(InputEncoder.fit(graph), graph, train_labels)
    columns, layers = len(inputs.encode_nodes(train_labels.nodes).sources), (2, width, width)
    shapes = (
        (columns, width),
        (classes, width),
        width,
        layers,
        (2, len(inputs.aggregators), width, width),
        layers[:2],
    )
    network = GraphNetwork(*(np.ones(shape, np.float32) for shape in (*shapes, (width, classes))))
    baseline, bias, loss = (np.zeros(size, np.float32) for size in (columns, classes, 1))
    refiner = Refiner(inputs.encoder, baseline, 1.0, bias, None, network, loss, loss)
    Refinement(refiner, graph, train_labels).compute_breakdown(np.array([graph.degrees.argmax()]))
    compute_layer_norm_gradient(network.output_weights, *compute_layer_norm(network.output_weights))


def _compile_link_kernels(graph: Graph, include_networks: bool) -> None:
    split = split_edges(graph)
    suggest(fit_model(split, refine=False), graph, 1)
    if include_networks:
        # Building a batch runs every kernel that a link network needs. Only the network itself imports PyG.
        Batcher(split.training, NetworkDesign(), np.random.default_rng(0))(split.train.pairs)


if __name__ == "__main__":
    warm_up()
