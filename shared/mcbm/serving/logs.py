"""Servers' logs: one JSON object per line, on standard error.

with log_context(run="birds"):
    log.info("stage finished", seconds=3.2)
"""

import logging
import sys

import structlog
from structlog.contextvars import bound_contextvars as log_context
from structlog.stdlib import ProcessorFormatter

__all__ = ["configure_logs", "log", "log_context"]

# Through `logging`, so that a program that embeds mcbm decides what is shown until `configure_logs` is called.
log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("mcbm"),
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.processors.format_exc_info,
        ProcessorFormatter.wrap_for_formatter,
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
    cache_logger_on_first_use=True,
)


def configure_logs(level: str = "info") -> None:
    """Write mcbm's records from `level` up, and libraries' warnings, as JSON."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        ProcessorFormatter(
            processors=[
                structlog.processors.TimeStamper("iso", key="time"),
                structlog.stdlib.add_log_level,
                structlog.contextvars.merge_contextvars,
                structlog.processors.format_exc_info,
                ProcessorFormatter.remove_processors_meta,
                structlog.processors.JSONRenderer(),
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("mcbm").setLevel(level.upper())
