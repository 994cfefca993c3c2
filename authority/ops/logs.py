"""One line per event, on standard error or through `logging`.

There is a line for every effect, so making one must be cheap.
"""

import contextlib
import logging
import re
import sys
from typing import Any, NoReturn

import structlog
from structlog.typing import EventDict, Processor

from authority.ops.text import inert

_BARE = re.compile(r"[^\s=\"']+")
_COLOURS = {"warning": "\x1b[33m", "error": "\x1b[31m"}


def configure(as_json: bool, level: str) -> None:
    render: Processor = structlog.processors.JSONRenderer() if as_json else _Text(sys.stderr.isatty())
    structlog.configure(
        processors=[_add_level, structlog.processors.TimeStamper("iso"), structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )


def through_logging(as_json: bool, level: str) -> Any:
    """A logger that hands each event to the standard library's, and neither reads nor changes structlog's set-up."""
    render: Processor = structlog.processors.JSONRenderer() if as_json else _one_line
    levels = logging.getLevelNamesMapping()

    def hand_over(logger: logging.Logger, method: str, event: EventDict) -> NoReturn:
        number = levels[event.pop("level").upper()]
        if logger.isEnabledFor(number):
            exc_info = event.pop("exc_info", None)
            logger.log(number, render(logger, method, event), exc_info=exc_info)
        raise structlog.DropEvent

    filtering: Any = structlog.make_filtering_bound_logger(levels[level.upper()])
    return filtering(logging.getLogger("clockfence.authority"), [_add_level, hand_over], {})


def _one_line(logger: object, method: str, event: EventDict) -> str:
    return _with_fields(event.pop("event"), event)


def _with_fields(line: str, fields: EventDict) -> str:
    for key, value in fields.items():
        line += f" {key}={value}" if type(value) is str and _BARE.fullmatch(value) else f" {key}={value!r}"
    return line if line.isprintable() else inert(line)


def _add_level(logger: object, method: str, event: EventDict) -> EventDict:
    # An audit line is sent as critical so that no filter drops it, but it is no error.
    event["level"] = "info" if event["event"] == "audit" else "error" if method == "exception" else method
    return event


class _Text:
    def __init__(self, coloured: bool) -> None:
        self._colours = _COLOURS if coloured else {}

    def __call__(self, logger: object, method: str, event: EventDict) -> str:
        level, traceback = event.pop("level"), event.pop("exception", "")
        line = _with_fields(f"{event.pop('timestamp')} {level:<7} {event.pop('event'):<22}", event)
        line = f"{self._colours[level]}{line}\x1b[0m" if level in self._colours else line
        return "\n".join([line, *map(inert, traceback.splitlines())]) if traceback else line


class _Stderr:
    def msg(self, line: str) -> None:
        with contextlib.suppress(OSError):  # A log on a full disk must not stop the authority.
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = exception = msg
