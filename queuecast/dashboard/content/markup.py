"""Pieces of HTML. Every text is escaped here, and nothing else in the dashboard writes a tag."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import NewType

import plotly.graph_objects as go

Html = NewType("Html", str)
Block = Html | go.Figure

STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
CHART_CONFIG = {"displayModeBar": False, "responsive": True}


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    strong: bool = False
    colour: str | None = None
    """Of a stroke before it, as in a legend."""
    dash: str = "solid"
    gloss: str = ""
    """Set small after it."""


def answer(sentence: str, about: str = "") -> Html:
    context = f'<p class="qc-about">{escape(about)}</p>' if about else ""
    return Html(f'{context}<h1 class="qc-answer">{escape(sentence)}</h1>')


def trust(basis: str, words: str, notes: Iterable[str] = ()) -> Html:
    badge = f'<span class="qc-badge qc-{escape(basis)}">{escape(basis.capitalize())}</span>'
    return Html(f'<p class="qc-trust">{badge} {escape(words)}</p>{remarks(notes)}')


def remarks(notes: Iterable[str]) -> Html:
    items = [f"<li>{escape(note)}</li>" for note in notes]
    title = f"{len(items)} {'note' if len(items) == 1 else 'notes'} on these figures"
    return folded(title, Html(f"<ul>{''.join(items)}</ul>")) if items else Html("")


def folded(title: str, content: Html) -> Html:
    return Html(f'<details class="qc-notes"><summary>{escape(title)}</summary>{content}</details>')


def heading(title: str, explanation: str = "") -> Html:
    return Html(f'<div class="qc-heading"><h2>{escape(title)}</h2> <span>{escape(explanation)}</span></div>')


def text(words: str) -> Html:
    return Html(f'<p class="qc-text">{escape(words)}</p>')


def hint(words: str) -> Html:
    return Html(f'<p class="qc-hint">{escape(words)}</p>')


def problem(message: str) -> Html:
    return Html(f'<div class="qc-problem" role="alert">{escape(message)}</div>')


def code(line: str) -> Html:
    return Html(f'<pre class="qc-code">{escape(line)}</pre>')


def tiles(figures: Iterable[tuple[str, str]]) -> Html:
    """Each is a label and its figure."""
    items = (f"<div><dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>" for label, value in figures)
    return Html(f'<dl class="qc-tiles">{"".join(items)}</dl>')


def table(header: Sequence[str], rows: Iterable[Sequence[str | Cell]], *, labels: int = 1) -> Html:
    """The first `labels` columns are names. A header's second line is set small, for its unit."""

    def align(place: int) -> str:
        return ' class="qc-name"' if place < labels else ""

    def head(place: int, title: str) -> str:
        name, _, unit = title.partition("\n")
        return f'<th scope="col"{align(place)}>{escape(name)}<small>{escape(unit)}</small></th>'

    body = "".join(
        f"<tr>{''.join(f'<td{align(place)}>{_cell(cell)}</td>' for place, cell in enumerate(row))}</tr>"
        for row in rows
    )
    top = "".join(head(place, title) for place, title in enumerate(header))
    return Html(
        f'<div class="qc-table"><table><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def _cell(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return escape(cell)
    stroke = {"solid": "solid", "dot": "dotted"}.get(cell.dash, "dashed")
    key = f'<i style="border-top: 4px {stroke} {escape(cell.colour)}"></i>' if cell.colour else ""
    gloss = f" <small>{escape(cell.gloss)}</small>" if cell.gloss else ""
    return key + (f"<b>{escape(cell.text)}</b>" if cell.strong else escape(cell.text)) + gloss
