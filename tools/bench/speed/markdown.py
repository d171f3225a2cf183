"""Figures as text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

KIB = 1024
MIB = 1024 * KIB


@dataclass
class Section:
    text: str
    files: Mapping[str, str] = field(default_factory=dict)
    is_measured: bool = True


def size_name(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else f"{size // KIB} KiB" if size % KIB == 0 else f"{size} B"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """Columns after the first `labels` hold numbers."""
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, rule, *rows])
