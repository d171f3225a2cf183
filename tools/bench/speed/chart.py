"""The allreduce grid as SVG: a panel for each number of ranks, and a bar for each lead, with its quartiles."""

import math
from collections.abc import Mapping, Sequence

from .markdown import size_name
from .races import Spread

COLOURS = ("#2a6fbb", "#e08a1e")
LEFT, TOP, PLOT_HEIGHT, PANEL_WIDTH, PANEL_GAP, BAR_WIDTH = 50, 72, 200, 288, 16, 18


def text(x: float, y: float, words: str, anchor: str = "middle", size: int = 11) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def draw_leads(
    leads: Mapping[str, Mapping[tuple[int, int], Spread]], ranks: Sequence[int], sizes: Sequence[int]
) -> str:
    """`leads` gives, for each series, the peer's time over ours by (ranks, size). The scale is logarithmic."""
    powers = [
        math.log2(end) for series in leads.values() for lead in series.values() for end in (lead.lower, lead.upper)
    ]
    lowest, highest = min(0, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    width, height = LEFT + len(ranks) * (PANEL_WIDTH + PANEL_GAP), TOP + PLOT_HEIGHT + 48

    def y_of(lead: float) -> float:
        return TOP + PLOT_HEIGHT * (highest - math.log2(lead)) / (highest - lowest)

    shapes = [box(0, 0, width, height, "white")]
    shapes.append(text(LEFT, 22, "Allreduce: the peer's time divided by Rallypoint's (higher is better)", "start", 14))
    for power in range(lowest, highest + 1):
        shapes.append(box(LEFT, y_of(2**power), width - LEFT - PANEL_GAP, 1, "#ddd" if power else "#333"))
        shapes.append(text(LEFT - 8, y_of(2**power) + 4, f"{2**power:g}", "end"))
    for index, name in enumerate(leads):
        shapes += [
            box(LEFT + 400 * index, 35, 11, 11, COLOURS[index]),
            text(LEFT + 400 * index + 16, 45, name, "start"),
        ]
    for panel, count in enumerate(ranks):
        left = LEFT + panel * (PANEL_WIDTH + PANEL_GAP)
        shapes.append(text(left + PANEL_WIDTH / 2, height - 10, f"{count} ranks", size=13))
        for column, size in enumerate(sizes):
            middle = left + (column + 0.5) * PANEL_WIDTH / len(sizes)
            shapes.append(text(middle, TOP + PLOT_HEIGHT + 16, size_name(size)))
            for index, series in enumerate(leads.values()):
                if (count, size) not in series:
                    continue
                x, lead = middle + (index - 1) * BAR_WIDTH, series[count, size]
                top, bottom = sorted((y_of(lead.median), y_of(1)))
                shapes.append(box(x, top, BAR_WIDTH - 1, bottom - top, COLOURS[index]))
                upper, lower = y_of(lead.upper), y_of(lead.lower)
                shapes.append(box(x + BAR_WIDTH / 2 - 1, upper, 1, lower - upper, "#333"))
                shapes.append(text(x + BAR_WIDTH / 2, min(top, upper) - 3, f"{lead.median:.1f}", size=9))
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif">'
    return "\n".join([frame, *shapes, "</svg>\n"])
