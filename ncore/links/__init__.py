"""Link prediction from structure alone, so that a model trained on one graph can score another."""

GRAPHS = (
    "cora",
    "citeseer",
    "pubmed",
    "ppi-medulla",
    "ppi-cerebellum",
    "amazon-photo",
    "amazon-computers",
    "twitch-en",
    "twitch-es",
    "twitch-fr",
    "twitch-pt",
)
