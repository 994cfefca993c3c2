"""One line per event, on standard error."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from authority.ops.text import inert


def configure(as_json: bool, level: str) -> None:
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), sort_keys=False, exception_formatter=structlog.dev.plain_traceback
    )
    rendering: list[Processor] = [_inert_fields, console]
    if as_json:
        rendering = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def _inert_fields(logger: object, method: str, event: EventDict) -> EventDict:
    return {key: inert(value) if isinstance(value, str) else value for key, value in event.items()}
