"""The gate's decisions over the splits, and the refiner's learning curve."""

import pandas as pd
import plotly.graph_objects as go

from ncore.evaluation.results import LearningCurve
from ncore.output.figures.theme import (
    FAINT,
    NEUTRAL,
    REFINER_COLOUR,
    SCORER_COLOUR,
    build_axis,
    build_figure,
)

# Gate state → (legend label, marker). Symbols differ too, for colour-blind readers.
GATE_STYLES = {
    "open": ("Gate open", {"color": REFINER_COLOUR, "symbol": "circle", "size": 15}),
    "closed": ("Gate closed", {"color": SCORER_COLOUR, "symbol": "square", "size": 11}),
}
_HYPOTHETICAL_LABELS = {"open": "Would open", "closed": "Would stay closed"}


def build_margin_line(
    margin: float, name: str, x_range: list[float], dash: str = "dash"
) -> dict[str, object]:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": f"{name}: {margin:g}",
        "x": x_range,
        "y": [margin, margin],
        "line": {"color": NEUTRAL, "dash": dash, "width": 2},
        "hoverinfo": "skip",
    }


def plot_gains(
    decisions: pd.DataFrame, default_margin: float, selected_split: int | None = None
) -> go.Figure:
    """Plot each split's validation gain against the margin. A point's `customdata` is its split."""
    margin = float(decisions["Margin"].iloc[0])
    x_range = [float(decisions["Split"].min()) - 0.5, float(decisions["Split"].max()) + 0.5]
    traces = [build_margin_line(default_margin, "Default margin", x_range)]
    if margin != default_margin:
        traces.append(build_margin_line(margin, "Your margin", x_range, "solid"))
    for state, (name, marker) in GATE_STYLES.items():
        rows = decisions[decisions["Gate"] == state]
        scores = rows[["Split", "Scorer, validation", "Refiner, validation", "Gain"]].itertuples(index=False)
        points: dict[str, object] = {
            "type": "scatter",
            "mode": "markers",
            "name": name if margin == default_margin else _HYPOTHETICAL_LABELS[state],
            "x": rows["Split"].tolist(),
            "y": rows["Gain"].tolist(),
            "marker": marker,
            "unselected": {"marker": {"opacity": 1}},
            "customdata": [[split] for split in rows["Split"].tolist()],
            "hovertext": [
                "Split {}: scorer {:.2f}, refiner {:.2f}, gain {:+.2f}".format(*row) for row in scores
            ],
            "hoverinfo": "text",
        }
        if "Gain from" in rows:
            above, below = rows["Gain to"] - rows["Gain"], rows["Gain"] - rows["Gain from"]
            error_bars = {"array": above.tolist(), "arrayminus": below.tolist(), "symmetric": False}
            points["error_y"] = error_bars | {"color": FAINT, "thickness": 4, "width": 0}
        traces.append(points)
    x_axis = {"tickvals": decisions["Split"].tolist(), "showgrid": False, "zeroline": False}
    highlight = {}
    if selected_split is not None and len(decisions) > 1:
        band = {
            "type": "rect",
            "x0": selected_split - 0.4,
            "x1": selected_split + 0.4,
            "y0": 0,
            "y1": 1,
            "yref": "paper",
        }
        highlight["shapes"] = [
            band | {"fillcolor": NEUTRAL, "opacity": 0.14, "line": {"width": 0}, "layer": "below"}
        ]
        x_axis["ticktext"] = [
            f"<b>{split}<br>chosen</b>" if split == selected_split else str(split)
            for split in decisions["Split"]
        ]
    return build_figure(
        traces,
        height=380,
        **highlight,
        xaxis=x_axis | build_axis("Split", range=x_range),
        yaxis=build_axis("Validation gain (points)", rangemode="tozero"),
    )


def plot_learning_curve(curve: LearningCurve) -> go.Figure:
    """Plot the training and holdout losses by epoch, and mark the best epoch."""
    losses = (
        ("Training", curve.training_loss, NEUTRAL),
        ("Early stopping", curve.holdout_loss, REFINER_COLOUR),
    )
    lines = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "y": list(loss),
            "line": {"color": colour, "width": 2.5},
            "hovertemplate": "Epoch %{x}: %{y:.3f}<extra></extra>",
        }
        for name, loss, colour in losses
    ]
    best_epoch = {
        "type": "scatter",
        "mode": "markers",
        "name": f"Best epoch: {curve.best_epoch}",
        "x": [curve.best_epoch],
        "y": list(curve.holdout_loss[curve.best_epoch : curve.best_epoch + 1]),
        "marker": {"color": REFINER_COLOUR, "size": 12},
        "hoverinfo": "skip",
    }
    return build_figure(
        [*lines, best_epoch],
        height=320,
        xaxis=build_axis("Epoch", zeroline=False),
        yaxis=build_axis("Log loss"),
    )
