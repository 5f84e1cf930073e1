"""What the LLM would cost, and what it did."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from mcbm.errors import InputError
from mcbm.llm.usage import Tokens, dollars
from mcbm.services.cli.bars import Bars
from mcbm.settings.run import FitSettings

_LOW_KAPPA = 0.4


def print_dry_run(data: Path, out: Path, settings: FitSettings, *, remote: bool) -> None:
    console, llm = Console(markup=False, highlight=False, emoji=False), settings.llm
    if llm.model is None:
        console.print("Without --llm, a run makes 0 calls, uses 0 tokens and costs nothing.")
        return
    if remote:
        raise InputError("--dry-run works on this machine. Leave --server out: the estimate is the same.")
    from mcbm.services.orchestrator.fit import forecast_folder

    with Bars() as progress:
        forecast = forecast_folder(data, out, settings, progress)
    titles = ("Calls", "Input tokens", "Output tokens", "Cost")
    table = Table("Nothing was sent", *(Column(title, justify="right") for title in titles), box=box.SIMPLE_HEAD)
    rows = [(item.stage + ", at most" * item.at_most, item.tokens) for item in forecast.estimates]
    total, at_most = sum((tokens for _, tokens in rows), Tokens()), any(item.at_most for item in forecast.estimates)
    for title, tokens in [*rows, ("Total" + ", at most" * at_most, total)]:
        cost = dollars(tokens.cost(llm.prices)) if llm.prices else "?"
        table.add_row(title, f"{tokens.calls:,}", f"{tokens.input:,}", f"{tokens.output:,}", cost)
    console.print(table)
    lines = [f"Assumed: {assumption}" for assumption in forecast.assumptions]
    if (each := forecast.per_concept) is not None:
        low, high, step = (
            dollars(tokens.cost(llm.prices)) if llm.prices else f"{tokens.calls:,} calls"
            for tokens in (sum((tokens for _, tokens in rows[:-1]), each), total, each)
        )
        lines.append(
            f"The total depends on how many names merge: from {low} if all merge into one concept to {high} if none "
            f"do, at {step} a concept."
        )
    if llm.prices is None:
        lines.append("For the cost, set llm.prices.input and llm.prices.output, in US dollars per million tokens.")
    if forecast.spent:
        lines.append(f"This run has spent {dollars(forecast.spent)} so far. No stored reply is bought again.")
    console.print("\n".join(lines), soft_wrap=True)


def usage_lines(llm: dict[str, Any] | None) -> list[str]:
    """`llm` is that part of metrics.json."""
    if llm is None:
        return []
    usage, lost, repeated = Tokens(**llm["usage"]), llm["unconfirmed"]["calls"], llm["consistency"]
    cost = "" if llm["cost"] is None else f", for {dollars(llm['cost'])}"
    lines = [
        f"{llm['model']} billed {usage.calls:,} calls: {usage.input + usage.embedding:,} input tokens "
        f"({usage.cached:,} cached) and {usage.output:,} output tokens{cost}."
    ]
    if lost:
        most = "" if llm["cost"] is None else f", so the cost is at most {dollars(llm['cost_at_most'])}"
        lines.append(f"No bill came for {lost:,} more{most}.")
    if llm["labels"] or llm["unlabelled"]:
        lines.append(f"It gave {llm['labels']:,} labels, and left {llm['unlabelled']:,} questions unlabelled.")
    if repeated["pairs"]:
        doubt = repeated["kappa"] is not None and repeated["kappa"] < _LOW_KAPPA
        lines.append(
            f"It agreed with itself on {repeated['agreement']:.1%} of {repeated['pairs']:,} repeated tiles."
            + (" That is little better than chance: lower llm.grid.size, or choose another model." if doubt else "")
        )
    return lines
