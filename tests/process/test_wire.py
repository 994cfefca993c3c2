import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from authority.api.server import AUTHORITY
from chaos.clock import until
from tests.helpers import WireWorker, listed
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


@pytest.fixture
async def channel(stage, client):
    async with grpc.aio.insecure_channel(stage.address) as channel:
        yield channel


async def test_health_stays_green_while_dispatch_is_held(stage, channel):
    async def serving(service):
        answer = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
        return answer.status == answer.SERVING

    async def held():
        return not await serving("clockfence.v1.Dispatch")

    await until(lambda: serving("clockfence.v1.Dispatch"))
    stage.shift_ntp(5)
    await until(held)
    assert await serving("")
    assert await serving("clockfence.v1.Authority")


async def test_reflection_describes_the_services(channel):
    ask = reflection_pb2.ServerReflectionRequest
    questions = [ask(list_services=""), ask(file_containing_symbol="clockfence.v1.Dispatch")]
    services, file = await listed(
        reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter(questions))
    )
    assert {"clockfence.v1.Authority", "clockfence.v1.Dispatch"} <= {
        s.name for s in services.list_services_response.service
    }
    assert file.file_descriptor_response.file_descriptor_proto


async def test_every_rpc_refuses_garbage_with_a_code_and_a_reason(channel, client):
    for method in AUTHORITY.methods:
        if method.server_streaming:
            continue
        call = channel.unary_unary(f"/{AUTHORITY.full_name}/{method.name}")
        with pytest.raises(grpc.aio.AioRpcError) as refused:
            await call(b"\xff\xff\xff")
        assert refused.value.code() is grpc.StatusCode.INVALID_ARGUMENT
        assert refused.value.trailing_metadata()["clockfence-reason"] == "REASON_INVALID_REQUEST"
        empty = call(b"")
        assert (await empty.code()).name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND")
    assert (await client.status()).authority_version == 1


@pytest.mark.parametrize(
    "first_frame", [b"\xff\xff", b"", work.WorkerFrame(hello={}, heartbeat={}).SerializeToString()]
)
async def test_a_malformed_stream_is_refused(channel, first_frame):
    with pytest.raises(grpc.aio.AioRpcError) as refused:
        await listed(channel.stream_stream("/clockfence.v1.Dispatch/Work")(iter([first_frame])))
    assert refused.value.code() is grpc.StatusCode.INVALID_ARGUMENT


async def test_bad_items_fail_alone_and_write_nothing(client):
    good = {"action": "a", "delay_us": 0}
    bad = {
        "needs a delay": {"action": "a"},
        "action is empty": {"delay_us": 0},
        "not JSON": good | {"payload_json": "{"},
        "finite": good | {"payload_json": "[NaN]"},
        "nested": good | {"payload_json": "[" * 100_000},
        "at least 0": good | {"delay_us": -1},
        "at most": good | {"delay_us": 2**62},
        "unknown missed": good | {"policy": {"missed": 99}},
        "max_attempts": good | {"policy": {"retry": {}}},
        "not a date": {"action": "a", "at": "soon"},
    }
    items = [api.CreateSchedule(call_id=f"c{n}", definition=one) for n, one in enumerate([*bad.values(), good])]
    answer = await client.calls.call("CreateSchedules", api.CreateSchedulesRequest(items=items), api.ScheduleResults)
    for words, result in zip(bad, answer.items, strict=False):
        assert words in result.error.message
    assert [run.id for run in await listed(client.get_runs())] == [answer.items[-1].schedule.run_id]


async def test_an_effect_with_a_malformed_result_is_still_recorded(stage, client):
    await client.enqueue("send", id="job")
    async with WireWorker(stage.address) as worker:
        lease = await worker.claim()
        assert (await worker.ask(lease)).error.reason == types.REASON_INVALID_REQUEST
        assert "not JSON" in (await worker.report(lease, await worker.begin(lease), result_json="{")).error.message
    [step] = await client.get_steps("job")
    assert (step.state, step.result) == ("DONE", None)
