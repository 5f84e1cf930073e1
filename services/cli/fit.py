"""mcbm fit"""

from pathlib import Path
from typing import Annotated

from typer import Option

from mcbm.errors import InputError
from mcbm.services.cli.options import Classes, Config, Data, ModelName, Seed, Weights


def fit(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="The run folder. Run again to resume.")],
    model: ModelName = None,
    weights: Weights = None,
    classes: Classes = None,
    ncc: Annotated[
        float | None, Option(metavar="N", help="Concepts per explanation, on average, at most.  [default: 5]")
    ] = None,
    domain: Annotated[str | None, Option(metavar="TEXT", help='What the images show, such as "birds".')] = None,
    vocabulary: Annotated[Path | None, Option(metavar="FILE", help="The only phrases to name concepts with.")] = None,
    llm: Annotated[
        str | None, Option(metavar="MODEL", help="Name and label with this multimodal LLM. Images are sent to it.")
    ] = None,
    llm_url: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible server. Its key goes in MCBM_LLM_API_KEY.")
    ] = None,
    budget: Annotated[float | None, Option(metavar="USD", help="A hard cap on the run's LLM spending.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the LLM's calls, tokens and cost. Send nothing.")] = False,
    recipe: Annotated[str | None, Option(metavar="default|paper", help="`paper` follows the M-CBM paper.")] = None,
    config: Config = None,
    seed: Seed = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="Train on this stack or cluster. DATA may then be s3://bucket/folder.")
    ] = None,
) -> None:
    """Turn a classifier and its images into a concept model."""
    from mcbm.settings.files import fit_settings

    files = {"weights": weights, "classes": classes, "vocabulary": vocabulary}
    paid = {
        name: value for name, value in {"model": llm, "url": llm_url, "budget": budget}.items() if value is not None
    }
    chosen = {"model": model, "ncc": ncc, "domain": domain, "recipe": recipe, "seed": seed, "llm": paid or None}
    settings = fit_settings(config, files | chosen)
    if llm_url is not None and settings.llm.model is None:
        raise InputError("--llm-url says where a model is, but not which. Name it with --llm.")
    if dry_run:
        from mcbm.services.cli.spending import print_dry_run

        print_dry_run(data, out, settings, remote=server is not None)
        return

    from mcbm.services.cli.bars import Bars
    from mcbm.services.cli.summary import print_summary
    from mcbm.services.orchestrator.fit import fit_folder

    with Bars() as progress:
        if server is None:
            metrics = fit_folder(data, out, settings, progress)
        else:
            from mcbm.services.orchestrator.runs.client import fit_on_server

            metrics = fit_on_server(server, data, out, settings, progress)
    print_summary(metrics, out)
