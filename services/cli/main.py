"""The `mcbm` command. Commands import their work when they run, so that help is instant."""

import atexit
import gc
import sys

import typer

from mcbm.errors import McbmError
from mcbm.services.cli import check, concepts, explain, export, fit, labels, report, sample, serve, service, stack
from mcbm.services.cli.terminal import complain

app = typer.Typer(
    help="Turn a trained image classifier into one that explains every prediction with a few named concepts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    check.check,
    fit.fit,
    explain.explain,
    serve.serve,
    report.report,
    export.export,
    labels.labels,
    sample.sample,
    stack.stack,
    service.service,
):
    app.command()(command)
app.add_typer(concepts.app, name="concepts")


def main() -> None:
    atexit.register(gc.freeze)  # or Python's last collections walk all of torch, which delays the exit
    try:
        app(prog_name="mcbm")
    except McbmError as error:
        complain(str(error))
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
