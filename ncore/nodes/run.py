"""`Model`, what a fit learned, and `Run`, a model applied to a graph. Each refers to the other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Unpack

import numpy as np

from ncore.core.display import Displayable
from ncore.core.edit import Edit
from ncore.core.errors import InputError, make_unknown_error
from ncore.core.explanation import TOP_ITEMS, Explanation
from ncore.core.gate import Gate, check_margin, evaluate_gate
from ncore.core.graph import Graph, check_is_graph
from ncore.core.metrics import softmax
from ncore.core.splits import Split
from ncore.nodes.memory import check_fit_memory
from ncore.nodes.model import ModelState
from ncore.nodes.refiner.external import EXTERNAL_REFINER_NOTE, ExternalRefinement, RefinerFunction
from ncore.nodes.refiner.model import Memoizer
from ncore.nodes.refiner.refinement import Refinement
from ncore.nodes.scored_split import ScoredSplit
from ncore.numerics.graph_inputs import InputConstants, anchor_graph
from ncore.runtime.progress import Progress, ignore_progress
from ncore.runtime.threads import limit_blas_threads
from ncore.validation.labelled_split import get_labelled_split
from ncore.validation.subsets import UNUSED_COLUMNS
lazy from ncore.io.inputs import Sources
lazy from ncore.io.options import ReadOptions
lazy from ncore.io.reader import read_graph
lazy from ncore.io.report import ImportResult
lazy from ncore.nn.text_encoder import TextEmbedder
lazy from ncore.nodes.comparison import Comparison
lazy from ncore.nodes.external_model import ExternalModel
lazy from ncore.nodes.model.serialization import read_model, serialize_model, write_model
lazy from ncore.nodes.refiner.training import train_refiner

MAX_TERM_FACTOR = 1000  # a judgement call that keeps manually scaled scores far from overflow


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelState):
    """Everything that a fit learned, without the graph. Get one from `run.model` or `ncore.load_model`.

    Attributes
    ----------
    settings : FitSettings
        The scorer's name, the metric, the margin and the seed.
    refiner : Refiner or None
        The neural refiner, if one was trained.
    gate : Gate or None
        The validation result that decides whether the refiner is used.
    warnings : tuple of str
        What the fit found wrong with the training data.

    Examples
    --------
    >>> import ncore
    >>> model = ncore.fit(ncore.load("karate"), refine=False).model
    >>> model.settings.scorer, model.gate
    ('evidence', None)
    """

    def apply(self, graph: Graph, split: int | Split | None = None) -> Run:
        """Score a graph, using its known labels as evidence. Nothing is refitted.

        Parameters
        ----------
        graph : Graph
            A graph with the training graph's columns and relations, in any order.
        split : int or Split, optional
            If given, only its training labels are evidence, so the run can be scored on the other parts.

        Returns
        -------
        Run

        Raises
        ------
        InputError
            If `graph` lacks a column or has an unknown class or relation, or the gate opened for a user's
            function.

        Examples
        --------
        >>> import ncore
        >>> graph = ncore.load("karate")
        >>> ncore.fit(graph, refine=False).model.apply(graph).probabilities.shape
        (34, 2)
        """
        check_is_graph(graph)
        check_fit_memory(graph, self.settings.scorer)
        if self.gate and self.gate.open:
            self.check_self_contained("applied to another graph")
        if graph.unlabelled.get_derived(InputConstants.from_graph) is self.constants:
            # This is the training graph itself, whose encoded inputs are already computed.
            unlabelled, warnings = graph.unlabelled, graph.provenance.warnings
        else:
            graph, alignment_warnings = self.align_graph(graph)
            unlabelled = anchor_graph(graph.unlabelled, self.constants)
            warnings = graph.provenance.warnings + alignment_warnings
        if split is None:
            parts = Split(graph.labels >= 0, np.zeros(0, int), np.zeros(0, int))
        else:
            parts = get_labelled_split(graph, split)
        training_indices = self.get_training_indices(graph)
        train_labels = self.build_folded_labels(graph, parts.train, training_indices)
        with limit_blas_threads():
            fitted = self.scorer.apply(unlabelled, train_labels, training_indices)
        refinement = Refinement(self.refiner, fitted.graph, fitted.train_labels) if self.refiner else None
        return Run(self, graph, parts, fitted, refinement, warnings)

    def read_graph(
        self,
        path: Sources = None,
        *,
        nodes: Sources = None,
        edges: Sources = None,
        embedder: TextEmbedder | None = None,
        **options: Unpack[ReadOptions],
    ) -> ImportResult:
        """Read new tables with the columns, types and encodings of the training tables.

        Parameters
        ----------
        path, nodes, edges : path, DataFrame, or a list or mapping of them, optional
            The new tables, as in `ncore.read_graph`.
        embedder : TextEmbedder, optional
            As in `ncore.read_graph`.
        **options
            Those of `ncore.read_graph` that describe files, such as `encoding` and `day_first`.
            `text_model` allows the model's text model to be downloaded, or gives its directory.

        Returns
        -------
        ImportResult
            The pair (graph, report).

        Raises
        ------
        InputError
            If a table cannot be read, or lacks a column that the model needs.

        Examples
        --------
        >>> import ncore, pandas as pd
        >>> table = pd.DataFrame({"id": range(60), "size": [1.5, 2.5, 3.5] * 20, "label": ["a", "b"] * 30})
        >>> model = ncore.fit(ncore.from_pandas(table, label="label"), refine=False).model
        >>> graph, report = model.read_graph(nodes=table[:10])
        >>> graph.num_nodes
        10
        """
        unused = self._get_unused_names(UNUSED_COLUMNS)
        return read_graph(
            path, nodes=nodes, edges=edges, schema=self.schema, unused=unused, embedder=embedder, **options
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file, atomically.

        The file contains the training graph's node ids, and words and category values from its data. With a
        text model or a vector column, it also has the vectors, names, classes and first 100 characters of
        text of up to 4,096 training rows.

        Parameters
        ----------
        path : str or path-like
            The file to write, by convention with the suffix ".ncore-model".

        Raises
        ------
        InputError
            If `path` cannot be written, or the refiner is a user's function.

        Examples
        --------
        >>> import ncore, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     ncore.fit(ncore.load("karate"), refine=False).model.save(f"{directory}/karate.ncore-model")
        """
        self.check_self_contained("saved")
        write_model(self, path)

    def to_bytes(self) -> bytes:
        """Return the content of the file that `save` writes."""
        self.check_self_contained("saved")
        return serialize_model(self)


