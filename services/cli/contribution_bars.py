"""An explanation in the terminal: one signed bar per concept."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mcbm.services.cli.terminal import plain
from mcbm.services.inference.explanation import Explanation, Prediction

_REACH = 16  # characters on each side of the axis


def print_explanation(explanation: Explanation) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(plain(explanation.image), style="dim", soft_wrap=True)
    for prediction in explanation.predictions:
        console.print(Text.assemble((plain(prediction.label), "bold"), f"  {prediction.probability:.1%}"))
        console.print(_table(prediction, ascii_only=console.options.ascii_only))
    for name, score in sorted((explanation.scores or {}).items(), key=lambda pair: -pair[1]):
        console.print(f"  {score:+6.2f}  {plain(name)}")
    console.print()


def _table(prediction: Prediction, ascii_only: bool) -> Table:
    block, axis = "#|" if ascii_only else "█│"
    columns = Column(overflow="fold"), Column(), Column(justify="right"), Column(no_wrap=True)
    table = Table(*columns, box=None, show_header=False)
    largest = max((abs(item.contribution) for item in prediction.contributions), default=1)
    lengths = [max(1, round(_REACH * abs(item.contribution) / largest)) for item in prediction.contributions]
    left = max(
        (n for n, item in zip(lengths, prediction.contributions, strict=True) if item.contribution < 0), default=0
    )
    for length, item in zip(lengths, prediction.contributions, strict=True):
        against, towards = ("", block * length) if item.contribution > 0 else (block * length, "")
        bar = Text.assemble((against.rjust(left), "red"), axis, (towards, "green"))
        table.add_row(plain(item.name), "present" if item.present else "absent", f"{item.contribution:+.2f}", bar)
    for name, value in (
        ("other concepts", prediction.remainder),
        ("bias", prediction.bias),
        ("= logit", prediction.logit),
    ):
        table.add_row(name, "", f"{value:+.2f}", "", style="dim")
    return table
