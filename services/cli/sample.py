"""mcbm sample"""

from pathlib import Path
from typing import Annotated

from typer import Argument, echo


def sample(folder: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty folder.")]) -> None:
    """Draw a small image set whose classes are made of known parts."""
    from mcbm.services.cli.drawn_sample import CLASSES, write_sample

    write_sample(folder)
    for name, parts in CLASSES.items():
        echo(f"{name:8} = {' + '.join(parts)}")
