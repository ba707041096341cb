"""The Playground's lessons: generator parameters, a question, and an answer computed from the results."""

from collections.abc import Callable
from typing import NamedTuple

from ncore.analysis.playground import GCN, LABEL_PROPAGATION, Experiment, GeneratorParameters, get_test_scores
from ncore.nodes.scorers.evidence.terms import COMBINATIONS

SCORE_TOLERANCE = 4  # Points by which test scores vary between generated graphs; a judgement call.


class Lesson(NamedTuple):
    parameters: GeneratorParameters
    question: str
    answer: Callable[[Experiment], str]  # takes an experiment that includes the networks
    swept_parameter: str  # a key of SWEEP_PARAMETERS


def _explain_homophily(experiment: Experiment) -> str:
    scores = get_test_scores(experiment)
    is_sufficient = scores[LABEL_PROPAGATION] > scores["Scorer"] - SCORE_TOLERANCE
    return (
        f"{'Nearly.' if is_sufficient else 'Not quite.'} Label propagation, which only copies the "
        f"neighbours, gets {scores[LABEL_PROPAGATION]:.0f}%."
    )


def _explain_random_edges(experiment: Experiment) -> str:
    scores = get_test_scores(experiment)
    is_degraded = max(scores[LABEL_PROPAGATION], scores[GCN]) < scores["Scorer"] - SCORE_TOLERANCE
    return (
        f"{'It hurts label propagation and the GCN. ' if is_degraded else ''}"
        "The scorer learns how far to trust the edges."
    )


def _explain_heterophily(experiment: Experiment) -> str:
    importance = experiment.term_importance.get("Compatibility", 0)
    return (
        "Yes: a neighbour's class is one that the node cannot have. Compatibility, the term that learns "
        f"which classes link to which, makes {importance:.0f}% of the scorer's decisions."
    )


def _explain_interactions(experiment: Experiment) -> str:
    scores = get_test_scores(experiment)
    table_importance = experiment.term_importance.get(COMBINATIONS.name, 0)
    scorer_text = (
        f"The scorer sees the pairs ({COMBINATIONS.name} makes {table_importance:.0f}% of its decisions), "
        "but not the three-way switch."
        if table_importance
        else "This scorer takes features one at a time, so it sees neither."
    )
    if experiment.result.gate_open and scores["Refiner"] > scores["Scorer"] + SCORE_TOLERANCE:
        return f"{scorer_text} The refiner learns more of the rule, and gets {scores['Refiner']:.0f}%."
    return f"{scorer_text} On this graph, the refiner does not find the rule either."


LESSONS = {
    "Like links to like": Lesson(
        GeneratorParameters(),
        "Is copying the neighbours enough?",
        _explain_homophily,
        "homophily",
    ),
    "Edges are noise": Lesson(
        GeneratorParameters(homophily=0.25),
        "What do random edges do to each model?",
        _explain_random_edges,
        "homophily",
    ),
    "Opposites attract": Lesson(
        GeneratorParameters(homophily=0.0),
        "Do edges between classes say anything?",
        _explain_heterophily,
        "homophily",
    ),
    "Hidden pairs": Lesson(
        GeneratorParameters(homophily=0.25, interaction=1.0),
        "Pairs of features give the class, and a switch reverses them. Which model sees that?",
        _explain_interactions,
        "interaction",
    ),
}
