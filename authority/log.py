"""The authority's logger.

It is structlog's, as the process has set that up. An embedded authority must neither change that set-up nor
depend on it, so the thread that runs one is given a logger of its own.
"""

import threading
from typing import Any

import structlog

_process_logger = structlog.get_logger()


class _Log(threading.local):
    _logger = _process_logger

    def divert_this_thread(self, logger: Any) -> None:
        self._logger = logger

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)


log = _Log()
