"""mcbm export"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, echo

from mcbm.errors import InputError
from mcbm.services.cli.options import RunPath


def export(
    run: RunPath,
    kind: Annotated[Literal["torchserve"], Option("--format", help="What will serve the model.")] = "torchserve",
    out: Annotated[
        Path | None, Option(metavar="PATH", help="A .mar file, or a folder for one.  [default: RUN/NAME.mar]")
    ] = None,
) -> None:
    """Write the run's model as an archive for another server, and print its path."""
    from mcbm.run_folder import RunFolder
    from mcbm.services.inference.torchserve import archive, archive_name
    from mcbm.store import FolderBlobs

    folder, target = RunFolder(run), out or run
    if target.suffix != ".mar" or target.is_dir():
        if target.is_file():
            raise InputError(f"{target} is not an archive. Pass a folder, or a name that ends in .mar.")
        target /= f"{archive_name(folder.name)}.mar"
    ref = folder.current()
    FolderBlobs(target.parent).put(target.name, archive(folder.model(ref), folder.name, ref))
    echo(target)
