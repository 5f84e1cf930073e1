"""mcbm labels"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from mcbm.errors import InputError, NotFoundError
from mcbm.names import loosely
from mcbm.services.cli.options import RunPath
from mcbm.services.cli.terminal import plain


def labels(
    run: RunPath,
    concept: Annotated[str, Argument(metavar="CONCEPT", help="Its name, or the phrase that the LLM was given.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder. Each call gets a folder in it.")],
    image: Annotated[str | None, Argument(metavar="[IMAGE]", help="Only the calls that labelled this image.")] = None,
) -> None:
    """Write out the exact grids, prompts and replies behind an LLM's labels."""
    from mcbm.run_folder import RunFolder
    from mcbm.services.orchestrator.llm.transcripts import calls_behind, open_transcript
    from mcbm.store import FolderBlobs

    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Pass a new or empty folder to --out.")
    source, transcript = open_transcript(run)
    cards = source.load(RunFolder(run).open_run()[1].layer).concepts
    if card := next((card for card in cards if loosely(card.name) == loosely(concept)), None):
        concept = card.phrase or card.suggestion or concept
    files, number = FolderBlobs(out), 0
    for number, call in enumerate(calls_behind(concept, image, transcript, source), start=1):
        for name, data in call.files.items():
            files.put(f"{number:03}/{name}", data)
        echo(plain(f"{out / f'{number:03}'}: {call.title}"))
    if not number:
        raise NotFoundError(
            f"The LLM was never shown {image or 'an image'} for {concept!r}. Only a sample is labelled."
        )
