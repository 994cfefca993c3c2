"""One line per event, on standard error."""

import contextlib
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
        processors=[
            structlog.processors.add_log_level,
            _audit_is_no_error,
            structlog.processors.TimeStamper("iso"),
            *rendering,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )


class _Stderr:
    def msg(self, line: str) -> None:
        with contextlib.suppress(OSError):  # A log on a full disk must not stop the authority.
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = exception = msg


def _audit_is_no_error(logger: object, method: str, event: EventDict) -> EventDict:
    return {**event, "level": "info"} if event["event"] == "audit" else event


def _inert_fields(logger: object, method: str, event: EventDict) -> EventDict:
    return {key: inert(value) if isinstance(value, str) else value for key, value in event.items()}