def load_model(source: str | PathLike[str] | bytes, name: str = "The file") -> Model:
    """Read and validate a model file, of this or any earlier format version.

    Parameters
    ----------
    source : str, path-like or bytes
        The file's path or its content.
    name : str
        The file's name in error messages, if `source` is bytes.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is unreadable, damaged, not a model, or in a newer format.

    Examples
    --------
    >>> import ncore
    >>> content = ncore.fit(ncore.load("karate"), scorer="paper", refine=False).model.to_bytes()
    >>> ncore.load_model(content).settings.scorer
    'paper'
    """
    return read_model(Model, source, name)


@dataclass(frozen=True, eq=False, repr=False)
class Run(ScoredSplit, Displayable):
    """A model applied to a graph: predictions, scores and explanations.

    Get one from `ncore.fit` or `Model.apply`. Results include the refiner only if the gate is open.

    Attributes
    ----------
    model : Model
    graph : Graph
    split : Split
        Its training labels are the evidence.
    predictions : ndarray of shape (nodes,)
        Each node's class index.
    probabilities : ndarray of shape (nodes, classes)
    gate_open : bool
        Whether the refiner is used.
    warnings : tuple of str
        Reasons to distrust the results.

    Examples
    --------
    >>> import ncore
    >>> run = ncore.fit(ncore.load("karate"), refine=False)
    >>> run.predictions.shape, run.gate_open
    ((34,), False)
    """

    model: Model

    def explain(self, node: int | str, top: int | None = TOP_ITEMS, rival: int | None = None) -> Explanation:
        """Explain a node's predicted class, term by term.

        Parameters
        ----------
        node : int or str
            The node's index or id.
        top : int or None
            The number of items to list in each term. The rest are summed as "others". None lists all.
        rival : int, optional
            The index of the class to contrast with. The default is the runner-up.

        Returns
        -------
        Explanation
            Terms that sum to the node's scores.

        Raises
        ------
        InputError
            If `node` or `rival` is unknown.

        Examples
        --------
        >>> import ncore
        >>> run = ncore.fit(ncore.load("karate"), refine=False)
        >>> bool(run.explain(7).predicted == run.predictions[7])
        True
        """
        index = self.graph.index(node)
        if rival is not None and rival not in range(len(self.graph.classes)):
            raise InputError(f"Unknown class {rival!r}: indices run from 0 to {len(self.graph.classes) - 1}.")
        nodes = np.array([index])
        scores = self._compute_logits("final", nodes)[0] if self.gate_open else self.fitted.scores[index]
        predicted = int(scores.argmax() if self.gate_open else self.fitted.predictions[index])
        explanation = Explanation.from_breakdowns(
            self.fitted.graph, index, scores, predicted, self.compute_breakdowns(nodes), top, rival
        )
        return replace(explanation, notes=self._build_notes(index))

    def what_if(self, edit: Edit, top: int | None = TOP_ITEMS, rival: int | None = None) -> Explanation:
        """Explain a node after editing its edges, its features or other nodes' labels, without refitting.

        Parameters
        ----------
        edit : Edit
            The node and the changes.
        top, rival : int or None
            As in `explain`.

        Returns
        -------
        Explanation
            To compare with `explain(edit.node)`.

        Raises
        ------
        InputError
            If `edit` does not fit the graph, or the gate opened for a user's function.

        Examples
        --------
        >>> import ncore
        >>> run = ncore.fit(ncore.load("karate"), refine=False)
        >>> edited = run.what_if(ncore.Edit(7, drop_edges=(0,)))
        >>> bool((edited.scores == run.explain(7).scores).all())
        False
        """
        return self.apply_edit(edit).explain(edit.node, top, rival)

    def apply_edit(self, edit: Edit) -> Run:
        """Return this run with `edit.node` rescored. The edited graph is `fitted.graph`, not `graph`."""
        fitted = self.fitted.apply_edit(edit)
        refinement = (
            self.refinement.apply_edit(edit, fitted.graph) if self.gate_open and self.refinement else None
        )
        return replace(self, fitted=fitted, refinement=refinement)

    def compare(self, probabilities: Any, name: str | None = None) -> Comparison:
        """Test another model's predictions against this run's, with the gate's rule.

        Parameters
        ----------
        probabilities : array_like, tensor, DataFrame, str or path-like
            Probabilities or logits [nodes, classes], or a table or file of ids with classes or probabilities.
        name : str, optional
            The other model's name. The default is the file's name, or "your model".

        Returns
        -------
        Comparison

        Raises
        ------
        InputError
            If `probabilities` cannot be read, or omits a validation or test node.

        Examples
        --------
        >>> import ncore
        >>> run = ncore.fit(ncore.load("karate"), refine=False)
        >>> run.compare(run.probabilities, name="copy").gate.gain
        0.0
        """
        return ExternalModel.from_source(probabilities, self.graph, self.settings.split, name).compare_with(
            self
        )

    def replace_model_fields(self, **changes: Any) -> Run:
        """Return this run with fields of its model replaced. Nothing is rescored."""
        return replace(self, model=replace(self.model, **changes))

    def annotate_model(self, warnings: tuple[str, ...], decision: Mapping[str, Any]) -> Run:
        """Replace the model's `warnings` and `decision`, keeping this run's cached properties."""
        annotated = self.replace_model_fields(warnings=warnings, decision=decision)
        vars(annotated).update(vars(self) | vars(annotated))
        return annotated

    def scorer_alone(self) -> Run:
        """Drop the refiner and the gate.

        Returns
        -------
        Run
            A run whose results are the scorer's.

        Examples
        --------
        >>> import ncore
        >>> ncore.fit(ncore.load("karate"), refiner=lambda graph, train, labels, prior: prior).scorer_alone()
        <Run of evidence on karate: no refiner>
        """
        return replace(
            self.replace_model_fields(refiner=None, gate=None, has_external_refiner=False), refinement=None
        )

    def scale_terms(self, factors: Mapping[str, float]) -> Run:
        """Return the scorer alone with terms multiplied by `factors`, which `adjustments` records."""
        for name, factor in factors.items():
            if name not in self.fitted.term_names:
                raise make_unknown_error("term", name, self.fitted.term_names)
            if not abs(factor) <= MAX_TERM_FACTOR:
                raise InputError(f"The factor for {name} must be within ±{MAX_TERM_FACTOR}, got {factor}.")
        changed_factors = {name: float(factor) for name, factor in factors.items() if factor != 1}
        if not changed_factors:
            return self
        adjustments = {
            **self.adjustments,
            **{name: self.adjustments.get(name, 1) * factor for name, factor in changed_factors.items()},
        }
        adjusted = self.scorer_alone().replace_model_fields(
            scorer=self.model.scorer.scale_terms(changed_factors), adjustments=adjustments
        )
        return replace(adjusted, fitted=self.fitted.reweight_terms(changed_factors))

    def with_margin(self, margin: float) -> Run:
        """Return this run with the gate decided again at `margin`."""
        margin = check_margin(margin)
        gate = self.gate and replace(self.gate, margin=margin)
        return self.replace_model_fields(settings=replace(self.settings, margin=margin), gate=gate)

    def fit_refiner(
        self, device: str = "auto", progress: Progress = ignore_progress, memoize: Memoizer | None = None
    ) -> Run:
        """Train a refiner, and return this run with it and with the gate's decision."""
        graph, train_labels, prior = (
            self.fitted.graph,
            self.fitted.train_labels,
            self._compute_logits("scorer"),
        )
        refiner = train_refiner(graph, train_labels, prior, self.settings.seed, device, progress, memoize)
        return self._apply_gate(Refinement(refiner, graph, train_labels))

    def apply_external_refiner(self, function: RefinerFunction) -> Run:
        """Return this run with the logits of `function` as its refiner, and with the gate's decision."""
        prior = self._compute_logits("scorer")
        return self._apply_gate(
            ExternalRefinement.from_function(function, self.fitted.graph, self.fitted.train_labels, prior)
        )

    def _apply_gate(self, refinement: Refinement | ExternalRefinement) -> Run:
        run, val = self.with_refinement(refinement, None), self.split.val
        gate = evaluate_gate(
            self.graph.labels[val],
            softmax(self._compute_logits("scorer", val)),
            softmax(run._compute_logits("refiner", val)),
            self.settings.metric,
            self.settings.margin,
            self.fitted.predictions[val],
            self.positive_class,
        )
        return run.replace_model_fields(gate=gate)

    def with_refinement(self, refinement: Refinement | ExternalRefinement, gate: Gate | None) -> Run:
        refiner = refinement.refiner
        run = self.replace_model_fields(refiner=refiner, gate=gate, has_external_refiner=refiner is None)
        return replace(run, refinement=refinement)

    def _build_notes(self, node: int) -> tuple[str, ...]:
        notes: tuple[str, ...] = ()
        if not self.graph.targets[node]:
            notes = ("This node is not among those to be predicted, so its class means little.",)
        elif node in self.fitted.train_labels.nodes:
            notes = ("Its own label is known, and was hidden from the scorer.",)
        if not self.gate_open:
            return *notes, *self.fitted.get_notes(node)
        if self.model.has_external_refiner:
            return *notes, f"The gate is open. {EXTERNAL_REFINER_NOTE}"
        return *notes, (
            f"The gate is open: the scorer's terms are multiplied by {self._scorer_factor:.3g}, "
            "and the neural correction is added."
        )

    def __repr__(self) -> str:
        gate = "no refiner" if self.gate is None else f"gate {'open' if self.gate_open else 'closed'}"
        return f"<Run of {self.settings.scorer} on {self.graph.about.name}: {gate}>"
