"""mcbm explain"""

import gc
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
    interventions: Annotated[
        list[str] | None,
        Option("--set", metavar="CONCEPT=present|absent", help="Overrule a concept or a phrase. Repeatable."),
    ] = None,
    versus: Annotated[str | None, Option(metavar="CLASS", help="Explain why the prediction is not this class.")] = None,
    why: Annotated[str | None, Option(metavar="CLASS", help="Compare this class, not the prediction.")] = None,
    heat_maps: Annotated[Path | None, Option(metavar="FOLDER", help="Save pictures of where concepts are.")] = None,
    examples: Annotated[Path | None, Option(metavar="FOLDER", help="Save training images of the concepts.")] = None,
) -> None:
    """Predict each image's class, and show the concepts that decided it."""
    paths = [path for image in images for path in _expand(image)]

    gc.disable()  # Importing torch is most of this command, and makes many objects but no garbage.
    from mcbm.numerics.cpus import follow_cpu_quota
    from mcbm.services.cli.contribution_bars import print_explanation, print_key
    from mcbm.services.inference.explanation import Contribution
    from mcbm.services.inference.predictor import load
    from mcbm.services.inference.render.files import ExampleFolder, HeatMapFolder

    gc.freeze()
    gc.enable()
    follow_cpu_quota()
    predictor = load(run)
    results = predictor.explain_all(
        paths,
        top_k=top_k,
        tau=tau,
        scores=scores,
        heat_maps=heat_maps is not None,
        set=interventions or (),
        why=why,
        versus=versus,
    )
    map_folder = heat_maps and HeatMapFolder(heat_maps)
    example_folder = examples and ExampleFolder(examples, predictor)
    listed: dict[int, Contribution] = {}
    failed = False
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, McbmError):
            complain(str(result))
            failed = True
            continue
        if map_folder:
            map_folder.add(path, result)
        if example_folder:
            example_folder.add(result)
        if as_json:
            echo(result.to_json().encode())  # JSON is UTF-8, whatever the terminal's encoding
        else:
            print_explanation(result)
            listed |= result.listed()
    print_key(listed.values(), examples)
    if failed:
        raise Exit(1)


def _expand(path: Path) -> list[Path]:
    from mcbm.images.decode import find_images

    if not path.exists():
        raise NotFoundError(f"{path} does not exist. Pass an image, or a folder of images.")
    found = find_images(path) if path.is_dir() else [path]
    if not found:
        raise NotFoundError(f"There are no images in {path}.")
    return found
