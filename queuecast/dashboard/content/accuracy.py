"""Predictions beside measured runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from queuecast.dashboard import charts
from queuecast.dashboard.content import markup
from queuecast.dashboard.content.markup import Block
from queuecast.files.figures import figure, percent

if TYPE_CHECKING:
    from queuecast.calibrate.calibration import Calibration
    from queuecast.calibrate.point import Point
    from queuecast.calibrate.validation import Validation

MOST_ROWS = 1_000
_FIGURES = ("TTFT", "time per token", "end-to-end time", "duration")
_HEADERS = ("TTFT, ms", "Per token, ms", "End to end, s", "Duration, s")


def validation_lead(validation: "Validation", profile: str, about: str = "") -> Iterator[Block]:
    seen = any(point.basis == "calibrated" for point in validation.points)
    yield markup.answer(_errors(validation, profile), about)
    yield markup.trust(
        "replayed",
        "Each run is simulated as it was set up. TTFT is the median where that was measured, and otherwise the mean."
        + " Any run that the profile was fitted to flatters it." * seen,
        _notes(validation),
    )


def calibration_lead(calibration: "Calibration", about: str) -> Iterator[Block]:
    yield markup.answer(_errors(calibration, "The fitted profile"), about)
    yield markup.trust(
        "cross-validated",
        "Each run is predicted by a fit that had not seen it. The profile to download is fitted to them all.",
        _notes(calibration),
    )


def parity(points: "Sequence[Point]") -> Iterator[Block]:
    yield markup.heading(
        "Predicted against measured", "A perfect prediction lies on the line. The band is ±10%."
    )
    yield charts.parity_chart(points)


def details(points: "Sequence[Point]") -> Iterator[Block]:
    measured = [
        place
        for place in range(4)
        if any(point.error(point.figure_names[place]) is not None for point in points)
    ]
    if measured:
        yield from parity(points)
    places = measured or [0, 1, 2]
    yield markup.heading("Run by run", f"The first {MOST_ROWS:,}." if len(points) > MOST_ROWS else "")
    yield markup.table(
        [
            "Run",
            *(title for place in places for title in (f"{_HEADERS[place]}\npredicted / measured", "Error")),
        ],
        (
            [point.id, *(cell for place in places for cell in _cells(point, place))]
            for point in points[:MOST_ROWS]
        ),
    )


def _errors(found: "Validation | Calibration", profile: str) -> str:
    errors, count = found.errors, len(found.points)
    shares = zip((errors.ttft, errors.tpot, errors.e2e, errors.duration), _FIGURES, strict=True)
    known = [f"{percent(share)} in {name}" for share, name in shares if share is not None][:3]
    runs = "this run" if count == 1 else f"these {count:,} runs"
    if not known:
        return f"{profile} has no error to report: there is nothing to hold its predictions against."
    listed = f"{', '.join(known[:-1])} and {known[-1]}" if len(known) > 1 else known[0]
    return f"{profile} misses {runs} by {listed}{', on average' * (count > 1)}."


def _notes(found: "Validation | Calibration") -> list[str]:
    reasons = Counter(each.reason for each in found.skipped)
    return [*(f"Skipped {count:,}: {reason}" for reason, count in reasons.items()), *found.notes]


def _cells(point: "Point", place: int) -> tuple[str, str]:
    name = point.figure_names[place]
    error = point.error(name)
    pair = f"{figure(getattr(point.predicted, name))} / {figure(getattr(point.measured, name))}"
    return pair, "-" if error is None else f"{error:+.1%}"
