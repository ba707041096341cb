"""Published mean test scores on the same ten splits. ncore did not measure them."""

from dataclasses import dataclass

PAPER_ROW = "Vahidi 2025, with its gate"
DJ_GNN_ROW = "DJ-GNN"
STRONG_ROW = "Strong published"


@dataclass(frozen=True)
class PublishedScore:
    """One published score in percent, for the `row` of the accuracy table that shows it."""

    row: str
    score: float
    source: str
    metric: str = "accuracy"


def _make_paper_score(score: float) -> PublishedScore:
    return PublishedScore(PAPER_ROW, score, "arXiv:2512.22221, as a leaderboard lists it")


def _make_dj_gnn_score(score: float) -> PublishedScore:
    return PublishedScore(
        DJ_GNN_ROW, score, "its published logs, re-scored at the epoch that is best on validation"
    )


_CSNN = "CSNN, arXiv:2507.00647"
_TUNED_GCN = "tuned GCN, Luo et al. 2024, which ignores the directions that ncore reads"

PUBLISHED_SCORES: dict[str, tuple[PublishedScore, ...]] = {
    "texas": (
        _make_paper_score(78.11),
        _make_dj_gnn_score(84.32),
        PublishedScore(STRONG_ROW, 88.38, "ACM-GCN+, Luan et al. 2022"),
    ),
    "cornell": (
        _make_paper_score(64.59),
        _make_dj_gnn_score(74.33),
        PublishedScore(
            STRONG_ROW, 81.62, f"{_CSNN}, leaving out higher scores on a faulty copy of the graph"
        ),
    ),
    "wisconsin": (
        _make_paper_score(75.69),
        _make_dj_gnn_score(86.67),
        PublishedScore(STRONG_ROW, 90.00, _CSNN),
    ),
    "actor": (
        _make_paper_score(34.33),
        _make_dj_gnn_score(35.22),
        PublishedScore(STRONG_ROW, 39.16, "ADR-GNN, arXiv:2307.16092, as a leaderboard lists it"),
    ),
    "citeseer": (_make_dj_gnn_score(76.57), PublishedScore(STRONG_ROW, 78.02, "Geom-GCN")),
    "cora": (_make_paper_score(84.36), _make_dj_gnn_score(87.46), PublishedScore(STRONG_ROW, 88.37, "GCNII")),
    "pubmed": (
        _make_paper_score(87.02),
        _make_dj_gnn_score(88.86),
        PublishedScore(STRONG_ROW, 90.15, "GCNII"),
    ),
    "chameleon-filtered": (PublishedScore(STRONG_ROW, 46.29, _TUNED_GCN),),
    "squirrel-filtered": (PublishedScore(STRONG_ROW, 45.01, _TUNED_GCN),),
    "minesweeper": (PublishedScore(STRONG_ROW, 99.07, _CSNN, "roc_auc"),),
    "tolokers": (PublishedScore(STRONG_ROW, 86.23, "GRAMA, as a leaderboard lists it", "roc_auc"),),
}
