"""`clockfence`, noting its event loop's stalls, and on a slower disk: python -m benchmarks.probed MS FILE ARGS..."""

import asyncio
import sys
import time
from typing import Any
from unittest import mock

from authority.cli.main import main
from authority.node.node import Node
from authority.store.sqlite import SqliteStore

_TICK_S = 0.005
_commit_s, _stalls = float(sys.argv.pop(1)) / 1000, sys.argv.pop(1)
_commit, _run = SqliteStore._commit, Node.run


def slow_commit(*arguments: Any) -> Any:
    head = _commit(*arguments)
    time.sleep(_commit_s)
    return head


async def watched_run(node: Node) -> None:
    async def watch() -> None:
        with open(_stalls, "ab", buffering=0) as file:  # noqa: ASYNC230
            while True:
                before_s = time.monotonic()
                await asyncio.sleep(_TICK_S)
                if (stall_s := time.monotonic() - before_s - _TICK_S) > 0.01:
                    file.write(b"%f\n" % stall_s)

    watching = asyncio.create_task(watch())
    await _run(node)
    watching.cancel()


with mock.patch.object(SqliteStore, "_commit", slow_commit), mock.patch.object(Node, "run", watched_run):
    main()
