"""mcbm report"""

from typer import echo

from mcbm.services.cli.options import RunPath


def report(run: RunPath) -> None:
    """Write the run's report.html again, and print its path."""
    from mcbm.run_folder import RunFolder
    from mcbm.services.orchestrator.publishing import rewrite_report

    echo(rewrite_report(RunFolder(run)))
