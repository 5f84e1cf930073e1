"""mcbm check"""

import json

from typer import echo

from mcbm.services.cli.options import AsJson, Classes, Config, Data, ModelName, Seed, Weights
from mcbm.services.cli.terminal import plain


def check(
    data: Data,
    model: ModelName = None,
    weights: Weights = None,
    classes: Classes = None,
    config: Config = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Check images, and a classifier if one is named, as `fit` does before it trains."""
    from mcbm.services.cli.bars import Bars
    from mcbm.services.orchestrator.check import check_data
    from mcbm.settings.files import fit_settings

    settings = fit_settings(config, {"model": model, "weights": weights, "classes": classes, "seed": seed})
    with Bars() as progress:
        findings = check_data(data, settings, progress)
    if as_json:
        echo(json.dumps(findings.model_dump(), indent=2))
        return
    width = max(map(len, findings.classes))
    lines = [f"{name:{width}}  {count:>7,}" for name, count in findings.classes.items()]
    splits = (
        f"{n:,} {split}" + (" (held out)" * (split in findings.made_splits)) for split, n in findings.splits.items()
    )
    lines += ["", f"{len(findings.classes):,} classes. Images: {', '.join(splits)}."]
    lines += [f"Skipped {file.path}: {file.reason}" for file in findings.skipped]
    lines += [f"Duplicates ({group.kind}): {', '.join(group.paths)}" for group in findings.duplicates]
    if findings.black_box:
        lines.append(findings.black_box.summary)
    echo("\n".join(map(plain, lines)))
