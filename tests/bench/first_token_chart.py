"""Draws the results of tests.bench.end_to_end. Usage: python -m tests.bench.first_token_chart FILE.json > FILE.svg"""

import json
import statistics
import sys
from html import escape
from pathlib import Path
from typing import Any

Runs = dict[str, list[dict[str, Any]]]

# Each is readable on white and on near black, since an image cannot know the theme of its page.
INK, OWN, PEER = "#747d88", "#e2661a", "#8b949e"
NAMES, PANEL, BAR, ROW, TOP = 130, 335, 220, 28, 58
TITLE = "Time to first token, in seconds"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str, opacity: float) -> str:
    size = f'width="{max(width, 2):.1f}" height="16" rx="2"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}" fill-opacity="{opacity}"/>'


def seconds(value: float) -> str:
    return f"{value:.{2 if value < 1 else 1}f}"


def emphasis(router: str) -> str:
    return f'fill="{OWN}" font-weight="600"' if router == "warmline" else ""


def panel(x: int, title: str, routers: Runs) -> list[str]:
    waits = {
        name: [statistics.median(run[f"first_token_{rank}_s"] for run in runs) for rank in ("p50", "p95")]
        for name, runs in routers.items()
    }
    scale = BAR / max(p95 for _, p95 in waits.values())
    shapes = [text(x, TOP - 10, title, 'font-weight="600"')]
    for row, (name, (p50, p95)) in enumerate(waits.items()):
        y, colour = TOP + row * ROW, OWN if name == "warmline" else PEER
        shapes += [bar(x, y, p95 * scale, colour, 0.3), bar(x, y, p50 * scale, colour, 1)]
        shapes.append(text(x + p95 * scale + 7, y + 13, f"{seconds(p50)} / {seconds(p95)}", emphasis(name)))
    return shapes


def draw(results: dict[str, Runs]) -> str:
    """Each bar is the median over the seeds, and each model has its own scale."""
    names = list(next(iter(results.values())))
    width, height = NAMES + PANEL * len(results), TOP + ROW * len(names)
    shapes = [text(0, 16, TITLE, 'font-size="15" font-weight="600"')]
    for x, rank, opacity in ((width - 160, "p50", 1), (width - 90, "p95", 0.3)):
        shapes += [bar(x, 3, 16, PEER, opacity), text(x + 22, 16, rank)]
    for row, name in enumerate(names):
        shapes.append(text(NAMES - 10, TOP + row * ROW + 13, name, f'text-anchor="end" {emphasis(name)}'))
    for column, (title, routers) in enumerate(results.items()):
        shapes += panel(NAMES + column * PANEL, title, routers)
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img"'
    font = f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>'
    return "\n".join([opening, f"<title>{TITLE}</title>", *shapes, "</svg>\n"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())), end="")
