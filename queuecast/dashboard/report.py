"""One HTML file that opens offline, with the charts of a page of the dashboard."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

import plotly.graph_objects as go
from msgspec import json
from plotly.offline import get_plotlyjs

from queuecast.dashboard.content import markup
from queuecast.dashboard.content.markup import Block
from queuecast.files.atomic import atomic_write

_NOTHING_FETCHED = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
_STYLE = """
:root { color-scheme: light dark; }
body { max-width: 72rem; margin: 0 auto; padding: 2.5rem 1.5rem; font-family: system-ui, sans-serif; }
body { color: #262833; background: #fff; }
@media (prefers-color-scheme: dark) { body { color: #e9eaf0; background: #12141b; } }
main > div { margin-bottom: 0.9rem; }
"""
_SCRIPT = f"""
for (const source of document.querySelectorAll("script[type='application/json']")) {{
  const {{data, layout}} = JSON.parse(source.textContent);
  Plotly.newPlot(source.previousElementSibling, data, layout, {json.encode(markup.CHART_CONFIG).decode()});
}}
"""


def write_report(path: str | Path, title: str, blocks: Iterable[Block], command: str | None = None) -> None:
    closing = [markup.heading("To reproduce this"), markup.code(command)] if command else []
    body = "\n".join(f"<div>{_html(block)}</div>" for block in (*blocks, *closing))
    with atomic_write(path) as file:
        file.write(
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_NOTHING_FETCHED}">\n'
            f"<title>{escape(title)}</title>\n<style>{_STYLE}{markup.STYLE}</style>\n<main>\n{body}\n</main>\n"
            f"<script>{get_plotlyjs()}</script>\n<script>{_SCRIPT}</script>\n</html>\n"
        )


def _html(block: Block) -> str:
    if isinstance(block, go.Figure):
        data = block.to_json().replace("<", "\\u003c")  # No name can end the script.
        return f'<div></div><script type="application/json">{data}</script>'
    return str(block)
