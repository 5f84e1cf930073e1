"""mcbm explain"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from mcbm.errors import McbmError, NotFoundError
from mcbm.services.cli.options import RunPath
from mcbm.services.cli.terminal import complain


def explain(
    run: RunPath,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are searched recursively.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object per line.")] = False,
    top_k: Annotated[int, Option(metavar="K", help="How many classes to explain.")] = 1,
    tau: Annotated[float | None, Option(metavar="SHARE", help="Contributions to cover.  [default: 0.95]")] = None,
    scores: Annotated[bool, Option("--scores", help="Add every concept's score.")] = False,
) -> None:
    """Predict each image's class, and show the concepts that decided it."""
    paths = [path for image in images for path in _expand(image)]

    from mcbm.services.cli.contribution_bars import print_explanation
    from mcbm.services.inference.predictor import load

    failed = False
    for result in load(run).explain_all(paths, top_k=top_k, tau=tau, scores=scores):
        if isinstance(result, McbmError):
            complain(str(result))
            failed = True
        elif as_json:
            echo(result.to_json())
        else:
            print_explanation(result)
    if failed:
        raise Exit(1)


def _expand(path: Path) -> list[Path]:
    from mcbm.images import find_images

    if not path.exists():
        raise NotFoundError(f"{path} does not exist. Pass an image, or a folder of images.")
    found = find_images(path) if path.is_dir() else [path]
    if not found:
        raise NotFoundError(f"There are no images in {path}.")
    return found
