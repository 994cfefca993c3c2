"""Past a limit, a refusal; and no client can take the authority's memory or another's turn."""

import asyncio
import json
import os
from pathlib import Path

import grpc
import pytest

from authority.api import admission
from authority.core.model import limits
from worker_sdk import LimitExceeded
from worker_sdk.wire import authority_pb2 as api


def memory_mib(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"payload": "x" * 2**21}, "2 MiB"),
        ({"payload": json.loads("[" * 101 + "]" * 101)}, "nested more than 100"),
        ({"id": "x" * 257}, "256 bytes"),
        ({"labels": {str(number): "" for number in range(33)}}, "33 labels"),
    ],
)
def test_an_oversized_request_names_its_limit(kit, options, words):
    with pytest.raises(LimitExceeded, match=words):
        kit.client.enqueue("job", **options)


def test_a_run_with_too_many_steps_fails_with_the_limit(kit, hire, monkeypatch):
    async def body(run):
        for number in range(99):
            await run.step(str(number), lambda: None)

    monkeypatch.setattr(limits, "STEPS_PER_RUN", 5)
    hire(body)
    kit.client.enqueue("job", id="job")
    kit.advance(60)
    assert "6 steps in one run is over the limit of 5" in kit.client.get_run("job").error


def test_one_connection_cannot_take_every_call_or_byte(monkeypatch):
    monkeypatch.setattr(admission, "CALLS_PER_CONNECTION", 2)
    entry = admission.Admission()
    with entry.admit("greedy") as first, entry.admit("greedy") as second, entry.admit("other") as other:
        with pytest.raises(LimitExceeded, match="2 calls in flight"), entry.admit("greedy"):
            pass
        assert [visit.hold(admission.BYTES_PER_CONNECTION) for visit in (first, second, other)] == [True, False, True]
        assert second.hold(100)
    with entry.admit("greedy") as again:
        assert again.hold(admission.BYTES_PER_CONNECTION)


@pytest.mark.slow
async def test_a_client_that_never_reads_or_never_finishes_asking_holds_little(stage, client):
    [authority] = stage.authorities
    await client.enqueue("job", os.urandom(1_000_000).hex(), id="large")
    before, request = memory_mib(authority), api.GetRequest(ids=["large"]).SerializeToString()
    async with grpc.aio.insecure_channel(stage.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        start = channel.stream_stream("/clockfence.v1.Authority/GetRuns")
        deaf = [start() for _ in range(400)]
        await asyncio.gather(*(call.write(request) for call in deaf))
        silent = [start() for _ in range(500)]
        peak = 0
        for _ in range(100):
            assert (await client.get_run("large")).state == "READY"
            peak = max(peak, memory_mib(authority))
        for call in (*silent, *deaf):
            call.cancel()
    assert peak - before < 400  # That is half of the answers that it asked for.
