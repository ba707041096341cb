"""Definitions of the method's own vocabulary, for tooltips. `Run.describe_term` defines a score's terms."""

DEFINITIONS = frozendict(
    {
        "Scorer": "An additive model: a class's score is a sum of named terms, so it is explained exactly.",
        "Term": "One part of a score, from one source of evidence, such as the node's own features.",
        "Refiner": "A small neural network that adds a correction to the scorer.",
        "Gate": "The test that decides whether the refiner is used: it must beat the scorer on the "
        "validation set by more than the margin.",
        "Margin": "The validation gain, in percentage points, that the refiner must exceed.",
        "Commit order": "The scorer labels one node at a time, the most confident first. Each label then "
        "counts as evidence for the node's neighbours.",
        "Homophily": "How often linked nodes share a class.",
        "Log-odds": "The unit of a score. Adding 0.7 doubles a class's odds.",
        "GCN": "A graph convolutional network, which averages each node's features with its neighbours'.",
        "Label propagation": "A baseline that copies the neighbours' labels.",
    }
)


def format_definitions(*names: str) -> str:
    """Return Markdown with a paragraph for each of `names`, which are keys of DEFINITIONS."""
    return "\n\n".join(f"**{name}.** {DEFINITIONS[name]}" for name in names)
