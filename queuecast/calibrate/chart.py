"""Predicted against measured, as a Plotly figure."""

from itertools import cycle
from math import log10

import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from queuecast.calibrate.point import Point

_TITLES = ("TTFT, ms", "Time per token, ms", "End to end, s", "Duration, s")
_BAND = 1.1


def parity_chart(points: list[Point]) -> go.Figure:
    """A panel for each figure that was measured. A perfect prediction lies on the diagonal."""
    panels = {
        title: (place, scored)
        for place, title in enumerate(_TITLES)
        if (scored := [point for point in points if point.error(point.figure_names[place]) is not None])
    }
    chart = make_subplots(rows=1, cols=max(1, len(panels)), subplot_titles=list(panels))
    colours = dict(zip(dict.fromkeys(point.deployment for point in points), cycle(qualitative.Dark24)))
    in_legend: set[str] = set()
    for column, (place, scored) in enumerate(panels.values(), 1):
        pairs = {point.id: _pair(point, place) for point in scored}
        low, high = min(map(min, pairs.values())) / 1.3, max(map(max, pairs.values())) * 1.3
        for trace in _diagonal(low, high):
            chart.add_trace(trace, row=1, col=column)
        for name, colour in colours.items():
            if own := [point for point in scored if point.deployment == name]:
                measured, predicted = zip(*(_pair(point, place) for point in own), strict=True)
                dots = go.Scatter(
                    x=measured,
                    y=predicted,
                    text=[point.id for point in own],
                    name=name,
                    legendgroup=name,
                    showlegend=name not in in_legend,
                    mode="markers",
                    marker={"color": colour, "size": 7, "opacity": 0.75},
                    hovertemplate="%{text}<br>measured %{x:.4g}, predicted %{y:.4g}<extra></extra>",
                )
                chart.add_trace(dots, row=1, col=column)
                in_legend.add(name)
        ticks = (
            {"dtick": 1}
            if high / low > 100
            else {"dtick": "D2", "minorloglabels": "complete"}
            if high / low > 5
            else {}
        )
        axis = {"type": "log", "range": [log10(low), log10(high)], "row": 1, "col": column, **ticks}
        chart.update_xaxes(title_text="measured", **axis)
        chart.update_yaxes(title_text="predicted" if column == 1 else None, **axis)
    return chart.update_layout(
        title="Predicted against measured. The band is ±10%.",
        template="plotly_white",
        height=520 + 6 * len(colours),
        legend={"orientation": "h", "y": -0.22, "yanchor": "top"},
    )


def _pair(point: Point, place: int) -> tuple[float, float]:
    name = point.figure_names[place]
    return getattr(point.measured, name), getattr(point.predicted, name)


def _diagonal(low: float, high: float) -> list[go.Scatter]:
    plain = {"mode": "lines", "showlegend": False, "hoverinfo": "skip"}
    band = [low / _BAND, high / _BAND, high * _BAND, low * _BAND]
    return [
        go.Scatter(
            x=[low, high, high, low], y=band, fill="toself", fillcolor="#e8ebf0", line_width=0, **plain
        ),
        go.Scatter(x=[low, high], y=[low, high], line={"color": "#8a93a3", "width": 1}, **plain),
    ]
