"""Accuracy and CPU time on Banking77, 77 intents of bank customers' questions (Casanueva et al. 2020)."""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import ncore
from benchmarks.common import log_step, print_table
from ncore.core.graph import Graph
from ncore.data.download import fetch_files, parse_manifest
from ncore.nn.text_encoder import TextEmbedder
from ncore.runtime.paths import get_data_directory
from ncore.runtime.progress import ignore_progress

_PENALTY = 0.01  # of the logistic regression, on unit vectors


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks text", description=__doc__)
    parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--labels", type=int, nargs="+", default=(10, 40), help="training labels a class")
    parser.add_argument("--draws", type=int, default=3, help="random samples of the training labels")
    arguments = parser.parse_args(argv)
    train, test = load_banking77()
    embedder, rows = TextEmbedder(), []
    for label_count in arguments.labels:
        results = defaultdict(list)
        for seed in range(arguments.draws):
            log_step(f"{label_count} labels a class, draw {seed}")
            labelled = train.sample(frac=1, random_state=seed).groupby("category").head(label_count)
            nodes = pd.concat([labelled, test.assign(category=None)], ignore_index=True)
            read_graph = partial(ncore.read_graph, nodes=nodes.assign(id=nodes.index), label="category")
            embedded = read_graph(text_model=arguments.text_model, embedder=embedder).graph
            methods = {
                "ncore predict, from words": partial(predict_with_ncore, read_graph().graph),
                "Logistic regression on the vectors": partial(predict_with_regression, embedded),
                "ncore's scorer alone, with the text model": partial(predict_with_scorer, embedded),
                "ncore predict, with the text model": partial(predict_with_ncore, embedded),
            }
            for name, predict in methods.items():
                start = time.process_time()
                predicted = np.array(embedded.classes)[predict()]
                results[name].append((100 * np.mean(predicted == test.category), time.process_time() - start))
        for name, pairs in results.items():
            accuracies, seconds = np.transpose(pairs)
            rows.append(
                {
                    "Labels a class": label_count,
                    "Method": name,
                    "Accuracy": f"{accuracies.mean():.1f} ± {accuracies.std():.1f}",
                    "CPU seconds": f"{np.median(seconds):.1f}",
                }
            )
    print_table(
        f"Banking77 with {arguments.text_model}",
        rows,
        f"Accuracy on its {len(test):,} test questions: mean and standard deviation over {arguments.draws} "
        "draws of the training labels. The time is the median, without the embedding. `ncore predict` "
        "includes its hold-out trials, the refiner and the gate.",
    )


def load_banking77() -> tuple[pd.DataFrame, pd.DataFrame]:
    files = parse_manifest(Path(__file__).with_name("tables.tsv").read_text("utf-8"))["banking77"]
    fetch_files("banking77", files, get_data_directory(), ignore_progress)
    train, test = (pd.read_csv(get_data_directory() / file.path) for file in files)
    return train, test


def predict_with_ncore(graph: Graph) -> np.ndarray:
    """Return the class index of each unlabelled node."""
    return ncore.predict(graph).run.predictions[graph.labels < 0]


def predict_with_scorer(graph: Graph) -> np.ndarray:
    """Return the class index of each unlabelled node, from one fit without a refiner."""
    no_nodes = np.zeros(0, int)
    return ncore.fit(graph, ncore.Split(graph.labels >= 0, no_nodes, no_nodes)).predictions[graph.labels < 0]


def predict_with_regression(graph: Graph) -> np.ndarray:
    """Return the class index of each unlabelled node, from its embedding alone."""
    vectors = graph.features.matrix[:, graph.features.vector_columns["text"]].toarray()
    is_labelled, model = graph.labels >= 0, LogisticRegression(alpha=_PENALTY, max_iter=1000)
    return model.fit(vectors[is_labelled], graph.labels[is_labelled]).predict(vectors[~is_labelled])
