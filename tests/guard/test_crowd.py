"""Fifty processes enter one guard at the same moment."""

from collections import Counter

import pytest

from tests.hosting.programs import run_program

CROWD = """
    import multiprocessing, os
    from worker_sdk import Duplicate, SyncClient

    def trigger(start):
        client = SyncClient(timeout=60)
        client.now()
        start.wait()
        try:
            with client.guard("digest", ttl=60, **OPTIONS) as run:
                run.effect("email", lambda permit: os.write(1, b"acted\\n"))
        except Duplicate:
            os.write(1, b"duplicate\\n")

    forking = multiprocessing.get_context("fork")
    start = forking.Barrier(50)
    crowd = [forking.Process(target=trigger, args=[start]) for _ in range(50)]
    for process in crowd:
        process.start()
    for process in crowd:
        process.join()
"""


@pytest.mark.parametrize("options", [{}, pytest.param({"cron": "0 0 29 2 *", "wait": 0}, marks=pytest.mark.slow)])
async def test_one_of_fifty_acts(either, options):
    await either.authority()
    printed = await run_program(either, CROWD.replace("OPTIONS", repr(options)))
    assert Counter(printed.split()) == {"acted": 1, "duplicate": 49}
