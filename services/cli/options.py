"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(metavar="DATA", help="A folder of class folders, or a CSV with `path` and `label`.")]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A folder made by `mcbm fit`.")]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        metavar="NAME",
        help="A timm, Hugging Face or torchvision name, or a folder.  [default: timm/resnet18.a1_in1k]",
    ),
]
Weights = Annotated[Path | None, Option(metavar="FILE", help="Your checkpoint for the model.")]
Classes = Annotated[Path | None, Option(metavar="FILE", help="The head's class names, one per line, in output order.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A YAML, JSON or TOML file of settings.")]
Seed = Annotated[int | None, Option(metavar="N", help="Decides splits and sampling.  [default: 0]")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
