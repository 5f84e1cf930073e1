"""An explanation in the terminal: one signed bar per concept."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mcbm.services.cli.terminal import plain
from mcbm.services.inference.explanation import Breakdown, Contribution, Explanation
from mcbm.services.inference.render.wording import key_to_names, notes, percent, presence, state

_REACH = 16  # characters on each side of the axis


def print_explanation(explanation: Explanation) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    shown = partial(_printable, console)

    def print_sum(title: str, figure: str, breakdown: Breakdown, total: tuple[str, float]) -> None:
        console.print(Text.assemble((shown(title), "bold"), f"  {figure}"))
        table = Table(Column(overflow="fold"), "", Column(justify="right"), Column(no_wrap=True), box=None)
        table.show_header = False
        for item, bar in zip(breakdown.contributions, _bars(breakdown, console.options.ascii_only), strict=True):
            table.add_row(shown(item.name), shown(state(item)), f"{item.contribution:+.2f}", bar)
        for name, value in (("other concepts", breakdown.remainder), ("bias", breakdown.bias), total):
            table.add_row(name, "", f"{value:+.2f}", "", style="dim")
        console.print(table)

    console.print(shown(explanation.image), style="dim", soft_wrap=True)
    for note in notes(explanation):
        console.print(shown(note), style="yellow", soft_wrap=True)
    for prediction in explanation.predictions:
        print_sum(prediction.label, percent(prediction.probability), prediction, ("= logit", prediction.logit))
    if contrast := explanation.contrast:
        title = f"{contrast.label} rather than {contrast.versus}"
        print_sum(title, f"({percent(contrast.versus_probability)})", contrast, ("= margin", contrast.margin))
    present = set(explanation.present or ())
    scores = sorted((explanation.scores or {}).items(), key=lambda pair: -pair[1])
    lines = [f"  {score:+6.2f}  {presence(name in present, score):7}  {shown(name)}\n" for name, score in scores]
    console.out("".join(lines))


def print_key(listed: Iterable[Contribution], examples: Path | None) -> None:
    """After the last explanation: what the names that are not plain phrases mean, and where their pictures are."""
    if lines := key_to_names(listed):
        console = Console(markup=False, highlight=False, emoji=False)
        hint = "To see what each finds, and where, add --examples FOLDER and --heat-maps FOLDER."
        for line in [*lines, f"Their pictures are in {examples}." if examples else hint]:
            console.print(_printable(console, line), style="dim", soft_wrap=True)


def _printable(console: Console, text: str) -> str:
    return plain(text).encode(console.encoding, "backslashreplace").decode(console.encoding)


def _bars(breakdown: Breakdown, ascii_only: bool) -> list[Text]:
    block, axis = "#|" if ascii_only else "█│"
    values = [item.contribution for item in breakdown.contributions]
    largest = max(map(abs, values), default=1)
    blocks = [block * max(1, round(_REACH * abs(value) / largest)) for value in values]
    sides = [("", bar) if value > 0 else (bar, "") for value, bar in zip(values, blocks, strict=True)]
    left = max((len(against) for against, _ in sides), default=0)
    return [Text.assemble((against.rjust(left), "red"), axis, (towards, "green")) for against, towards in sides]
