"""Predicted against measured."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import plotly.graph_objects as go

from queuecast.dashboard.charts.style import GRID, GUIDE, OTHER_COLOURS, Panels, log_axis, plain

if TYPE_CHECKING:
    from queuecast.calibrate.point import Point

_FIGURES = (("TTFT", "ms"), ("Time per token", "ms"), ("End to end", "s"), ("Duration", "s"))
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross")
_BAND = 1.1


def parity_chart(points: "Sequence[Point]") -> go.Figure:
    """A panel for each figure that was measured, of the `points` of `validate` or `calibrate`.

    A perfect prediction lies on the diagonal, and the band is ±10%.
    """
    measured = {
        place: scored
        for place in range(len(_FIGURES))
        if (scored := [point for point in points if point.error(point.figure_names[place]) is not None])
    }
    deployments = list(dict.fromkeys(point.deployment for point in points))
    looks = list(product(_SYMBOLS, OTHER_COLOURS))
    panels = Panels(max(1, len(measured)), height=380 + 22 * (len(deployments) // 3), gap=0.085)
    for panel, (place, scored) in enumerate(measured.items()):
        values = [value for point in scored for value in _pair(point, place)]
        low, high = min(values), max(values)
        _add_diagonal(panels, panel, low / 4, high * 4)
        for number, name in enumerate(deployments):
            if own := [point for point in scored if point.deployment == name]:
                symbol, colour = looks[number % len(looks)]
                x, y = zip(*(_pair(point, place) for point in own), strict=True)
                panels.add(
                    panel,
                    name,
                    x=x,
                    y=y,
                    hovertext=[plain(point.id) for point in own],
                    mode="markers",
                    marker={"color": colour, "symbol": symbol, "size": 8, "opacity": 0.8},
                    hovertemplate="%{hovertext}<br>measured %{x:,.4~r}, predicted %{y:,.4~r}<extra></extra>",
                )
        title, unit = _FIGURES[place]
        panels.axes(
            panel,
            log_axis(f"{title}: measured, {unit}", low, high),
            log_axis(f"Predicted, {unit}", low, high),
        )
    return panels.figure()


def _pair(point: "Point", place: int) -> tuple[float, float]:
    name = point.figure_names[place]
    return getattr(point.measured, name), getattr(point.predicted, name)


def _add_diagonal(panels: Panels, panel: int, low: float, high: float) -> None:
    quiet = {"mode": "lines", "hoverinfo": "skip"}
    band = [low / _BAND, high / _BAND, high * _BAND, low * _BAND]
    panels.add(
        panel,
        None,
        x=[low, high, high, low],
        y=band,
        fill="toself",
        fillcolor=GRID,
        line={"width": 0},
        **quiet,
    )
    panels.add(panel, None, x=[low, high], y=[low, high], line={"color": GUIDE, "width": 1}, **quiet)
