"""One comparison with a peer, and the Markdown table that every benchmark prints."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """Our figure and a peer's for the same work. A unit that ends in "/s" is a rate; any other is a cost."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """How many times better ours is."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours


@dataclass(frozen=True)
class Table:
    """For figures that are not a race with one peer."""

    header: list[str]
    lines: list[list[str]]


def markdown(rows: Iterable[Row] | Table) -> str:
    if isinstance(rows, Table):
        return "\n".join(f"| {' | '.join(line)} |" for line in (rows.header, ["---"] * len(rows.header), *rows.lines))
    lines = ["| Work | mcbm | Peer | Peer's figure | Ratio | Note |", "|---|--:|---|--:|--:|---|"]
    for row in rows:
        ours, theirs = (_figure(value, f" {row.unit}") for value in (row.ours, row.theirs))
        lines.append(f"| {row.work} | {ours} | {row.peer} | {theirs} | {_figure(row.ratio, 'x')} | {row.note} |")
    return "\n".join(lines)


def _figure(value: float | None, suffix: str) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}{suffix}" if value >= 100 else f"{value:.3g}{suffix}"
